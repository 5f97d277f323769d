"""What lossless JPEG-LS saves in bytes and costs in time, on the node and in `enhance`.

python -m benchmarks.compression
"""

import itertools
import statistics
import tempfile
from pathlib import Path

from benchmarks.enhance import measure
from benchmarks.rig import Rig, report
from benchmarks.studies import copy_study, parser
from tests.support.peers import NodeProcess, Orthanc
from tests.support.peers.node import CINESR


def megabytes(files):
    return sum(file.stat().st_size for file in files) / 1e6


def main():
    options = parser(__doc__)
    options.add_argument("--runs", type=int, default=3, help="the median is reported")
    arguments = options.parse_args()
    sizes, round_trips, enhancing = {}, {}, {}
    for compression in "none", "jpeg-ls":
        with tempfile.TemporaryDirectory() as name, Orthanc(Path(name, "pacs")) as pacs:
            folder = Path(name)
            studies = [folder / f"study-{run}" for run in range(arguments.runs)]
            files = [list(itertools.chain(*copy_study(arguments.study, s))) for s in studies]
            destination = f'name = "a", address = "{pacs.address}", compression = "{compression}"'
            with NodeProcess(folder / "node", config=f"destinations = [{{{destination}}}]") as node:
                rig = Rig(folder, node, pacs)
                times = [rig.round_trip(study)["last image in the PACS"] for study in files]
            round_trips[compression] = statistics.median(times)
            command = [*CINESR, "enhance", studies[0], folder / "out", "--compression", compression]
            enhancing[compression] = statistics.median(measure(command)[0] for _ in studies)
            sizes["the original"] = megabytes(files[0])
            sizes[compression] = megabytes((folder / "out").rglob("*.dcm"))
    report("The study", sizes, "MB")
    for title, seconds in ("Round trip to Orthanc", round_trips), ("cinesr enhance", enhancing):
        report(f"{title}: {seconds['jpeg-ls'] / seconds['none']:.2f} times as long", seconds, "s")


if __name__ == "__main__":
    main()

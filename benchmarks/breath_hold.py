"""Slices arrive one a breath-hold: how long after the last one is the series in the PACS?

python -m benchmarks.breath_hold
"""

import time

from benchmarks.rig import report, start_rig
from benchmarks.studies import copy_study, parser


def main():
    options = parser(__doc__)
    options.add_argument("--interval", type=float, default=15, help="seconds between slices")
    arguments = options.parse_args()

    with start_rig() as rig:
        slices = copy_study(arguments.study, rig.folder / "study")
        start = time.perf_counter()
        for index, files in enumerate(slices):
            time.sleep(max(0, start + index * arguments.interval - time.perf_counter()))
            began = time.perf_counter()
            rig.node.send(*files)
        rig.wait_for(sum(map(len, slices)))
        latency = time.perf_counter() - began
        shape = rig.result_shape()
        rig.node.stop()

        from benchmarks.baseline import Baseline

        baseline, _ = Baseline(shape, ["tuned"]).run(slices[-1])
    figures = {"cinesr": latency, "baseline, if it had no backlog": baseline["tuned"]}
    title = f"{len(slices)} slices, {arguments.interval:g} s apart: from the last one's first byte"
    report(f"{title} to the PACS", figures, "s")


if __name__ == "__main__":
    main()

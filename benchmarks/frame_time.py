"""The time of a frame through the network and the fidelity check, here and in other clones.

python -m benchmarks.frame_time [CLONE ...]
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.rig import report
from benchmarks.studies import parser, source_folder

# It uses only what every release has, and is tuned as our commands tune themselves.
PROGRAM = """
import importlib.util, itertools, pathlib, statistics, sys, time
import cinesr
from cinesr.folders import read_loops
from cinesr.models.inference import load_model
from cinesr.pipeline import enhance_slice
assert pathlib.Path(cinesr.__file__).is_relative_to(pathlib.Path.cwd())
if importlib.util.find_spec("cinesr.allocator"):
    importlib.import_module("cinesr.allocator").reuse_freed_memory()
model, times = load_model(device="cpu"), []
for found in itertools.islice(read_loops(pathlib.Path(sys.argv[1])), 6):
    start = time.perf_counter()
    enhance_slice(found.loop, model)
    times.append((time.perf_counter() - start) / len(found.loop.pixels))
print(1000 * statistics.median(times[1:]))
"""


def frame_ms(clone, study):
    command = [sys.executable, "-W", "ignore", "-c", PROGRAM, study.resolve()]
    return float(
        subprocess.check_output(
            command, cwd=clone, env={"GOMP_SPINCOUNT": "10000"} | dict(os.environ)
        )
    )


def main():
    options = parser(__doc__)
    options.add_argument("clones", nargs="*", type=Path)
    options.add_argument("--runs", type=int, default=3, help="the median is reported")
    arguments = options.parse_args()
    clones, study = [Path.cwd(), *arguments.clones], source_folder(arguments.study)
    runs = [[frame_ms(clone, study) for clone in clones] for _ in range(arguments.runs)]
    medians = map(statistics.median, zip(*runs, strict=True))
    report("A frame", dict(zip(map(str, clones), medians, strict=True)), "ms")


if __name__ == "__main__":
    main()

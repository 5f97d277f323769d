"""First byte in to last image in the PACS, against the baseline in the same run.

python -m benchmarks.round_trip [--avx2]
"""

import itertools
import os
import random
import statistics
from collections import defaultdict

from benchmarks.rig import LAST_IMAGE, report, start_rig
from benchmarks.studies import PHANTOMS, copy_study, parser, write_phantom

ORDERS = "random", "scanner"
RUNTIMES = "tuned", "int8", "stock"
ONLY_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # OpenVINO's too
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def read_options():
    options = parser(__doc__)
    options.add_argument("--runs", type=int, default=3, help="the median run is reported")
    options.add_argument("--times", type=int, default=1, help="stack the study so many times")
    options.add_argument("--phantom", choices=PHANTOMS, help="send this in place of the study")
    options.add_argument("--orders", nargs="+", choices=ORDERS, default=ORDERS)
    options.add_argument(
        "--baselines",
        nargs="*",
        choices=RUNTIMES,
        default=RUNTIMES[:2],
        help="the U-Net on OpenVINO in its fastest precision, the same quantised, or eager torch",
    )
    options.add_argument("--avx2", action="store_true", help="limit both sides to AVX2")
    options.add_argument("--workers", help="the node's setting, if not its default")
    return options.parse_args()


def send_study(rig, arguments, order, run):
    """Returns the files, and the seconds until each milestone."""
    folder = rig.folder / f"{order}-{run}"
    if arguments.phantom:
        files = write_phantom(PHANTOMS[arguments.phantom], folder)
    else:
        files = list(itertools.chain(*copy_study(arguments.study, folder, arguments.times)))
    if order == "random":
        random.Random(run).shuffle(files)
    return files, rig.round_trip(files)


def median_of(runs):
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def main():
    arguments = read_options()
    if arguments.avx2:
        os.environ.update(ONLY_AVX2)  # before torch or OpenVINO is imported
    ours, theirs, baseline = defaultdict(list), [], None
    with start_rig(*(["--workers", arguments.workers] if arguments.workers else [])) as rig:
        before_s = rig.cpu_seconds()
        for run in range(arguments.runs):  # in turns, so that a slow minute slows both sides
            for order in arguments.orders:
                files, milestones = send_study(rig, arguments, order, run)
                ours[order].append(milestones)
                rig.node.wait_for("delivered", sum(map(len, ours.values())))
            if arguments.baselines:
                from benchmarks.baseline import Baseline

                baseline = baseline or Baseline(rig.result_shape(), arguments.baselines)
                theirs.append(baseline.run(files))
        print("{} images to {} x {}".format(len(files), *rig.result_shape()))
        for order, runs in ours.items():
            each = ", ".join(f"{run[LAST_IMAGE]:.2f}" for run in runs)
            report(f"cinesr, in {order} order: the median of {each}", median_of(runs), "s")
        report("Mean time in each stage, by the node's metrics", rig.stage_seconds(), "s")
        studies = arguments.runs * len(ours)
        used_s = {
            name: (s - before_s.get(name, 0)) / studies for name, s in rig.cpu_seconds().items()
        }
        report("Processor time of a study, idle time between them included", used_s, "s")
        report("Peak memory", rig.peak_megabytes(), "MB")
    if theirs:
        totals, steps = map(median_of, zip(*theirs, strict=True))
        report("Baseline: Orthanc, MONAI's BasicUNet, DCMTK", steps, "s")
        report("The baseline in all", totals, "s")
        for order, runs in ours.items():
            ratios = {name: s / median_of(runs)[LAST_IMAGE] for name, s in totals.items()}
            report(f"cinesr is sooner, in {order} order", ratios, "x")


if __name__ == "__main__":
    main()

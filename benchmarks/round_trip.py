"""First byte in to last image in the PACS, against the baseline in the same run.

python -m benchmarks.round_trip
"""

import itertools

from benchmarks.rig import report, start_rig
from benchmarks.studies import copy_study, parser


def main():
    options = parser(__doc__)
    options.add_argument("--runs", type=int, default=3, help="the median run is reported")
    options.add_argument("--times", type=int, default=1, help="stack the study so many times")
    options.add_argument("--no-baseline", action="store_true")
    arguments = options.parse_args()

    with start_rig() as rig:
        runs, cpu_s = [], rig.service_cpu_s()
        for run in range(arguments.runs):
            slices = copy_study(arguments.study, rig.folder / f"study-{run}", arguments.times)
            files = list(itertools.chain(*slices))
            runs.append(rig.round_trip(files))
            rig.node.wait_for("delivered", run + 1)
        cpu_s = (rig.service_cpu_s() - cpu_s) / len(runs)
        totals = {f"run {n}": run["last image in the PACS"] for n, run in enumerate(runs, 1)}
        median = sorted(runs, key=lambda run: run["last image in the PACS"])[len(runs) // 2]
        shape = rig.result_shape()
        report(f"cinesr, {len(files)} images to {shape[0]} x {shape[1]}", totals, "s")
        report("The median run, from the first byte", median, "s")
        report("Mean time in each stage, by the node's metrics", rig.stage_seconds(), "s")
        report("Processor time of a run", {"service": cpu_s}, "s")
        report("Peak memory", rig.peak_megabytes(), "MB")
        rig.node.stop()
        if arguments.no_baseline:
            return

        from benchmarks.baseline import run_baseline

        baseline = run_baseline(files, shape, rig.folder / "baseline")
    total, ours = sum(baseline.values()), median["last image in the PACS"]
    report("Baseline: Orthanc, MONAI's BasicUNet, DCMTK", baseline | {"in all": total}, "s")
    ratios = {"than the baseline": total / ours, "than its U-Net alone": baseline["U-Net"] / ours}
    report("cinesr is faster", ratios, "x")


if __name__ == "__main__":
    main()

"""Time and memory of the commands, the Python API and the training loader, small and large.

python -m benchmarks.enhance [--cases "one slice" ...]

The training loader's peak includes pages of its mapped file, which the system can take back.
"""

import itertools
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from benchmarks.studies import PHANTOMS, copy_study, parser, write_phantom
from tests.support.peers.node import CINESR

API = """
import sys, pathlib, pydicom, cinesr
cinesr.enhance([pydicom.dcmread(file) for file in pathlib.Path(sys.argv[1]).iterdir()])
"""
LOADER = """
import sys, pathlib, numpy
from cinesr.training.corpus import read_corpora
from cinesr.training.examples import draw_example
training, rng = read_corpora(pathlib.Path(sys.argv[1]))[0], numpy.random.default_rng(0)
for _ in range(500):
    draw_example(training.draw(rng), rng)
"""
JOBS = {"jobs list, 10 jobs": 10, "jobs list, 100,000 jobs": 100_000}
PATIENTS = {"training loader, 2 patients": 2, "training loader, 40 patients": 40}
USUAL = "one study"
STACKS = "multi-frame", "deflated multi-frame"
TENFOLD = {"ten times the slices": USUAL} | {f"ten times, {stack}": stack for stack in STACKS}
ENCODINGS = "RLE", "JPEG lossless", "JPEG-LS", "JPEG 2000", "HTJ2K"
CASES = (
    *("help", "one slice", USUAL, "inspect", "Python API", *ENCODINGS, *STACKS),
    *(*TENFOLD, *PHANTOMS, "20 studies", *JOBS, *PATIENTS),
)


def prepare(case, study, folder):
    """Writes the input of `case` into `folder`."""
    import pydicom

    from tests.support import variants
    from tests.support.many_jobs import add_old_jobs

    if case in JOBS:
        add_old_jobs(folder, JOBS[case])
        return
    if case in PHANTOMS:
        write_phantom(PHANTOMS[case], folder)
        return
    if case in ("20 studies", *PATIENTS):
        for number in range(PATIENTS.get(case, 20)):
            copy_study(study, folder / str(number), patient_id=str(number))
        return
    slices = copy_study(study, folder, 10 if case in TENFOLD else 1)
    files = list(itertools.chain(*slices))
    if case == "one slice":
        for file in files[len(slices[0]) :]:
            file.unlink()
    elif case in ENCODINGS:
        for file in files:
            image = pydicom.dcmread(file)
            variants.set_pixels(image, image.pixel_array, "<u2", BitsStored=12).save_as(file)
            variants.LOSSLESS[case](file)
    elif case.endswith("multi-frame"):
        instance = variants.enhanced([pydicom.dcmread(file) for file in files])
        shutil.rmtree(folder)
        [file] = variants.save([instance], folder)
        if "deflated" in case:
            variants.LOSSLESS["deflated"](file)


def command(case, source, destination):
    return {
        "help": [*CINESR, "enhance", "--help"],
        "inspect": [*CINESR, "inspect", source],
        "Python API": [sys.executable, "-W", "ignore", "-c", API, source],
        **dict.fromkeys(JOBS, (*CINESR, "jobs", "list", "--data-dir", source)),
        **dict.fromkeys(PATIENTS, (sys.executable, "-W", "ignore", "-c", LOADER, source)),
    }.get(case, [*CINESR, "enhance", source, destination])


def measure(arguments):
    """Seconds by the clock, seconds of CPU, and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main():
    options = parser(__doc__)
    options.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    arguments = options.parse_args()
    warnings.simplefilter("ignore")  # the public files' malformed UIDs and dates
    results = {}
    print(f"{'':36}{'s':>8}{'CPU s':>8}{'peak MB':>9}")
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as folder:
            source, destination = Path(folder, "in"), Path(folder, "out")
            # In a process of its own, because a child's peak memory starts from its parent's.
            worker = multiprocessing.Process(target=prepare, args=(case, arguments.study, source))
            worker.start()
            worker.join()
            results[case] = measure(command(case, source, destination))
        print("{:36}{:8.1f}{:8.1f}{:9.0f}".format(case, *results[case]), flush=True)
    for large, usual in [*TENFOLD.items(), reversed(JOBS), reversed(PATIENTS)]:
        if large in results and usual in results:
            ratios = [a / b for a, b in zip(results[large], results[usual], strict=True)]
            print("{:36}{:7.1f}x{:7.1f}x{:8.1f}x".format(large, *ratios))


if __name__ == "__main__":
    main()

"""How long does a sign-off report take, and does its memory grow with the number of studies?

python -m benchmarks.sign_off
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.rig import report
from benchmarks.studies import copy_study, parser
from tests.support.peers.node import CINESR


def evaluate(data, out):
    """The seconds by the clock, and the peak memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen([*CINESR, "evaluate", data, "--protocol", "256x96", "--out", out])
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit("cinesr evaluate failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main():
    options = parser(__doc__)
    options.add_argument("--studies", type=int, nargs=2, default=(3, 30), metavar=("FEW", "MANY"))
    arguments = options.parse_args()

    seconds, megabytes = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        data, out, made = Path(folder, "data"), Path(folder, "out"), 0
        for count in arguments.studies:
            for number in range(made, count):
                copy_study(arguments.study, data / str(number), patient_id=f"PATIENT-{number}")
            made, name = count, f"{count} studies"
            seconds[name], megabytes[name] = evaluate(data, out)
            [verdict] = json.loads((out / "results.json").read_text())["verdicts"]
            assert verdict["patients"] == count, verdict["sentence"]
    report(f"A report on one protocol, on {len(os.sched_getaffinity(0))} cores", seconds, "s")
    report("Peak memory", megabytes, "MB")
    few, many = megabytes.values()
    print(f"  {'ratio':<34}{many / few:9.2f}")


if __name__ == "__main__":
    main()

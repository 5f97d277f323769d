"""Runs cines with damaged headers through the whole library, under a 2 GB cap on memory.

    python -m benchmarks.mutate_headers [--cases 10000] [--first 0]

Status 1 if any case raised anything but a plain message. A crash or a hang ends the run with a
stack dump; `--first SEED --cases 1` repeats a case.
"""

import argparse
import faulthandler
import resource
import sys
import time
import traceback
from collections import Counter

from cinesr.models.inference import load_model
from tests.support.mutation import survive

CAP_BYTES = 2 * 10**9
HANG_S = 60


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    faulthandler.enable()
    model = load_model(device="cpu")
    outcomes, slowest_s = Counter(), 0
    for seed in range(options.first, options.first + options.cases):
        if sys.stderr.isatty():
            print(f"seed {seed}", end="\r", file=sys.stderr)
        faulthandler.dump_traceback_later(HANG_S, exit=True)
        start = time.process_time()
        try:
            outcomes[survive(seed, model)] += 1
        except Exception:
            outcomes["FAULT"] += 1
            print(f"seed {seed}: {traceback.format_exc(-3)}", flush=True)
        slowest_s = max(slowest_s, time.process_time() - start)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(dict(outcomes), f"slowest case {slowest_s:.1f} s, peak memory {peak_mb:.0f} MB")
    sys.exit(bool(outcomes["FAULT"]))


if __name__ == "__main__":
    main()

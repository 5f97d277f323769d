"""Strikes a working node with seeded faults, then checks that nothing was lost or doubled.

python -m benchmarks.faults [--faults 200] [--seed 1]

Half the faults go to the embedded set-up, and half to PostgreSQL and Redis. Linux only.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.support.drill import Drill


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--faults", type=int, default=200)
    options.add_argument("--seed", type=int, default=1)
    options.add_argument("--logs", type=Path, help="a new folder in which to leave data and logs")
    arguments = options.parse_args()
    failed = False
    with tempfile.TemporaryDirectory(prefix="cinesr-faults-") as scratch:
        folder = arguments.logs or Path(scratch)
        for name, shared in ("embedded", False), ("postgresql-redis", True):
            with Drill(folder / name, arguments.seed, shared=shared) as drill:
                struck = drill.strike(arguments.faults // 2)
                wrong, figures = drill.verdict()
            print(f"\n{name}: {struck.total()} faults {dict(struck)}\n  {figures}")
            print("\n".join(f"  WRONG: {line}" for line in wrong[:20]) or "  nothing wrong")
            failed |= bool(wrong)
        with Drill(folder / "takeover", arguments.seed, shared=True, lease_s=15) as drill:
            takeover_s = drill.takeover_s()
        print(
            f"\nWith the default lease, a killed worker's slice was taken up in {takeover_s:.0f} s"
        )
    sys.exit(failed or takeover_s > 30)


if __name__ == "__main__":
    main()

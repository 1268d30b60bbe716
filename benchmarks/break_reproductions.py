"""Break each reproduction's update rule or solver on purpose, and see that it then fails.

    python benchmarks/break_reproductions.py [NAME ...] [--out FOLDER]

Each runs as it is and then broken, in fresh processes. A fault is caught if a claim that held now
misses its value; a crash or a wider interval does not count. The exit status is 1 if one is not
caught. `--out` keeps the figures and the claims of the unbroken runs. The faults are in faults.py.
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import header, row
from faults import FAULTS

import pgjax as pg
from pgjax import reproductions
from pgjax.reproductions.kit import Claim, Verdict

# Two runs are enough to see that these have stopped learning.
FEWER_RUNS = {"cleanrl": 2}


def intact(name: str, out: Path | None) -> list[Claim]:
    claims = pg.reproduce(name, out).claims
    if out:
        (out / f"{name}.txt").write_text("\n".join(map(str, claims)) + "\n", "utf-8")
    return claims


def broken(name: str) -> list[Claim]:
    module = reproductions.module(name)
    if name in FEWER_RUNS:
        module.RUNS = FEWER_RUNS[name]
    with FAULTS[name].planted():
        return module.run().claims


def main() -> int:
    known = [name for name in reproductions.names() if name not in reproductions.BY_NAME_ONLY]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="by default those of `pgjax reproduce all`")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    if unknown := set(options.names or known) - set(FAULTS):
        parser.error(f"there is no fault for: {', '.join(sorted(unknown))}")
    header("Reproduction", "Claims that hold", "Fault", "Of those, it fails")
    fresh, missed = multiprocessing.get_context("forkserver"), []
    with ProcessPoolExecutor(1, fresh, max_tasks_per_child=1) as pool:
        for name in options.names or known:
            before = pool.submit(intact, name, options.out).result()
            after = pool.submit(broken, name).result()
            pairs = [(old, new) for old, new in zip(before, after, strict=False) if old.holds]
            caught = sum(
                old.text == new.text and new.verdict is Verdict.FAILS for old, new in pairs
            )
            held = f"{sum(claim.holds for claim in before)} of {len(before)}"
            row(f"`{name}`", held, FAULTS[name].text, caught)
            missed += [] if caught else [name]
    print(f"\nNot caught: {', '.join(missed)}" if missed else "\nEvery fault is caught.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

"""What default evaluation and logging add to each preset: `python benchmarks/evaluation_cost.py`.

A preset's sweep at its own budget, with the defaults, is set against the same with no evaluation.
Compilation is left out. Presets that take minutes, or need a teacher or an extra, are skipped
unless named as `ALGORITHM:ENVIRONMENT`.
"""

import statistics
import sys

from common import header, row, timed

import pgjax as pg
from pgjax.experiments.presets import tables

SEEDS = 8
LIMIT = 0.15


def measure(name: str, env: str) -> tuple[float, float]:
    """The sweep's seconds, and the share of them that goes when evaluation does."""
    steps, seconds = pg.preset_steps(name, env), []
    for evaluations in (10, 0):
        options = {"seeds": SEEDS, "evaluations": evaluations, "progress": False}
        pg.sweep(name, env, 1, **options)
        times = [timed(pg.sweep, name, env, steps, **options)[1]]
        while len(times) < 5 and sum(times) < 1:
            times.append(timed(pg.sweep, name, env, steps, **options)[1])
        seconds.append(min(times))
    return seconds[0], 1 - seconds[1] / seconds[0]


def quick_presets() -> list[tuple[str, str]]:
    pairs = [(name, env) for name in pg.algorithm_names() for env in tables(name)]
    return [
        (name, env)
        for name, env in pairs
        if not {"demonstrations", "dataset", "expert"} & set(pg.algorithm(name).fields())
        and env != "CartpoleBalance"
        and not env.endswith("-MinAtar")
    ]


def main() -> None:
    chosen = [tuple(word.split(":")) for word in sys.argv[1:]]
    found = {pair: measure(*pair) for pair in chosen or quick_presets()}
    header("Preset", "Environment", f"{SEEDS} seeds, s", "Evaluation's share")
    for (name, env), (seconds, share) in found.items():
        if chosen or share >= LIMIT:
            row(f"`{name}`", env, f"{seconds:.2f}", f"{share:.0%}")
    shares = [share for _, share in found.values()]
    overall = sum(s * x for s, x in found.values()) / sum(s for s, _ in found.values())
    print(
        f"\n{sum(x < LIMIT for x in shares)} of {len(shares)} presets are under {LIMIT:.0%}. "
        f"The median is {statistics.median(shares):.0%}, and the share of all time {overall:.0%}."
    )


if __name__ == "__main__":
    main()

"""Russell and Norvig: greedy ADP sticks on a worse route, and exploratory ADP does not.

The book shows one run of each, and these are medians of many. In the book a trial ends on reaching
an exit. In `four-by-three` an exit has four actions, and an optimist spends trials on trying each
five times. So the book's count of 18 trials is checked in a copy whose exits have none.
"""

from collections.abc import Mapping

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

TRIALS, RUNS = 100, 1000
EARLY_TRIALS, EARLY_RUNS = np.arange(6, 73, 6), 200


def losses(
    algos: Mapping[str, pg.Algorithm], world: pg.FiniteMDP, trials: int, runs: int, rows: int
) -> np.ndarray:
    results = kit.per_episode(algos, world, trials, runs, rows=rows, metrics=pg.exact.metrics)
    return kit.curves(results, "policy_loss")


def median(runs: np.ndarray) -> kit.Estimate:
    return pg.statistics.aggregate(runs, "median")


def run() -> kit.Outcome:
    world, exits = pg.make("four-by-three"), {"G": 0.96, "X": -1.04}
    as_in_book = pg.gridworld(("...G", ".#.X", "S..."), exits, step_reward=-0.04, slip=0.2)
    algos = {
        "Greedy": pg.ADP(gamma=1.0, epsilon=0),
        "R⁺ = 2, Nₑ = 5": pg.ADP(gamma=1.0, exploration=pg.Optimistic(2.0, 5)),
    }
    greedy, exploring = losses(algos, world, TRIALS, RUNS, 1)[..., 0]
    early = [
        losses(algos, x, int(EARLY_TRIALS[-1]), EARLY_RUNS, len(EARLY_TRIALS))
        for x in (as_in_book, world)
    ]
    (greedy_at_18, at_18), (_, with_actions) = (x[..., EARLY_TRIALS == 18][..., 0] for x in early)
    claims = [
        kit.near(
            "Greedy policy's final loss",
            0.235,
            median(greedy),
            0.01,
            source=kit.PUBLISHED,
            controls={"exploratory": median(exploring)},
        ),
        kit.above(
            "Share of greedy runs that lose over 0.05",
            0.25,
            greedy > 0.05,
            source=kit.COMPUTED,
            controls={"exploratory": exploring > 0.05},
        ),
        kit.below(
            "Exploratory policy's final loss",
            0.05,
            median(exploring),
            source=kit.COMPUTED,
            controls={"greedy": median(greedy)},
        ),
        kit.below(
            "Its loss after 18 trials, if exits have no actions",
            0.05,
            median(at_18),
            f"({np.median(with_actions):.2f} in four-by-three)",
            source=kit.COMPUTED,
            controls={"greedy": median(greedy_at_18)},
        ),
    ]
    labels = {"xlabel": "Trials", "ylabel": "Policy loss (median, quartiles)", "ylim": (-0.03, 1.8)}
    figure, axes = kit.figure(
        *(labels | {"title": x} for x in ("Exits without actions", "four-by-three"))
    )
    for ax, loss in zip(axes, early, strict=True):
        spreads = [kit.Estimate(*np.quantile(x, (0.5, 0.25, 0.75), axis=0)) for x in loss]
        kit.lines(ax, EARLY_TRIALS, algos, spreads)
    return kit.Outcome(claims, figure)

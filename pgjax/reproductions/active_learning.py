"""Russell and Norvig: greedy ADP sticks on a worse route, and exploratory ADP does not.

The book shows one run of each. Here they are the medians of 100.
"""

from typing import Any

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

TRIALS, RUNS = 100, 100


def scores(algo: Any, state: Any, env: Any) -> dict[str, Any]:
    return pg.exact.metrics(algo.algo, state.inner, env)


def run() -> kit.Outcome:
    # As in the book, reaching an exit ends the trial: there are no actions to try in it.
    rows, exits = ("...G", ".#.X", "S..."), {"G": 0.96, "X": -1.04}
    world = pg.gridworld(rows, exits, step_reward=-0.04, slip=0.2)
    algos = {
        "Greedy": pg.ADP(gamma=1.0, epsilon=0),
        "R⁺ = 2, Nₑ = 5": pg.ADP(gamma=1.0, exploration=pg.Optimistic(2.0, 5)),
    }
    loss = kit.curves(
        kit.per_episode(algos, world, TRIALS, RUNS, rows=50, metrics=scores),
        "policy_loss",
    )
    greedy, exploring = (pg.statistics.aggregate(x, "median") for x in loss[:, :, -1])
    claims = [
        kit.near("Greedy policy's final loss", 0.235, greedy, 0.01),
        kit.above("Share of greedy runs that lose over 0.05", 0.25, loss[0, :, -1] > 0.05),
        kit.below("Exploratory policy's final loss", 0.05, exploring),
        kit.below(
            "Its loss after 18 trials", 0.05, pg.statistics.aggregate(loss[1, :, 8], "median")
        ),
    ]
    figure, (ax,) = kit.figure(
        {"xlabel": "Trials", "ylabel": "Policy loss (median, quartiles)", "ylim": (-0.03, 1.5)}
    )
    spreads = [kit.Estimate(*np.quantile(x, (0.5, 0.25, 0.75), axis=0)) for x in loss]
    kit.lines(ax, np.arange(2, TRIALS + 1, 2), algos, spreads)
    return kit.Outcome(claims, figure)

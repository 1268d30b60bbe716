"""Russell and Norvig: the 4×3 world's utilities, and where its best policy changes."""

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

UTILITIES = [
    0.811558,
    0.867808,
    0.917808,
    0.761558,
    0.660274,
    0.705308,
    0.655308,
    0.611416,
    0.387925,
]
CELLS = [0, 1, 2, 4, 6, 8, 9, 10, 11]
THRESHOLDS = [
    -1.649707,
    -1.564259,
    -0.731138,
    -0.452624,
    -0.084989,
    -0.044833,
    -0.027357,
    -0.022145,
]
MISPRINTS = {0: "(3rd edition prints −1.6284)", 3: "(3rd edition prints −0.4278)"}


def best_actions(step_reward: float) -> tuple[int, ...]:
    world = pg.make("four-by-three", step_reward=step_reward)
    return tuple(pg.exact.solve(world, 1.0).policy[CELLS])


def changes(low: float, high: float) -> list[float]:
    """The step rewards at which the policy changes. A policy's region is an interval."""
    middle = (low + high) / 2
    if best_actions(low) == best_actions(high):
        return []
    return [middle] if high - low < 1e-7 else changes(low, middle) + changes(middle, high)


def run() -> kit.Outcome:
    world = pg.make("four-by-three")
    best, found = pg.exact.solve(world, 1.0), changes(-2.0, -0.01)
    error = np.abs(best.values[CELLS] - UTILITIES).max()
    claims = [
        kit.below("Largest error in the nine utilities", 1e-6, error),
        kit.near("Changes of policy", 8, len(found), 0),
    ]
    for index, (exact, ours) in enumerate(zip(THRESHOLDS, found, strict=False)):
        claims.append(kit.near(f"Change {index + 1}", exact, ours, 1e-6, MISPRINTS.get(index, "")))
    return kit.Outcome(claims, pg.plot_grid(world, best.values, best.policy))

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
FOURTH_EDITION = -1.6497, -0.7311, -0.4526, -0.0850, -0.0274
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
    error, without_slips = (
        np.abs(x.values[CELLS] - UTILITIES).max()
        for x in (best, pg.exact.solve(pg.make("four-by-three", slip=0), 1.0))
    )
    claims = [
        kit.below(
            "Largest error in the nine utilities",
            1e-6,
            error,
            source=kit.COMPUTED,
            controls={"a world without slips": without_slips},
        ),
        kit.near("Changes of policy", 8, len(found), 0, source=kit.COMPUTED),
    ]
    for index, (exact, ours) in enumerate(zip(THRESHOLDS, found, strict=False)):
        text, note = f"Change {index + 1}", MISPRINTS.get(index, "")
        claims.append(kit.near(text, exact, ours, 1e-6, note, source=kit.COMPUTED))
    for value in FOURTH_EDITION:
        nearest = min(found, key=lambda x: abs(x - value), default=np.nan)
        claims.append(
            kit.near("A change in the 4th edition", value, nearest, 5e-5, source=kit.PUBLISHED)
        )
    return kit.Outcome(claims, pg.plot_grid(world, best.values, best.policy))

"""Sutton and Barto, figure 8.2: planning cuts the episodes needed in the Dyna maze."""

from typing import Any

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

EPISODES, RUNS = 50, 30
PUBLISHED = {0: 25, 5: 5, 50: 3}


def episodes_needed(lengths: np.ndarray) -> np.ndarray:
    """When the mean of `lengths [episodes, ..., runs]` first comes within 25% of its last level."""
    curve = lengths.mean(-1)
    return 1.0 + np.argmax(curve <= 1.25 * curve[-10:].mean(0), 0)


def run() -> kit.Outcome:
    shared: dict[str, Any] = {"gamma": 0.95, "learning_rate": 0.1, "epsilon": 0.1}
    algos = {f"{n} planning steps": pg.DynaQ(planning_steps=n, **shared) for n in PUBLISHED}
    lengths = kit.curves(kit.per_episode(algos, "dyna-maze", EPISODES, RUNS), "episode_length")
    episodes = np.arange(1, EPISODES + 1)
    needed = [pg.statistics.bootstrap(episodes_needed, [runs.T]) for runs in lengths]
    claims = [
        kit.near(f"Episodes to a near-optimal path: {label}", value, runs, 0.2 * value, "(about)")
        for label, value, runs in zip(algos, PUBLISHED.values(), needed, strict=True)
    ]
    figure, (ax,) = kit.figure(
        {"xlabel": "Episodes", "ylabel": "Steps in the episode", "ylim": (0, 900)}
    )
    kit.lines(ax, episodes[1:], algos, lengths[:, :, 1:])
    return kit.Outcome(claims, figure)

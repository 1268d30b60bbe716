"""Sutton and Barto, figure 8.2: planning cuts the episodes needed in the Dyna maze.

The book counts the episodes to "(ε-)optimal performance". That is read as a mean episode within
25% of what an ε-greedy agent takes that knows the shortest path, of 14 steps.
"""

from typing import Any

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

EPISODES, RUNS, EPSILON = 50, 300, 0.1
PUBLISHED = {0: 25, 5: 5, 50: 3}


def best_length(maze: pg.FiniteMDP) -> float:
    """The mean steps of an episode that follows a shortest path, but for its random actions."""
    policy = (1 - EPSILON) * pg.exact.solve(maze, 0.95).probs + EPSILON / maze.num_actions
    return float(pg.exact.occupancy(maze, policy, 1.0).sum())


def run() -> kit.Outcome:
    maze = pg.make("dyna-maze")
    shared: dict[str, Any] = {"gamma": 0.95, "learning_rate": 0.1, "epsilon": EPSILON}
    algos = {f"{n} planning steps": pg.DynaQ(planning_steps=n, **shared) for n in PUBLISHED}
    lengths = kit.curves(kit.per_episode(algos, maze, EPISODES, RUNS), "episode_length")
    episodes, good_enough = np.arange(1, EPISODES + 1), 1.25 * best_length(maze)

    def episodes_needed(lengths: np.ndarray) -> np.ndarray:
        """For `lengths [episodes, ..., runs]`. One more than were played, if they were too few."""
        curve = np.moveaxis(lengths.mean(-1), 0, -1)
        return np.minimum(
            pg.statistics.steps_to_reach(episodes, -curve, -good_enough), EPISODES + 1
        )

    needed = [pg.statistics.bootstrap(episodes_needed, [runs.T]) for runs in lengths]
    rivals = [{"50 planning steps": needed[2]}, *[{"no planning": needed[0]}] * 2]
    claims = [
        kit.near(
            f"Episodes to a mean of {good_enough:.1f} steps: {label}",
            value,
            ours,
            0.2 * value,
            "(about)",
            source=kit.PUBLISHED,
            controls=rival,
        )
        for label, value, ours, rival in zip(algos, PUBLISHED.values(), needed, rivals, strict=True)
    ]
    figure, (ax,) = kit.figure(
        {"xlabel": "Episodes", "ylabel": "Steps in the episode", "yscale": "log"}
    )
    curves = [*lengths[:, :, 1:], np.full(EPISODES - 1, best_length(maze))]
    kit.lines(ax, episodes[1:], [*algos, "ε-greedy on a shortest path"], curves)
    return kit.Outcome(claims, figure)

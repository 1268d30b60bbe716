"""Sutton and Barto, figure 10.2: Sarsa with tile coding on mountain car.

The final values are read from a plot of Shangtong Zhang's replication, which has 10 runs.
"""

from typing import Any

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

EPISODES, RUNS = 500, 100
REPLICATED = {0.1: 140, 0.2: 130, 0.5: 120}


def run() -> kit.Outcome:
    car = pg.make("MountainCar-v0", max_position=0.5, max_steps_in_episode=100_000)
    shared: dict[str, Any] = {
        "features": pg.TileCoding(tiles=8, tilings=8),
        "epsilon": 0,
        "gamma": 1,
    }
    algos = {f"α = {x}/8": pg.LinearSarsa(learning_rate=x / 8, **shared) for x in REPLICATED}
    lengths = kit.curves(kit.per_episode(algos, car, EPISODES, RUNS, rows=100), "episode_length")
    idle = {"α = 0": pg.LinearSarsa(learning_rate=0.0, **shared)}
    untrained = kit.curves(kit.per_episode(idle, car, 1, 10), "episode_length").ravel()
    claims = [
        kit.near(
            f"Steps in the last 50 episodes: {label}",
            value,
            runs[:, -10:].mean(1),
            0.05 * value,
            source=kit.REPLICATION,
            controls={"untrained": untrained},
        )
        for label, value, runs in zip(algos, REPLICATED.values(), lengths, strict=True)
    ]
    early = lengths[:, :, :20].mean(-1)
    claims.append(
        kit.above(
            "Early steps at α = 0.1/8, less those at 0.5/8",
            0,
            early[0] - early[2],
            source=kit.REPLICATION,
            controls={"less an untrained agent's": early[0].mean() - untrained},
        )
    )
    figure, (ax,) = kit.figure(
        {"xlabel": "Episodes", "ylabel": "Steps in the episode", "yscale": "log"}
    )
    kit.lines(ax, np.arange(3, EPISODES, 5), algos, lengths)
    return kit.Outcome(claims, figure)

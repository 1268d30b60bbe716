"""Sutton and Barto, example 6.6: on the cliff, Sarsa earns more while Q-learning aims better.

The two online returns are read from a plot of Shangtong Zhang's replication, which has 50 runs.
"""

from typing import Any

import jax
import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

EPISODES, RUNS = 500, 400


def run() -> kit.Outcome:
    cliff = pg.make("cliff-walking", max_steps=100_000)
    shared: dict[str, Any] = {"learning_rate": 0.5, "epsilon": 0.1, "gamma": 1.0}
    algos: dict[str, pg.Algorithm] = {
        "Sarsa": pg.Sarsa(**shared),
        "Q-learning": pg.QLearning(**shared),
    }
    results = kit.per_episode(algos, cliff, EPISODES, RUNS, rows=50)
    returns = kit.curves(results, "train_return")
    sarsa, q_learning = returns[:, :, -10:].mean(-1)

    def greedy(name: str, runs: int) -> list[jax.Array]:
        agents = (results.agent(seed, algorithm=name) for seed in range(runs))
        return [pg.evaluate(*agent, cliff, jax.random.key(0), 1)[0] for agent in agents]

    claims = [
        kit.near(
            "Sarsa's return in the last 100 episodes",
            -25,
            sarsa,
            1.25,
            source=kit.REPLICATION,
            controls={"Q-learning": q_learning},
        ),
        kit.near(
            "Q-learning's", -50, q_learning, 2.5, source=kit.REPLICATION, controls={"Sarsa": sarsa}
        ),
        kit.near(
            "Q-learning's greedy return",
            -13,
            greedy("Q-learning", RUNS),
            0,
            source=kit.COMPUTED,
            controls={"Sarsa's best of 10 runs": max(greedy("Sarsa", 10))},
        ),
    ]
    figure, (ax,) = kit.figure({"xlabel": "Episodes", "ylabel": "Return", "ylim": (-100, 0)})
    kit.lines(ax, np.arange(5, EPISODES, 10), algos, returns)
    return kit.Outcome(claims, figure)

"""Sutton and Barto, example 6.6: on the cliff, Sarsa earns more while Q-learning aims better."""

from typing import Any

import jax
import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

EPISODES, RUNS = 500, 50


def run() -> kit.Outcome:
    cliff = pg.make("cliff-walking", max_steps=100_000)
    shared: dict[str, Any] = {"learning_rate": 0.5, "epsilon": 0.1, "gamma": 1.0}
    algos = {"Sarsa": pg.Sarsa(**shared), "Q-learning": pg.QLearning(**shared)}
    results = kit.per_episode(algos, cliff, EPISODES, RUNS, rows=50)
    returns = kit.curves(results, "train_return")
    sarsa, q_learning = returns[:, :, -10:].mean(-1)
    agents = [results.agent(seed, algorithm="Q-learning") for seed in range(RUNS)]
    greedy = [pg.evaluate(algo, state, cliff, jax.random.key(0), 1)[0] for algo, state in agents]
    claims = [
        kit.near("Sarsa's return in the last 100 episodes", -25, sarsa, 1.25),
        kit.near("Q-learning's", -50, q_learning, 2.5),
        kit.near("Q-learning's greedy return", -13, greedy, 0),
    ]
    figure, (ax,) = kit.figure({"xlabel": "Episodes", "ylabel": "Return", "ylim": (-100, 0)})
    kit.lines(ax, np.arange(5, EPISODES, 10), algos, returns)
    return kit.Outcome(claims, figure)

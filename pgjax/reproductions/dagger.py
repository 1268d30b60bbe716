"""Ross et al. 2011: cloning's cost grows with the square of the horizon, and DAgger's linearly.

A walker slips off its path with chance ε at each step, and pays 1 for each step off it. Another
action leads back. Demonstrations show no slips, so only DAgger learns which.
"""

from typing import Any

import jax
import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

EPSILON, ACTIONS, RUNS = 0.01, 2, 5
HORIZONS = np.arange(10, 101, 10)


def expert(obs: jax.Array) -> jax.Array:
    return obs


def run() -> kit.Outcome:
    transitions = np.zeros((2, ACTIONS, 2))
    transitions[..., 1] = 1
    transitions[[0, 1], [0, 1]] = 1 - EPSILON, EPSILON
    path = pg.FiniteMDP(transitions, -transitions[..., 1], [1, 0], max_steps=100)
    shared: dict[str, Any] = {"network": pg.Linear(), "learning_rate": 0.3}
    algos = {
        "Cloning": pg.BehaviourCloning(demonstrations=pg.Demonstrations([0], [0]), **shared),
        "DAgger": pg.DAgger(expert=expert, buffer_size=4096, **shared),
    }
    results, costs = kit.logged(algos, path, 4000, RUNS, 1), np.zeros((2, RUNS, len(HORIZONS)))
    for index, seed in np.ndindex(2, RUNS):
        algo, state = results.agent(seed, algorithm=list(algos)[index])
        actions = algo.policy(state, path.observations).mode()
        costs[index, seed] = [
            -pg.exact.expected_return(path, actions, 1.0, T) for T in HORIZONS.tolist()
        ]
    claims = [
        kit.near("Cloning's cost over 10 steps", 0.5338, costs[0, :, 0], 1e-3),
        kit.near("Over 100", 37.2372, costs[0, :, -1], 1e-3),
        kit.near("DAgger's cost over 10 steps", 0.1, costs[1, :, 0], 1e-3),
        kit.near("Over 100", 1, costs[1, :, -1], 1e-3),
    ]
    figure, (ax,) = kit.figure(
        {"xlabel": "Horizon", "ylabel": "Expected cost", "xscale": "log", "yscale": "log"}
    )
    kit.lines(ax, HORIZONS, algos, costs, marker="o")
    return kit.Outcome(claims, figure)

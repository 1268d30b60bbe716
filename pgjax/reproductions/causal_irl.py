"""Ziebart 2010: maximum causal entropy recovers a reward, up to a constant, from exact visits.

The paper has no gridworld. This 5×5 one is a common test, with values computed independently.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

STEPS, ROWS = 1500, 30


def grid() -> tuple[pg.FiniteMDP, np.ndarray]:
    """20 decisions from the corner; a move goes as meant with probability 0.85."""
    transitions, moves = np.zeros((25, 4, 25)), [(0, 1), (0, -1), (1, 0), (-1, 0)]
    for state, action, move in np.ndindex(25, 4, 4):
        y, x = np.clip(np.add(divmod(state, 5), moves[move]), 0, 4)
        transitions[state, action, 5 * y + x] += 0.85 if move == action else 0.05
    reward = np.zeros(25)
    reward[[24, 8]] = 1, 0.65
    return pg.FiniteMDP(
        transitions, np.tile(reward[:, None], 4), np.eye(25)[0], max_steps=20
    ), reward


def run() -> kit.Outcome:
    mdp, reward = grid()
    value, visits = pg.soft_visits(mdp, reward)

    def error(algo: pg.MaxEntIRL, state: Any, env: pg.FiniteMDP) -> kit.Scores:
        return {"error": jnp.ptp(algo.rewards(state) - reward) / 2}

    rate = pg.LinearSchedule(0.05, 0, STEPS)
    algo = pg.MaxEntIRL(expert_visits=visits, weight_decay=0, learning_rate=rate)
    junk = algo.replace(expert_visits=pg.soft_visits(mdp, reward[::-1])[1])
    results = kit.logged({"true": algo, "junk": junk}, mdp, STEPS, 1, ROWS, metrics=error)
    errors, misled = kit.curves(results, "error")[:, 0]
    claims = [
        kit.near("The expert's soft value", 28.688493, value, 1e-4, source=kit.COMPUTED),
        kit.near("Its visits to the goal", 1.399378, visits[24], 1e-4, source=kit.COMPUTED),
        kit.below(
            "Largest error of the recovered reward",
            1e-3,
            errors[-1],
            source=kit.COMPUTED,
            controls={"another expert's visits": misled[-1]},
        ),
    ]
    figure, (ax,) = kit.figure(
        {"xlabel": "Iterations", "ylabel": "Largest error in the reward", "yscale": "log"}
    )
    kit.lines(ax, np.arange(1, ROWS + 1) * STEPS / ROWS, ["Up to a constant"], [errors])
    return kit.Outcome(claims, figure)

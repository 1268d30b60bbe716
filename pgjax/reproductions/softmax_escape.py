"""Mei et al. 2020, figure 1: how long the softmax gradient takes to leave a bad start."""

import jax
import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

ITERATES = 10_000
REWARDS = 1.0, 0.9, 0.1
# The paper says "about 100" and "over 7000"; these are the exact iterates.
ESCAPES = {(0.05, 0.01, 0.94): 36, (0.01, 0.05, 0.94): 7526}


def best_chances(start: tuple[float, ...]) -> np.ndarray:
    """The chance of the best arm at each iterate."""
    bandit = pg.FiniteMDP(np.ones((1, 3, 1)), [REWARDS])
    algo: pg.Algorithm = pg.ExactPG(
        network=pg.Linear(policy_weights=np.log(start).tolist()), gamma=0, learning_rate=0.4
    )

    def iterate(state: pg.TrainState, _: None) -> tuple[pg.TrainState, jax.Array]:
        return algo.step(state, bandit)[0], kit.action_probs(algo, state, 0)[0]

    return np.asarray(
        jax.lax.scan(iterate, algo.init(jax.random.key(0), bandit), length=ITERATES)[1]
    )


def run() -> kit.Outcome:
    chances, iterates = [best_chances(start) for start in ESCAPES], np.arange(1, ITERATES + 1)
    escapes = pg.statistics.steps_to_reach(iterates, chances, 0.5)
    claims = [
        kit.near(
            f"Iterate at which π(best) passes ½, from {start}",
            value,
            ours,
            0.002 * value,
            source=kit.COMPUTED,
            controls={"the other start": other},
        )
        for (start, value), ours, other in zip(ESCAPES.items(), escapes, escapes[::-1], strict=True)
    ]
    figure, (ax,) = kit.figure(
        {"xlabel": "Iterate", "ylabel": "Chance of the best arm", "xscale": "log"}
    )
    kit.lines(ax, iterates, [f"From {start}" for start in ESCAPES], chances)
    return kit.Outcome(claims, figure)

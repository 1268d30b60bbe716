"""Sutton and Barto, figure 2.5: a baseline helps the gradient bandit.

The final shares are read from a plot of Shangtong Zhang's replication, which has 2,000 runs.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

ARMS, STEPS, RUNS, ROWS = 10, 1000, 6000, 25
REPLICATED = {(0.1, 1): 0.86, (0.1, 0): 0.49, (0.4, 1): 0.73, (0.4, 0): 0.27}


class Testbed(pg.Env):
    """Each run draws its own arms, around 4, and keeps them. Its state is their means."""

    @property
    def spec(self) -> pg.Spec:
        return pg.Spec(pg.Discrete(1), pg.Discrete(ARMS), STEPS)

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.int32(0), 4 + jax.random.normal(key, (ARMS,))

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> pg.Step:
        obs, never = jnp.int32(0), jnp.bool(False)
        return pg.Step(obs, state, state[action] + jax.random.normal(key), obs, never, never)


class GradientBandit(pg.RolloutAlgorithm):
    """H += α (R − R̄) ∇log π(A), where R̄ is the mean reward so far, times `baseline`."""

    alpha: float = 0.1
    baseline: float = 1.0

    def setup(self, state: pg.TrainState, key: jax.Array, env: pg.Env) -> pg.TrainState:
        return state.replace(params=(jnp.zeros(ARMS), jnp.zeros(()), jnp.zeros(())))

    def policy(self, state: pg.TrainState, obs: jax.Array) -> pg.Categorical:
        return pg.Categorical(jnp.broadcast_to(state.params[0], (*obs.shape, ARMS)))

    def update(self, state: Any, batch: pg.Transition) -> tuple[pg.TrainState, pg.types.Metrics]:
        (preferences, mean, pulls), reward, action = (
            state.params,
            batch.reward[0, 0],
            batch.action[0, 0],
        )
        mean += (reward - mean) / (pulls + 1)
        score = pg.ops.softmax_score(preferences, jnp.eye(ARMS), action)
        preferences += self.alpha * (reward - self.baseline * mean) * score
        best = action == state.running.env_state[0].argmax()
        return state.replace(params=(preferences, mean, pulls + 1)), {"best": best}


def run() -> kit.Outcome:
    grid = {"alpha": [0.1, 0.4], "baseline": [1, 0]}
    best = kit.curves(kit.logged(GradientBandit(), Testbed(), STEPS, RUNS, ROWS, grid=grid), "best")
    labels = [f"α = {alpha}, {'with' if used else 'no'} baseline" for alpha, used in REPLICATED]
    final = dict(zip(REPLICATED, best[:, :, -1], strict=True))
    claims = [
        kit.near(
            f"Final share of the best action: {label}",
            value,
            final[alpha, used],
            0.05 * value,
            source=kit.REPLICATION,
            controls={"no baseline" if used else "with a baseline": final[alpha, 1 - used]},
        )
        for label, ((alpha, used), value) in zip(labels, REPLICATED.items(), strict=True)
    ]
    figure, (ax,) = kit.figure(
        {"xlabel": "Steps", "ylabel": "Share of the best action", "ylim": (0, 1)}
    )
    kit.lines(ax, (np.arange(ROWS) + 0.5) * STEPS / ROWS, labels, best)
    return kit.Outcome(claims, figure)

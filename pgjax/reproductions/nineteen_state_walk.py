"""Sutton and Barto, figures 12.6 and 12.8: TD(λ) and true online TD(λ) on the 19-state walk.

The lowest errors are read from Shangtong Zhang's replication.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

EPISODES, RUNS = 10, 50
ALPHAS = [0.04, 0.08, 0.12, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
LAMBDAS = [0.0, 0.4, 0.8, 0.9, 0.95]
LOWEST = {
    "accumulating": (0.35, 0.275, 0.26, 0.285, 0.335),
    "true-online": (0.345, 0.27, 0.255, 0.265, 0.315),
}


def error(algo: Any, state: Any, env: Any) -> dict[str, Any]:
    errors = algo.value(state, jnp.arange(1, 20)) - jnp.linspace(-0.9, 0.9, 19)
    return {"rms": jnp.sqrt(jnp.mean(errors**2))}


def run() -> kit.Outcome:
    labels = {"xlabel": "α", "ylabel": "RMS error, first 10 episodes", "ylim": (0.2, 0.55)}
    figure, axes = kit.figure(*(labels | {"title": f"{traces} traces"} for traces in LOWEST))
    walk, claims = pg.make("random-walk-19", max_steps=100_000), []
    grid = {"algo.td_lambda": LAMBDAS, "algo.learning_rate": ALPHAS}
    for ax, (traces, lowest) in zip(axes, LOWEST.items(), strict=True):
        algo = pg.algorithm("td", gamma=1, td_lambda=0.0, traces=traces)
        results = kit.per_episode({traces: algo}, walk, EPISODES, RUNS, grid=grid, metrics=error)
        # Runs that blow up count as an error of 1, which is off the chart.
        rms = np.fmin(kit.curves(results, "rms").mean(-1), 1).reshape(
            len(LAMBDAS), len(ALPHAS), RUNS
        )
        kit.lines(ax, ALPHAS, [f"λ = {x}" for x in LAMBDAS], rms.swapaxes(1, 2))
        for td_lambda, value, by_alpha in zip(LAMBDAS, lowest, rms, strict=True):
            best = by_alpha[by_alpha.mean(1).argmin()]
            claims.append(
                kit.near(f"Lowest error: {traces}, λ = {td_lambda}", value, best, 0.05 * value)
            )
    return kit.Outcome(claims, figure)

"""Sutton and Barto, figures 12.6 and 12.8: TD(λ) and true online TD(λ) on the 19-state walk.

The lowest errors are read from plots of Shangtong Zhang's replication. Each α is chosen on the
figure's runs, and scored on others.
"""

import jax.numpy as jnp
import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

EPISODES = 10
TUNING, SCORING = range(1000, 1050), range(200)
ALPHAS = [0.04, 0.08, 0.12, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
LAMBDAS = [0.0, 0.4, 0.8, 0.9, 0.95]
LOWEST = {
    "accumulating": (0.35, 0.275, 0.26, 0.285, 0.335),
    "true-online": (0.345, 0.27, 0.255, 0.265, 0.315),
}


def error(algo: pg.Algorithm, state: pg.TrainState, env: pg.FiniteMDP) -> kit.Scores:
    errors = algo.value(state, jnp.arange(1, 20)) - jnp.linspace(-0.9, 0.9, 19)
    return {"rms": jnp.sqrt(jnp.mean(errors**2))}


def errors(
    algos: dict[str, pg.Algorithm], walk: pg.FiniteMDP, runs: range, **options: object
) -> np.ndarray:
    """`[settings, runs]`. Runs that blow up count as an error of 1, which is off the chart."""
    results = kit.per_episode(algos, walk, EPISODES, runs, metrics=error, **options)
    return np.fmin(kit.curves(results, "rms").mean(-1), 1)


def run() -> kit.Outcome:
    labels = {"xlabel": "α", "ylabel": "RMS error, first 10 episodes", "ylim": (0.2, 0.55)}
    figure, axes = kit.figure(*(labels | {"title": f"{traces} traces"} for traces in LOWEST))
    walk, claims = pg.make("random-walk-19", max_steps=100_000), []
    grid = {"algo.td_lambda": LAMBDAS, "algo.learning_rate": ALPHAS}
    for ax, (traces, lowest) in zip(axes, LOWEST.items(), strict=True):
        algo = pg.algorithm("td", gamma=1, td_lambda=0.0, traces=traces)
        rms = errors({traces: algo}, walk, TUNING, grid=grid).reshape(len(LAMBDAS), len(ALPHAS), -1)
        kit.lines(ax, ALPHAS, [f"λ = {x}" for x in LAMBDAS], rms.swapaxes(1, 2))
        chosen = {
            f"Lowest error: {traces}, λ = {x}": algo.replace(
                td_lambda=x, learning_rate=ALPHAS[best]
            )
            for x, best in zip(LAMBDAS, rms.mean(-1).argmin(-1), strict=True)
        }
        controls = {"untrained": kit.untrained(algo, walk, error)["rms"]}
        claims += [
            kit.near(text, value, runs, 0.05 * value, source=kit.REPLICATION, controls=controls)
            for text, value, runs in zip(chosen, lowest, errors(chosen, walk, SCORING), strict=True)
        ]
    return kit.Outcome(claims, figure)

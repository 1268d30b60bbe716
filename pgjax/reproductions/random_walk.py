"""Sutton and Barto, example 6.2: TD beats Monte Carlo on the random walk.

The errors are read from a plot of Shangtong Zhang's replication. It has 100 runs, so they are
allowed 5% and the standard error of that many runs.
"""

import jax.numpy as jnp
import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

EPISODES, RUNS, PLOTTED_RUNS = 100, 1000, 100
TD = {0.05: 0.037, 0.1: 0.05, 0.15: 0.068}
MONTE_CARLO = (0.01, 0.02, 0.03, 0.04)


def error(algo: pg.Algorithm, state: pg.TrainState, env: pg.FiniteMDP) -> kit.Scores:
    errors = algo.value(state, jnp.arange(1, 6)) - jnp.arange(1, 6) / 6
    return {"rms": jnp.sqrt(jnp.mean(errors**2))}


def run() -> kit.Outcome:
    algos = {
        f"{label}, α = {alpha}": pg.algorithm(name, learning_rate=alpha, gamma=1, initial_value=0.5)
        for label, name, alphas in (("TD", "td", TD), ("MC", "direct-utility", MONTE_CARLO))
        for alpha in alphas
    }
    rms = kit.curves(
        kit.per_episode(algos, "random-walk", EPISODES, RUNS, rows=25, metrics=error), "rms"
    )
    final = dict(zip(algos, rms[:, :, -1], strict=True))
    controls = {
        "untrained": kit.untrained(algos["TD, α = 0.1"], pg.make("random-walk"), error)["rms"]
    }
    expected = {
        (label := f"TD, α = {alpha}"): (
            value,
            0.05 * value + final[label].std() / PLOTTED_RUNS**0.5,
            "",
        )
        for alpha, value in TD.items()
    } | {f"MC, α = {alpha}": (0.0975, 0.018, "(0.085 to 0.11)") for alpha in MONTE_CARLO}
    claims = [
        kit.near(
            f"Final RMS error: {name}",
            value,
            final[name],
            within,
            note,
            source=kit.REPLICATION,
            controls=controls,
        )
        for name, (value, within, note) in expected.items()
    ]
    figure, (ax,) = kit.figure({"xlabel": "Episodes", "ylabel": "RMS error", "ylim": (0, 0.25)})
    kit.lines(ax, np.arange(4, EPISODES + 1, 4), algos, rms)
    return kit.Outcome(claims, figure)

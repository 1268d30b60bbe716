"""Bhatnagar et al. 2009: the natural actor-critic outruns the plain one on Garnet(30, 4, 2, 0.1).

The paper's instances and constants are not available, so each algorithm gets the best of the same
step sizes on some instances, and is scored on others, against the exact gain. The margin
varies so much between instances that 20 of them cannot settle it.
"""

from typing import Any

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

STEPS, ROWS = 100_000, 10
TUNING, SCORING = range(1000, 1020), range(200)
RATES = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0]
SHARED: dict[str, Any] = {"network": pg.Linear(bias=False), "optimizer": "sgd", "num_envs": 1}
SHARED |= {"critic_learning_rate": 0.02, "reward_learning_rate": 0.002}


def gain(algo: pg.Algorithm, state: pg.TrainState, env: pg.FiniteMDP) -> kit.Scores:
    return {
        "gain": pg.exact.evaluate_average(env, kit.action_probs(algo, state, env.observations)).gain
    }


def shares(algo: pg.Algorithm, instances: range, rates: list[float]) -> np.ndarray:
    """`[rates, instances, rows]`: 0 is the uniform policy's gain, and 1 the best."""
    mdps = {seed: pg.make("garnet", seed=seed, features=8, active_features=3) for seed in instances}
    low = np.array(
        [pg.exact.evaluate_average(x, np.full((30, 4), 0.25)).gain for x in mdps.values()]
    )
    high = np.array([pg.exact.solve_average(x).gain for x in mdps.values()])
    results = kit.logged(algo, mdps, STEPS, 1, ROWS, grid={"learning_rate": rates}, metrics=gain)
    gains = kit.curves(results, "gain").reshape(len(mdps), len(rates), ROWS).swapaxes(0, 1)
    return (gains - low[:, None]) / (high - low)[:, None]


def run() -> kit.Outcome:
    found, idle = {}, []
    for name in ("td-ac", "natural-ac"):
        algo = pg.algorithm(name, **SHARED)
        rate = RATES[np.nan_to_num(shares(algo, TUNING, RATES)).mean((1, 2)).argmax()]
        found[f"{name}, step {rate}"] = shares(algo, SCORING, [rate])[0]
        idle.append(shares(algo, SCORING[:5], [0.0])[0])
    plain, natural = found.values()
    claims = [
        kit.above(
            "The plain actor-critic's final share of the gain",
            0.5,
            plain[:, -1],
            source=kit.COMPUTED,
            controls={"an actor that does not learn": idle[0][:, -1]},
        ),
        kit.above(
            "The natural one's mean share, less the plain one's",
            0,
            (natural - plain).mean(1),
            source=kit.COMPUTED,
            controls={"an actor that does not learn": (idle[1] - plain[:5]).mean(1)},
        ),
    ]
    figure, (ax,) = kit.figure(
        {"xlabel": "Steps, thousands", "ylabel": "Share of the possible gain", "ylim": (0, 1)}
    )
    kit.lines(ax, np.arange(1, ROWS + 1) * STEPS / ROWS / 1000, found, found.values())
    return kit.Outcome(claims, figure)

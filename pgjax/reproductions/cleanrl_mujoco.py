"""CleanRL's PPO on MuJoCo, at its settings: late training returns after 1M steps.

Its figures are a mean and a standard deviation over three seeds. Runs on these tasks spread widely,
and upwards, so the claim is only that ours are not worse by two of those deviations.
"""

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

STEPS, RUNS, ROWS = 1_000_000, 6, 20
PUBLISHED = {"HalfCheetah-v4": (1443, 46), "Hopper-v4": (2383, 272), "Walker2d-v4": (2288, 572)}


def algorithm() -> pg.Algorithm:
    return pg.PPO(
        network=pg.MLP(weight_init="orthogonal"),
        num_envs=1,
        num_steps=2048,
        num_epochs=10,
        num_minibatches=32,
        learning_rate=pg.LinearSchedule(3e-4, 0, STEPS),
        value_clip=0.2,
        entropy_coef=0.0,
        normalize_observations=True,
        normalize_rewards=True,
    )


def run() -> kit.Outcome:
    # CleanRL takes a time limit for a true ending.
    algo, envs = algorithm(), [pg.make(name, time_limit_terminates=True) for name in PUBLISHED]
    returns = kit.curves(kit.logged(algo, envs, STEPS, RUNS, ROWS), "train_return")
    claims = [
        kit.above(
            f"ppo on {env.name}",
            value - 2 * spread,
            runs[:, -1],
            f"(published: {value} ± {spread})",
            source=kit.PUBLISHED,
            controls={"untrained": kit.untrained(algo, env, kit.returns)["return"]},
        )
        for env, (value, spread), runs in zip(envs, PUBLISHED.values(), returns, strict=True)
    ]
    figure, (ax,) = kit.figure({"xlabel": "Steps, thousands", "ylabel": "Training return"})
    kit.lines(ax, np.arange(1, ROWS + 1) * STEPS / ROWS / 1000, PUBLISHED, returns)
    return kit.Outcome(claims, figure)

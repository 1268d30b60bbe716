"""CleanRL's classic-control table, at its settings: late training returns after 500k steps.

Its figures are a mean and a standard deviation over three seeds, and the tolerance is two of those
deviations. MountainCar is left out: an untrained agent earns its published −200 too.
"""

from typing import Any

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

STEPS, RUNS, ROWS = 500_000, 8, 10
ENVS = "CartPole-v1", "Acrobot-v1"
PUBLISHED = {
    "ppo": ((490.04, 6.12), (-86.36, 1.32)),
    "dqn": ((488.69, 16.11), (-91.54, 7.2)),
    "pqn": ((495.13, 6.89), (-95.63, 5.73)),
}


def algorithms() -> list[pg.Algorithm]:
    annealed, epsilon = pg.LinearSchedule(2.5e-4, 0, STEPS), pg.LinearSchedule(1, 0.05, STEPS / 2)
    rollouts: dict[str, Any] = {
        "num_envs": 4,
        "num_steps": 128,
        "num_epochs": 4,
        "num_minibatches": 4,
    }
    rollouts |= {"learning_rate": annealed}
    ppo = pg.PPO(network=pg.MLP(weight_init="orthogonal"), value_clip=0.2, **rollouts)
    dqn = pg.DQN(
        network=pg.MLP((120, 84), "relu"), learning_rate=2.5e-4, epsilon=epsilon, double=False
    )
    dqn = dqn.replace(
        num_envs=1, num_steps=10, buffer_size=10_000, learning_starts=10_000, batch_size=128
    )
    network = pg.MLP((120, 84), "relu", layer_norm=True, weight_init="orthogonal")
    return [ppo, dqn, pg.PQN(network=network, epsilon=epsilon, **rollouts)]


def run() -> kit.Outcome:
    # CleanRL takes a time limit for a true ending.
    envs = [pg.make(name, time_limit_terminates=True) for name in ENVS]
    results = kit.logged(algorithms(), envs, STEPS, RUNS, ROWS)
    returns = kit.curves(results, "train_return").reshape(len(PUBLISHED), len(ENVS), RUNS, ROWS)
    claims = [
        kit.near(
            f"{name} on {env.name}",
            value,
            runs[:, -1],
            2 * spread,
            source=kit.PUBLISHED,
            controls={"untrained": kit.untrained(algo, env, kit.returns)["return"]},
        )
        for (name, row), algo, by_env in zip(PUBLISHED.items(), algorithms(), returns, strict=True)
        for env, (value, spread), runs in zip(envs, row, by_env, strict=True)
    ]
    labels = {"xlabel": "Steps, thousands", "ylabel": "Training return (mean, range)"}
    figure, axes = kit.figure(*(labels | {"title": env} for env in ENVS))
    for ax, by_name in zip(axes, returns.swapaxes(0, 1), strict=True):
        spreads = [kit.Estimate(x.mean(0), x.min(0), x.max(0)) for x in by_name]
        kit.lines(ax, np.arange(1, ROWS + 1) * STEPS / ROWS / 1000, PUBLISHED, spreads)
    return kit.Outcome(claims, figure)

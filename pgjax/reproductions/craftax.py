"""Matthews et al. 2024: in 1M steps of Craftax, PPO earns 2.2% of the largest return, 226.

The paper gives no spread, so the tolerance is a fifth of the value.
"""

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

STEPS, RUNS, ROWS = 1_000_000, 4, 10


def run() -> kit.Outcome:
    algo = pg.PPO(
        network=pg.MLP((512, 512, 512), weight_init="orthogonal"),
        num_envs=256,
        num_steps=16,
        num_epochs=4,
        num_minibatches=8,
        learning_rate=pg.LinearSchedule(3e-4, 0, STEPS),
        gae_lambda=0.8,
        value_clip=0.2,
        max_grad_norm=1.0,
    )
    env = pg.make("Craftax-Symbolic-v1", time_limit_terminates=True)  # as the authors have it
    (returns,) = kit.curves(kit.logged(algo, env, STEPS, RUNS, ROWS), "train_return")
    controls = {"untrained": kit.untrained(algo, env, kit.returns)["return"]}
    claim = kit.near(
        "Training return", 0.022 * 226, returns[:, -1], 1.0, source=kit.PUBLISHED, controls=controls
    )
    figure, (ax,) = kit.figure({"xlabel": "Steps, thousands", "ylabel": "Training return"})
    kit.lines(ax, np.arange(1, ROWS + 1) * STEPS / ROWS / 1000, ["ppo"], [returns])
    return kit.Outcome([claim], figure)

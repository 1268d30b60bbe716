"""Young and Tian 2019: online AC(λ) on the original MinAtar games.

Their actor and critic share a trunk, whose last activation is SiLU's derivative. Here each has a
SiLU network of its own.
"""

from typing import Any

import optax

import pgjax as pg
from pgjax.reproductions import kit

STEPS, RUNS, ROWS = 5_000_000, 30, 50
PUBLISHED = {
    "Asterix": 19,
    "Breakout": 17.5,
    "Freeway": 47.5,
    "Seaquest": 15.5,
    "SpaceInvaders": 185,
}


def rmsprop(learning_rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    return optax.rmsprop(learning_rate, decay=0.999, eps=1e-4, bias_correction=True)


def run() -> kit.Outcome:
    rates: dict[str, Any] = {
        "learning_rate": 2.0**-11,
        "critic_learning_rate": 2.0**-11,
        "optimizer": rmsprop,
    }
    algo = pg.ActorCriticLambda(
        network=pg.CNN(activation="silu"), entropy_coef=0.02, discount_gradient=False, **rates
    )
    envs = [pg.make(f"{game}-MinAtar", original_protocol=True) for game in PUBLISHED]
    results = pg.sweep(algo, envs, STEPS, RUNS, evaluations=ROWS, episodes=0)
    claims = [
        kit.near(
            f"Final training return on {game}",
            value,
            runs[:, -1],
            0.05 * value,
            source=kit.PUBLISHED,
            controls={"untrained": kit.untrained(algo, env, kit.returns)["return"]},
        )
        for (game, value), env, runs in zip(
            PUBLISHED.items(), envs, kit.curves(results, "train_return"), strict=True
        )
    ]
    return kit.Outcome(claims, results.plot())

"""Rock-paper-scissors by self-play: the plain gradient cycles, and a regularised one converges."""

import jax.numpy as jnp
import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

STEPS, RUNS, ROWS = 8_000_000, 8, 200
GAMES = {"Three moves": False, "With the well": True}
ENTROPY = {"plain": 0.0, "regularised": 0.1}


def exploitability(algo: pg.Algorithm, state: pg.TrainState, env: pg.Env) -> kit.Scores:
    obs = {"player": jnp.arange(2), "action_mask": jnp.ones((2, env.spec.num_actions), bool)}
    return {"exploitability": pg.exact.exploitability(env, *kit.action_probs(algo, state, obs))}


def run() -> kit.Outcome:
    labels = {"xlabel": "Rounds, millions", "ylabel": "Exploitability", "yscale": "log"}
    figure, axes = kit.figure(*(labels | {"title": game} for game in GAMES))
    claims = []
    for ax, (game, well) in zip(axes, GAMES.items(), strict=True):
        env = pg.make("rock-paper-scissors-game", well=well)
        fond_of_rock = (1, 0, 0, 0)[: 3 + well] * 2
        learner = pg.A2C(
            network=pg.Linear(lambda obs: jnp.eye(2)[obs["player"]], policy_weights=fond_of_rock),
            optimizer="sgd",
            learning_rate=pg.InverseSchedule(1.0, 0.0, STEPS / 10),
            num_envs=2048,
            num_steps=1,
        )
        algo, grid = (
            pg.SelfPlay(learner, snapshots=0),
            {"learner.entropy_coef": [*ENTROPY.values()]},
        )
        results = kit.logged(algo, env, STEPS, RUNS, ROWS, metrics=exploitability, grid=grid)
        plain, regularised = curves = kit.curves(results, "exploitability")
        kit.lines(ax, np.arange(1, ROWS + 1) * STEPS / ROWS / 1e6, ENTROPY, curves)
        claims.append(
            kit.below(
                f"{game}: exploitability with an entropy bonus",
                0.02,
                regularised[:, -1],
                source=kit.COMPUTED,
                controls={"plain": plain[:, -1]},
            )
        )
    return kit.Outcome(claims, figure)

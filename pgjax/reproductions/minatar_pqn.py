"""Gallici et al. 2025: PQN reaches about 70 on MinAtar Asterix, as in its author's notebook.

That run had gymnax's spawning fault, which pgjax repairs.
"""

import pgjax as pg
from pgjax.reproductions import kit

STEPS, RUNS, ROWS = 10_000_000, 3, 20


def run() -> kit.Outcome:
    algo = pg.PQN(
        network=pg.CNN(layer_norm=True),
        learning_rate=pg.LinearSchedule(5e-4, 0, STEPS),
        epsilon=pg.LinearSchedule(1, 0.05, STEPS / 10),
        num_envs=128,
        num_steps=32,
        num_minibatches=32,
    )
    env = pg.make("Asterix-MinAtar")
    controls = {"untrained": kit.untrained(algo, env, kit.returns)["return"]}
    results = pg.sweep(algo, env, STEPS, RUNS, evaluations=ROWS, episodes=128)
    scores = results.scores()["score"]
    claims = [kit.near("Greedy return", 70, scores, 3.5, source=kit.PUBLISHED, controls=controls)]
    return kit.Outcome(claims, results.plot())

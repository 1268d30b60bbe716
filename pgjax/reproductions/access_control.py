"""Sutton and Barto, example 10.2: differential Sarsa on the access-control queue.

The book prints an average reward of about 2.31, far below what the task as described allows.
"""

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

STEPS, RUNS, ROWS = 2_000_000, 10, 20
BEST_GAIN, BEST_EXPLORING_GAIN = 2.747642, 2.646894


def share(algo: pg.Algorithm, state: pg.TrainState, env: pg.FiniteMDP) -> kit.Scores:
    policy = kit.action_probs(algo, state, env.observations)
    return {"share": pg.exact.evaluate_average(env, policy).gain / BEST_GAIN}


def run() -> kit.Outcome:
    queue = pg.make("access-control")
    sarsa = pg.preset("differential-sarsa", queue, STEPS)
    results = kit.logged(sarsa, queue, STEPS, RUNS, ROWS, metrics=share)
    (estimates,), (shares,) = (kit.curves(results, x) for x in ("average_reward", "share"))
    aimless = kit.logged(sarsa.replace(epsilon=1.0), queue, STEPS, 2, ROWS, metrics=share)
    best = pg.exact.solve_average(queue).gain
    claims = [
        kit.near("Best gain", BEST_GAIN, best, 1e-6, source=kit.COMPUTED),
        kit.near(
            "Sarsa's estimate R̄",
            BEST_EXPLORING_GAIN,
            estimates[:, -1],
            0.05,
            "(the book prints 2.31)",
            source=kit.COMPUTED,
            controls={"acting at random": kit.curves(aimless, "average_reward")[0, :, -1]},
        ),
        kit.above(
            "Gain of its greedy policy, over the best",
            0.95,
            shares[:, -1],
            source=kit.COMPUTED,
            controls={"untrained": kit.untrained(sarsa, queue, share)["share"]},
        ),
    ]
    figure, (ax,) = kit.figure({"xlabel": "Steps, millions", "ylabel": "Average reward"})
    levels = [np.full(ROWS, x) for x in (BEST_EXPLORING_GAIN, 2.31)]
    labels = "Sarsa's R̄", "Best with ε = 0.1", "Printed in the book"
    kit.lines(ax, np.linspace(0.1, 2, ROWS), labels, [estimates, *levels])
    return kit.Outcome(claims, figure)

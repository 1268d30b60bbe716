"""Sutton and Barto, example 10.2: differential Sarsa on the access-control queue.

The book prints an average reward of about 2.31, far below what the task as described allows.
"""

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

STEPS, RUNS, ROWS = 2_000_000, 10, 20
BEST_GAIN, BEST_EXPLORING_GAIN = 2.747642, 2.646894


def run() -> kit.Outcome:
    queue = pg.make("access-control")
    results = kit.logged("differential-sarsa", queue, STEPS, RUNS, ROWS)
    (estimates,) = kit.curves(results, "average_reward")
    agents = (results.agent(seed) for seed in range(RUNS))
    policies = (algo.policy(state, queue.observations).probs for algo, state in agents)
    gains = [pg.exact.evaluate_average(queue, policy).gain for policy in policies]
    printed = "(the book prints 2.31)"
    claims = [
        kit.near("Best gain", BEST_GAIN, pg.exact.solve_average(queue).gain, 1e-6),
        kit.near("Sarsa's estimate R̄", BEST_EXPLORING_GAIN, estimates[:, -1], 0.05, printed),
        kit.above("Gain of its greedy policy, over the best", 0.95, np.divide(gains, BEST_GAIN)),
    ]
    figure, (ax,) = kit.figure({"xlabel": "Steps, millions", "ylabel": "Average reward"})
    levels = [np.full(ROWS, x) for x in (BEST_EXPLORING_GAIN, 2.31)]
    labels = "Sarsa's R̄", "Best with ε = 0.1", "Printed in the book"
    kit.lines(ax, np.linspace(0.1, 2, ROWS), labels, [estimates, *levels])
    return kit.Outcome(claims, figure)

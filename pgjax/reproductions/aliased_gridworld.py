"""Silver's lecture 7: in aliased cells a stochastic policy wins, and a greedy one gets stuck.

The source gives no rewards. Here gold pays 1, a skull −1, and γ is 0.9.
"""

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

STEPS, RUNS, ROWS = 500_000, 16, 20


def scores(algo: pg.Algorithm, state: pg.TrainState, env: pg.FiniteMDP) -> kit.Scores:
    probs = kit.action_probs(algo, state, env.observations)
    return {"east": probs[1, 1], "value": pg.exact.expected_return(env, probs, 0.9)}


def run() -> kit.Outcome:
    algos = {
        "REINFORCE": pg.preset("reinforce-baseline", "aliased-gridworld"),
        "Greedy on Sarsa's values": pg.LinearSarsa(gamma=0.9, learning_rate=0.01),
    }
    results = kit.logged(algos, "aliased-gridworld", STEPS, RUNS, ROWS, metrics=scores)
    east, value = (kit.curves(results, metric) for metric in ("east", "value"))
    untrained = kit.untrained(algos["REINFORCE"], pg.make("aliased-gridworld"), scores)
    claims = [
        kit.near(
            "Chance of east in the aliased cells",
            0.5,
            east[0, :, -1],
            0.01,
            source=kit.PUBLISHED,
            controls={"untrained": untrained["east"]},
        ),
        kit.near(
            "That policy's value",
            0.77479,
            value[0, :, -1],
            0.005,
            source=kit.COMPUTED,
            controls={"untrained": untrained["value"], "greedy": value[1, :, -1]},
        ),
        kit.below(
            "The best greedy policy's value",
            0.543,
            value[1, :, -1].max(),
            "(0.542 if stuck)",
            source=kit.COMPUTED,
            controls={"REINFORCE": value[0, :, -1].max()},
        ),
    ]
    figure, (ax,) = kit.figure({"xlabel": "Steps, thousands", "ylabel": "Exact start value"})
    kit.lines(ax, np.arange(1, ROWS + 1) * STEPS / ROWS / 1000, algos, value)
    return kit.Outcome(claims, figure)

"""Sutton and Barto, figure 11.2: off-policy TD diverges on Baird's example.

The updates are linear, so the weights' mean over runs follows the expected updates.
"""

from typing import Any

import numpy as np

import pgjax as pg
from pgjax.reproductions import kit

STEPS, RUNS, ROWS = 1000, 1000, 20
EXPECTED = {1: 114.4337, 7: 6.85, 8: 335.0012}


def weights(algo: pg.Algorithm, state: Any, env: pg.FiniteMDP) -> kit.Scores:
    return {f"w{index}": state.params[index - 1] for index in EXPECTED}


def run() -> kit.Outcome:
    off_policy = pg.preset("linear-td", "baird")
    algos = {"off-policy": off_policy, "on-policy": off_policy.replace(behaviour_policy=None)}
    results = kit.logged(algos, "baird", STEPS, RUNS, ROWS, metrics=weights)
    paths = {f"w{index}": kit.curves(results, f"w{index}") for index in EXPECTED}
    claims = [
        kit.near(
            f"{name} after {STEPS} steps",
            value,
            off[:, -1],
            0.05 * value,
            source=kit.COMPUTED,
            controls={"on-policy": on[:, -1]},
        )
        for (name, (off, on)), value in zip(paths.items(), EXPECTED.values(), strict=True)
    ]
    figure, (ax,) = kit.figure({"xlabel": "Steps", "ylabel": "Weight"})
    kit.lines(ax, np.arange(1, ROWS + 1) * STEPS / ROWS, paths, [x[0] for x in paths.values()])
    return kit.Outcome(claims, figure)

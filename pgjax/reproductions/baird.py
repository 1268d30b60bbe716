"""Sutton and Barto, figure 11.2: off-policy TD diverges on Baird's example.

The updates are linear, so the weights' mean over runs follows the expected updates.
"""

from typing import Any

import numpy as np

from pgjax.reproductions import kit

STEPS, RUNS, ROWS = 1000, 1000, 20
EXPECTED = {1: 114.4337, 7: 6.85, 8: 335.0012}


def weights(algo: Any, state: Any, env: Any) -> dict[str, Any]:
    return {f"w{index}": state.params[index - 1] for index in EXPECTED}


def run() -> kit.Outcome:
    results = kit.logged("linear-td", "baird", STEPS, RUNS, ROWS, metrics=weights)
    paths = {f"w{index}": kit.curves(results, f"w{index}")[0] for index in EXPECTED}
    claims = [
        kit.near(f"{name} after {STEPS} steps", value, paths[name][:, -1], 0.05 * value)
        for name, value in zip(paths, EXPECTED.values(), strict=True)
    ]
    figure, (ax,) = kit.figure({"xlabel": "Steps", "ylabel": "Weight"})
    kit.lines(ax, np.arange(1, ROWS + 1) * STEPS / ROWS, paths, paths.values())
    return kit.Outcome(claims, figure)

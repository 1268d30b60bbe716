"""Sutton and Barto, figures 8.4 and 8.5: Dyna-Q+ copes with a maze that changes.

The book gives no step size or planning budget. These, and the totals read from plots, are those of
Shangtong Zhang's replication, whose few runs are noisy, so totals are checked to 15%.
"""

import numpy as np

from pgjax.reproductions import kit

ROWS = 60
NAMES = {"dyna-q-plus": "Dyna-Q+", "dyna-q": "Dyna-Q"}
# Steps, runs, and the final total reward of each algorithm.
MAZES = {"blocking-maze": (3000, 20, (130, 77)), "shortcut-maze": (6000, 5, (365, 297))}


def run() -> kit.Outcome:
    labels = {"xlabel": "Steps", "ylabel": "Total reward"}
    figure, axes = kit.figure(*(labels | {"title": maze} for maze in MAZES))
    claims, totals = [], {}
    for ax, (maze, (steps, runs, published)) in zip(axes, MAZES.items(), strict=True):
        totals[maze] = kit.curves(
            kit.logged(list(NAMES), maze, steps, runs, ROWS), "episodes"
        ).cumsum(-1)
        kit.lines(ax, np.arange(1, ROWS + 1) * steps / ROWS, NAMES.values(), totals[maze])
        for name, value, own in zip(NAMES.values(), published, totals[maze], strict=True):
            claims.append(kit.near(f"{maze}: total of {name}", value, own[:, -1], 0.15 * value))
    # The old path takes 16 steps, so only the shortcut allows over 1/16 of a reward a step.
    plus, plain = (totals["shortcut-maze"][:, :, -1] - totals["shortcut-maze"][:, :, -11]) / 1000
    claims.append(kit.above("Dyna-Q+ finds the shortcut: reward a step", 1 / 16, plus))
    claims.append(kit.below("Dyna-Q does not", 1 / 16, plain))
    return kit.Outcome(claims, figure)

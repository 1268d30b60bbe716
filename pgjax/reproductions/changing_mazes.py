"""Sutton and Barto, figures 8.4 and 8.5: Dyna-Q+ copes with a maze that changes.

The book gives no step size or planning budget. These, and the totals read from plots, are those of
Shangtong Zhang's replication, whose few runs are noisy, so totals are checked to 15%.
"""

import numpy as np

from pgjax.reproductions import kit

ROWS = 60
NAMES = {"dyna-q-plus": "Dyna-Q+", "dyna-q": "Dyna-Q"}
# Steps, runs, and the final total reward of each algorithm.
MAZES = {"blocking-maze": (3000, 200, (130, 77)), "shortcut-maze": (6000, 40, (365, 297))}


def run() -> kit.Outcome:
    labels = {"xlabel": "Steps", "ylabel": "Total reward"}
    figure, axes = kit.figure(*(labels | {"title": maze} for maze in MAZES))
    claims, totals = [], {}
    for ax, (maze, (steps, runs, replicated)) in zip(axes, MAZES.items(), strict=True):
        totals[maze] = kit.curves(
            kit.logged(list(NAMES), maze, steps, runs, ROWS), "episodes"
        ).cumsum(-1)
        kit.lines(ax, np.arange(1, ROWS + 1) * steps / ROWS, NAMES.values(), totals[maze])
        finals = dict(zip(NAMES.values(), totals[maze][:, :, -1], strict=True))
        for (name, own), value in zip(finals.items(), replicated, strict=True):
            rival = {other: runs for other, runs in finals.items() if other != name}
            text = f"{maze}: total of {name}"
            claims.append(
                kit.near(text, value, own, 0.15 * value, source=kit.REPLICATION, controls=rival)
            )
    # The old path takes 16 steps, so only the shortcut allows over 1/16 of a reward a step.
    plus, plain = (totals["shortcut-maze"][:, :, -1] - totals["shortcut-maze"][:, :, -11]) / 1000
    claims += [
        kit.above(
            "Dyna-Q+ finds the shortcut: reward a step",
            1 / 16,
            plus,
            source=kit.COMPUTED,
            controls={"Dyna-Q": plain},
        ),
        kit.below(
            "Dyna-Q does not", 1 / 16, plain, source=kit.COMPUTED, controls={"Dyna-Q+": plus}
        ),
    ]
    return kit.Outcome(claims, figure)

"""Figures, in colours that stay apart for colour-blind readers."""

import math
import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import EngFormatter

from pgjax.analysis.statistics import iqm_by_row

# Okabe and Ito's palette, less its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":")
_LEGEND_WIDTH = 70
MAX_LINES = len(COLOURS) * len(_DASHES)


class Curves(NamedTuple):
    """One setting's runs: `steps [points]` and `scores [points, runs]`, NaN where missing."""

    steps: np.ndarray
    scores: np.ndarray


def plain(text: object) -> str:
    """Text that matplotlib shows as it is: not as maths, and not hidden from the legend."""
    text = str(text).replace("$", r"\$")
    return f"\u200b{text}" if text.startswith("_") else text


def line_style(index: int) -> dict[str, Any]:
    """The colour and dashes of the `index`-th line."""
    return {"color": COLOURS[index % len(COLOURS)], "ls": _DASHES[index // len(COLOURS) % 3]}


def panels(count: int, size: tuple[float, float] = (6.0, 4.0)) -> tuple[Any, list[Any]]:
    """A figure with `count` axes, at most three in a row."""
    columns = min(count, 3)
    rows = math.ceil(count / columns)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained", dpi=110)
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25)
    if "inline" in mpl.get_backend():
        plt.close(figure)  # a notebook would show it twice: as drawn, and as returned
    return figure, axes


def band(ax: Any, x: Any, estimate: Any, index: int, label: str | None, **line: Any) -> None:
    """A line with its interval shaded."""
    style = line_style(index)
    ax.plot(x, estimate.value, label=label and plain(label), **style, **line)
    ax.fill_between(x, estimate.low, estimate.high, color=style["color"], alpha=0.18, linewidth=0)


def learning_curves(by_panel: Mapping[str, Mapping[str, Curves]], score: str) -> Any:
    """The IQM over runs with its 95% interval: a panel for each title, a line for each label."""
    most = max(map(len, by_panel.values()))
    # A long legend would hide the curves, so it goes below them.
    below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.16)} if most > 3 else {}
    figure, axes = panels(len(by_panel), (6.0, 4.0 + 0.19 * most * bool(below)))
    labels = list(dict.fromkeys(label for lines in by_panel.values() for label in lines))
    for ax, (title, lines) in zip(axes, by_panel.items(), strict=True):
        for place, (label, curves) in enumerate(lines.items()):
            # A label keeps its colour from panel to panel, as long as the colours last.
            index = labels.index(label) if len(labels) <= MAX_LINES else place
            marker = "o" if len(curves.steps) == 1 else None
            wrapped = textwrap.fill(label, _LEGEND_WIDTH, max_lines=2)
            band(ax, curves.steps, iqm_by_row(curves.scores), index, wrapped, marker=marker)
        ax.set(title=plain(title), xlabel="Environment steps", xlim=(0, None))
        ax.set_ylabel(f"{plain(score)} (IQM, 95% interval)")
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ax.legend(frameon=False, fontsize="small", **below)
    return figure

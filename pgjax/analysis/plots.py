"""Figures, in colours that stay apart for colour-blind readers."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import ArrayLike

from pgjax.analysis.statistics import CONFIDENCE, Estimate, iqm_by_row

# Okabe and Ito's palette, less its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":")
_LEGEND_WIDTH = 70
MAX_LINES = len(COLOURS) * len(_DASHES)


class Curves(NamedTuple):
    """One setting's runs: `steps [points]` and `scores [points, runs]`, NaN where missing."""

    steps: np.ndarray
    scores: np.ndarray
    confidence: float = CONFIDENCE


class Line(NamedTuple):
    """Curves with their name, and remarks that a long name must not crowd out of the legend."""

    name: str
    remarks: str
    curves: Curves


class Panel(NamedTuple):
    """Lines under a title, with a note on all of them."""

    title: str
    note: str
    lines: Sequence[Line]
    clock: str = "Environment steps"


class Edges:
    """Limits for an axis that show its finite values, so that infinite ones can lie on its edge."""

    def __init__(self, *values: ArrayLike) -> None:
        every = np.concatenate([np.ravel(x) for x in values]).astype(float)
        finite = every[np.isfinite(every)]
        low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
        span = high - low or abs(high) or 1.0
        self.is_empty = not finite.size
        self.key = "\nOn the edge: infinite, as runs failed" if np.isinf(every).any() else ""
        """A line for the axis's label."""
        self.limits = (
            low - span * (0.15 if np.isneginf(every).any() else 0.05),
            high + span * (0.15 if np.isposinf(every).any() else 0.05),
        )

    def clip(self, values: ArrayLike) -> np.ndarray:
        """The values, with the infinite ones on the edges."""
        return np.clip(np.asarray(values, float), *self.limits)

    def mark(
        self, ax: Axes, at: ArrayLike, values: ArrayLike, colour: str, upright: bool = True
    ) -> None:
        """An arrowhead on the edge for each infinite value."""
        markers = "v^" if upright else "<>"
        for end, edge, marker in zip((-np.inf, np.inf), self.limits, markers, strict=True):
            if len(places := np.asarray(at)[np.asarray(values, float) == end]):
                xy = (places, np.full(len(places), edge))[:: 1 if upright else -1]
                ax.scatter(*xy, marker=marker, color=colour, clip_on=False, zorder=3)


def plain(text: object) -> str:
    """Text that matplotlib shows as it is: not as maths, and not hidden from the legend."""
    text = str(text).replace("$", r"\$")
    return f"\u200b{text}" if text.startswith("_") else text


def line_style(index: int) -> dict[str, Any]:
    """The colour and dashes of the `index`-th line."""
    return {"color": COLOURS[index % len(COLOURS)], "ls": _DASHES[index // len(COLOURS) % 3]}


def panels(count: int, size: tuple[float, float] = (6.0, 4.0)) -> tuple[Figure, list[Axes]]:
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


def band(
    ax: Axes, x: ArrayLike, estimate: Estimate, index: int, label: str | None, **line: Any
) -> None:
    """A line with its interval shaded."""
    style = line_style(index)
    ax.plot(x, estimate.value, label=label and plain(label), **style, **line)
    ax.fill_between(x, estimate.low, estimate.high, color=style["color"], alpha=0.18, linewidth=0)


def learning_curves(shown: Sequence[Panel], score: str) -> Figure:
    """The IQM over runs with its 95% interval. Where failed runs decide it, it lies on the edge."""
    labels = [[_label(line) for line in panel.lines] for panel in shown]
    most = max(sum(label.count("\n") + 1 for label in own) for own in labels)
    # A long legend would hide the curves, so it goes below them.
    below: dict[str, Any] = (
        {"loc": "upper center", "bbox_to_anchor": (0.5, -0.16)} if most > 3 else {}
    )
    figure, axes = panels(len(shown), (6.0, 4.0 + 0.19 * most * bool(below)))
    names = list(dict.fromkeys(line.name for panel in shown for line in panel.lines))
    is_unique = all(len({x.name for x in panel.lines}) == len(panel.lines) for panel in shown)
    for ax, (title, note, lines, clock), own in zip(axes, shown, labels, strict=True):
        estimates = [iqm_by_row(line.curves.scores, line.curves.confidence) for line in lines]
        edges = Edges(*estimates)
        for place, (line, estimate, label) in enumerate(zip(lines, estimates, own, strict=True)):
            # A name keeps its colour from panel to panel, as long as the colours last.
            index = names.index(line.name) if is_unique and len(names) <= MAX_LINES else place
            steps = line.curves.steps
            marker = "o" if (~np.isnan(estimate.value)).sum() == 1 else None
            band(ax, steps, Estimate(*map(edges.clip, estimate)), index, label, marker=marker)
            edges.mark(ax, steps, estimate.value, line_style(index)["color"])
        ax.set(title=plain(title), xlabel=clock, xlim=(0, None), ylim=edges.limits)
        ax.set_ylabel(f"{plain(score)} (IQM, 95% interval){edges.key}")
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        if edges.is_empty:
            ax.set_yticks([])
        heading: dict[str, Any] = {"title": plain(note), "title_fontsize": "small"} if note else {}
        ax.legend(frameon=False, fontsize="small", **heading, **below)
    return figure


def _label(line: Line) -> str:
    name = textwrap.fill(line.name, _LEGEND_WIDTH, max_lines=2)
    if not line.remarks:
        return name
    gap = " " if len(name) + len(line.remarks) < _LEGEND_WIDTH else "\n"
    return f"{name}{gap}({textwrap.fill(line.remarks, _LEGEND_WIDTH, max_lines=2)})"

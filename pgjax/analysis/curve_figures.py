"""Learning curves: for the screen, with all that is known of each line, or for a paper."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from pgjax.analysis import plots
from pgjax.analysis.plots import Edges, plain
from pgjax.analysis.statistics import Estimate, iqm_by_row
from pgjax.analysis.widths import inches

_LEGEND_WIDTH, _LEGEND_INCHES = 70, 4.8
_IN_A_GROUP = 6
_TALLEST_INCHES = 6.8


class Line(NamedTuple):
    """One setting's runs. A long name must not crowd its remarks out of the legend."""

    name: str
    remarks: str
    method: str
    style: dict[str, Any]
    steps: np.ndarray
    """`[points]`."""
    scores: np.ndarray
    """`[points, runs]`, NaN where missing."""
    confidence: float


class Panel(NamedTuple):
    """Lines under a title, with a note on all of them."""

    title: str
    note: str
    lines: Sequence[Line]
    clock: str = "Environment steps"


def learning_curves(shown: Sequence[Panel], score: str, width: str | float | None) -> Figure:
    """The IQM over runs with its 95% interval. Where failed runs decide it, it lies on the edge."""
    methods = {line.method: line.style for panel in shown for line in panel.lines}
    if width is not None:
        return _with_shared_legends(shown, score, methods, inches(width), plots.PAPER_POINTS)
    if len(methods) > len(plots.COLOURS):
        return _with_shared_legends(shown, score, methods, 12, 10)
    labels = [[_label(line) for line in panel.lines] for panel in shown]
    most = max(sum(label.count("\n") + 1 for label in own) for own in labels)
    figure, axes = plots.panels(len(shown), (6.0, 4.1 + 0.19 * most))
    for ax, panel, own in zip(axes, shown, labels, strict=True):
        edges = _draw(ax, panel, _estimates(panel), dict(enumerate(own)))
        ax.set(title=plain(panel.title), xlabel=panel.clock)
        ax.set_ylabel(f"{plain(score)} (IQM, 95% interval){edges.key}")
        plots.legend_below(ax, panel.note)
    return figure


def _estimates(panel: Panel) -> list[Estimate]:
    return [iqm_by_row(line.scores, line.confidence) for line in panel.lines]


def _draw(
    ax: Axes, panel: Panel, estimates: list[Estimate], labels: dict[int, str], **look: float
) -> Edges:
    """The lines with a label in their colours, and the others in grey."""
    edges, end = Edges(*estimates), max(line.steps[-1] for line in panel.lines) or 1
    for place, (line, estimate) in enumerate(zip(panel.lines, estimates, strict=True)):
        steps, style = line.steps, line.style | look
        if not steps[-1]:  # a final score, without a curve
            steps, style = np.array([0, end]), style | {"ls": (0, (1, 1))}
            estimate = Estimate(*(np.repeat(x[-1:], 2) for x in estimate))
        if place not in labels:
            ax.plot(steps, edges.clip(estimate.value), color="0.85", linewidth=0.5, zorder=0.5)
            continue
        marker = "o" if (~np.isnan(estimate.value)).sum() == 1 else None
        plots.band(
            ax, steps, Estimate(*map(edges.clip, estimate)), labels[place], marker=marker, **style
        )
        edges.mark(ax, steps, estimate.value, line.style["color"])
    ax.set(xlim=(0, 1.02 * end), ylim=edges.limits)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    if edges.is_empty:
        ax.set_yticks([])
    return edges


def _with_shared_legends(
    shown: Sequence[Panel],
    score: str,
    methods: dict[str, dict[str, Any]],
    width: float,
    points: float,
) -> Figure:
    """Too many methods for one legend go in groups, each with all the panels and its own legend."""
    count = 1 if len(methods) <= len(plots.COLOURS) else math.ceil(len(methods) / _IN_A_GROUP)
    groups = [
        [list(methods)[x] for x in part] for part in np.array_split(range(len(methods)), count)
    ]
    fitting = max(1, int(width / (0.19 * points)))
    rows = math.ceil(len(shown) / fitting)
    columns = math.ceil(len(shown) / rows)
    across = min(count, fitting // columns)
    down, own_width = math.ceil(count / across), width / across
    legends = [plots.Legend.fitting(group, own_width, points) for group in groups]
    margin = max(legend.height for legend in legends) + 0.022 * points
    tallest = (_TALLEST_INCHES * points / plots.PAPER_POINTS / down - margin) / rows
    height = max(min(0.78 * own_width / columns, 0.25 * points, tallest), 0.12 * points)
    figure = plots.new_figure(width, down * (rows * height + margin))
    parts = np.ravel(figure.subfigures(down, across, squeeze=False))
    estimates = list(map(_estimates, shown))
    for part, group, legend in zip(parts, groups, legends, strict=False):
        for place, (panel, found) in enumerate(zip(shown, estimates, strict=True)):
            ax = plots.new_axes(part, rows, columns, place, points)
            labels = {i: x.method for i, x in enumerate(panel.lines) if x.method in group}
            _draw(ax, panel, found, labels, linewidth=points / 7)
            ax.set_title(plots.wrapped(panel.title, 0.8 * own_width / columns, points), size=points)
            ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
            if place + columns >= len(shown) or len({x.clock for x in shown}) > 1:
                ax.set_xlabel(plots.wrapped(panel.clock, own_width / columns, points), size=points)
            if place % columns == 0:
                ax.set_ylabel(plots.wrapped(score, height, points), size=points)
        legend.add_to(part, [Line2D([], [], **methods[name]) for name in group])
    return figure


def _label(line: Line) -> str:
    name = _filled(line.name)
    if not line.remarks:
        return name
    joined = f"{name} ({line.remarks})"
    return joined if _filled(joined) == joined else f"{name}\n{_filled(f'({line.remarks})')}"


def _filled(text: str) -> str:
    """At most two lines that fit under a panel."""
    tries = (textwrap.fill(text, length, max_lines=2) for length in range(_LEGEND_WIDTH, 20, -5))
    return next((x for x in tries if plots.text_inches(x, 9) <= _LEGEND_INCHES), text[:20])

"""Figures of how the score depends on a grid's axes. Each choice in them is cross-validated."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from pgjax.analysis import plots
from pgjax.analysis.tables import cell
from pgjax.experiments.labels import (
    Record,
    budget_range,
    budgets_need_showing,
    conditions,
    method_name,
    task_name,
)
from pgjax.experiments.results import Results

_MAX_CELLS_A_SIDE = 16
_MAX_PANELS = 12


def _best_at(results: Results, axes: tuple[str, ...]) -> pd.DataFrame:
    """The best setting at each value of these axes, for the tasks in which they all vary.

    `env` names the task less these axes, and `legend` the algorithm with its budget and tuning.
    """
    best = results.best(by=axes).dropna(subset=list(axes))
    records = [results.as_run[setting] for setting in best.index]
    shows_budgets = budgets_need_showing(results.as_run.values())
    keys = [
        (method_name(record, without=axes), task_name(record, without=axes)) for record in records
    ]
    lines: dict[tuple[str, str], list[Record]] = {}
    for key, record in zip(keys, records, strict=True):
        lines.setdefault(key, []).append(record)
    notes = {}
    for key, own in lines.items():
        tuned = dict.fromkeys(filter(None, (conditions(record)[1] for record in own)))
        notes[key] = [budget_range(own), *tuned] if shows_budgets else list(tuned)
    best["algorithm"], best["env"] = [x for x, _ in keys], [task for _, task in keys]
    best["colour"] = [record["colour"] for record in records]
    best["legend"] = [f"{x[0]} ({'; '.join(notes[x])})" if notes[x] else x[0] for x in keys]
    counts = best.groupby(["algorithm", "env"])[list(axes)].transform("nunique")
    return best[(counts > 1).all(axis=1)]


def is_numeric(values: pd.Series) -> bool:
    return all(isinstance(x, int | float) and not isinstance(x, bool) for x in values.tolist())


def _ordered(values: pd.Series) -> list[object]:
    unique = values.drop_duplicates()
    return sorted(unique.tolist()) if is_numeric(unique) else unique.tolist()


def axis_scale(values: pd.Series) -> str:
    return "log" if values.min() > 0 and values.max() >= 10 * values.min() else "linear"


def _pages[Group](groups: list[Group]) -> Iterator[list[Group]]:
    return (groups[first : first + _MAX_PANELS] for first in range(0, len(groups), _MAX_PANELS))


def line_figures(results: Results) -> Iterator[tuple[str, Figure]]:
    """For each axis, the best IQM at each of its values: a panel a task."""
    for axis in results.axes:
        for page in _pages(list(_best_at(results, (axis,)).groupby("env", sort=False))):
            figure, panels = plots.panels(
                len(page), (5.0, 3.8 + 0.2 * max(x["algorithm"].nunique() for _, x in page))
            )
            for ax, (env, rows) in zip(panels, page, strict=True):
                values = _ordered(rows[axis])
                numeric = is_numeric(rows[axis])
                edges = plots.Edges(rows[["iqm", "iqm_low", "iqm_high"]])
                for _, own in rows.groupby("algorithm", sort=False):
                    best = own.assign(x=[v if numeric else values.index(v) for v in own[axis]])
                    _draw_line(ax, best.sort_values("x"), edges, own["colour"].min(), numeric)
                ax.set_ylim(edges.limits)
                if numeric:
                    ax.set_xscale(axis_scale(rows[axis]))
                else:
                    names = [plots.plain(value) for value in values]
                    slanted: dict[str, Any] = (
                        {"rotation": 20, "ha": "right"} if sum(map(len, names)) > 50 else {}
                    )
                    ax.set_xticks(range(len(values)), names, **slanted)
                    ax.set_xlim(-0.5, len(values) - 0.5)
                ax.set(
                    title=plots.plain(env), xlabel=plots.plain(axis), ylabel=f"Final IQM{edges.key}"
                )
                plots.legend_below(ax)
            yield axis, figure


def _draw_line(ax: Axes, best: pd.DataFrame, edges: plots.Edges, index: int, joined: bool) -> None:
    style, name = plots.line_style(index), best["algorithm"].iloc[0]
    ends = edges.clip(best["iqm_low"]), edges.clip(best["iqm_high"])
    ax.vlines(best["x"], *ends, color=style["color"], alpha=0.5)
    line = style if joined and len(best) <= _MAX_CELLS_A_SIDE else style | {"ls": ""}
    marked = {"marker": "o", "markevery": np.isfinite(best["iqm"]).tolist()}
    label = plots.plain(best["legend"].iloc[0])
    ax.plot(best["x"], edges.clip(best["iqm"]), label=label, **marked, **line)
    edges.mark(ax, best["x"], best["iqm"], style["color"])
    failed = best.loc[best["diverged"] > 0, "x"]
    if len(failed):
        label = f"{plots.plain(name)}: runs diverged"
        at_the_foot = {"transform": ax.get_xaxis_transform(), "color": style["color"]}
        ax.plot(failed, np.full(len(failed), 0.06), "x", label=label, **at_the_foot)


def heat_maps(results: Results) -> Iterator[tuple[tuple[str, str], Figure]]:
    """For each pair of axes, the best IQM in each cell: a panel an algorithm and task."""
    for pair in itertools.combinations(results.axes, 2):
        for page in _pages(list(_best_at(results, pair).groupby(["legend", "env"], sort=False))):
            figure, panels = plots.panels(len(page), (5.0, 3.8))
            for ax, ((name, env), rows) in zip(panels, page, strict=True):
                ax.grid(False)
                figure.colorbar(_draw_cells(ax, rows, *pair), ax=ax, label="Final IQM")
                labels = map(plots.plain, (f"{name}\non {env}", *pair))
                ax.set(**dict(zip(("title", "xlabel", "ylabel"), labels, strict=True)))
            yield pair, figure


def _draw_cells(ax: Axes, rows: pd.DataFrame, across: str, up: str) -> ScalarMappable:
    xs, ys = _ordered(rows[across]), _ordered(rows[up])
    is_dense = len(rows.drop_duplicates([across, up])) == len(xs) * len(ys)
    if not is_dense and is_numeric(rows[across]) and is_numeric(rows[up]):
        ax.set(xscale=axis_scale(rows[across]), yscale=axis_scale(rows[up]))
        failed = np.isneginf(rows["iqm"])
        ax.scatter(rows[across][failed], rows[up][failed], marker="x", color="black")
        rows = rows[~failed].sort_values("iqm")
        return ax.scatter(rows[across], rows[up], c=rows["iqm"], s=70, cmap="viridis")
    best = np.full((len(ys), len(xs)), np.nan)
    best[[ys.index(y) for y in rows[up]], [xs.index(x) for x in rows[across]]] = rows["iqm"]
    draw = functools.partial(ax.imshow, origin="lower", aspect="auto")
    draw(np.isneginf(best), cmap="gray_r", vmin=0, vmax=1)  # black where runs failed
    image = draw(best, cmap="viridis")
    for set_ticks, values in ((ax.set_xticks, xs), (ax.set_yticks, ys)):
        shown = range(0, len(values), -(-len(values) // 8))
        set_ticks(shown, [plots.plain(cell(values[i])) for i in shown])
    if max(best.shape) <= _MAX_CELLS_A_SIDE // 2:
        for (y, x), score in np.ndenumerate(best):
            is_dark = score == -np.inf or (
                np.isfinite(score) and np.asarray(image.norm(score)) < 0.6
            )
            colour = "white" if is_dark else "black"
            shown_score = "failed" if score == -np.inf else cell(score) or "no score"
            ax.text(x, y, shown_score, ha="center", va="center", color=colour, size=8)
    return image

"""Figures of how the score depends on a grid's axes."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pgjax.analysis import plots
from pgjax.reporting.tables import cell

_MAX_CELLS_A_SIDE = 16
_MAX_PANELS = 12


def _varied(summary: pd.DataFrame, axes: tuple[str, ...]) -> pd.DataFrame:
    """The rows of the tasks in which each of these axes takes several values."""
    counts = summary.groupby(["algorithm", "env"])[list(axes)].transform("nunique")
    return summary[(counts > 1).all(axis=1)]


def _is_numeric(values: pd.Series) -> bool:
    return all(isinstance(x, int | float) and not isinstance(x, bool) for x in values.tolist())


def _ordered(values: pd.Series) -> list[Any]:
    unique = values.drop_duplicates()
    return sorted(unique.tolist()) if _is_numeric(unique) else unique.tolist()


def _scale(values: pd.Series) -> str:
    return "log" if values.min() > 0 and values.max() >= 10 * values.min() else "linear"


def _pages(groups: list[Any]) -> Iterator[list[Any]]:
    return (groups[first : first + _MAX_PANELS] for first in range(0, len(groups), _MAX_PANELS))


def line_figures(summary: pd.DataFrame, axes: list[str]) -> Iterator[tuple[str, Any]]:
    """For each axis, the best IQM at each of its values: a panel an environment."""
    algorithms = summary["algorithm"].unique().tolist()
    for axis in axes:
        for page in _pages(list(_varied(summary, (axis,)).groupby("env", sort=False))):
            figure, panels = plots.panels(len(page), (5.0, 3.5))
            for ax, (env, rows) in zip(panels, page, strict=True):
                values = _ordered(rows[axis])
                numeric = _is_numeric(rows[axis])
                for name, own in rows.groupby("algorithm", sort=False):
                    best = own.sort_values("iqm", ascending=False).drop_duplicates(axis)
                    best = best.assign(x=[v if numeric else values.index(v) for v in best[axis]])
                    _draw_line(ax, best.sort_values("x"), name, algorithms.index(name), numeric)
                if numeric:
                    ax.set_xscale(_scale(rows[axis]))
                else:
                    names = [plots.plain(value) for value in values]
                    slanted = {"rotation": 20, "ha": "right"} if sum(map(len, names)) > 50 else {}
                    ax.set_xticks(range(len(values)), names, **slanted)
                    ax.set_xlim(-0.5, len(values) - 0.5)
                ax.set(title=plots.plain(env), xlabel=plots.plain(axis), ylabel="Final IQM")
                ax.legend(frameon=False)
            yield axis, figure


def _draw_line(ax: Any, best: pd.DataFrame, name: str, index: int, joined: bool) -> None:
    style = plots.line_style(index)
    ax.vlines(best["x"], best["iqm_low"], best["iqm_high"], color=style["color"], alpha=0.5)
    line = style if joined and len(best) <= _MAX_CELLS_A_SIDE else style | {"ls": ""}
    ax.plot(best["x"], best["iqm"], marker="o", label=plots.plain(name), **line)
    failed = best.loc[best["diverged"] > 0, "x"]
    if len(failed):
        label = f"{plots.plain(name)}: runs diverged"
        at_the_foot = {"transform": ax.get_xaxis_transform(), "color": style["color"]}
        ax.plot(failed, np.full(len(failed), 0.03), "x", label=label, **at_the_foot)


def heat_maps(summary: pd.DataFrame, axes: list[str]) -> Iterator[tuple[tuple[str, str], Any]]:
    """For each pair of axes, the best IQM in each cell: a panel an algorithm and environment."""
    for pair in itertools.combinations(axes, 2):
        for page in _pages(list(_varied(summary, pair).groupby(["algorithm", "env"], sort=False))):
            figure, panels = plots.panels(len(page), (5.0, 3.8))
            for ax, ((name, env), rows) in zip(panels, page, strict=True):
                ax.grid(False)
                figure.colorbar(_draw_cells(ax, rows, *pair), ax=ax, label="Final IQM")
                labels = map(plots.plain, (f"{name} on {env}", *pair))
                ax.set(**dict(zip(("title", "xlabel", "ylabel"), labels, strict=True)))
            yield pair, figure


def _draw_cells(ax: Any, rows: pd.DataFrame, across: str, up: str) -> Any:
    xs, ys = _ordered(rows[across]), _ordered(rows[up])
    is_dense = len(rows.drop_duplicates([across, up])) == len(xs) * len(ys)
    if not is_dense and _is_numeric(rows[across]) and _is_numeric(rows[up]):
        ax.set(xscale=_scale(rows[across]), yscale=_scale(rows[up]))
        rows = rows.sort_values("iqm")
        return ax.scatter(rows[across], rows[up], c=rows["iqm"], s=70, cmap="viridis")
    best = np.full((len(ys), len(xs)), np.nan)
    places = [ys.index(y) for y in rows[up]], [xs.index(x) for x in rows[across]]
    np.fmax.at(best, places, rows["iqm"].to_numpy())
    image = ax.imshow(best, origin="lower", aspect="auto", cmap="viridis")
    for set_ticks, values in ((ax.set_xticks, xs), (ax.set_yticks, ys)):
        shown = range(0, len(values), -(-len(values) // 8))
        set_ticks(shown, [plots.plain(cell(values[i])) for i in shown])
    if max(best.shape) <= _MAX_CELLS_A_SIDE // 2:
        for (y, x), score in np.ndenumerate(best):
            colour = "white" if image.norm(score) < 0.6 else "black"
            ax.text(x, y, cell(score) or "no score", ha="center", va="center", color=colour, size=8)
    return image

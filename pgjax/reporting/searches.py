"""Figures of the searches behind a view's methods."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pgjax.analysis import plots
from pgjax.analysis.widths import inches
from pgjax.experiments.labels import method_name
from pgjax.experiments.results import Results
from pgjax.reporting.sensitivity import axis_scale, is_numeric
from pgjax.tuning.journal import Journal

_IN_A_ROW = 4


class Search(NamedTuple):
    """The outcome of one call of `tune`."""

    title: str
    colour: str
    axes: list[str]
    trials: pd.DataFrame
    schedule: pd.DataFrame


def searches(results: Results) -> Iterator[Search]:
    """Those whose journals are still in the folders."""
    found: dict[tuple[str, str], list[str]] = {}
    for key, record in results.settings.items():
        if "journal" in (search := record.get("search", {})):
            found.setdefault((search["journal"], search["outcome"]), []).append(key)
    for (identity, name), keys in found.items():
        records = [results.settings[key] for key in keys]
        journal = Journal(results.runs.store_of(keys[0]).path, identity)
        if outcome := journal.content["outcomes"].get(name):
            title = f"{method_name(records[0])} on {', '.join(x['env'] for x in records)}"
            tables = (pd.DataFrame(outcome[part]) for part in ("trials", "schedule"))
            yield Search(
                title, plots.line_style(records[0]["colour"])["color"], outcome["axes"], *tables
            )


def _panels(names: list[str]) -> tuple[Figure, list[Axes]]:
    rows = -(-len(names) // _IN_A_ROW)
    columns = -(-len(names) // rows)
    figure = plots.new_figure(inches("page" if columns > 1 else "column"), 1.7 * rows)
    return figure, [
        plots.new_axes(figure, rows, columns, x, plots.PAPER_POINTS) for x in range(len(names))
    ]


def _short(values: pd.Series) -> pd.Series:
    return (
        values if is_numeric(values) else values.astype(str).map(lambda x: plots.wrapped(x, 0.7, 7))
    )


def trials_figure(search: Search, order: list[str]) -> Figure:
    """Each trial's rank against its value on each axis. Those stopped early are hollow."""
    figure, axes = _panels(order)
    trials, ranks = search.trials, np.arange(1, len(search.trials) + 1)
    faces = np.where(trials["share_trained"] == 1, search.colour, "none")
    for ax, axis in zip(axes, order, strict=True):
        values = _short(trials[axis])
        ax.scatter(values, ranks, s=12, facecolors=faces, edgecolors=search.colour, linewidths=0.6)
        ax.scatter(values[:1], ranks[:1], s=70, marker="*", color=search.colour)
        if is_numeric(values):
            ax.set_xscale(axis_scale(values))
        ax.tick_params(which="minor", labelbottom=False)
        ax.set_ylim(len(ranks) + 1, -0.08 * len(ranks))
        ax.set_xlabel(plots.plain(axis), size=plots.PAPER_POINTS)
    axes[0].set_ylabel("Rank", size=plots.PAPER_POINTS)
    return figure


def schedule_figure(search: Search) -> Figure:
    """The winner's value on each axis through its training."""
    figure, axes = _panels(search.axes)
    for ax, axis in zip(axes, search.axes, strict=True):
        values = _short(search.schedule[axis])
        ax.step(
            [*search.schedule["share"], 1],
            [*values, values.iloc[-1]],
            where="post",
            color=search.colour,
        )
        if is_numeric(values):
            ax.set_yscale(axis_scale(values))
        ax.tick_params(which="minor", labelleft=False)
        ax.set_title(plots.plain(axis), size=plots.PAPER_POINTS)
        ax.set_xlabel("Share of the steps", size=plots.PAPER_POINTS)
    return figure

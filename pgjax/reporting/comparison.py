"""Comparing algorithms across environments, each with its best setting on each."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pgjax.analysis import plots, statistics
from pgjax.analysis.widths import inches
from pgjax.experiments.labels import (
    Record,
    budget_range,
    budgets_need_showing,
    conditions,
    method_name,
    unit_of,
)
from pgjax.experiments.results import Results
from pgjax.experiments.score_table import places_by_method
from pgjax.experiments.scoreboard import Place
from pgjax.reporting.scales import Bounds, scales

_STATISTICS = {"iqm": "IQM", "mean": "Mean", "median": "Median"}
_LEVEL = 0.9
_MAX_PAIRS = 200


class Comparison:
    """Normalised scores of the algorithms that have runs on every task.

    The runs of a chosen setting are the cross-validated ones, and a failed run scores −∞.
    """

    def __init__(self, results: Results, bounds: Bounds | None = None) -> None:
        self._board, self._records = results.scoreboard(), list(results.as_run.values())
        self._places = {
            name: {
                task: place._replace(runs=place.runs[place.runs >= 0])
                for task, place in own.items()
                if place.runs.max() >= 0
            }
            for name, own in places_by_method(results).items()
        }
        self._colours = {method_name(record): record["colour"] for record in self._records}
        self.bounds = scales(results, bounds or {})
        self.scores = {
            name: [self._normalized(self._board.scores[own[x].runs], x) for x in self.bounds]
            for name, own in self._places.items()
            if own.keys() == self.bounds.keys()
        }
        """By algorithm, an array of runs for each task."""
        self.left_out = sorted(set(self._colours) - set(self.scores))
        self._shows_budgets = budgets_need_showing(self._records)

    def _compared(self, name: str) -> list[Place]:
        return [self._places[name][task] for task in self.bounds]

    def _confidence(self, *names: str) -> float:
        return max(place.confidence for name in names for place in self._compared(name))

    def _conditions(self, places: list[Place]) -> dict[str, str]:
        """The budgets where they matter, and whether the settings were tuned, over these tasks."""
        records: list[Record] = [self._records[place.setting] for place in places]
        budget = {"budget": budget_range(records)} if self._shows_budgets else {}
        origins = (
            f"best of {place.rivals}" if place.rivals > 1 else conditions(record)[1]
            for place, record in zip(places, records, strict=True)
        )
        counts = Counter(filter(None, origins))
        parts = [f"{x} on {count}" if count < len(records) else x for x, count in counts.items()]
        return budget | ({"tuned": "; ".join(parts)} if parts else {})

    def _label(self, name: str) -> str:
        notes = "; ".join(self._conditions(self._compared(name)).values())
        return f"{name} ({notes})" if notes else name

    def _normalized(self, scores: np.ndarray, task: str) -> np.ndarray:
        low, high = self.bounds[task]
        if low < high:
            return statistics.normalize(scores, low, high)
        return np.where(np.isfinite(scores), 1.0, scores)

    def aggregates(self) -> pd.DataFrame:
        """Each algorithm's IQM, mean and median, with their intervals."""
        rows = []
        for name, scores in self.scores.items():
            row: dict[str, object] = {"algorithm": name, **self._conditions(self._compared(name))}
            for statistic in _STATISTICS:
                columns = statistic, f"{statistic}_low", f"{statistic}_high"
                estimate = statistics.aggregate(scores, statistic, self._confidence(name))
                row |= zip(columns, estimate, strict=True)
            runs = np.concatenate([place.runs for place in self._compared(name)])
            rows.append(row | {"runs": len(runs), "diverged": self._board.diverged[runs].sum()})
        return pd.DataFrame(rows)

    def improvements(self) -> pd.DataFrame:
        """The probability of improvement for each pair or, if those are many, for the best's."""
        ranked = self.aggregates().sort_values("iqm", ascending=False)["algorithm"]
        pairs = list(itertools.combinations(ranked, 2))
        pairs = pairs if len(pairs) <= _MAX_PAIRS else pairs[: len(ranked) - 1]
        rows = []
        for x, y in pairs:
            scores, level = (self.scores[x], self.scores[y]), self._confidence(x, y)
            chance = statistics.probability_of_improvement(*scores, level)
            mine, theirs = (self._conditions(self._compared(name)) for name in (x, y))
            rows.append(
                {"algorithm": x, **mine, "over": y}
                | {f"over_{column}": note for column, note in theirs.items()}
                | dict(zip(("probability", "low", "high"), chance, strict=True))
            )
        return pd.DataFrame(rows)

    def speeds(self) -> pd.DataFrame:
        """How soon each winner's runs reach a normalised score of 0.9. Failed ones never do."""
        rows, has_episodes = [], "episodes" in map(unit_of, self._records)
        for (name, own), (task, (low, high)) in itertools.product(
            self._places.items(), self.bounds.items()
        ):
            if (place := own.get(task)) and self._records[place.setting]["steps"]:
                goal = low + _LEVEL * (high - low)
                first = statistics.steps_to_reach(*self._board.curves(place), goal)
                first[self._board.failed[place.runs]] = np.inf
                median = np.median(first)
                rows.append(
                    {"algorithm": name, "env": task, **self._conditions([place]), "score": goal}
                    | {"median_steps": median if median < np.inf else np.nan}
                    | ({"unit": unit_of(self._records[place.setting])} if has_episodes else {})
                    | {"reached": int(np.isfinite(first).sum()), "runs": len(first)}
                )
        return pd.DataFrame(rows)

    def interval_figure(self, width: str | float = "page") -> Figure:
        """The aggregates as points with their intervals. A column has room for the IQM alone."""
        table, width, points = self.aggregates(), inches(width), plots.PAPER_POINTS
        shown = _STATISTICS if width > 5 else {"iqm": _STATISTICS["iqm"]}
        labels = [plots.wrapped(self._label(name), 0.42 * width, points) for name in self.scores]
        lines = np.array([label.count("\n") + 1.3 for label in labels])
        places = np.cumsum(lines) - lines / 2
        figure = plots.new_figure(width, 0.75 + lines.sum() * 1.2 * points / 72)
        for column, (statistic, title) in enumerate(shown.items()):
            ax = plots.new_axes(figure, 1, len(shown), column, points)
            estimates = table[[statistic, f"{statistic}_low", f"{statistic}_high"]].to_numpy()
            edges = plots.Edges(estimates)
            for name, at, (value, *ends) in zip(self.scores, places, estimates, strict=True):
                colour = plots.line_style(self._colours[name])["color"]
                ax.hlines(at, *edges.clip(ends), color=colour, linewidth=6, alpha=0.4)
                ax.plot(value, at, "o", color=colour, markersize=4)
                edges.mark(ax, [at], [value], colour, upright=False)
            ax.set_yticks(places, [""] * len(table) if column else labels, size=points)
            ax.set(xlim=edges.limits, ylim=(lines.sum(), 0))
            ax.set_title(title, size=points)
            ax.set_xlabel("Normalised score", size=points)
        return figure

    def profile_figure(self, width: str | float = "column") -> Figure:
        """The share of runs above each normalised score. Of many methods, the best are coloured."""
        width, points = inches(width), plots.PAPER_POINTS
        ranked = self.aggregates().nlargest(len(plots.COLOURS), "iqm")["algorithm"].tolist()
        named = [name for name in self.scores if name in ranked]
        legend = plots.Legend.fitting(list(map(self._label, named)), width, points)
        figure = plots.new_figure(width, min(0.66 * width, 2.6) + legend.height)
        ax = plots.new_axes(figure, 1, 1, 0, points)
        everything = np.concatenate([[0, 1], *itertools.chain(*self.scores.values())])
        levels = np.linspace(everything[np.isfinite(everything)].min(), everything.max(), 101)
        for name in named:
            profile = statistics.performance_profile(
                self.scores[name], levels, self._confidence(name)
            )
            style = plots.line_style(self._colours[name])
            plots.band(ax, levels, profile, self._label(name), linewidth=1.1, **style)
        legend.add_to(figure, ax.lines)
        for name in (name for name in self.scores if name not in named):
            shares = np.mean([(runs > levels[:, None]).mean(1) for runs in self.scores[name]], 0)
            ax.plot(levels, shares, color="0.85", linewidth=0.5, zorder=0.5)
        ax.set_ylim(-0.02, 1.02)
        ax.set_xlabel("Normalised score τ", size=points)
        ax.set_ylabel("Share of runs above τ", size=points)
        return figure

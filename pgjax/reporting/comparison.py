"""Comparing algorithms across environments, each with its best setting on each."""

import itertools
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pgjax.analysis import plots, statistics
from pgjax.core.errors import InputError, lookup
from pgjax.experiments.labels import (
    Record,
    budget_range,
    budgets_need_showing,
    conditions,
    task_name,
    unit_of,
)
from pgjax.experiments.results import Results
from pgjax.experiments.scoreboard import Place

_STATISTICS = {"iqm": "IQM", "mean": "Mean", "median": "Median"}
_LEVEL = 0.9
_MAX_PAIRS = 200


class Comparison:
    """Normalised scores of the algorithms that have runs on every task.

    The runs of a chosen setting are the cross-validated ones, and a failed run scores −∞.
    """

    def __init__(self, results: Results, bounds: Mapping[str, tuple[float, float]] | None) -> None:
        self._board, self._records = results.scoreboard(), list(results.as_run.values())
        self._places: dict[str, dict[str, Place]] = {}
        for place in results.first_places():
            record, runs = self._records[place.setting], place.runs[place.runs >= 0]
            if len(runs):
                own = self._places.setdefault(record["algorithm"], {})
                own[task_name(record)] = place._replace(runs=runs)
        self.bounds = _bounds(results, bounds or {})
        self.scores = {
            name: [self._normalized(self._board.scores[own[x].runs], x) for x in self.bounds]
            for name, own in self._places.items()
            if own.keys() == self.bounds.keys()
        }
        """By algorithm, an array of runs for each task."""
        self.left_out = sorted({x["algorithm"] for x in self._records} - set(self.scores))
        self._shows_budgets = budgets_need_showing(self._records)

    def _compared(self, name: str) -> list[Place]:
        return [self._places[name][task] for task in self.bounds]

    def _confidence(self, *names: str) -> float:
        return max(place.confidence for name in names for place in self._compared(name))

    def _conditions(self, places: list[Place]) -> dict[str, str]:
        """The budgets where they matter, and whether the settings were tuned, over these tasks."""
        records: list[Record] = [self._records[place.setting] for place in places]
        budget = {"budget": budget_range(records)} if self._shows_budgets else {}
        counts = Counter(filter(None, (conditions(record)[1] for record in records)))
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
            if place := own.get(task):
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

    def interval_figure(self) -> Figure:
        """The aggregates as points with their intervals."""
        table = self.aggregates()
        labels = [plots.plain(self._label(name).replace(" (", "\n(")) for name in self.scores]
        figure, axes = plots.panels(len(_STATISTICS), (3.6, 1.3 + 0.45 * len(table)))
        for ax, (statistic, title) in zip(axes, _STATISTICS.items(), strict=True):
            estimates = table[[statistic, f"{statistic}_low", f"{statistic}_high"]].to_numpy()
            edges = plots.Edges(estimates)
            for index, (value, *ends) in enumerate(estimates):
                colour = plots.line_style(index)["color"]
                ax.hlines(index, *edges.clip(ends), color=colour, linewidth=7, alpha=0.4)
                ax.plot(value, index, "o", color=colour)
                edges.mark(ax, [index], [value], colour, upright=False)
            ax.set_yticks(table.index, labels if ax is axes[0] else [""] * len(table))
            ax.set(title=title, xlabel=f"Normalised score{edges.key}", xlim=edges.limits)
            ax.set_ylim(len(table) - 0.5, -0.5)
        return figure

    def profile_figure(self) -> Figure:
        """The share of runs above each normalised score."""
        figure, (ax,) = plots.panels(1)
        everything = np.concatenate([[0, 1], *itertools.chain(*self.scores.values())])
        levels = np.linspace(everything[np.isfinite(everything)].min(), everything.max(), 101)
        for index, (name, scores) in enumerate(self.scores.items()):
            profile = statistics.performance_profile(scores, levels, self._confidence(name))
            plots.band(ax, levels, profile, index, self._label(name))
        ax.set(xlabel="Normalised score τ", ylabel="Share of runs above τ", ylim=(-0.02, 1.02))
        ax.legend(frameon=False, fontsize="small")
        return figure


def _bounds(
    results: Results, given: Mapping[str, tuple[float, float]]
) -> dict[str, tuple[float, float]]:
    """For each task, by default, the worst and the best score that any run had at any time."""
    log, tasks = results.to_dataframe(), {k: task_name(x) for k, x in results.settings.items()}
    scores = log[results.score].where(~log["diverged"] & np.isfinite(log[results.score]))
    seen = scores.groupby(log["setting"].astype(str).map(tasks), sort=False).agg(["min", "max"])
    # Where every run failed, any scale will do.
    ends = seen.fillna({"min": 0.0, "max": 1.0}).itertuples()
    bounds = {task: (float(low), float(high)) for task, low, high in ends}
    envs = {tasks[setting]: record["env"] for setting, record in results.settings.items()}
    for name, (low, high) in given.items():
        if not low < high:
            raise InputError(f"the bounds of {name} must be (low, high), not {(low, high)}")
        name = lookup("environment", name, dict.fromkeys([*envs.values(), *envs]))
        bounds |= {task: (low, high) for task in bounds if name in (task, envs[task])}
    return bounds

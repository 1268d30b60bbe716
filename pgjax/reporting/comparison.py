"""Comparing algorithms across environments, each with its best setting on each."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pgjax.analysis import plots, statistics
from pgjax.core.errors import InputError, lookup
from pgjax.experiments.results import Results

_STATISTICS = {"iqm": "IQM", "mean": "Mean", "median": "Median"}
_LEVEL = 0.9
_MAX_PAIRS = 200


class Comparison:
    """Normalised scores of the algorithms that have one on every environment."""

    def __init__(self, results: Results, bounds: Mapping[str, tuple[float, float]] | None) -> None:
        self._results, self._winners = results, results.winners()
        self._curves = results.to_dataframe()
        runs = results.scores()
        self.bounds = self._bounds(bounds or {})
        runs = runs[runs["setting"].isin(self._winners)]
        self.diverged = runs.groupby("algorithm")["diverged"].sum()
        self.scores: dict[str, list[np.ndarray]] = {}
        """By algorithm, an array of runs for each environment."""
        for name, own in runs.dropna(subset="score").groupby("algorithm", sort=False):
            by_env = dict(list(own.groupby("env")["score"]))
            if by_env.keys() == self.bounds.keys():
                self.scores[name] = [self._normalized(by_env[env], env) for env in self.bounds]
        self.left_out = sorted(
            {x["algorithm"] for x in results.settings.values()} - set(self.scores)
        )

    def _bounds(self, given: Mapping[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        """By default, from the worst to the best score that any run had at any time."""
        healthy = self._curves[~self._curves["diverged"]].dropna(subset=self._results.score)
        seen = healthy.groupby("env", sort=False)[self._results.score].agg(["min", "max"])
        bounds = {env: (float(low), float(high)) for env, low, high in seen.itertuples()}
        for env, (low, high) in given.items():
            if not low < high:
                raise InputError(f"the bounds of {env} must be (low, high), not {(low, high)}")
            bounds[lookup("environment", env, bounds)] = low, high
        return bounds

    def _normalized(self, scores: Any, env: str) -> np.ndarray:
        low, high = self.bounds[env]
        return statistics.normalize(scores, low, high) if low < high else np.ones(np.shape(scores))

    def aggregates(self) -> pd.DataFrame:
        """Each algorithm's IQM, mean and median, with their intervals."""
        rows = []
        for name, scores in self.scores.items():
            row = {"algorithm": name}
            for statistic in _STATISTICS:
                columns = statistic, f"{statistic}_low", f"{statistic}_high"
                row |= zip(columns, statistics.aggregate(scores, statistic), strict=True)
            rows.append(row | {"runs": sum(map(len, scores)), "diverged": self.diverged[name]})
        return pd.DataFrame(rows)

    def improvements(self) -> pd.DataFrame:
        """The probability of improvement for each pair or, if those are many, for the best's."""
        ranked = self.aggregates().sort_values("iqm", ascending=False)["algorithm"]
        pairs = list(itertools.combinations(ranked, 2))
        pairs = pairs if len(pairs) <= _MAX_PAIRS else pairs[: len(ranked) - 1]
        rows = [
            (x, y, *statistics.probability_of_improvement(self.scores[x], self.scores[y]))
            for x, y in pairs
        ]
        return pd.DataFrame(rows, columns=["algorithm", "over", "probability", "low", "high"])

    def speeds(self) -> pd.DataFrame:
        """How soon each winner's runs first reach a normalised score of 0.9."""
        rows = []
        for setting in self._winners:
            log = self._curves[self._curves["setting"] == setting]
            record, runs = self._results.settings[setting], log["seed"].nunique()
            low, high = self.bounds[record["env"]]
            goal = low + _LEVEL * (high - low)
            steps, curves = (
                log[x].to_numpy().reshape(runs, -1) for x in ("step", self._results.score)
            )
            first = statistics.steps_to_reach(steps, curves, goal)
            median = np.median(first)
            reached = int(np.isfinite(first).sum())
            rows.append(
                (
                    record["algorithm"],
                    record["env"],
                    goal,
                    median if median < np.inf else np.nan,
                    reached,
                    runs,
                )
            )
        return pd.DataFrame(
            rows, columns=["algorithm", "env", "score", "median_steps", "reached", "runs"]
        )

    def interval_figure(self) -> Any:
        """The aggregates as points with their intervals."""
        table = self.aggregates()
        figure, axes = plots.panels(len(_STATISTICS), (3.6, 1.3 + 0.4 * len(table)))
        for ax, (statistic, title) in zip(axes, _STATISTICS.items(), strict=True):
            for index, row in table.iterrows():
                colour = plots.line_style(index)["color"]
                ends = row[f"{statistic}_low"], row[f"{statistic}_high"]
                ax.plot(
                    ends,
                    (index, index),
                    color=colour,
                    linewidth=7,
                    alpha=0.4,
                    solid_capstyle="butt",
                )
                ax.plot(row[statistic], index, "o", color=colour)
            names = map(plots.plain, table["algorithm"]) if ax is axes[0] else [""] * len(table)
            ax.set_yticks(table.index, list(names))
            ax.set(title=title, xlabel="Normalised score", ylim=(len(table) - 0.5, -0.5))
        return figure

    def profile_figure(self) -> Any:
        """The share of runs above each normalised score."""
        figure, (ax,) = plots.panels(1)
        everything = np.concatenate([runs for own in self.scores.values() for runs in own])
        levels = np.linspace(min(0, everything.min()), max(1, everything.max()), 101)
        for index, (name, scores) in enumerate(self.scores.items()):
            plots.band(ax, levels, statistics.performance_profile(scores, levels), index, name)
        ax.set(xlabel="Normalised score τ", ylabel="Share of runs above τ", ylim=(-0.02, 1.02))
        ax.legend(frameon=False)
        return figure

"""One metric of a sweep's runs, in which a failed run counts as the worst."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgjax.analysis import selection
from pgjax.analysis.statistics import CONFIDENCE, iqm_by_row
from pgjax.core.deferred import pd

_LOWER_IS_BETTER = re.compile(r"(^|_)(loss|error|regret|cost)$")
_HIGHER_IS_BETTER = re.compile(r"(^|_)(return|reward)$")


def worst_value(metric: str, lower_is_better: bool | None) -> float:
    """What a failed run scores: ∓∞, or NaN if nothing tells which end is the bad one."""
    if lower_is_better is None and _HIGHER_IS_BETTER.search(metric):
        return -np.inf
    if lower_is_better is None:
        return np.inf if _LOWER_IS_BETTER.search(metric) else np.nan
    return np.inf if lower_is_better else -np.inf


class Place(NamedTuple):
    """A setting's place among its rivals, and the runs that score that place."""

    setting: int
    runs: np.ndarray
    rank: int = 1
    rivals: int = 1
    """The settings that it was chosen from, itself included."""

    @property
    def confidence(self) -> float:
        """The level at which its interval is a 95% interval."""
        return CONFIDENCE if self.rivals == 1 else selection.CONFIDENCE


class Scoreboard:
    """Settings and runs go by their number here, and −1 is a run that does not exist."""

    def __init__(
        self, rows: pd.DataFrame, metric: str, logs_it: np.ndarray, worst: float, area: bool = False
    ) -> None:
        """`rows` are sorted by run. `logs_it` tells which settings have the metric at all.

        A run's score is its last value or, with `area`, the mean height of its curve.
        """
        self._rows, self.metric, self.worst = rows, metric, worst
        self._first = np.flatnonzero(rows["row"].to_numpy() == 0)
        self._last = np.append(self._first[1:], len(rows))[: len(self._first)] - 1
        self.final = rows.iloc[self._last][["setting", "seed", "step", "diverged"]]
        """The last row of each run."""
        settings = self.final["setting"].cat.codes.to_numpy()
        values = rows[metric].to_numpy()[self._last].astype(float)
        self.diverged = self.final["diverged"].to_numpy(bool)
        self.failed = (self.diverged | ~np.isfinite(values)) & logs_it[settings]
        self._last_scores = self.scores = np.where(self.failed, worst, values)
        if area and len(rows):
            self.scores = np.where(self.failed, worst, self._areas())
        seeds, column = np.unique(self.final["seed"], return_inverse=True)
        self.runs = np.full((len(logs_it), max(len(seeds), 1)), -1)
        """`[settings, seeds]`."""
        self.runs[settings, column] = np.arange(len(settings))

    def _areas(self) -> np.ndarray:
        """Each row stands for the steps since the one before. A lone score at step 0 has none."""
        run = np.cumsum(self._rows["row"].to_numpy() == 0)
        values = self._rows[self.metric].astype(float).groupby(run).ffill().groupby(run).bfill()
        steps = self._rows["step"].astype(float)
        widths = steps - steps.groupby(run).shift(fill_value=0)
        totals = (np.add.reduceat(np.asarray(x), self._first) for x in (values * widths, widths))
        with np.errstate(invalid="ignore"):
            return np.divide(*totals)

    @functools.cached_property
    def _merit(self) -> np.ndarray:
        """Scores where higher is better, and then a NaN for the run −1."""
        return np.append(-self.scores if self.worst > 0 else self.scores, np.nan)

    def own(self, setting: int) -> Place:
        """A setting that nothing chose, which its own runs score."""
        return Place(setting, self.runs[setting])

    def places(self, rivals: np.ndarray) -> list[Place]:
        """The settings from best to worst, each place with its cross-validated runs."""
        if len(rivals) == 1:
            return [self.own(rivals[0])]
        own = self.runs[rivals]
        order, scoring = selection.cross_validate(self._merit[own])
        held_out = np.where(scoring < 0, -1, own[scoring, np.arange(own.shape[1])])
        # A setting must not hide its failures behind the runs of a rival.
        mine, theirs = self._merit[own[order]], self._merit[held_out]
        hides = np.isneginf(mine).any(1) & (selection.iqms(mine) <= selection.iqms(theirs))
        held_out[hides] = own[order][hides]
        return [
            Place(rivals[row], runs, rank, len(rivals))
            for rank, (row, runs) in enumerate(zip(order, held_out, strict=True), 1)
        ]

    def tally(self, places: Sequence[Place]) -> pd.DataFrame:
        """A row for each place: the IQM of its runs with its interval, their mean and counts."""
        runs = np.array([place.runs for place in places], int).reshape(-1, self.runs.shape[1])
        scores = np.append(self.scores, np.nan)[runs]
        failed, diverged = (np.append(x, False)[runs] for x in (self.failed, self.diverged))
        if np.isnan(self.worst):
            scores[failed.any(1)] = np.nan
        estimates = np.empty((3, len(places)))
        levels = np.array([place.confidence for place in places])
        for level in np.unique(levels):
            estimates[:, levels == level] = iqm_by_row(scores[levels == level], level)
        table = pd.DataFrame(estimates.T, columns=["iqm", "iqm_low", "iqm_high"])
        table["mean"] = pd.DataFrame(scores).mean(axis=1)
        table["runs"], table["diverged"] = (runs >= 0).sum(1), diverged.sum(1)
        unscored = (failed & ~diverged).sum(1)
        return table.assign(unscored=unscored) if unscored.any() else table

    def curves(
        self, place: Place, initial: pd.DataFrame | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The steps and the scores `[runs, points]` of a place's runs.

        A run is the worst once it has diverged. Until its last row, a row without a value repeats
        the one before. A point is NaN while some run has had no value. `initial` has the rows at
        step 0, which come first if all the runs have one.
        """
        runs = place.runs[place.runs >= 0]
        first, last = self._first[runs, None], self._last[runs, None]
        rows = np.minimum(first + np.arange((last - first).max() + 1), last)
        steps, values, diverged = (
            self._rows[name].to_numpy()[rows] for name in ("step", self.metric, "diverged")
        )
        values = pd.DataFrame(values.astype(float)).ffill(axis=1).to_numpy()
        failed = diverged.astype(bool) | np.isinf(values)
        values = np.where(failed, self.worst, values)
        values[:, -1] = self._last_scores[runs]
        values[:, np.isnan(values).any(0)] = np.nan
        if initial is not None and self.metric in initial:
            own = self.final.iloc[runs, :2].merge(initial, "left")[self.metric].to_numpy(float)
            if np.isfinite(own).all():
                return np.insert(steps, 0, 0, axis=1), np.insert(values, 0, own, axis=1)
        return steps, values

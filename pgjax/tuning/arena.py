"""Where a search trains its trials, part of the way at a time, and how it compares them.

A search is a plain function of the curves that it gets. Those are kept in its journal, so a search
that is run again comes back to where it was killed without training.
"""

import contextlib
import copy
import dataclasses
import shutil
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from pgjax.core.errors import InputError, RunError
from pgjax.experiments.grid import Label, Task, label
from pgjax.experiments.labels import short_count
from pgjax.experiments.plan import digest
from pgjax.experiments.results import Results
from pgjax.experiments.status import prune
from pgjax.experiments.sweep import load, sweep
from pgjax.networks.value_heads import SupportWarning
from pgjax.training.budget import check_budget
from pgjax.tuning.journal import Journal
from pgjax.tuning.space import Draw, Space

ROWS = 10
"""A whole run has so many rows, after each of which it can be stopped."""
FIRST_SEED = 1_000_000_000
"""A search's seeds begin here, so none is among those that score its winner."""
FAILED = -1.0
"""The score of a failed run, where the others lie between 0 and 1."""


@dataclasses.dataclass(eq=False)
class Trial:
    """One setting's runs."""

    number: int
    draw: Draw
    curves: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)
    """By seed, `[tasks, 1 + rows]` returns, from step 0. A failure is −∞."""
    ids: Sequence[str] = ()
    """Its stored setting on each task."""
    parent: "Trial | None" = None
    """The trial whose runs these go on from, with other values."""

    @property
    def rows(self) -> int:
        return max((curve.shape[1] - 1 for curve in self.curves.values()), default=0)


class Arena:
    """Trains trials on every task, and counts what they cost."""

    def __init__(
        self,
        tasks: Sequence[Task],
        space: Space,
        journal: Journal,
        choice: str,
        options: dict[str, Any],
    ) -> None:
        self.tasks, self.space, self._journal, self._options = tasks, space, journal, options
        self._choice = choice
        self._scratch = journal.path.with_suffix("")
        self.row_cost = sum(task.steps // ROWS for task in tasks)
        """The steps of one row of one seed."""
        self.steps = self.runs = 0
        self._low, self._high = np.full((2, len(tasks), 1), np.nan)
        self._refusal: InputError | None = None

    def labels(self, draw: Draw) -> dict[str, Label]:
        return {axis: label(value) for axis, value in self.space.point(draw).items()}

    def allows(self, draw: Draw) -> bool:
        """Whether the values go together."""
        try:
            for task in self.tasks:
                algo = task.at(self.space.point(draw)).algo
                algo.check_env(task.env)
                check_budget(algo, 0, task.steps)
        except InputError as error:
            self._refusal = error
            return False
        return True

    def no_setting(self) -> InputError:
        return InputError(f"the space has too few settings that can be trained: {self._refusal}")

    def tasks_of(self, trial: Trial, rows: int, folder: str, name: str | None = None) -> list[Task]:
        """The trial's tasks, as far as this row. Its parent's runs are in `folder`."""
        made = []
        for place, base in enumerate(self.tasks):
            task = copy.copy(base)
            task.algo = base.at(self.space.point(trial.draw)).algo
            task.name, task.steps = name or f"trial {trial.number}", base.steps // ROWS * rows
            if trial.parent:
                task.noted, task.parents = (
                    {"parent": trial.parent.ids[place]},
                    self._scratch / folder,
                )
            made.append(task)
        return made

    def play(self, trials: Sequence[Trial], rows: int, seeds: Sequence[int], folder: str) -> None:
        """Train the trials to this row, going on from their runs in this scratch folder."""
        named = [(x.number, x.draw, x.parent and list(x.parent.ids)) for x in trials]
        key = digest(named, rows, list(seeds), folder)
        if key not in self._journal.content["plays"]:
            self._journal.note("plays", key, self._trained(trials, rows, seeds, folder))
            prune(self._scratch / folder)  # the shorter runs
        played = self._journal.content["plays"][key]
        for trial, (ids, curves) in zip(trials, played, strict=True):
            for seed, curve in zip(seeds, np.array(curves, float), strict=True):
                before = (trial.parent or trial).curves.get(seed)
                self.steps += self.row_cost * (
                    rows - (0 if before is None else before.shape[1] - 1)
                )
                self.runs += len(self.tasks) * (before is None)
                trial.curves[seed], trial.ids = curve, ids
                finite = np.where(np.isfinite(curve), curve, np.nan)
                self._low = np.fmin(self._low, np.fmin.reduce(finite, 1, keepdims=True))
                self._high = np.fmax(self._high, np.fmax.reduce(finite, 1, keepdims=True))

    def _trained(
        self, trials: Sequence[Trial], rows: int, seeds: Sequence[int], folder: str
    ) -> list[Any]:
        if self._options["progress"]:
            what = (
                f"runs going on to {rows / ROWS:.0%}: {len(trials) * len(seeds) * len(self.tasks)}"
            )
            print(f"pgjax: {short_count(self.steps)} steps spent; {what}", file=sys.stderr)
        tasks = [self.tasks_of(trial, rows, folder) for trial in trials]
        options: dict[str, Any] = self._options | {
            "evaluations": rows,
            "keep_replay": rows < ROWS,
            "progress": False,
        }
        out = self._scratch / folder
        try:
            # The winner's own runs will say so, if it matters.
            with warnings.catch_warnings(action="ignore", category=SupportWarning):
                results = sweep([x for own in tasks for x in own], seeds=seeds, out=out, **options)
        except RunError as error:  # those runs count as failed, unless nothing else has worked
            results = load(out)
            if results.scores()["diverged"].all():
                raise
            warnings.warn(str(error).rpartition("\n")[0], stacklevel=5)
        ids = {(x["algorithm"], x["env"]): key for key, x in results.settings.items()}
        curves, played = _curves(results, rows), []
        for own in tasks:
            keys = [ids[task.name, task.env_name] for task in own]
            played.append([keys, [[curves[key, seed] for key in keys] for seed in seeds]])
        return played

    def clear(self, folder: str) -> None:
        """Delete a scratch folder, whose trials are over."""
        shutil.rmtree(self._scratch / folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            self._scratch.rmdir()

    def scaled(self, trial: Trial) -> np.ndarray:
        """`[seeds, 1 + rows]`: the mean over the tasks, each scaled by its range so far."""
        curves, span = np.array(list(trial.curves.values())), self._high - self._low
        with np.errstate(invalid="ignore"):
            scaled = (curves - self._low) / np.where(span > 0, span, 1)
        return np.where(np.isneginf(curves).any(1), FAILED, scaled.mean(1))

    def score(self, trial: Trial, rows: int | None = None) -> float:
        """How good it is at this row. One evaluation is noisy, so the earlier ones have a say."""
        curves = self.scaled(trial)[:, 1 : 1 + (rows or trial.rows)]
        area, level = curves.mean(1), (curves[:, -1] + curves[:, -2:].mean(1)) / 2
        scores = area if self._choice == "auc" else 0.9 * level + 0.1 * area
        return float(np.where(curves[:, -1] == FAILED, FAILED, scores).mean())


def _curves(results: Results, rows: int) -> dict[tuple[str, int], list[float]]:
    log = results.to_dataframe(initial=True)
    returns = log["eval_return"].where(~log["diverged"] & log["eval_return"].notna(), -np.inf)
    runs = returns.groupby([log["setting"].astype(str), log["seed"]])
    # A run that raised has no row at step 0.
    return {run: [-np.inf] * (1 + rows - len(x)) + x.tolist() for run, x in runs}

"""`Results`: a sweep's curves and agents."""

import functools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pgjax.algorithms.base import Algorithm
from pgjax.analysis.statistics import iqm_by_row
from pgjax.core import checks
from pgjax.core.env import Env
from pgjax.core.errors import InputError, lookup
from pgjax.experiments import stored_agents
from pgjax.experiments.grid import Task, label
from pgjax.experiments.plan import Plan, Run
from pgjax.experiments.store import Store, seeds_in

_LEADING = ("step", "eval_return", "train_return", "diverged")


def load(path: str | Path) -> "Results":
    """The results in a folder, as far as they go if the sweep is still running."""
    return Results(Store(path))


class Results:
    """The finished runs of a sweep.

    A run's score is its last `eval_return` or, if evaluation was off, its last `train_return`.
    Diverged runs are counted, and have no score.
    """

    def __init__(self, store: Store, plan: Plan | None = None) -> None:
        self._store, self._live = store, plan.settings if plan else {}
        self.manifest = store.manifest()
        """The stored description: settings, seeds, package versions and hardware."""
        self.settings: dict[str, dict[str, Any]] = (
            plan.records if plan else self.manifest["settings"]
        )
        """Each setting's record, by its id."""
        self._seeds = {
            setting: set(plan.seeds if plan else seeds_in(self.manifest, setting))
            for setting in self.settings
        }
        self.axes = list(dict.fromkeys(a for x in self.settings.values() for a in x["point"]))
        logging = self.manifest["logging"]
        evaluated = logging["evaluations"] and logging["episodes"]
        self.score = "eval_return" if evaluated else "train_return"
        self._summaries: dict[str, pd.DataFrame] = {}
        self._files: dict[Run, str] = {}
        self._rows = self._read("curves", self._files)

    @property
    def path(self) -> Path:
        """The folder that holds the results."""
        return self._store.path

    @property
    def is_temporary(self) -> bool:
        """Whether the folder is deleted with this object, as it is without `out`."""
        return self._store.is_temporary

    def _read(self, folder: str, files: dict[Run, str]) -> pd.DataFrame:
        """The rows of the wanted runs that are not in `files` yet, which are then added to it."""
        parts = defaultdict(list)
        for name, runs, log in self._store.logs(folder):
            new = [run not in files and run[1] in self._seeds.get(run[0], ()) for run in runs]
            runs = [run for run, is_new in zip(runs, new, strict=True) if is_new]
            files.update(dict.fromkeys(runs, name))
            if runs and log.size:
                parts[log.dtype, log.shape[1]].append((runs, log[new]))
        frames = []
        for (_, length), chunks in parts.items():
            settings, seeds = zip(*(run for runs, _ in chunks for run in runs), strict=True)
            log = np.concatenate([log for _, log in chunks])
            log["diverged"] = np.maximum.accumulate(log["diverged"], axis=1)
            frame = pd.DataFrame(log.ravel())
            frame["setting"] = pd.Categorical(settings, list(self.settings)).repeat(length)
            frame["seed"] = np.repeat(seeds, length)
            frame["row"] = np.tile(np.arange(length), len(log))
            frames.append(frame)
        if not frames:
            kinds = dict.fromkeys(_LEADING, float) | {"seed": int, "row": int, "diverged": bool}
            frames = [pd.DataFrame({name: np.zeros(0, kind) for name, kind in kinds.items()})]
            frames[0]["setting"] = pd.Categorical([], list(self.settings))
        return pd.concat(frames).sort_values(["setting", "seed", "row"], ignore_index=True)

    @functools.cached_property
    def _labels(self) -> pd.DataFrame:
        rows = [
            {"algorithm": record["algorithm"], "env": record["env"], **record["point"]}
            for record in self.settings.values()
        ]
        return pd.DataFrame(rows, index=list(self.settings))

    def _labelled(self, frame: pd.DataFrame) -> pd.DataFrame:
        labels = self._labels.loc[frame["setting"].astype(str)].reset_index(drop=True)
        # A logged rate has the name of its field, and so may a grid axis; the axis keeps it.
        frame = frame.rename(columns={axis: f"{axis}_logged" for axis in self.axes})
        first = [name for name in ("seed", *_LEADING) if name in frame]
        rest = [name for name in frame if name not in (*first, "setting", "row")]
        return pd.concat([labels, frame[[*first, *rest, "setting"]].reset_index(drop=True)], axis=1)

    def to_dataframe(self, unfinished: bool = False) -> pd.DataFrame:
        """A row for each evaluation of each run. `unfinished` adds runs from their checkpoints."""
        extra = [self._read("checkpoints", dict(self._files))] if unfinished else []
        return self._labelled(pd.concat([self._rows, *(x for x in extra if len(x))]))

    def _metric(self, score: str | None) -> str:
        known = [name for name in self._rows if name not in ("setting", "seed", "row", "diverged")]
        return lookup("metric", score or self.score, known)

    def scores(self, score: str | None = None) -> pd.DataFrame:
        """A row for each run, with its final `score`, which is NaN if it `diverged`."""
        by_run = self._rows.groupby(["setting", "seed"], observed=True)
        final = by_run.agg(
            step=("step", "last"),
            diverged=("diverged", "last"),
            score=(self._metric(score), "last"),
        )
        final["score"] = final["score"].astype(float).mask(final["diverged"])
        return self._labelled(final.reset_index())

    def summary(self, score: str | None = None) -> pd.DataFrame:
        """A row for each setting: the IQM of its runs' scores, with a 95% bootstrap interval."""
        metric = self._metric(score)
        if metric not in self._summaries:
            self._summaries[metric] = self._summarize(self.scores(metric))
        return self._summaries[metric].copy()

    def _summarize(self, runs: pd.DataFrame) -> pd.DataFrame:
        by_setting = runs.groupby("setting", observed=False)
        place = by_setting.cumcount().to_numpy()
        matrix = np.full((len(self.settings), place.max(initial=0) + 1), np.nan)
        matrix[runs["setting"].cat.codes, place] = runs["score"]
        table = self._labels.reset_index(drop=True)
        table["iqm"], table["iqm_low"], table["iqm_high"] = iqm_by_row(matrix)
        table["mean"] = by_setting["score"].mean().to_numpy()
        table["runs"] = by_setting.size().to_numpy()
        table["diverged"] = by_setting["diverged"].sum().to_numpy(int)
        pending = [len(seeds) for seeds in self._seeds.values()] - table["runs"]
        return table.assign(pending=pending) if pending.any() else table

    def name(self, setting: str) -> str:
        """A setting's algorithm and grid values, as a legend shows them."""
        record = self.settings[setting]
        values = (
            f"{a}={v:g}" if isinstance(v, float) else f"{a}={v}" for a, v in record["point"].items()
        )
        return ", ".join([record["algorithm"], *values])

    def plot(self, score: str | None = None, limit: int = 7) -> Any:
        """Learning curves as a matplotlib figure, with a panel for each environment.

        It shows each algorithm's best setting, and the next best ones up to `limit` lines.
        """
        from pgjax.analysis import plots

        metric, table = self._metric(score), self.summary().set_axis(list(self.settings))
        if not len(self._rows):
            raise InputError(f"no run in {self.path} has finished yet")
        by_setting = self._rows.groupby("setting", observed=True)
        panels: dict[str, dict[str, plots.Curves]] = {}
        for env, rows in table[table["runs"] > 0].groupby("env", sort=False):
            rank = _best_first(rows).groupby("algorithm").cumcount()
            count = max(limit, rows["algorithm"].nunique())
            shown = rows[rows.index.isin(rank.nsmallest(count).index)]
            title = env if count >= len(rows) else f"{env}: best {count} of {len(rows)} settings"
            lines = panels[title] = {}
            for setting, diverged, runs in shown[["diverged", "runs"]].itertuples():
                log = by_setting.get_group(setting)
                steps, values, failed = (
                    log[column].to_numpy(float).reshape(runs, -1)
                    for column in ("step", metric, "diverged")
                )
                note = f" ({diverged} of {runs} diverged)" if diverged else ""
                curves = plots.Curves(steps.mean(0), np.where(failed[:, -1:], np.nan, values).T)
                lines[self.name(setting) + note] = curves
        return plots.learning_curves(panels, metric.replace("_", " ").capitalize())

    def find(self, **labels: Any) -> list[str]:
        """The ids of the settings with this `algorithm`, `env_name` and these grid values."""
        found = list(self.settings)
        for given, value in labels.items():
            column = lookup("label", given, ["algorithm", "env_name", *self.axes])
            values = self._labels["env" if column == "env_name" else column]
            found = [setting for setting in found if _same(values[setting], label(value))]
            if not found:
                known = ", ".join(map(str, values.dropna().unique()[:12]))
                raise InputError(f"no setting has {column}={value!r}; the values are {known}")
        return found

    def ranking(self) -> pd.DataFrame:
        """The scored rows of `summary` by setting id: fewest diverged first, then highest IQM."""
        return _best_first(self.summary().set_axis(list(self.settings)).dropna(subset="iqm"))

    def winners(self) -> list[str]:
        """The id of each algorithm's best setting on each environment."""
        best = set(self.ranking().drop_duplicates(["algorithm", "env"]).index)
        return [setting for setting in self.settings if setting in best]

    def rescore(self, seeds: int = 16, **options: Any) -> "Results":
        """Train the `winners` again on seeds that this sweep never used; `options` go to `sweep`.

        A winner's own score is biased upward, as luck helped to choose it. The new one is not.
        """
        from pgjax.experiments.sweep import sweep

        tasks = []
        for setting in self.winners():
            record = self.settings[setting]
            names = {"name": record["algorithm"], "env_name": record["env"]}
            tasks.append(Task(*self.configuration(setting), record["steps"], **names))
            tasks[-1].chosen = record["point"]
        if not tasks:
            raise InputError("no setting has a finished run with a score")
        first = max(spans[-1][1] for spans in self.manifest["seeds"].values())
        logging = self.manifest["logging"] | {"metrics": None}
        fresh = range(first, first + checks.size("seeds", seeds))
        return sweep(tasks, seeds=fresh, **(logging | options))

    def configuration(
        self, setting: str, algo: Algorithm | None = None, env: Env | None = None
    ) -> tuple[Algorithm, Env]:
        """A setting's algorithm and environment. Pass those that hold code of your own."""
        record, live = self.settings[setting], self._live.get(setting)
        return stored_agents.configuration(self._store, setting, record, live, algo, env)

    def agent(
        self,
        seed: int | None = None,
        *,
        setting: str | None = None,
        algo: Algorithm | None = None,
        env: Any = None,
        **labels: Any,
    ) -> tuple[Algorithm, Any]:
        """One run's `(algo, state)`, chosen by its seed and its grid values or setting id.

        `algorithm=` and `env=` choose among several by name. After `load`, pass as `algo=` and
        `env=` the objects that hold code of your own, since loading never imports any.
        """
        if isinstance(env, str):
            labels, env = labels | {"env_name": env}, None
        found = [lookup("setting", setting, self.settings)] if setting else self.find(**labels)
        if len(found) > 1:
            varying = [name for name, x in self._labels.loc[found].items() if x.nunique() > 1]
            raise InputError(f"{len(found)} settings match; also give {', '.join(varying)}")
        setting = found[0]
        seed = min(self._seeds[setting]) if seed is None else seed
        return stored_agents.agent(
            self._store,
            setting,
            self.settings[setting],
            self._live.get(setting),
            algo,
            env,
            seed=seed,
            file=self._files.get((setting, seed)),
            name=self.name(setting),
        )

    def __repr__(self) -> str:
        return self.summary().to_string(index=False)

    def _repr_html_(self) -> str:
        return self.summary().to_html(index=False)


def _best_first(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values(["diverged", "iqm"], ascending=[True, False], kind="stable")


def _same(stored: Any, given: Any) -> bool:
    if isinstance(given, str) or isinstance(stored, str):
        return str(stored).lower() == str(given).lower()
    return bool(np.isclose(stored, given, rtol=1e-6, atol=0))

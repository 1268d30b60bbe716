"""`Results`: a sweep's curves and agents."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pgjax.algorithms.base import Algorithm
from pgjax.core import checks
from pgjax.core.env import Env
from pgjax.core.errors import InputError, lookup
from pgjax.experiments import stored_agents
from pgjax.experiments.grid import Task
from pgjax.experiments.labels import Labels, setting_name, task_name, unit_of
from pgjax.experiments.plan import Plan, Record, Run
from pgjax.experiments.scoreboard import Place, Scoreboard, worst_value
from pgjax.experiments.store import Store, seeds_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEADING = ("step", "eval_return", "train_return", "diverged")
_BEST = "Each algorithm's best setting, scored on seeds that did not choose it"


class Results:
    """The finished runs of a sweep.

    A run's score is its last `eval_return` or, if evaluation was off, its last `train_return`.
    A run that diverged or has no score counts as the worst: −∞, or +∞ if `lower_is_better`.
    A metric that ends in `return`, `reward`, `loss`, `error`, `regret` or `cost` tells which it is.
    For any other, unless it is given, a setting with such a run has no score.
    """

    def __init__(
        self, store: Store, sweep: Callable[..., "Results"], plan: Plan | None = None
    ) -> None:
        self._sweep = sweep
        self._store, self._live = store, plan.settings if plan else {}
        self.manifest = store.manifest()
        """The stored description: settings, seeds, package versions and hardware."""
        self.settings: dict[str, Record] = plan.records if plan else self.manifest["settings"]
        """Each setting's record, by its id."""
        self._seeds = {
            setting: set(plan.seeds if plan else seeds_in(self.manifest, setting))
            for setting in self.settings
        }
        self.axes = list(dict.fromkeys(a for x in self.settings.values() for a in x["point"]))
        logging = self.manifest["logging"]
        evaluated = logging["evaluations"] and logging["episodes"]
        self.score = "eval_return" if evaluated else "train_return"
        self._metrics = plan.logging.metrics if plan else None
        self._boards: dict[tuple[str, bool | None], Scoreboard] = {}
        self._summaries: dict[Scoreboard, pd.DataFrame] = {}
        self._logged: dict[str, set[str]] = defaultdict(set)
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
            for name in log.dtype.names or ():
                self._logged[name].update(settings)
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
    def as_run(self) -> dict[str, Record]:
        """The `settings`, each with `steps_taken`: its runs' median environment steps, or None."""
        last = self._rows.groupby(["setting", "seed"], observed=True)["step"].last()
        taken: dict[str, list[int]] = defaultdict(list)
        in_episodes = {key for key, record in self.settings.items() if unit_of(record) != "steps"}
        inner_steps = functools.cache(lambda name: self._store.inner_steps(name))
        for run, steps in last.items():
            if run[0] in in_episodes:
                steps = inner_steps(self._files[run]).get(run)
            taken[run[0]] += [] if steps is None else [steps]
        return {
            key: record | {"steps_taken": round(np.median(taken[key])) if taken[key] else None}
            for key, record in self.settings.items()
        }

    @functools.cached_property
    def labels(self) -> Labels:
        """What tells the settings apart."""
        return Labels(self.as_run, self.axes)

    def _labelled(self, frame: pd.DataFrame) -> pd.DataFrame:
        labels = self.labels.names.loc[frame["setting"].astype(str)].reset_index(drop=True)
        # A logged rate has the name of its field, and so may a grid axis; the axis keeps it.
        frame = frame.rename(columns={axis: f"{axis}_logged" for axis in self.axes})
        first = [name for name in ("seed", *_LEADING) if name in frame]
        rest = [name for name in frame if name not in (*first, "setting", "row")]
        return pd.concat([labels, frame[[*first, *rest, "setting"]].reset_index(drop=True)], axis=1)

    def to_dataframe(self, unfinished: bool = False) -> pd.DataFrame:
        """A row for each evaluation of each run. `unfinished` adds runs from their checkpoints."""
        extra = [self._read("checkpoints", dict(self._files))] if unfinished else []
        return self._labelled(pd.concat([self._rows, *(x for x in extra if len(x))]))

    def scoreboard(
        self, score: str | None = None, lower_is_better: bool | None = None
    ) -> Scoreboard:
        """One metric of every run, from which the tables and figures are made."""
        known = [name for name in self._rows if name not in ("setting", "seed", "row", "diverged")]
        key = metric, _ = lookup("metric", score or self.score, known), lower_is_better
        if key not in self._boards:
            is_off = metric == "eval_return" and metric != self.score
            logs_it = np.array([x in self._logged[metric] and not is_off for x in self.settings])
            worst = worst_value(metric, checks.optional(checks.boolean)("lower_is_better", key[1]))
            self._boards[key] = Scoreboard(self._rows, metric, logs_it, worst)
        return self._boards[key]

    def scores(self, score: str | None = None, lower_is_better: bool | None = None) -> pd.DataFrame:
        """A row for each run, with the `score` of its last row, or the worst if it failed."""
        board = self.scoreboard(score, lower_is_better)
        return self._labelled(board.final.assign(score=board.scores))

    def summary(
        self, score: str | None = None, lower_is_better: bool | None = None
    ) -> pd.DataFrame:
        """A row for each setting: the IQM of its runs' scores, with a 95% bootstrap interval.

        The highest of these was lucky, too. `best` has the score to report for it.
        """
        board = self.scoreboard(score, lower_is_better)
        if board not in self._summaries:
            table = self._table(list(map(board.own, range(len(self.settings)))), board)
            pending = [len(seeds) for seeds in self._seeds.values()] - table["runs"]
            table = table.assign(pending=pending) if pending.any() else table
            self._summaries[board] = table.reset_index(drop=True)
        return self._summaries[board].copy()

    def _table(self, places: Sequence[Place], board: Scoreboard) -> pd.DataFrame:
        labels = self.labels.table.iloc[[place.setting for place in places]]
        return labels.assign(**{name: x.to_numpy() for name, x in board.tally(places).items()})

    def _rivals(self, by: Sequence[str] = ()) -> list[np.ndarray]:
        return self.labels.rivals(self.scoreboard().runs.max(1) >= 0, by)

    @property
    def has_choice(self) -> bool:
        """Whether some algorithm has several settings on one task."""
        return any(len(rivals) > 1 for rivals in self._rivals())

    def first_places(self, by: Sequence[str] = ()) -> list[Place]:
        """Each algorithm's best setting on each task, with the runs that score it."""
        axes = [
            lookup("grid axis", axis, self.axes) for axis in ([by] if isinstance(by, str) else by)
        ]
        return [self.scoreboard().places(rivals)[0] for rivals in self._rivals(axes)]

    def best(
        self, score: str | None = None, lower_is_better: bool | None = None, by: Sequence[str] = ()
    ) -> pd.DataFrame:
        """Each algorithm's best setting on each task, and at each value of the axes `by`, by id.

        The return chooses it. Its `score` is cross-validated: each half of the seeds scores the
        setting that the other half would choose. That takes at least two seeds.
        """
        places = self.first_places(by)
        table = self._table(places, self.scoreboard(score, lower_is_better))
        return table.assign(best_of=[place.rivals for place in places])

    def ranking(self) -> pd.DataFrame:
        """The settings by id, best first. A place among rivals is cross-validated, as in `best`."""
        board = self.scoreboard()
        groups = [board.places(rivals) for rivals in self._rivals()]
        places = [place for group in groups for place in group]
        table = self._table(places, board)
        table["place"], table["of"] = [x.rank for x in places], [x.rivals for x in places]
        # Rivals keep their order, so a place counts for no more than those before it.
        group = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        worth = table["iqm"].groupby(group).cummin().to_numpy()
        failures = (table["diverged"] / table["runs"]).groupby(group).cummax().to_numpy()
        return table.iloc[np.lexsort((failures, -worth))]

    def winners(self) -> list[str]:
        """The id of each algorithm's best setting on each task."""
        ids = list(self.settings)
        return [ids[number] for number in sorted(place.setting for place in self.first_places())]

    def name(self, setting: str) -> str:
        """A setting's algorithm and grid values, as a legend shows them."""
        return setting_name(self.settings[setting])

    def plot(
        self, score: str | None = None, limit: int = 7, lower_is_better: bool | None = None
    ) -> "Figure":
        """Learning curves as a matplotlib figure, with a panel for each environment.

        If `limit` lines cannot show every setting, it shows the best, cross-validated as in `best`.
        """
        from pgjax.analysis import plots
        from pgjax.experiments.curves import panels

        judge, board = self.scoreboard(), self.scoreboard(score, lower_is_better)
        if not len(self._rows):
            raise InputError(f"no run in {self.path} has finished yet")
        shown = panels(list(self.as_run.values()), self._rivals(), judge, board, limit)
        return plots.learning_curves(list(shown), board.metric.replace("_", " ").capitalize())

    def find(self, **labels: object) -> list[str]:
        """The ids of the settings with this `algorithm`, `env_name` and these grid values."""
        return self.labels.find(labels)

    def rescore(self, seeds: int = 16, **options: Any) -> "Results":
        """Train the `winners` again on seeds that the sweep never used; `options` go to `sweep`."""
        logging = self.manifest["logging"]
        if logging["metrics"] and not self._metrics and "metrics" not in options:
            raise InputError(
                f"these runs logged the function {logging['metrics']}, which a folder cannot hold; "
                "pass it as metrics=, or metrics=None to do without"
            )
        tasks = []
        for setting in self.winners():
            record = self.settings[setting]
            names = {"name": record["algorithm"], "env_name": task_name(record)}
            tasks.append(Task(*self.configuration(setting), record["steps"], **names))
            tasks[-1].chosen = record["point"]
        if not tasks:
            raise InputError("no setting has a finished run")
        first = max(spans[-1][1] for spans in self.manifest["seeds"].values())
        fresh = range(first, first + checks.size("seeds", seeds))
        kept = {key: logging[key] for key in ("evaluations", "episodes", "greedy")}
        kept["metrics"] = self._metrics
        return self._sweep(tasks, seeds=fresh, **(kept | options))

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
        env: Env | str | None = None,
        unfinished: bool = False,
        **labels: object,
    ) -> tuple[Algorithm, Any]:
        """One run's `(algo, state)`, chosen by its seed and its grid values or setting id.

        `algorithm=` and `env=` choose among several by name. After `load`, pass as `algo=` and
        `env=` the objects that hold code of your own, since loading never imports any.
        `unfinished` also takes a run from its checkpoint.
        """
        if isinstance(env, str):
            labels, env = labels | {"env_name": env}, None
        found = [lookup("setting", setting, self.settings)] if setting else self.find(**labels)
        if len(found) > 1:
            varying = [name for name, x in self.labels.names.loc[found].items() if x.nunique() > 1]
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
            unfinished=unfinished,
        )

    def __repr__(self) -> str:
        best = f"\n\n{_BEST}:\n{self.best().to_string(index=False)}" if self.has_choice else ""
        return self.summary().to_string(index=False) + best

    def _repr_html_(self) -> str:
        best = f"<p>{_BEST}:</p>{self.best().to_html(index=False)}" if self.has_choice else ""
        return self.summary().to_html(index=False) + best

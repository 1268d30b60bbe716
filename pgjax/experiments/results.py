"""`Results`: a sweep's curves and agents."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pgjax.algorithms.base import Algorithm
from pgjax.core import checks, edits
from pgjax.core.deferred import pd
from pgjax.core.env import Env
from pgjax.core.errors import InputError, by_name, lookup
from pgjax.experiments import rescoring, status, versions, views
from pgjax.experiments.labels import Labels, setting_name
from pgjax.experiments.plan import Record
from pgjax.experiments.score_table import ScoreTable
from pgjax.experiments.scoreboard import Place, Scoreboard, worst_value
from pgjax.experiments.store import Store
from pgjax.experiments.stored_runs import LEADING, StoredRuns
from pgjax.experiments.views import View
from pgjax.storage import agents, stamps
from pgjax.training.loop import MetricsFunction

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BEST = "Each algorithm's best setting, scored on seeds that did not choose it"


class Results:
    """The finished runs of a sweep.

    A run's score is its last `eval_return` or, if evaluation was off, its last `train_return`.
    A run that diverged or has no score counts as the worst: −∞, or +∞ if `lower_is_better`.
    A metric that ends in `return`, `reward`, `loss`, `error`, `regret` or `cost` tells which it is.
    For any other, unless it is given, a setting with such a run has no score.
    The score "auc" is the area under the curve of returns, divided by the run's steps.
    """

    def __init__(
        self,
        view: View,
        sweep: Callable[..., "Results"],
        metrics: MetricsFunction | None = None,
        choice: str = "final",
    ) -> None:
        self.view, self._sweep, self._metrics, self.choice = view, sweep, metrics, choice
        places = dict.fromkeys(x.store for entry in view.values() for x in entry.sources)
        self.stores = [place for place in places if isinstance(place, Store)]
        self.path: Path = next(iter(self.stores or places)).path
        """The folder that holds the results, or the first of several."""
        self.manifest = self.stores[0].manifest() if self.stores else {}
        """That folder's description: settings, seeds, package versions and hardware."""
        self.settings: dict[str, Record] = {key: entry.record for key, entry in view.items()}
        """Each setting's record, by its id."""
        self.axes = list(dict.fromkeys(a for x in self.settings.values() for a in x["point"]))
        evaluated = all(map(versions.is_evaluated, self.settings.values()))
        self.score = "eval_return" if evaluated else "train_return"
        self._boards: dict[tuple[str, bool | None], Scoreboard] = {}
        self._summaries: dict[Scoreboard, pd.DataFrame] = {}
        self.runs = StoredRuns(view)
        self._rows = self.runs.rows

    @property
    def is_temporary(self) -> bool:
        """Whether it has no folder that outlasts this object, as a sweep without `out` has not."""
        return not self.stores or self.stores[0].is_temporary

    def _showing(self, view: View, choice: str | None = None) -> Self:
        return type(self)(view, self._sweep, self._metrics, choice or self.choice)

    def select(self, **labels: object) -> Self:
        """The runs with this `algorithm`, `env`, `seed` and these grid values, or any of a list."""
        names, view = self.labels.names, self.view
        for name, given in by_name(
            "label", labels, ["algorithm", "env", "seed", *self.axes]
        ).items():
            values = list(given) if isinstance(given, list | set | range) else [given]
            if name == "seed":
                view = views.with_seeds(view, {checks.count("seed", x) for x in values})
            else:
                is_kept = names[name].isin([self.labels.meant(name, x) for x in values])
                # A method without the axis, such as a baseline, stays.
                view = {k: x for k, x in view.items() if is_kept[k] or pd.isna(names[name][k])}
        if not view:
            raise InputError(
                f"no run has all of {', '.join(f'{k}={x}' for k, x in labels.items())}"
            )
        return self._showing(view)

    def ablate(self, *axes: str) -> Self:
        """The results with each value on these axes as a method, and all others chosen over."""
        ablated = [lookup("grid axis", axis, self.axes) for axis in axes]
        return self._showing(
            views.coloured(
                {k: x.changed(ablated=ablated, method=None) for k, x in self.view.items()}
            )
        )

    def choose_by(self, score: str) -> Self:
        """The results with settings chosen by their "final" return, or by its "auc"."""
        return self._showing(self.view, lookup("score to choose by", score, ("final", "auc")))

    def rename(self, names: Mapping[str, str]) -> Self:
        """The results with these names for algorithms, ablated methods and environments."""
        return self._showing(views.renamed(self.view, names))

    def versions(self) -> pd.DataFrame:
        """A row for each version in the folders, shown or not: what changed, and its runs."""
        return pd.concat(
            [*map(status.versions, self.stores)] or [pd.DataFrame()], ignore_index=True
        )

    @functools.cached_property
    def as_run(self) -> dict[str, Record]:
        """The `settings`, each with `steps_taken`: its runs' median environment steps, or None."""
        taken = self.runs.steps_taken()
        return {key: x | {"steps_taken": taken.get(key)} for key, x in self.settings.items()}

    @functools.cached_property
    def labels(self) -> Labels:
        """What tells the settings apart."""
        return Labels(self.as_run, self.axes)

    def _labelled(self, frame: pd.DataFrame) -> pd.DataFrame:
        labels = self.labels.names.loc[frame["setting"].astype(str)].reset_index(drop=True)
        # A logged rate has the name of its field, and so may a grid axis; the axis keeps it.
        frame = frame.rename(columns={axis: f"{axis}_logged" for axis in self.axes})
        first = [name for name in ("seed", *LEADING) if name in frame]
        rest = [name for name in frame if name not in (*first, "setting", "row")]
        return pd.concat([labels, frame[[*first, *rest, "setting"]].reset_index(drop=True)], axis=1)

    def to_dataframe(self, unfinished: bool = False, initial: bool = False) -> pd.DataFrame:
        """A row for each evaluation of each run.

        `unfinished` adds runs from their checkpoints, and `initial` each run's row at step 0.
        """
        rows = self._rows
        if initial and len(self.runs.initial):
            rows = pd.concat([rows, self.runs.initial]).sort_values(["setting", "seed", "row"])
        extra = [self.runs.unfinished()] if unfinished else []
        return self._labelled(pd.concat([rows, *(x for x in extra if len(x))]))

    def scoreboard(
        self, score: str | None = None, lower_is_better: bool | None = None
    ) -> Scoreboard:
        """One metric of every run, from which the tables and figures are made."""
        known = [name for name in self._rows if name not in ("setting", "seed", "row", "diverged")]
        name = lookup("metric", score or self.score, [*known, "final", "auc"])
        metric = name if name in known else self.score
        key = name if name == "auc" else metric, lower_is_better
        if key not in self._boards:
            is_off = metric == "eval_return" and metric != self.score
            logs_it = np.array(
                [x in self.runs.logged[metric] and not is_off for x in self.settings]
            )
            worst = worst_value(metric, checks.optional(checks.boolean)("lower_is_better", key[1]))
            self._boards[key] = Scoreboard(self._rows, metric, logs_it, worst, key[0] != metric)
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
            pending = [len(entry.seeds) for entry in self.view.values()] - table["runs"]
            table = table.assign(pending=pending) if pending.any() else table
            self._summaries[board] = table.reset_index(drop=True)
        return self._summaries[board].copy()

    def _table(self, places: Sequence[Place], board: Scoreboard) -> pd.DataFrame:
        labels = self.labels.table.iloc[[place.setting for place in places]]
        return labels.assign(**{name: x.to_numpy() for name, x in board.tally(places).items()})

    def rivals(self, by: Sequence[str] = ()) -> list[np.ndarray]:
        """The numbers of the settings with runs, grouped by method, task and the axes `by`."""
        return self.labels.rivals(self.scoreboard().runs.max(1) >= 0, by)

    @property
    def has_choice(self) -> bool:
        """Whether some algorithm has several settings on one task."""
        return any(len(rivals) > 1 for rivals in self.rivals())

    def first_places(self, by: Sequence[str] = ()) -> list[Place]:
        """Each algorithm's best setting on each task, with the runs that score it."""
        axes = [
            lookup("grid axis", axis, self.axes) for axis in ([by] if isinstance(by, str) else by)
        ]
        return [self.scoreboard(self.choice).places(rivals)[0] for rivals in self.rivals(axes)]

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
        board = self.scoreboard(self.choice)
        groups = [board.places(rivals) for rivals in self.rivals()]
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

    def table(self, score: str | None = None, lower_is_better: bool | None = None) -> pd.DataFrame:
        """Methods by environments. A cell is the best setting's IQM with its interval, as text."""
        return ScoreTable(self, score, lower_is_better).frame()

    def to_latex(
        self,
        score: str | None = None,
        width: str | float = "column",
        lower_is_better: bool | None = None,
    ) -> str:
        """The `table` for booktabs, to fit a "column", a "page" or so many inches.

        A cell is bold unless another method is significantly better there.
        """
        return ScoreTable(self, score, lower_is_better).latex(width)

    def to_markdown(self, score: str | None = None, lower_is_better: bool | None = None) -> str:
        """The `table` in Markdown, with the same cells in bold."""
        return ScoreTable(self, score, lower_is_better).markdown()

    def compare(
        self, method: str, baseline: str, score: str | None = None, margin: float | None = None
    ) -> pd.DataFrame:
        """A row for each task: the mean of `method` − `baseline` over seeds, with an interval.

        `seeds_needed` would show a true difference of that size, or of `margin`, 80% of the time.
        """
        return ScoreTable(self, score).differences(method, baseline, margin)

    def tuning_budgets(self) -> pd.DataFrame:
        """A row for each method and task: the settings, runs and steps that its choice took."""
        return ScoreTable(self).tuning_budgets()

    def plot(
        self,
        score: str | None = None,
        limit: int = 7,
        lower_is_better: bool | None = None,
        width: str | float | None = None,
    ) -> "Figure":
        """Learning curves as a matplotlib figure, with a panel for each environment.

        If `limit` lines cannot show every setting, it shows the best, cross-validated as in `best`.
        With a `width`, "column", "page" or inches, it is for a paper: a line for each method.
        """
        from pgjax.analysis import curve_figures
        from pgjax.experiments.curves import panels

        board = self.scoreboard(score, lower_is_better)
        if not len(self._rows):
            raise InputError(f"no run in {self.path} has finished yet")
        shown = panels(self, board, checks.size("limit", limit) if width is None else None)
        return curve_figures.learning_curves(
            shown, board.metric.replace("_", " ").capitalize(), width
        )

    def find(self, **labels: object) -> list[str]:
        """The ids of the settings with this `algorithm`, `env_name` and these grid values."""
        return self.labels.find(labels)

    def rescore(self, seeds: int = 16, **options: Any) -> "Results":
        """Train the `winners` again on seeds that the sweep never used; `options` go to `sweep`."""
        return self._sweep(**rescoring.arguments(self, seeds, self._metrics, options))

    def configuration(
        self, setting: str, algo: Algorithm | None = None, env: Env | None = None
    ) -> tuple[Algorithm, Env]:
        """A setting's algorithm and environment. Pass those that hold code of your own."""
        return self._rebuilt(setting, algo, env, ("algo", "env"))

    def environment(self, setting: str) -> Env:
        """A setting's environment. Unless that has been edited, no algorithm's code is needed."""
        env = self._rebuilt(setting, Algorithm(), None, ())[1]
        is_same = edits.code_of(env) == versions.stamp_of(self.settings[setting], "env")
        return env if is_same else self.configuration(setting)[1]  # whose trace decides

    def _rebuilt(
        self, setting: str, algo: Algorithm | None, env: Env | None, needed: tuple[str, ...]
    ) -> tuple[Algorithm, Env]:
        """The `needed` ones that were not given are refused if their code has been edited since."""
        record, _, live = self.view[setting]
        unchecked = [part for part in needed if {"algo": algo, "env": env}[part] is None]
        if live:
            algo, env = live.algo if algo is None else algo, live.env if env is None else env
        algo, env = agents.rebuild(record, self.runs.store_of(setting).table, algo, env)
        stamps.check(record.get("stamp", {}), algo, env, unchecked)
        return algo, env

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
        seed = min(self.view[setting].seeds) if seed is None else seed
        arrays = self.runs.state(setting, seed, unfinished)
        algo, env = self._rebuilt(setting, algo, env, ("algo",))
        return algo, agents.restore(arrays, algo, env)

    def __repr__(self) -> str:
        best = f"\n\n{_BEST}:\n{self.best().to_string(index=False)}" if self.has_choice else ""
        return self.summary().to_string(index=False) + best

    def _repr_html_(self) -> str:
        best = f"<p>{_BEST}:</p>{self.best().to_html(index=False)}" if self.has_choice else ""
        return self.summary().to_html(index=False) + best

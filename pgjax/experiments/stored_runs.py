"""Reading a view's runs: their logs as one table, and each one's arrays."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from pgjax.core.deferred import pd
from pgjax.core.errors import InputError
from pgjax.core.files import Arrays
from pgjax.experiments.labels import setting_name, unit_of
from pgjax.experiments.plan import Run
from pgjax.experiments.sheets import Sheet
from pgjax.experiments.store import Store, runs_in
from pgjax.experiments.views import Source, View

LEADING = ("step", "eval_return", "train_return", "diverged")


class StoredRuns:
    """Runs go by the view's name for their setting, and their seed."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._wanted: dict[Store | Sheet, dict[str, list[tuple[str, Source]]]] = {}
        for key, entry in view.items():
            for source in entry.sources:
                own = self._wanted.setdefault(source.store, {})
                own.setdefault(source.setting, []).append((key, source))
        self.logged: dict[str, set[str]] = defaultdict(set)
        """The settings that have each metric."""
        self._files: dict[Run, tuple[Source, str]] = {}
        self.rows = self._table(self._logs("curves", self._files))
        """The finished runs' rows, sorted by run."""

    def _logs(
        self, folder: str, files: dict[Run, tuple[Source, str]], array: str = "log"
    ) -> Iterator[tuple[list[Run], np.ndarray]]:
        """The logs of the wanted runs that are not in `files` yet, which are then added to it."""
        for store, wanted in self._wanted.items():
            for name, stored, log in store.logs(folder) if array == "log" else store.first_rows():
                new = {
                    (key, seed): (place, source)
                    for place, (setting, seed) in enumerate(stored)
                    for key, source in wanted.get(setting, ())
                    if seed in source.seeds and (key, seed) not in files
                }
                files.update({run: (source, name) for run, (_, source) in new.items()})
                if new and log.size:
                    yield list(new), log[[place for place, _ in new.values()]]

    def _table(self, logs: Iterable[tuple[list[Run], np.ndarray]]) -> pd.DataFrame:
        parts = defaultdict(list)
        for runs, log in logs:
            parts[log.dtype, log.shape[1]].append((runs, log))
        frames = []
        for (_, length), chunks in parts.items():
            settings, seeds = zip(*(run for runs, _ in chunks for run in runs), strict=True)
            log = np.concatenate([log for _, log in chunks])
            for name in log.dtype.names or ():
                self.logged[name].update(settings)
            log["diverged"] = np.maximum.accumulate(log["diverged"], axis=1)
            frame = pd.DataFrame(log.ravel())
            frame["setting"] = pd.Categorical(settings, list(self._view)).repeat(length)
            frame["seed"] = np.repeat(seeds, length)
            frame["row"] = np.tile(np.arange(length), len(log))
            frames.append(frame)
        if not frames:
            kinds = dict.fromkeys(LEADING, float) | {"seed": int, "row": int, "diverged": bool}
            frames = [pd.DataFrame({name: np.zeros(0, kind) for name, kind in kinds.items()})]
            frames[0]["setting"] = pd.Categorical([], list(self._view))
        return pd.concat(frames).sort_values(["setting", "seed", "row"], ignore_index=True)

    def unfinished(self) -> pd.DataFrame:
        """The rows of the runs that have only a checkpoint."""
        return self._table(self._logs("checkpoints", dict(self._files)))

    @functools.cached_property
    def initial(self) -> pd.DataFrame:
        """Each finished run's row at step 0, if it has one."""
        return self._table(self._logs("curves", {}, "first")).assign(row=-1)

    def steps_taken(self) -> dict[str, int]:
        """The median of the environment steps of each setting's runs."""
        last = self.rows.groupby(["setting", "seed"], observed=True)["step"].last()
        taken: dict[str, list[int]] = defaultdict(list)
        in_episodes = {key for key, x in self._view.items() if unit_of(x.record) != "steps"}
        inner_steps = functools.cache(lambda store, name: store.inner_steps(name))
        for run, steps in last.items():
            if run[0] in in_episodes:
                source, name = self._files[run]
                steps = inner_steps(source.store, name).get((source.setting, run[1]))
            taken[run[0]] += [] if steps is None else [steps]
        return {key: round(np.median(steps)) for key, steps in taken.items() if steps}

    def store_of(self, setting: str) -> Store:
        """A folder that holds the setting."""
        store = self._view[setting].sources[0].store
        if isinstance(store, Sheet):
            name = setting_name(self._view[setting].record)
            raise InputError(f"{name} comes from {store.path.name}, which holds only scores")
        return store

    def stored_id(self, setting: str) -> str:
        """The setting's id in its folder."""
        return self._view[setting].sources[0].setting

    def state(self, setting: str, seed: int, unfinished: bool = False) -> Arrays:
        """The arrays of one run's state or, if allowed, of its checkpoint."""
        self.store_of(setting)
        run, places = (self.stored_id(setting), seed), list[tuple[Store, str, str]]()
        if (setting, seed) in self._files:
            source, name = self._files[setting, seed]
            assert isinstance(source.store, Store)
            if (source.store.path / "agents" / name).exists():  # one that raised has only a log
                places.append((source.store, "agents", name))
        for store, *_ in self._view[setting].sources if unfinished and not places else ():
            assert isinstance(store, Store)
            held = store.sound_logs("checkpoints")
            places += [(store, "checkpoints", name) for name, runs, _ in held if run in runs]
        if not places:
            name = setting_name(self._view[setting].record)
            raise InputError(f"{name} has no finished run with seed {seed}")
        arrays = Store.read(*places[0])
        place = runs_in(arrays).index(run)
        return {name: x[place] for name, x in arrays.items() if name.startswith("state/")}

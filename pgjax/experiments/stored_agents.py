"""A setting's algorithm, environment and trained agents, from a sweep's folder."""

from typing import Any

import numpy as np

from pgjax.algorithms.base import Algorithm
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.experiments.plan import Record, Setting
from pgjax.experiments.store import Store, runs_in
from pgjax.storage import agents, stamps


def configuration(
    store: Store,
    setting: str,
    record: Record,
    live: Setting | None,
    algo: Algorithm | None,
    env: Env | None,
    needed: tuple[str, ...] = ("algo", "env"),
) -> tuple[Algorithm, Env]:
    """A setting's algorithm and environment: those given, the `live` ones, or else rebuilt.

    The `needed` ones that were not given are refused if their code has been edited since.
    """

    def table(key: str) -> np.ndarray:
        return store.read("arrays", f"{key}.npz")["array"]

    unchecked = [part for part in needed if {"algo": algo, "env": env}[part] is None]
    if live:
        algo, env = live.algo if algo is None else algo, live.env if env is None else env
    algo, env = agents.rebuild(record, table, algo, env)
    stamps.check(record.get("stamp", {}), algo, env, unchecked)
    return algo, env


def agent(
    store: Store,
    setting: str,
    record: Record,
    live: Setting | None,
    algo: Algorithm | None,
    env: Env | None,
    *,
    seed: int,
    file: str | None,
    name: str,
    unfinished: bool = False,
) -> tuple[Algorithm, Any]:
    """A run's `(algo, state)`. `file` holds it if it finished; `name` is the setting's legend."""
    folder = "agents"
    if file is None or not (store.path / folder / file).exists():  # one that raised has only a log
        folder = "checkpoints"
        files = (file for file, runs, _ in store.sound_logs(folder) if (setting, seed) in runs)
        if not unfinished or (file := next(files, None)) is None:
            raise InputError(f"{name} has no finished run with seed {seed}")
    arrays = store.read(folder, file)
    place = runs_in(arrays).index((setting, seed))
    algo, env = configuration(store, setting, record, live, algo, env, ("algo",))
    return algo, agents.restore({key: x[place] for key, x in arrays.items()}, algo, env)

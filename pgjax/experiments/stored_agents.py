"""A setting's algorithm, environment and trained agents, from a sweep's folder."""

from typing import Any

import numpy as np

from pgjax.algorithms import agents
from pgjax.algorithms.base import Algorithm
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.experiments.plan import Setting
from pgjax.experiments.store import Store, runs_in


def configuration(
    store: Store,
    setting: str,
    record: dict[str, Any],
    live: Setting | None,
    algo: Algorithm | None,
    env: Env | None,
) -> tuple[Algorithm, Env]:
    """A setting's algorithm and environment: the `live` ones, or else rebuilt from its record."""
    if live:
        return live.algo, live.env

    def table(key: str) -> np.ndarray:
        return store.read("arrays", f"{key}.npz")["array"]

    return agents.rebuild(record, table, algo, env)


def agent(
    store: Store,
    setting: str,
    record: dict[str, Any],
    live: Setting | None,
    algo: Algorithm | None,
    env: Env | None,
    *,
    seed: int,
    file: str | None,
    name: str,
) -> tuple[Algorithm, Any]:
    """A run's `(algo, state)`. `file` holds it if it finished; `name` is the setting's legend."""
    if file is None:
        raise InputError(f"{name} has no finished run with seed {seed}")
    arrays = store.read("agents", file)
    place = runs_in(arrays).index((setting, seed))
    algo, env = configuration(store, setting, record, live, algo, env)
    return algo, agents.restore({key: x[place] for key, x in arrays.items()}, algo, env)

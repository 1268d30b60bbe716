"""Saving and loading one agent: its settings and its whole train state."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from pgjax.core import files, text
from pgjax.core.env import Env, as_env
from pgjax.core.errors import InputError
from pgjax.core.spec import Spec
from pgjax.core.state import TrainState
from pgjax.envs.make import make
from pgjax.storage import format_1, replay, stamps
from pgjax.storage.states import state_from_arrays, state_to_arrays

if TYPE_CHECKING:
    from pgjax.algorithms.base import Algorithm

FORMAT = 2


def check_format(version: Any, path: Path) -> None:
    """Refuse a format that this release does not know."""
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} has format {version}, and this pgjax reads up to {FORMAT}; upgrade"
        )


def save_agent(path: str | Path, algo: Algorithm, state: TrainState, env: Env | Spec) -> None:
    """Write one `.npz` file from which `load_agent` can act and train on exactly."""
    files.check_replaceable(Path(path), "an agent", lambda names: "record" in names)
    env, arrays = as_env(env), state_to_arrays(state)
    state_in(arrays, algo, env)  # refuse what could not be loaded
    tables: files.Arrays = {}
    record = {
        "format": FORMAT,
        "algorithm_settings": text.describe(algo, tables),
        "env_settings": text.describe(env, tables),
        "stamp": stamps.stamp(algo, env),
    }
    arrays |= {f"arrays/{key}": table for key, table in tables.items()}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    files.write_arrays(Path(path), arrays | {"record": np.array(json.dumps(record))})


def load_agent(
    path: str | Path, algo: Algorithm | None = None, env: Env | None = None
) -> tuple[Algorithm, Any]:
    """Read `(algo, state)`. Loading runs no code, so pass `algo` or `env` if they hold your own."""
    return read_agent(path, algo, env)[:2]


def read_agent(
    path: str | Path, algo: Algorithm | None = None, env: Env | None = None
) -> tuple[Algorithm, Any, Env]:
    """As `load_agent`, with the environment too."""
    arrays, record = read_archive(Path(path))
    unchecked = ["algo"] if algo is None else []
    algo, env = rebuild(record, lambda key: arrays[f"arrays/{key}"], algo, env)
    stamps.check(record.get("stamp", {}), algo, env, unchecked)
    return algo, restore(arrays, algo, env), env


def read_archive(path: Path) -> tuple[files.Arrays, dict[str, Any]]:
    """The arrays and the record that `save_agent` wrote."""
    with files.open_arrays(path) as archive:
        arrays = dict(archive)
        if "record" not in arrays:
            raise InputError(f"{path} is not an agent that save_agent wrote")
        record = json.loads(arrays["record"].item())
    check_format(record.get("format"), path)
    return arrays, record


def rebuild(
    record: Mapping[str, Any],
    tables: Callable[[str], np.ndarray],
    algo: Algorithm | None,
    env: Env | None,
) -> tuple[Algorithm, Env]:
    """The algorithm and the environment that a record describes, unless they are given."""

    is_old = "stamp" not in record

    def read(field: str, argument: str) -> Any:
        source = record[field]
        source = format_1.upgraded_settings(source) if is_old else source
        try:
            return text.parse(source, tables)
        except InputError as error:
            raise InputError(
                f"cannot rebuild {argument} ({error}). If it is your own, import the file that "
                f"registers it, or pass it as {argument}="
            ) from error

    algo = read("algorithm_settings", "algo") if algo is None else algo
    env = read("env_settings", "env") if env is None else make(env)
    return algo, format_1.upgraded_env(env) if is_old else env


def restore(arrays: Mapping[str, Any], algo: Algorithm, env: Env) -> Any:
    """One run's state, on the default device."""
    return jax.device_put(state_in(arrays, algo, env))


def state_in(arrays: Mapping[str, Any], algo: Algorithm, env: Env) -> TrainState:
    """One run's state, from its arrays."""
    like = replay.as_stored(state_shapes(algo, env), arrays)
    # A state from a Spec has no running environments until its first `collect`.
    has_run = any("/running/" in name for name in arrays)
    return state_from_arrays(arrays, like if has_run else _without_running(like))


def _without_running(state: Any) -> Any:
    inner = {"inner": _without_running(state.inner)} if hasattr(state, "inner") else {}
    return state.replace(running=None, **inner)


def state_shapes(algo: Algorithm, env: Env) -> Any:
    """The structure, shapes and dtypes of the algorithm's state."""
    return jax.eval_shape(type(algo).init, algo, jax.random.key(0), env)

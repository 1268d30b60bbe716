"""Saving and loading one agent: its settings and its whole train state."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pgjax.algorithms import stamps
from pgjax.algorithms.base import Algorithm
from pgjax.core import files, text
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.envs.make import make

FORMAT = 2

# In format 1, GAIL had no absorbing state and no field for one.
_GAIL_REWARD = re.compile(r"\breward='(positive|negative|logit)', (?=batch_size=)")


def check_format(version: Any, path: Path) -> None:
    """Refuse a format that this release does not know."""
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} has format {version}, and this pgjax reads up to {FORMAT}; upgrade"
        )


def save_agent(path: str | Path, algo: Algorithm, state: Any, env: Env) -> None:
    """Write one `.npz` file from which `load_agent` can act and train on exactly."""
    arrays = files.state_to_arrays(state)
    files.state_from_arrays(arrays, state_shapes(algo, env))  # refuse what could not be loaded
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
    with files.open_arrays(Path(path)) as archive:
        arrays = dict(archive)
        if "record" not in arrays:
            raise InputError(f"{path} is not an agent that save_agent wrote")
        record = json.loads(arrays["record"].item())
    check_format(record.get("format"), Path(path))
    unchecked = ["algo"] if algo is None else []
    algo, env = rebuild(record, lambda key: arrays[f"arrays/{key}"], algo, env)
    stamps.check(record.get("stamp", {}), algo, env, unchecked)
    return algo, restore(arrays, algo, env), env


def rebuild(
    record: Mapping[str, Any],
    tables: Callable[[str], np.ndarray],
    algo: Algorithm | None,
    env: Env | None,
) -> tuple[Algorithm, Env]:
    """The algorithm and the environment that a record describes, unless they are given."""

    def read(field: str, argument: str) -> Any:
        source = record[field]
        if "stamp" not in record:
            source = _GAIL_REWARD.sub(r"\g<0>absorbing=False, ", source)
        try:
            return text.parse(source, tables)
        except InputError as error:
            raise InputError(
                f"cannot rebuild {argument}: {error}. Pass it as {argument}="
            ) from error

    algo = read("algorithm_settings", "algo") if algo is None else algo
    return algo, read("env_settings", "env") if env is None else make(env)


def restore(arrays: Mapping[str, Any], algo: Algorithm, env: Env) -> Any:
    """One run's state, on the default device."""
    return jax.device_put(files.state_from_arrays(arrays, state_shapes(algo, env)))


def state_shapes(algo: Algorithm, env: Env) -> Any:
    """The structure, shapes and dtypes of the algorithm's state."""
    return jax.eval_shape(type(algo).init, algo, jax.random.key(0), env)

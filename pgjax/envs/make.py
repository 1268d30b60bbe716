"""`make`: the one way in for every kind of environment."""

import importlib
from typing import Any

import jax

import pgjax.envs.problems  # noqa: F401  (registers their names)
from pgjax.core.env import Env
from pgjax.core.errors import InputError, lookup
from pgjax.core.text import constructible
from pgjax.envs.playground import TASKS, Playground
from pgjax.envs.registry import build, problem_names


def _gymnax_adapter() -> Any:
    """Imported on first use, as gymnax loads plotting libraries. It builds arrays on import."""
    with jax.ensure_compile_time_eval():
        return importlib.import_module("pgjax.envs.gymnax_adapter")


def environment_names() -> list[str]:
    """Every id that `make` knows."""
    return _gymnax_adapter().registered_ids() + problem_names() + list(TASKS)


@constructible
def make(env: Any, params: Any = None, **changes: Any) -> Any:
    """Build an environment from an id, a problem's name, a gymnax object or an `Env`.

    Keywords change parameters (`gravity=5.0`) and constructor arguments (`size=10`).
    `params` replaces a gymnax environment's default parameters.
    """
    if isinstance(env, Env):
        return env.with_params(**changes) if changes else env
    if isinstance(env, tuple) and len(env) == 2:  # what gymnax.make returns
        env, params = env
    if isinstance(env, str):
        env = env if env in problem_names() else lookup("environment", env, environment_names())
        if env in TASKS:
            return Playground(env).with_params(**changes)
        if env in problem_names():
            if params is not None:
                raise InputError(f"params is for gymnax; give {env} its options as keywords")
            return build(env, **changes)
    elif isinstance(env, type) or not all(hasattr(env, x) for x in ("default_params", "step")):
        raise InputError(f"cannot make an environment from {env!r}; give an id or a gymnax object")
    return _gymnax_adapter().adapt(env, params, {}, changes)

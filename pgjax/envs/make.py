"""`make`: the one way in for every kind of environment."""

import importlib
import sys
from types import ModuleType
from typing import Any, Literal, TypeVar, overload

import jax

import pgjax.envs.problems  # noqa: F401  (registers their names)
from pgjax.core.env import Env
from pgjax.core.errors import InputError, lookup
from pgjax.core.text import constructible
from pgjax.envs.finite import FiniteMDP
from pgjax.envs.playground import TASKS, Playground
from pgjax.envs.registry import GYMNAX_IDS, build, problem_names, require_free
from pgjax.envs.trial.probe import Probe
from pgjax.envs.trial.run import try_briefly

Own = TypeVar("Own", bound=Env)
FiniteProblem = Literal[
    "access-control",
    "aliased-gridworld",
    "baird",
    "bandit",
    "cliff-walking",
    "dyna-maze",
    "four-by-three",
    "garnet",
    "gridworld",
    "kakade-two-state",
    "random-walk",
    "random-walk-19",
    "rock-paper-scissors",
    "short-corridor",
    "stochastic-routing",
]


def _gymnax(module: str) -> ModuleType:
    """Imported on first use, as gymnax loads plotting libraries. It builds arrays on import."""
    with jax.ensure_compile_time_eval():
        return importlib.import_module(f"pgjax.envs.{module}")


def environment_names() -> list[str]:
    """Every id that `make` knows."""
    return _gymnax("gymnax_sources").registered_ids() + problem_names() + list(TASKS)


@overload
def make(env: Own, params: None = None, **changes: object) -> Own: ...
@overload
def make(env: FiniteProblem, params: None = None, **changes: object) -> FiniteMDP: ...
@overload
def make(env: object, params: object = None, **changes: object) -> Env: ...
@constructible
def make(env: object, params: object = None, **changes: object) -> Env:
    """Build an environment from an id, a problem's name, a gymnax object or an `Env`.

    Keywords change parameters (`gravity=5.0`) and constructor arguments (`size=10`).
    `params` replaces a gymnax environment's default parameters. An environment of your own is
    first tried against its spaces and its time limit, and refused if it breaks them.

    >>> print(pg.make("CartPole-v1", gravity=5.0).spec.observation)
    Box(4,)
    """
    built = untried(env, params, **changes)
    if not getattr(built, "is_built_in", type(built).__module__.startswith("pgjax.")):
        try_briefly(probe_for(built))
    return built


def untried(env: Any, params: object = None, /, **changes: object) -> Env:
    """What `make` returns, before its trial."""
    if isinstance(env, tuple) and len(env) == 2:  # what gymnax.make returns
        env, params = env[0], env[1] if params is None else params
    if isinstance(env, str):
        env = _resolved(env)
        if env in TASKS or env in problem_names():
            if params is not None:
                raise InputError(f"params is for gymnax; give {env} its options as keywords")
            return Playground(env).with_params(**changes) if env in TASKS else build(env, **changes)
    elif isinstance(env, Env):
        if params is not None and not _is_gymnax(env) and "params" not in env.parameters():
            raise InputError(f"params is for gymnax; give {env.name} its options as keywords")
        changes |= {} if params is None else {"params": params}
        return env.with_params(**changes) if changes else env
    elif not _gymnax("gymnax_objects").is_environment(env):
        raise InputError(
            f"cannot make an environment from {env!r}; give an id, a gymnax object or a pg.Env"
        )
    return _gymnax("gymnax_adapter").adapt(env, params, changes)


def probe_for(env: Env) -> Probe:
    """The trial's view of an environment."""
    return _gymnax("trial.gymnax_probe").GymnaxProbe(env) if _is_gymnax(env) else Probe(env)


def _is_gymnax(env: Env) -> bool:
    return type(env).__module__ == "pgjax.envs.gymnax_adapter"


def _resolved(name: str) -> str:
    """The id that `name` means, unless the user has given a second environment that name."""
    if name in problem_names() and "gymnax" not in sys.modules:
        return name
    name = lookup("environment", name, environment_names())
    own_ids = set(_gymnax("gymnax_sources").registered_ids()) - set(GYMNAX_IDS)
    if name in own_ids:
        require_free(name, [*GYMNAX_IDS, *problem_names(), *TASKS], "gymnax.register")
    return name

"""`make`: the one way in for every kind of environment."""

import functools
import importlib
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, Literal, overload

import jax

import pgjax.envs.problems  # noqa: F401  (registers their names)
from pgjax.core.deferred import deferring
from pgjax.core.env import Env, as_env
from pgjax.core.errors import InputError, match, quoted
from pgjax.core.text import constructible
from pgjax.envs.finite import FiniteMDP
from pgjax.envs.games.rules import Game
from pgjax.envs.games.versus import Versus
from pgjax.envs.playground import TASKS, Playground
from pgjax.envs.registry import CRAFTAX_IDS, GYMNAX_IDS, build, problem_names, require_free
from pgjax.envs.trial.probe import Probe
from pgjax.envs.trial.run import try_briefly

_SUITES = {name: f"suites.{name}" for name in ("craftax", "jumanji", "xminigrid")}
_SUITES["pgx"] = "games.pgx"

FiniteProblem = Literal[
    "access-control",
    "aliased-gridworld",
    "baird",
    "bandit",
    "blackjack",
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


def _adapter(module: str) -> ModuleType:
    """Imported on first use, as suites are slow to import. They also build arrays then."""
    only_for_rendering = ("matplotlib.pyplot", "seaborn") * module.startswith("gymnax")
    with jax.ensure_compile_time_eval(), deferring(*only_for_rendering):
        return importlib.import_module(f"pgjax.envs.{module}")


def environment_names() -> list[str]:
    """Every id that `make` knows, apart from Gymnasium's and those that take a suite's prefix."""
    is_loaded = "gymnax" in sys.modules  # or else nobody has registered an id with it
    gymnax_ids = _adapter("gymnax_sources").registered_ids() if is_loaded else GYMNAX_IDS
    return [*gymnax_ids, *problem_names(), *TASKS, *CRAFTAX_IDS]


@overload
def make[Own: Env](env: Own, params: None = None, **changes: object) -> Own: ...
@overload
def make(env: FiniteProblem, params: None = None, **changes: object) -> FiniteMDP: ...
@overload
def make(env: object, params: object = None, **changes: object) -> Env: ...
@constructible
def make(env: object, params: object = None, **changes: object) -> Env:
    """Build an environment from an id, a Gymnasium class or factory, a gymnax object or an `Env`.

    Keywords change parameters (`gravity=5.0`) and constructor arguments (`size=10`). A `Game`, or
    an id such as `pgx:tic_tac_toe`, takes an `opponent`.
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
    env = Versus(env) if isinstance(env, Game) else as_env(env)
    if isinstance(env, Env):
        if params is not None and not _is_gymnax(env) and "params" not in env.parameters():
            raise InputError(f"params is for gymnax; give {env.name} its options as keywords")
        changes |= {} if params is None else {"params": params}
        return env.with_params(**changes) if changes else env
    env = _resolved(env) if isinstance(env, str) else env
    if (builder := _builder(env)) is None:
        return _adapter("gymnax_adapter").adapt(env, params, changes)
    if params is not None:
        name = getattr(env, "__name__", env)
        raise InputError(f"params is for gymnax; give {name} its options as keywords")
    return builder(env, **changes)


def _builder(source: Any) -> Callable[..., Env] | None:
    """What builds the environment from the source and the keywords. None if it is gymnax's."""
    if not isinstance(source, str):
        return _adapter("simulators.adapter").from_creator if _builds_simulators(source) else None
    if source in problem_names():
        return build
    if source in TASKS:
        return lambda task, /, **changes: Playground(task).with_params(**changes)
    suite = "craftax" if source in CRAFTAX_IDS else source.strip().partition(":")[0].lower()
    if suite in _SUITES and source.strip().lower() != suite:
        return _adapter(_SUITES[suite]).adapt
    if source in environment_names():
        return None
    return functools.partial(_adapter("simulators.adapter").from_id, environment_names())


def _builds_simulators(source: Any) -> bool:
    """True for a class or a function, and false for a gymnax object. All else is refused."""
    kind = source if isinstance(source, type) else type(source)
    if issubclass(kind, Env | Game) or (kind is source and hasattr(kind, "default_params")):
        raise InputError(f"{kind.__name__} is a class; give make an object: {kind.__name__}()")
    if kind is not source and hasattr(kind, "unwrapped"):
        raise InputError(
            f"make needs many copies of a simulator, so it cannot take the one object {source}; "
            "give its id, its class, or a function that builds it: pg.make(lambda: ...)"
        )
    if _has_gymnaxs_interface(source):
        return False
    if callable(source):
        return True
    raise InputError(
        f"cannot make an environment from {quoted(source)}; give an id, a Gymnasium class or a "
        "function that builds one, a gymnax object or a pg.Env"
    )


def _has_gymnaxs_interface(source: object) -> bool:
    is_code = isinstance(source, type | FunctionType | functools.partial)
    return not is_code and _adapter("gymnax_objects").is_environment(source)


def probe_for(env: Env) -> Probe:
    """The trial's view of an environment."""
    return _adapter("trial.gymnax_probe").GymnaxProbe(env) if _is_gymnax(env) else Probe(env)


def _is_gymnax(env: Env) -> bool:
    return type(env).__module__ == "pgjax.envs.gymnax_adapter"


def _resolved(name: str) -> str:
    """The id that `name` means, unless the user has given a second environment that name."""
    known = environment_names()
    name, ours = match("environment", name, known) or name, [*problem_names(), *TASKS, *CRAFTAX_IDS]
    if name not in GYMNAX_IDS and name in known[: -len(ours)]:
        require_free(name, [*GYMNAX_IDS, *ours], "gymnax.register")
    return name

"""From what `make` was given to a recipe, and to the facts about its simulator."""

import contextlib
import copy
import dataclasses
import importlib
import inspect
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.envs.registration import EnvSpec

from pgjax.core import checks, edits, sources, worker
from pgjax.core.env import is_traced
from pgjax.core.errors import InputError, lookup, match, once_each, quoted
from pgjax.core.extras import imported
from pgjax.core.parcels import Parcel
from pgjax.envs.simulators import atari, trial
from pgjax.envs.simulators.closures import frozen
from pgjax.envs.simulators.live import Facts
from pgjax.envs.simulators.recipe import Recipe, signature_of, with_creator

PREFIX = "gymnasium:"

_ENGINES = {
    "gymnasium.envs.mujoco": ("mujoco", "mujoco"),
    "gymnasium.envs.box2d": ("Box2D", "box2d"),
}
_LOOKS_LIKE_ATARI = re.compile(r"ale/|.*noframeskip-v", re.IGNORECASE)


def _names(name: str, value: object) -> tuple[str, ...]:
    names = (value,) if isinstance(value, str) else value
    if not isinstance(names, tuple | list) or not all(isinstance(x, str) for x in names):
        raise InputError(f"{name} must list keys of the simulator's info, not {quoted(value)}")
    return tuple(sorted(set(names)))


_OPTIONS: dict[str, checks.Check] = {
    "max_steps": checks.whole(1, 10**7),
    "time_limit_terminates": checks.boolean,
    "masks": checks.boolean,
    "clip_rewards": checks.boolean,
    "info": _names,
}


def from_id(given: str, taken: list[str]) -> Recipe:
    """The recipe for one of Gymnasium's ids. `taken` are the names that mean something else."""
    is_prefixed = given.lower().startswith(PREFIX)
    bare = given[len(PREFIX) :] if is_prefixed else given
    if _LOOKS_LIKE_ATARI.match(bare.strip()):
        imported("ale_py", "atari", bare)
    elif not match("environment", bare, gymnasium.registry):
        with contextlib.suppress(ImportError):
            importlib.import_module("ale_py")
    name = lookup("environment", bare, [*gymnasium.registry, *([] if is_prefixed else taken)])
    entry = str(gymnasium.registry[name].entry_point)
    for package, (module, extra) in (_ENGINES | {"ale_py": ("cv2", "atari")}).items():
        if entry.startswith(package):
            imported(module, extra, name)
    try:
        spec = with_creator(gymnasium.registry[name])
    except Exception as error:  # importing a user's module may raise anything
        raise InputError(f"cannot import {entry}, the entry point of {name}: {error}") from error
    assert callable(spec.entry_point)
    label = PREFIX + name if match("environment", name, taken) else name
    return _recipe(label, spec.entry_point, copy.deepcopy(spec), {}, {})


def from_creator(creator: Callable[..., Any]) -> Recipe:
    """The recipe for a class, or for a function that builds a simulator."""
    name = getattr(creator, "__name__", "")
    return _recipe(name if name.isidentifier() else "your function", frozen(creator), None, {}, {})


def _recipe(
    name: str,
    creator: Callable[..., Any],
    spec: EnvSpec | None,
    arguments: dict[str, Any],
    options: dict[str, Any],
) -> Recipe:
    # The user's code is read anew whenever it is traced, as it may have been edited since.
    fixed = None if edits.fingerprint(creator) else creator
    stated = spec and dataclasses.replace(spec, entry_point=None)
    arguments, options = dict(sorted(arguments.items())), dict(sorted(options.items()))
    digest = sources.fingerprint((fixed, stated, arguments, options))
    return Recipe(name, creator, digest, spec, arguments, options)


def defaults(recipe: Recipe) -> dict[str, Any]:
    """The constructor's arguments as they stand; None for one that has no value yet."""
    named = {k: x.default for k, x in signature_of(recipe.creator).items() if k != "**kwargs"}
    values = {k: None if x is inspect.Parameter.empty else x for k, x in named.items()}
    values |= recipe.spec.kwargs if recipe.spec else {}
    if recipe.spec and recipe.suite == "Atari":
        values |= atari.settings(recipe.spec, recipe.arguments)
    return values | recipe.arguments


def changed(recipe: Recipe, changes: Mapping[str, Any]) -> Recipe:
    """The recipe with these arguments of the constructor, and these options of `make`."""
    known = list(dict.fromkeys([*_OPTIONS, *defaults(recipe)]))

    def spelt(name: str) -> str:
        if name == "max_episode_steps" and name not in known:  # as gymnasium.make has it
            return "max_steps"
        if recipe.takes("**kwargs"):
            return match("parameter", name, known) or name
        return lookup(f"{recipe.name} parameter", name, known)

    given = once_each("parameter", ((spelt(name), x) for name, x in changes.items()))
    own = [k for k in given if k in _OPTIONS and (k == "max_steps" or not recipe.takes(k))]
    options = {name: _OPTIONS[name](name, given.pop(name)) for name in own}
    arguments = {name: _copied(name, value) for name, value in given.items()}
    parts = recipe.arguments | arguments, recipe.options | options
    return _recipe(recipe.name, recipe.creator, recipe.spec, *parts)


def _copied(name: str, value: object) -> object:
    if is_traced(value):
        raise InputError(f"{name} goes to a simulator's constructor, so it cannot be traced")
    if isinstance(value, jax.Array | np.generic):
        return value.item() if value.ndim == 0 else np.array(value)
    try:
        return copy.deepcopy(value)
    except Exception as error:  # each object refuses in its own way
        raise InputError(
            f"each copy of the simulator needs its own {name}, which cannot be copied: {error}; "
            "make it in a function that builds the simulator"
        ) from error


def examined(recipe: Recipe) -> tuple[Recipe, Facts]:
    """Try the simulator, and warn of what it means for runs. The recipe gains its final name."""
    facts, failure = _tried(recipe)
    name = facts.class_name if recipe.name == "your function" else recipe.name
    if facts.max_steps == trial.UNKNOWN_LIMIT:
        raise InputError(
            failure
            or f"{name} has no time limit that pgjax could find; give one, as in "
            "pg.make(..., max_steps=1000) or --env.max-steps 1000"
        )
    if failure:
        warnings.warn(f"in its trial {failure}. Runs that meet this will fail", stacklevel=4)
    if facts.repeats is False:
        warnings.warn(
            f"{name} does not repeat itself for a seed, so its runs cannot be repeated or resumed "
            "exactly. To mend it, call super().reset(seed=seed), draw only from self.np_random, "
            "and let reset restore everything",
            stacklevel=4,
        )
    inner = gymnasium.registry.get(facts.made or "") if recipe.spec is None else None
    return dataclasses.replace(recipe, name=name, reached=inner and with_creator(inner)), facts


def _tried(recipe: Recipe) -> trial.Findings:
    """In a child process, unless the code is Gymnasium's own or cannot be sent to one."""
    parcel, told = None, list[Facts]()
    if worker.IS_AVAILABLE and not recipe.is_gymnasiums:
        with contextlib.suppress(InputError):
            parcel = Parcel.of(recipe)
    if parcel:
        try:
            with worker.Worker() as child:
                if findings := child.call(trial.try_parcel, parcel, hear=told.append):
                    return findings
        except worker.WorkerLost as lost:
            if not told:
                raise InputError(worker.account(recipe.name, lost)) from None
            return trial.Findings(told[-1], worker.account(recipe.name, lost))
    with edits.running([recipe.creator]):
        return trial.try_out(recipe)

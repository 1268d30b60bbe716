"""From an id or an object, and `make`'s options, to the gymnax object that is stepped."""

import functools
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import gymnax
import jax
import numpy as np
from gymnax import registration
from gymnax.wrappers.purerl import StickyActionWrapper

from pgjax.core import checks
from pgjax.core.errors import InputError, once_each
from pgjax.envs import gymnax_objects as objects
from pgjax.envs import mends
from pgjax.envs.gymnax_params import LIMIT
from pgjax.envs.trial.blame import blamed

Options = tuple[tuple[str, Any], ...]

_OWN_OPTIONS: dict[str, checks.Check] = {
    "time_limit_terminates": checks.boolean,
    "sticky_actions": checks.fraction,
    "original_protocol": checks.boolean,
    "flat_observations": checks.boolean,
}
_OF_THE_ADAPTER = ("time_limit_terminates", "flat_observations", LIMIT)
# The original MinAtar games have no cap; no trained agent comes near this one.
_NO_CAP = 100_000


def registered_ids() -> list[str]:
    """gymnax's ids, with any that the user registered."""
    return list(gymnax.registered_envs)


def is_built_in_id(source: object) -> bool:
    return isinstance(source, str) and source in registration._builtins


def option_names(source: object) -> list[str]:
    """`make`'s own options and, for an id, its constructor's arguments."""
    factory = registration._registry.get(source) if isinstance(source, str) else None
    parameters = inspect.signature(factory).parameters.values() if factory else ()
    named = (p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return [*_OWN_OPTIONS, *named]


def split_options(
    names: Iterable[str], earlier: Options, changes: Mapping[str, Any]
) -> tuple[Options, dict[str, Any]]:
    """The options with those among `changes` added, and the changes that are no options."""
    spelt = {name.lower(): name for name in names}
    given = {spelt[k.lower()]: v for k, v in changes.items() if k.lower() in spelt}
    options = dict(earlier) | {name: _plain(name, value) for name, value in given.items()}
    rest = {name: value for name, value in changes.items() if name.lower() not in spelt}
    return tuple(sorted(options.items())), rest


def with_limit(
    options: Options, changes: Mapping[str, Any], params: object
) -> tuple[Options, dict[str, Any]]:
    """Read `max_steps` as the time limit. It is an option where the parameters have none."""
    names = LIMIT, "max_steps"
    given = [k for k in changes if k.lower() in names and not hasattr(params, k.lower())]
    limits = once_each("parameter", ((LIMIT, checks.size(k, changes[k])) for k in given))
    rest = {name: value for name, value in changes.items() if name not in given}
    if hasattr(params, LIMIT):
        return options, once_each("parameter", [*rest.items(), *limits.items()])
    return tuple(sorted((dict(options) | limits).items())), rest


def _plain(name: str, value: object) -> object:
    if isinstance(value, jax.core.Tracer | dict | set):
        raise InputError(
            f"{name} is a constructor argument, which must be a plain value or a tuple; "
            "pass make() the object instead"
        )
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    if name in _OWN_OPTIONS:
        return _OWN_OPTIONS[name](name, value)
    return tuple(_plain(name, x) for x in value) if isinstance(value, list | tuple) else value


def same_object(one: Options, other: Options) -> bool:
    """Whether the two sets of options build the same gymnax object."""
    return _for_object(one) == _for_object(other)


def _for_object(options: Options) -> Options:
    return tuple(option for option in options if option[0] not in _OF_THE_ADAPTER)


def construct(source: Any, options: Options) -> tuple[Any, Any]:
    """The source to keep, and the object to step. Neither is the user's own, which may change."""
    if is_built_in_id(source):
        if registration._registry[source] is not registration._builtins[source]:
            raise InputError(f"{source} is a built-in's id; register your own under another")
        return source, _built_in(source, _for_object(options))
    source = source if isinstance(source, str) else objects.copied(source)
    return source, _build(source, _for_object(options))


@functools.lru_cache(maxsize=256)
def _built_in(source: str, options: Options) -> Any:
    """Cached because gymnax objects compare by identity: a second one would compile again."""
    with jax.enable_x64(False):
        return _build(source, options)


def _build(source: Any, options: Options) -> Any:
    arguments = dict(options)
    original = arguments.pop("original_protocol", False)
    sticky = arguments.pop("sticky_actions", 0.1 * original)
    if original and not (is_built_in_id(source) and source.endswith("-MinAtar")):
        raise InputError("original_protocol applies only to the MinAtar ids")
    if original:
        arguments.setdefault("use_minimal_action_set", False)
    name = source if isinstance(source, str) else objects.name_of(source)
    with blamed(f"cannot build {name}: its constructor"), jax.ensure_compile_time_eval():
        env = mends.mend(gymnax.make(source, **arguments)[0] if isinstance(source, str) else source)
        if objects.built_in_id(env) and getattr(type(env), "_supports_transition_gradients", False):
            env = env.with_transition_gradients()  # or jax.grad of a run would miss its dynamics
        return StickyActionWrapper(env, sticky) if sticky else env


def default_params(env: Any, options: Options) -> Any:
    """The parameters that `make` starts from."""
    with blamed(f"{type(env).__name__}.default_params"), jax.ensure_compile_time_eval():
        params = env.default_params
    if dict(options).get("original_protocol") and objects.built_in_id(env) != "Freeway-MinAtar":
        return params.replace(max_steps_in_episode=_NO_CAP)
    return params

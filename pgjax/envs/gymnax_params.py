"""Changing a gymnax environment's parameters, with the same checks by every route."""

import dataclasses
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core import checks
from pgjax.core.env import is_traced
from pgjax.core.errors import InputError, lookup
from pgjax.core.keys import is_key
from pgjax.envs import mends
from pgjax.envs.gymnax_objects import built_in_id, name_of

LIMIT = "max_steps_in_episode"


def fields(params: object) -> dict[str, Any]:
    """The fields of a dataclass or a named tuple."""
    if dataclasses.is_dataclass(params) and not isinstance(params, type):
        return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    return params._asdict() if isinstance(params, tuple) and hasattr(params, "_asdict") else {}


def replaced(params: Any, values: Mapping[str, object]) -> Any:
    if not values:
        return params
    is_tuple = isinstance(params, tuple)
    return params._replace(**values) if is_tuple else dataclasses.replace(params, **values)


def differences(params: object, base: object) -> dict[str, object]:
    """The fields of `params` that are not known to equal those of `base`."""
    before = fields(base)
    return {k: v for k, v in fields(params).items() if k not in before or not _equal(v, before[k])}


def _equal(one: object, other: object) -> bool:
    if is_traced((one, other)):
        return one is other
    mine: Any = jax.tree.flatten(one)
    theirs: Any = jax.tree.flatten(other)
    return mine[1] == theirs[1] and all(map(np.array_equal, mine[0], theirs[0], strict=True))


def stated(env: Any, params: object, defaults: object) -> dict[str, object]:
    """The keywords that turn `defaults` into `params`."""
    changes = differences(params, env.default_params) | differences(params, defaults)
    pinned = differences(params, replaced(params, mends.derived_params(env, params)))
    return {k: v for k, v in fields(params).items() if k in changes or k in pinned}


def adopted(env: object, base: object, params: object) -> object:
    """`params`, as if each value in which it differs from `base` had been given as a keyword."""
    if type(params) is not type(base):
        if built_in_id(env) and not isinstance(params, type(base)):
            raise InputError(
                f"params is a {type(params).__module__}.{type(params).__name__}, which is not "
                f"what {name_of(env)} takes; start from its default_params, or give keywords"
            )
        return params
    changes = differences(params, base)
    known = {field: value for field, value in changes.items() if not is_traced(value)}
    return _with_derived(env, base, replaced(params, _checked(env, base, known, ())), ())


def changed(
    env: object, params: object, changes: Mapping[str, object], options: Iterable[str]
) -> object:
    """`params` with these keywords. `options` are the other names that could have been meant."""
    checked = _checked(env, params, changes, options)
    return _with_derived(env, params, replaced(params, checked), checked) if checked else params


def _checked(
    env: object, params: object, changes: Mapping[str, Any], options: Iterable[str]
) -> dict[str, object]:
    name, built_in, before = name_of(env), built_in_id(env), fields(params)
    checked = {}
    for given, value in changes.items():
        field = lookup(f"{name} parameter", given, [*before, *options])
        if field in mends.UNREAD_PARAMS.get(built_in, ()):
            raise InputError(f"{name} never reads {field}, so changing it would have no effect")
        checked[field] = _like(field, before[field], value)
        if built_in and np.ndim(before[field]) and np.shape(value) != np.shape(before[field]):
            raise InputError(f"{field} must have shape {np.shape(before[field])}, not {value!r}")
    return checked


def _with_derived(env: object, before: object, after: object, given: Iterable[str]) -> object:
    """A derived field follows its sources, unless the user has set it, now or earlier."""
    old, derived = mends.derived_params(env, before), {}
    for field, new in mends.derived_params(env, after).items():
        was, now = getattr(before, field), getattr(after, field)
        if field in given or _equal(new, old[field]):
            continue
        xp: ModuleType = jnp if is_traced((was, now, old[field])) else np
        follows = xp.isclose(was, old[field], 1e-6, 0) & xp.isclose(now, was, 1e-6, 0)
        derived[field] = (
            jnp.where(follows, new, now) if xp is jnp else new if follows.all() else now
        )
    return replaced(after, derived)


def _like(name: str, default: object, value: Any) -> object:
    """Check a parameter's new value, and give it the type of its default."""
    if name == LIMIT:
        return (float if isinstance(default, float) else int)(checks.size(name, value))
    if is_traced(value) or is_traced(default):
        return value
    if isinstance(default, bool):
        return checks.boolean(name, value)
    if isinstance(default, int | float):
        value = checks.real(name, value)
        is_whole = isinstance(default, int) and isinstance(value, float) and value.is_integer()
        return int(value) if is_whole else value
    if not isinstance(default, np.ndarray | np.generic | jax.Array) or is_key(default):
        return value
    try:
        exact = np.asarray(value, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers, not {value!r}") from error
    array = np.asarray(value).astype(default.dtype)
    if default.dtype.kind in "biu" and not np.array_equal(array, exact):
        raise InputError(f"{name} must hold whole numbers that fit {default.dtype}, not {value!r}")
    return array

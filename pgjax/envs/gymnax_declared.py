"""Reading a gymnax environment's spaces and time limit, once."""

import contextlib
from typing import Any, NamedTuple

import jax
from gymnax.environments import spaces

from pgjax.core import checks
from pgjax.core.env import is_traced
from pgjax.core.errors import InputError, lookup
from pgjax.core.spaces import Box, Leaf
from pgjax.envs import gymnax_objects as objects
from pgjax.envs import gymnax_params, gymnax_spaces, mends
from pgjax.envs.gymnax_params import LIMIT
from pgjax.envs.gymnax_spaces import Parts
from pgjax.envs.trial.blame import blamed


class Declared(NamedTuple):
    """What a gymnax environment says of itself."""

    parts: Parts
    action: Leaf
    action_is_tuple: bool
    action_dtype: str | None
    """Set for a Box of whole numbers."""
    max_steps: int


def declared_by(env: Any, params: Any, limit: int | None = None) -> Declared:
    """Read and check the spaces and the time limit. `limit` serves if the parameters have none."""
    owner = type(objects.layers(env)[-1]).__name__
    if not limit and not hasattr(params, LIMIT):
        raise InputError(
            f"{objects.name_of(env)} has no time limit; give one, as in pg.make(..., "
            f"max_steps=1000), or give its parameters a field {LIMIT}"
        )
    try:
        limit = checks.size(LIMIT, getattr(params, LIMIT, limit))
    except InputError as error:
        raise InputError(f"{owner}.default_params or params: {error}") from None
    with jax.ensure_compile_time_eval():
        with blamed(f"{owner}.observation_space", prefix=True):
            parts = gymnax_spaces.parts_of(env.observation_space(params))
            if not parts:
                raise InputError("it is empty; give it an element")
        with blamed(f"{owner}.action_space", prefix=True):
            space = env.action_space(params)
            action = gymnax_spaces.action_space(space)
            if (dtype := gymnax_spaces.whole_dtype(space)) and isinstance(action, Box):
                gymnax_spaces.whole_members(action, dtype)
    if objects.is_bare_built_in(env) and objects.built_in_id(env) in mends.BINARY:
        parts = (((), Box(parts[0][1].shape, 0.0, 1.0, True)),)
    if objects.built_in_id(env) in mends.WRONG_BOUNDS and not parts[0][0]:
        parts = (((), Box(parts[0][1].shape)),)
    return Declared(parts, action, isinstance(space, spaces.Tuple), dtype, limit)


def declared_while_traced(
    env: Any, params: Any, changes: dict[str, Any], earlier: Declared | None, limit: int | None
) -> Declared:
    """Spaces must be known while tracing, so the defaults stand in for the traced parameters."""
    values, defaults = gymnax_params.fields(params), env.default_params
    known = {name: value for name, value in values.items() if not is_traced(value)}
    standing_in = gymnax_params.fields(defaults) | known
    concrete = gymnax_params.replaced(
        params, {k: standing_in[k] for k in values.keys() & standing_in}
    )
    declared = declared_by(env, concrete if values and not is_traced(concrete) else defaults, limit)
    for field in (lookup("parameter", given, values) for given in changes):
        if is_traced(values[field]) and not is_traced(concrete):
            probe = gymnax_params.replaced(concrete, {field: values[field]})
            with contextlib.suppress(AttributeError), jax.ensure_compile_time_eval():
                if is_traced(vars(env.action_space(probe))):
                    raise InputError(f"{field} sets the action space, so it cannot be traced")
    if earlier is None:
        return declared
    # `earlier` came from values that are hidden now; keep whatever these changes left alone.
    plain = declared_by(env, defaults, limit)._asdict()
    changed = {name: x for name, x in declared._asdict().items() if x != plain[name]}
    if LIMIT in known or limit:
        changed["max_steps"] = declared.max_steps
    return earlier._replace(**changed)

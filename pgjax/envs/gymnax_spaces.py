"""gymnax's spaces as ours. Dictionaries and tuples become one vector."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

from pgjax.core.errors import InputError
from pgjax.core.spec import Box, Discrete, Space


def converted(space: Any) -> Space:
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n))
    if isinstance(space, spaces.Box):
        return Box.between(space.low, space.high, tuple(np.atleast_1d(space.shape)))
    parts = [converted(part) for _, part in _parts(space)]
    return Box((sum(part.n if isinstance(part, Discrete) else part.size for part in parts),))


def _parts(space: Any) -> list[tuple[Any, Any]]:
    if isinstance(space, spaces.Dict):
        return sorted(space.spaces.items())
    if isinstance(space, spaces.Tuple):
        return list(enumerate(space.spaces))
    raise InputError(f"cannot use observations from a {type(space).__name__} space")


def flatten(obs: Any, space: Any) -> jax.Array:
    """One vector from a dictionary or a tuple: keys in sorted order, discrete parts one-hot."""
    if isinstance(space, spaces.Discrete):
        return jax.nn.one_hot(obs, space.n)
    if isinstance(space, spaces.Box):
        return jnp.ravel(obs)
    return jnp.concatenate([flatten(obs[key], part) for key, part in _parts(space)])

"""gymnax's spaces as ours. Dictionaries and tuples become one vector."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

from pgjax.core.errors import InputError
from pgjax.core.spec import Box, Discrete, Space

Path = tuple[str | int, ...]
Parts = tuple[tuple[Path, Space], ...]
"""Where each array lies in an observation, and its space. A plain observation has the path ()."""


def converted(space: Any) -> Space:
    if isinstance(space, spaces.Discrete):
        return Discrete(space.n)
    if isinstance(space, spaces.Box):
        return Box.between(space.low, space.high, space.shape)
    kind = f"{type(space).__module__}.{type(space).__name__}"
    raise InputError(f"{kind} cannot be used here; return gymnax's Discrete or Box")


def parts_of(space: Any, path: Path = ()) -> Parts:
    """The arrays in an observation, with a dictionary's keys in sorted order."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return ((path, converted(space)),)
    inner = (
        sorted(space.spaces.items()) if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    )
    return tuple(part for key, child in inner for part in parts_of(child, (*path, key)))


def joined_space(parts: Parts) -> Space:
    """The space of what `joined` returns."""
    if parts and not parts[0][0]:
        return parts[0][1]
    return Box((sum(part.n if isinstance(part, Discrete) else part.size for _, part in parts),))


def label(path: Path) -> str:
    return "obs" + "".join(f"[{key!r}]" for key in path)


def split(obs: Any, parts: Parts, method: str) -> list[jax.Array]:
    """The arrays of an observation, each in its declared shape and its own dtype."""
    arrays = []
    for path, space in parts:
        value = obs
        for depth, key in enumerate(path):
            declared = {other[depth] for other, _ in parts if other[:depth] == path[:depth]}
            if _keys(value) != declared:
                given = sorted(_keys(value), key=str) or type(value).__name__
                raise InputError(
                    f"{method} returns {label(path[:depth])} with {given}, but observation_space "
                    f"declares the entries {sorted(declared, key=str)}; make them the same"
                )
            value = value[key]
        declared_as = f"observation_space declares {space.shape}"
        arrays.append(shaped(value, space.shape, f"{method} returns {label(path)}", declared_as))
    return arrays


def _keys(value: Any) -> set[Any]:
    if isinstance(value, Mapping):
        return set(value)
    return set(range(len(value))) if isinstance(value, tuple | list) else set()


def shaped(value: Any, shape: tuple[int, ...], what: str, wanted: str) -> jax.Array:
    """`value` as a real array of this shape, from which it may differ only by axes of length 1."""
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError) as error:
        kind = type(value).__name__
        raise InputError(f"{what} as a {kind}, but {wanted}; return an array") from error
    if [n for n in array.shape if n != 1] != [n for n in shape if n != 1]:
        raise InputError(f"{what} of shape {array.shape}, but {wanted}; make the shapes the same")
    if jnp.iscomplexobj(array):
        raise InputError(f"{what} as {array.dtype}; return real numbers")
    return array.reshape(shape)


def joined(arrays: list[jax.Array], parts: Parts) -> jax.Array:
    """The observation that learners see. Several parts make one vector, discrete ones one-hot."""
    if not parts[0][0]:
        return arrays[0].astype(parts[0][1].dtype)

    def flat(array: jax.Array, space: Space) -> jax.Array:
        if isinstance(space, Box):
            return space.encode(array).ravel()
        # An index out of range would be all zeros and pass unseen; NaN marks the run as diverged.
        return jnp.where((array >= 0) & (array < space.n), space.encode(array.astype(int)), np.nan)

    return jnp.concatenate([flat(x, space) for x, (_, space) in zip(arrays, parts, strict=True)])


def whole_dtype(space: Any) -> str | None:
    """The dtype of a Box of whole numbers; None for any other space."""
    is_whole = isinstance(space, spaces.Box) and np.dtype(space.dtype).kind in "biu"
    return np.dtype(space.dtype).name if is_whole else None


def whole_members(space: Box, dtype: str) -> Box:
    """The box from the least to the greatest member that the dtype and float32 hold exactly."""
    least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    limits = max(least, -(2**24)), min(most, 2**24)
    low, high = np.ceil(space.bounds[0]), np.floor(space.bounds[1])
    return Box.between(np.clip(low, *limits), np.clip(high, *limits), space.shape)

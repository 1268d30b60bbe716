"""gymnax's spaces as ours. A tuple of observations becomes a dict with the keys "0", "1", …"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from gymnax.environments import spaces

from pgjax.core.errors import InputError
from pgjax.core.spaces import Box, Dict, Discrete, Leaf, MultiDiscrete, Space, from_tree
from pgjax.core.trees import Obs, Tree

Path = tuple[str | int, ...]
Parts = tuple[tuple[Path, Leaf], ...]
"""Where each array lies in an observation, and its space. A plain observation has the path ()."""


def converted(space: Any) -> Leaf:
    """One of gymnax's simple spaces, or one of ours, as ours. Bytes and bools stay as they are."""
    if isinstance(space, Leaf):
        return space
    if isinstance(space, spaces.Discrete):
        return Discrete(space.n)
    if isinstance(space, spaces.Box):
        is_kept = np.dtype(space.dtype).name in ("uint8", "bool")
        return Box.between(
            space.low, space.high, space.shape, space.dtype if is_kept else np.float32
        )
    kind = f"{type(space).__module__}.{type(space).__name__}"
    raise InputError(
        f"{kind} cannot be used here; return gymnax's Discrete or Box, or pg.MultiDiscrete"
    )


def action_space(space: Any) -> Leaf:
    """An action space as ours. A tuple of discrete ones is a `MultiDiscrete`."""
    if isinstance(space, spaces.Tuple) and all(
        isinstance(x, spaces.Discrete) for x in space.spaces
    ):
        return MultiDiscrete(tuple(part.n for part in space.spaces))
    return _in_floats(converted(space))


def _in_floats(space: Leaf) -> Leaf:
    return dataclasses.replace(space, dtype=np.float32) if isinstance(space, Box) else space


def parts_of(space: Any, path: Path = ()) -> Parts:
    """The arrays in an observation, with a dictionary's keys in sorted order."""
    if not isinstance(space, spaces.Dict | spaces.Tuple | Dict):
        return ((path, converted(space)),)
    is_tuple = isinstance(space, spaces.Tuple)
    inner = enumerate(space.spaces) if is_tuple else sorted(dict(space.spaces).items())
    return tuple(part for key, child in inner for part in parts_of(child, (*path, key)))


def observation_space(parts: Parts, flat: bool) -> Space:
    """The space of what `assembled` returns."""
    if parts and not parts[0][0]:
        return _in_floats(parts[0][1]) if flat else parts[0][1]
    if flat:
        return Box((sum(part.width for _, part in parts),))
    return from_tree(_nested([space for _, space in parts], parts))


def _nested(values: Sequence[Tree], parts: Parts) -> dict[str, Tree]:
    return unflatten_dict(
        {tuple(map(str, path)): x for x, (path, _) in zip(values, parts, strict=True)}
    )


def label(path: Path) -> str:
    return "obs" + "".join(f"[{key!r}]" for key in path)


def split(obs: Obs, parts: Parts, method: str) -> list[jax.Array]:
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


def _keys(value: Tree) -> set[object]:
    if isinstance(value, Mapping):
        return set(value)
    return set(range(len(value))) if isinstance(value, tuple | list) else set()


def shaped(value: Tree, shape: tuple[int, ...], what: str, wanted: str) -> jax.Array:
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


def assembled(arrays: list[jax.Array], parts: Parts, flat: bool) -> Obs:
    """The observation that learners see. If `flat`, it is one vector, discrete parts one-hot."""
    kinds = [_in_floats(space) if flat else space for _, space in parts]
    arrays = [x.astype(space.dtype) for x, space in zip(arrays, kinds, strict=True)]
    if not parts[0][0]:
        return arrays[0]
    if not flat:
        return _nested(arrays, parts)

    def encoded(array: jax.Array, space: Leaf) -> jax.Array:
        if isinstance(space, Box):
            return array.ravel()
        # An index out of range would be all zeros and pass unseen; NaN marks the run as diverged.
        return jnp.where(space.holds(array).all(), space.encode(array), np.nan)

    return jnp.concatenate(list(map(encoded, arrays, kinds, strict=True)))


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

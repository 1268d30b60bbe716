"""Gymnasium's spaces as lists of arrays: reading observations, and writing actions."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from pgjax.core.errors import InputError

MASK = "action_mask"

Path = tuple[str | int, ...]


class Part(NamedTuple):
    """One array of an observation or an action."""

    path: Path
    kind: Literal["box", "discrete", "flags"]
    shape: tuple[int, ...]
    dtype: str
    """As the space declares it."""
    low: tuple[float, ...]
    """One value for all elements, or one for each."""
    high: tuple[float, ...]

    @property
    def label(self) -> str:
        return "obs" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of values of each element, unless it is a box."""
        counts = np.subtract(self.high, self.low) + 1
        return tuple(map(int, np.broadcast_to(counts, math.prod(self.shape))))

    @property
    def held_as(self) -> np.dtype:
        """The dtype in which a learner gets it."""
        dtype, widest = np.dtype(self.dtype), np.iinfo(np.int32)
        if self.kind != "box":
            return np.dtype(bool if self.kind == "flags" else np.int32)
        if dtype.kind != "f" and dtype.itemsize <= 4:
            return dtype
        fits = dtype.kind != "f" and widest.min <= min(self.low) and max(self.high) <= widest.max
        return np.dtype(np.int32 if fits else np.float32)


def parts_of(space: spaces.Space[Any], path: Path = ()) -> Iterator[Part]:
    """The space's arrays, with a dict's keys in the space's own order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, child in inner:
            yield from parts_of(child, (*path, key))
        return
    kind: Any
    bounds: Any
    if isinstance(space, spaces.Box):
        kind, bounds = "box", (space.low, space.high)
    elif isinstance(space, spaces.Discrete):
        kind, bounds = "discrete", (int(space.start), int(space.start) + int(space.n) - 1)
    elif isinstance(space, spaces.MultiDiscrete):
        kind, bounds = "discrete", (space.start, space.start + space.nvec - 1)
    elif isinstance(space, spaces.MultiBinary):
        kind, bounds = "flags", (0, 1)
    else:
        place = "".join(f"[{key!r}]" for key in path)
        raise InputError(
            f"space{place} is a {type(space).__name__}, which has no fixed array; drop or encode "
            "it with a wrapper such as FilterObservation"
        )
    shape = tuple(map(int, space.shape or ()))
    yield Part(path, kind, shape, np.dtype(space.dtype).name, *map(_compact, bounds))


def _compact(bound: Any) -> tuple[float, ...]:
    flat = np.ravel(bound)
    return tuple((flat[:1] if (flat == flat[:1]).all() else flat).tolist())


def reader(part: Part) -> Callable[[Any], np.ndarray]:
    """A function that takes the part from an observation, checks it and converts it."""
    dtype, shape, label = part.held_as, part.shape, part.label
    low, high = (np.resize(bound, shape) for bound in (part.low, part.high))

    def found(obs: Any, dtype: np.dtype | None) -> np.ndarray:
        try:
            for key in part.path:
                obs = obs[key]
        except LookupError, TypeError:
            raise ValueError(f"no {label}, which its observation_space declares") from None
        try:
            array = np.asarray(obs, dtype)
        except ValueError, TypeError:
            raise ValueError(f"{label} as a {type(obs).__name__} that is no array") from None
        if array.shape == shape:
            return array
        if [n for n in array.shape if n != 1] != [n for n in shape if n != 1]:
            raise ValueError(f"{label} of shape {array.shape}, but its space has shape {shape}")
        return array.reshape(shape)

    def floats(obs: Any) -> np.ndarray:
        array = found(obs, dtype)
        # The product is several times quicker than the exact test.
        if not math.isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
            raise ValueError(f"{array[~np.isfinite(array)][0]} in {label}")
        return array

    def whole(obs: Any) -> np.ndarray:
        given = found(obs, None)
        if given.dtype == dtype and part.kind == "box":
            return given
        if given.dtype.kind not in "biuf":
            raise ValueError(f"{label} of dtype {given.dtype}")
        with np.errstate(invalid="ignore"):
            counted = given - low if part.kind == "discrete" else given
            array = counted.astype(dtype)
        wrong = array != counted
        if part.kind == "discrete":
            wrong |= (given < low) | (given > high)
        if wrong.any():
            raise ValueError(f"{given[wrong][0]} in {label}, which its space does not hold")
        return array

    return floats if dtype.kind == "f" else whole


def writer(space: spaces.Space[Any]) -> Callable[[np.ndarray], Any]:
    """A function from an action, as one array counted from 0, to a new member of the space."""
    if isinstance(space, spaces.Discrete):
        start = int(space.start)
        return lambda action: action.item() + start
    if isinstance(space, spaces.Box):
        if space.dtype == np.float32:
            return lambda action: action.reshape(space.shape).copy()
        rounded = np.asarray if np.dtype(space.dtype).kind == "f" else np.rint
        # Rounding to float32 may have widened the bounds.
        return lambda action: np.asarray(
            np.clip(rounded(action.reshape(space.shape).astype(float)), space.low, space.high),
            space.dtype,
        )
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        first = getattr(space, "start", 0)
        return lambda action: (action.reshape(space.shape) + first).astype(space.dtype)
    assert isinstance(space, spaces.Dict | spaces.Tuple)
    children = list(space.values() if isinstance(space, spaces.Dict) else space)
    writers = list(map(writer, children))
    ends = np.cumsum([sum(math.prod(x.shape) for x in parts_of(child)) for child in children])

    def write(action: np.ndarray) -> Any:
        values = [f(x) for f, x in zip(writers, np.split(action, ends[:-1]), strict=True)]
        is_dict = isinstance(space, spaces.Dict)
        return dict(zip(space.spaces, values, strict=True)) if is_dict else tuple(values)

    return write


def joined_bounds(parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
    """Low and high of the parts' elements, side by side."""
    pairs = [[np.resize(end, math.prod(x.shape)) for end in (x.low, x.high)] for x in parts]
    low, high = np.concatenate(pairs, axis=1, dtype=float)
    return low, high


def flat_mask(mask: Any) -> np.ndarray:
    """A mask as one array. Gymnasium gives several choices a tuple of masks."""
    is_nested = isinstance(mask, tuple | list) and any(np.ndim(x) for x in mask[:1])
    return np.concatenate([np.ravel(x) for x in mask]) if is_nested else np.asarray(mask)

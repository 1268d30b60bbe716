"""The sets that observations and actions come from."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from pgjax.core import checks
from pgjax.core.errors import InputError, quoted
from pgjax.core.text import constructible
from pgjax.core.trees import Tree

# Environments write float32's largest value where they mean "unbounded".
_UNBOUNDED = 1e30
_NARROWED = {"float64": "float32", "int64": "int32", "uint64": "uint32"}

Bound = float | tuple[float, ...]


@constructible
@dataclass(frozen=True)
class Discrete:
    """The integers 0 … n − 1, as int32 scalars."""

    n: int
    shape: ClassVar[tuple[int, ...]] = ()
    dtype: ClassVar[np.dtype] = np.dtype(np.int32)

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", checks.size("a Discrete space's n", self.n))

    @property
    def width(self) -> int:
        """The length of what `encode` gives."""
        return self.n

    def holds(self, value: Tree) -> Tree:
        """Whether each element lies in its range."""
        return (value >= 0) & (value < self.n)

    def clip(self, value: ArrayLike) -> jax.Array:
        """The nearest member of the space."""
        return jnp.clip(jnp.asarray(value, self.dtype), 0, self.n - 1)

    def encode(self, value: ArrayLike) -> jax.Array:
        """A network's input: one-hot, `[...] -> [..., n]`."""
        return jax.nn.one_hot(value, self.n, dtype=np.float32)

    def index(self, value: jax.Array) -> jax.Array:
        """The member's number, which is the member."""
        return value

    def member(self, index: jax.Array) -> jax.Array:
        """The member of this number."""
        return index

    def __str__(self) -> str:
        return f"Discrete({self.n})"


@constructible
@dataclass(frozen=True)
class MultiDiscrete:
    """Several choices at once: int32 vectors whose element i is one of 0 … sizes[i] − 1.

    >>> space = pg.MultiDiscrete((5, 3))
    >>> space.n, int(space.index(jnp.array([2, 1]))), space.member(jnp.int32(7)).tolist()
    (15, 7, [2, 1])
    """

    sizes: tuple[int, ...]
    dtype: ClassVar[np.dtype] = np.dtype(np.int32)

    def __post_init__(self) -> None:
        if np.ndim(self.sizes) != 1 or not len(self.sizes):
            raise InputError(f"MultiDiscrete needs sizes such as (5, 5), not {quoted(self.sizes)}")
        sizes = tuple(checks.size("each size of a MultiDiscrete", n) for n in self.sizes)
        object.__setattr__(self, "sizes", sizes)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.sizes),)

    @property
    def n(self) -> int:
        """The number of members."""
        return math.prod(self.sizes)

    @property
    def width(self) -> int:
        """The length of what `encode` gives."""
        return sum(self.sizes)

    def holds(self, value: Tree) -> Tree:
        """Whether each element lies in its range."""
        return (value >= 0) & (value < np.array(self.sizes, np.int32))

    def clip(self, value: ArrayLike) -> jax.Array:
        """The nearest member of the space."""
        return jnp.clip(jnp.asarray(value, self.dtype), 0, np.array(self.sizes, np.int32) - 1)

    def encode(self, value: ArrayLike) -> jax.Array:
        """A network's input: each element one-hot, side by side."""
        elements = zip(self.sizes, jnp.unstack(value, axis=-1), strict=True)
        return jnp.concatenate([Discrete(n).encode(x) for n, x in elements], -1)

    def split(self, values: jax.Array) -> list[jax.Array]:
        """`[..., width]` as an array `[..., size]` for each element."""
        return jnp.split(values, np.cumsum(self.sizes[:-1]), -1)

    def index(self, value: jax.Array) -> jax.Array:
        """The member's number `[...]`; the last element counts fastest."""
        return (value * self._strides).sum(-1, dtype=self.dtype)

    def member(self, index: jax.Array) -> jax.Array:
        """The member of this number."""
        return index[..., None] // self._strides % np.array(self.sizes, np.int32)

    @property
    def _strides(self) -> np.ndarray:
        return np.cumprod((1, *self.sizes[:0:-1]), dtype=np.int32)[::-1]

    def __str__(self) -> str:
        return f"MultiDiscrete{self.sizes}"


@constructible
@dataclass(frozen=True)
class Box:
    """Arrays of one shape and dtype. Each bound is one number, or one for each element.

    >>> print(pg.Box((84, 84), 0, 255, dtype=np.uint8))
    Box(84, 84) of uint8
    """

    shape: tuple[int, ...]
    low: Bound = -math.inf
    high: Bound = math.inf
    binary: bool = False
    """Whether every element is exactly 0 or 1, which lets replay store it as one bit."""
    dtype: Any = np.float32
    """Floats, whole numbers or bool, of at most 32 bits."""
    stacked: bool = False
    """Whether the last axis holds the latest frames, oldest first, which replay stores once."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", _shape(self.shape))
        object.__setattr__(self, "dtype", dtype := _dtype(self.dtype))
        for name in "low", "high":
            bound = getattr(self, name)
            is_flat = isinstance(bound, tuple) and len(bound) == self.size and _are_numbers(*bound)
            if not _are_numbers(bound) and not is_flat:
                object.__setattr__(self, name, _compact(name, bound, self.shape))
        if dtype.kind in "bu":
            for name in "low", "high":
                held = np.clip(
                    getattr(self, name), 0, 1 if dtype.kind == "b" else np.iinfo(dtype).max
                )
                object.__setattr__(self, name, _compact(name, held, self.shape))
        if self.stacked and len(self.shape) < 2:
            raise InputError(f"a stacked Box needs a shape [..., frames], not {self.shape}")
        if not np.all(np.less_equal(self.low, self.high)):
            raise InputError(f"a Box needs low <= high, not {self.low} and {self.high}")

    @classmethod
    def between(
        cls, low: ArrayLike, high: ArrayLike, shape: tuple[int, ...], dtype: DTypeLike = np.float32
    ) -> Self:
        """The box with bounds given as numbers or arrays that broadcast to `shape`."""
        shape = _shape(shape)
        return cls(shape, _compact("low", low, shape), _compact("high", high, shape), dtype=dtype)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    width = size

    @property
    def is_whole(self) -> bool:
        """Whether the dtype holds only whole numbers."""
        return self.dtype.kind in "biu"

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Low and high, each of the space's shape."""
        low, high = (np.resize(np.array(x, np.float32), self.shape) for x in (self.low, self.high))
        return low, high

    @property
    def centre_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        """The map from [−1, 1] onto each bounded element. Unbounded ones get radius 1."""
        low, high = self.bounds
        bounded = np.isfinite(low) & np.isfinite(high) & (low < high)
        inner_low, inner_high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        return np.clip((inner_low + inner_high) / 2, low, high), (inner_high - inner_low) / 2

    def holds(self, value: jax.Array) -> jax.Array:
        """Whether each element is finite. The bounds are not enforced."""
        return jnp.isfinite(value)

    def squash(self, value: jax.Array) -> jax.Array:
        """centre + radius · tanh(value)."""
        centre, radius = self.centre_and_radius
        return centre + radius * jnp.tanh(value)

    def clip(self, value: ArrayLike) -> jax.Array:
        """The nearest member of the space; NaN counts as zero."""
        return jnp.clip(jnp.nan_to_num(jnp.asarray(value, self.dtype)), *self.bounds)

    def encode(self, value: ArrayLike) -> jax.Array:
        """A network's input: the value as it is."""
        return jnp.asarray(value)

    def __str__(self) -> str:
        return f"Box{self.shape}" + f" of {self.dtype}" * (self.dtype != np.float32)


Leaf = Discrete | MultiDiscrete | Box


@constructible
@dataclass(frozen=True, init=False)
class Dict:
    """Observations that are dicts, with a space for each entry.

    The entry `action_mask` says which actions may be taken; see `Spec`.

    >>> print(pg.Dict({"stock": pg.Box((5,)), "day": pg.Discrete(7)}))
    Dict(day: Discrete(7), stock: Box(5,))
    """

    spaces: tuple[tuple[str, "Space"], ...]

    def __init__(self, spaces: Mapping[str, "Space"]) -> None:
        entries = dict(spaces) if isinstance(spaces, Mapping | tuple) else {}
        for name, space in entries.items():
            if not isinstance(name, str) or "/" in name or not isinstance(space, Space):
                raise InputError(
                    f"a Dict maps names without '/' to pgjax's spaces, not {quoted(name)} to "
                    f"{quoted(space)}"
                )
        if not entries:
            raise InputError("a Dict needs entries, as in Dict({'stock': Box((5,))})")
        object.__setattr__(self, "spaces", tuple(sorted(entries.items())))

    def __getitem__(self, name: str) -> "Space":
        return dict(self.spaces)[name]

    def __contains__(self, name: str) -> bool:
        return name in dict(self.spaces)

    def encode(self, value: Tree) -> dict[str, Tree]:
        """A network's input: a dict of each entry's."""
        return {name: space.encode(value[name]) for name, space in self.spaces}

    def __str__(self) -> str:
        return f"Dict({', '.join(f'{name}: {space}' for name, space in self.spaces)})"


Space = Leaf | Dict


def tree_of(space: Space) -> Tree:
    """The space as a pytree with the structure of its members, and a space at each leaf."""
    return {k: tree_of(part) for k, part in space.spaces} if isinstance(space, Dict) else space


def from_tree(tree: Tree) -> Space:
    """The inverse of `tree_of`."""
    return Dict({k: from_tree(x) for k, x in tree.items()}) if isinstance(tree, dict) else tree


def map_leaves(function: Callable[..., Tree], space: Space, *values: Tree) -> Tree:
    """`function(leaf space, *arrays)` for each array of the `values`, which are members."""
    return jax.tree.map(function, tree_of(space), *values)


def named_leaves(name: str, value: Tree, space: Space) -> list[tuple[str, Tree, Leaf]]:
    """Each array of `value` with its name and its space. Other keys than declared are refused."""
    if not isinstance(space, Dict):
        if isinstance(value, Mapping):
            raise InputError(f"{name} is a dict, but its space is {space}")
        return [(name, value, space)]
    declared = [key for key, _ in space.spaces]
    if not isinstance(value, Mapping) or set(value) != set(declared):
        given = f"has {sorted(value, key=str)}" if isinstance(value, Mapping) else "is no dict"
        raise InputError(f"{name} {given}, but its space has the entries {declared}")
    return [x for k, part in space.spaces for x in named_leaves(f"{name}[{k!r}]", value[k], part)]


def from_leaves(leaves: list[Tree], space: Space) -> Tree:
    """The member with these arrays, in the order of `named_leaves`."""
    return jax.tree.unflatten(jax.tree.structure(tree_of(space)), leaves)


def cast(name: str, value: Tree, space: Space) -> Tree:
    """Members of the space as arrays of its dtypes. Arrays that already are stay the same ones."""

    def converted(x: Tree, dtype: np.dtype) -> jax.Array:
        return x if isinstance(x, jax.Array) and x.dtype == dtype else jnp.asarray(x, dtype)

    leaves = named_leaves(name, value, space)
    return from_leaves([converted(x, leaf.dtype) for _, x, leaf in leaves], space)


def batch_shape(name: str, value: Tree, space: Space) -> tuple[int, ...]:
    """The leading axes of a batch of members of `space`."""
    found: dict[tuple[int, ...], str] = {}
    for label, array, leaf in named_leaves(name, value, space):
        shape = jnp.shape(array)
        split = len(shape) - len(leaf.shape)
        if split < 0 or shape[split:] != leaf.shape:
            raise InputError(f"{label} has shape {shape}, which does not end in {leaf.shape}")
        found[shape[:split]] = f"{label} has shape {shape}"
    if len(found) > 1:
        raise InputError(f"{', but '.join(found.values())}; their leading axes must be the same")
    return next(iter(found))


def as_rows(value: Tree, space: Space) -> Tree:
    """Members with any leading axes as `[B, ...]`."""
    return map_leaves(lambda leaf, x: jnp.reshape(x, (-1, *leaf.shape)), space, value)


def zeros(space: Space, *batch: int) -> Tree:
    """Members `[*batch, ...]` that are zero throughout."""
    return map_leaves(lambda leaf: jnp.zeros((*batch, *leaf.shape), leaf.dtype), space)


def kind_of(spaces: tuple[type, ...]) -> str:
    """The word for the spaces that an algorithm takes."""
    return "discrete" if Box not in spaces else "any" if Discrete in spaces else "continuous"


def _are_numbers(*values: object) -> bool:
    return all(isinstance(value, int | float) for value in values)


def _dtype(given: DTypeLike) -> np.dtype:
    try:
        dtype = jnp.dtype(given)
    except TypeError as error:
        raise InputError(f"a Box's dtype cannot be {quoted(given)}") from error
    if dtype.kind not in "biu" and not jnp.issubdtype(dtype, jnp.floating):
        raise InputError(f"a Box holds real numbers or bools, not {dtype}")
    return jnp.dtype(_NARROWED.get(dtype.name, dtype))


def _shape(shape: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple | list) or np.ndim(shape) else (shape,)
    return tuple(checks.count("each size in a Box's shape", size) for size in sizes)


def _compact(name: str, bound: object, shape: tuple[int, ...]) -> Bound:
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(bound)):
        return -math.inf if name == "low" else math.inf  # a space is fixed when compiling
    try:
        array = np.asarray(bound, float)
        flat = (
            array if array.shape == (math.prod(shape),) else np.broadcast_to(array, shape).ravel()
        )
    except (TypeError, ValueError) as error:
        wanted = f"a number or an array that fits the shape {shape}"
        raise InputError(f"a Box's {name} must be {wanted}, not {bound!r}") from error
    flat = np.where(np.abs(flat) > _UNBOUNDED, np.copysign(np.inf, flat), flat).astype(np.float32)
    return float(flat[0]) if len(set(flat.tolist())) == 1 else tuple(flat.tolist())

"""What an algorithm may know about an environment: its spaces and its time limit."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core import checks
from pgjax.core.errors import InputError
from pgjax.core.text import constructible

# Environments write float32's largest value where they mean "unbounded".
_UNBOUNDED = 1e30


@constructible
@dataclass(frozen=True)
class Discrete:
    """The integers 0 … n − 1, as int32 scalars."""

    n: int
    shape: ClassVar[tuple[int, ...]] = ()
    dtype: ClassVar[Any] = np.int32

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", checks.size("a Discrete space's n", self.n))

    def clip(self, value: Any) -> jax.Array:
        """The nearest member of the space."""
        return jnp.clip(jnp.asarray(value, self.dtype), 0, self.n - 1)

    def encode(self, value: Any) -> jax.Array:
        """A network's input: one-hot, `[...] -> [..., n]`."""
        return jax.nn.one_hot(value, self.n, dtype=np.float32)

    def __str__(self) -> str:
        return f"Discrete({self.n})"


@constructible
@dataclass(frozen=True)
class Box:
    """Float32 arrays of one shape. Each bound is one number, or a flat tuple of one an element."""

    shape: tuple[int, ...]
    low: float | tuple[float, ...] = -math.inf
    high: float | tuple[float, ...] = math.inf
    binary: bool = False
    """Whether every element is exactly 0 or 1, which lets replay store it as one bit."""
    dtype: ClassVar[Any] = np.float32

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", _shape(self.shape))
        for name in "low", "high":
            bound = getattr(self, name)
            is_flat = isinstance(bound, tuple) and len(bound) == self.size and _are_numbers(*bound)
            if not _are_numbers(bound) and not is_flat:
                object.__setattr__(self, name, _compact(name, bound, self.shape))
        if not np.all(np.less_equal(self.low, self.high)):
            raise InputError(f"a Box needs low <= high, not {self.low} and {self.high}")

    @classmethod
    def between(cls, low: Any, high: Any, shape: tuple[int, ...]) -> Self:
        """The box with bounds given as numbers or arrays that broadcast to `shape`."""
        shape = _shape(shape)
        return cls(shape, _compact("low", low, shape), _compact("high", high, shape))

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Low and high, each of the space's shape."""
        low, high = (np.resize(np.float32(bound), self.shape) for bound in (self.low, self.high))  # type: ignore[arg-type]
        return low, high

    @property
    def centre_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        """The map from [−1, 1] onto each bounded element. Unbounded ones get radius 1."""
        low, high = self.bounds
        bounded = np.isfinite(low) & np.isfinite(high) & (low < high)
        inner_low, inner_high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        return np.clip((inner_low + inner_high) / 2, low, high), (inner_high - inner_low) / 2

    def squash(self, value: jax.Array) -> jax.Array:
        """centre + radius · tanh(value)."""
        centre, radius = self.centre_and_radius
        return centre + radius * jnp.tanh(value)

    def clip(self, value: Any) -> jax.Array:
        """The nearest member of the space; NaN counts as zero."""
        return jnp.clip(jnp.nan_to_num(jnp.asarray(value, self.dtype)), *self.bounds)

    def encode(self, value: Any) -> jax.Array:
        """A network's input: the value in float32."""
        return jnp.asarray(value, np.float32)

    def __str__(self) -> str:
        return f"Box{self.shape}"


def _are_numbers(*values: object) -> bool:
    return all(isinstance(value, int | float) for value in values)


def _shape(shape: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple | list) or np.ndim(shape) else (shape,)
    return tuple(checks.count("each size in a Box's shape", size) for size in sizes)


def _compact(name: str, bound: Any, shape: tuple[int, ...]) -> float | tuple[float, ...]:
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


Space = Discrete | Box


@constructible
@dataclass(frozen=True)
class Spec:
    """An environment's spaces, and the most steps that an episode can take."""

    observation: Space
    action: Space
    max_steps: int

    def __post_init__(self) -> None:
        for role in "observation", "action":
            if not isinstance(space := getattr(self, role), Discrete | Box):
                raise InputError(f"the {role} space must be pg.Discrete or pg.Box, not {space!r}")
        object.__setattr__(self, "max_steps", checks.size("max_steps", self.max_steps))

    @property
    def num_actions(self) -> int:
        """The number of discrete actions."""
        assert isinstance(self.action, Discrete)
        return self.action.n

    @property
    def num_states(self) -> int:
        """The number of discrete observations."""
        assert isinstance(self.observation, Discrete)
        return self.observation.n


def batch_shape(name: str, value: Any, space: Space) -> tuple[int, ...]:
    """The leading axes of an array of members of `space`."""
    shape = jnp.shape(value)
    split = len(shape) - len(space.shape)
    if split < 0 or shape[split:] != space.shape:
        raise InputError(f"{name} has shape {shape}, which does not end in {space.shape}")
    return shape[:split]


def kind_of(spaces: tuple[type, ...]) -> str:
    """The word for the spaces that an algorithm takes."""
    return "any" if len(spaces) > 1 else "discrete" if spaces == (Discrete,) else "continuous"

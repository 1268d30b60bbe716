"""Torsos map observations `[B, ...]` to features `[B, D]`. Algorithms add the heads."""

import dataclasses
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import DictKey

from pgjax.core import checks
from pgjax.core.errors import InputError
from pgjax.core.spec import MASK
from pgjax.core.text import constructible
from pgjax.core.trees import Obs
from pgjax.networks.layers import ACTIVATIONS, BatchRenorm, Conv, Dense, LayerNorm, initializer


def as_floats(x: jax.Array) -> jax.Array:
    """An input `[B, ...]` in float32. Images of uint8 are divided by 255."""
    return x / np.float32(255) if x.dtype == np.uint8 and x.ndim > 2 else x.astype(np.float32)


def as_vectors(inputs: Obs) -> jax.Array:
    """Inputs `[B, ...]`, or a dict of them, side by side as float32 `[B, D]`."""
    parts = [as_floats(x).reshape(len(x), -1) for x in jax.tree.leaves(inputs)]
    return jnp.concatenate(parts, -1)


def _sizes(name: str, value: object) -> tuple[int, ...]:
    sizes = value if isinstance(value, tuple | list) else (value,)
    return tuple(checks.size(name, size) for size in sizes)


def _size_or_sizes(name: str, value: object) -> int | tuple[int, ...]:
    return _sizes(name, value) if isinstance(value, tuple | list) else checks.size(name, value)


_FIELD_CHECKS: dict[str, checks.Check] = {
    "hidden": _sizes,
    "channels": _sizes,
    "kernel_size": _size_or_sizes,
    "stride": _size_or_sizes,
    "activation": checks.one_of(*ACTIVATIONS, or_function=True),
    "layer_norm": checks.boolean,
    "weight_init": checks.one_of("lecun", "orthogonal", "sparse"),
    "dropout": checks.number("at least 0 and below 1", lambda x: (x >= 0) & (x < 1)),
    "batch_norm": checks.boolean,
    "bfloat16": checks.boolean,
    "width": checks.size,
    "blocks": checks.size,
}


class _Stack(nn.Module):
    """What the built-in torsos share."""

    def __post_init__(self) -> None:
        for name, check in _FIELD_CHECKS.items():
            if name in vars(self):
                object.__setattr__(self, name, check(name, vars(self)[name]))
        super().__post_init__()

    @nn.nowrap
    def _activate(self, x: jax.Array) -> jax.Array:
        x = LayerNorm()(x) if self.layer_norm else x
        return ACTIVATIONS.get(self.activation, self.activation)(x)

    @nn.nowrap
    def _dense_layers(self, inputs: Obs, train: bool) -> jax.Array:
        def renormalized(x: jax.Array) -> jax.Array:
            return BatchRenorm()(x, train) if self.batch_norm else x

        x = renormalized(as_vectors(inputs))
        for width in self.hidden:
            x = Dense(width, initializer(self.weight_init, None), self.bfloat16)(x)
            x = renormalized(self._activate(nn.Dropout(self.dropout)(x, not train)))
        return x


@constructible
class MLP(_Stack):
    """Dense layers on the flattened observation. A dict's entries stand side by side."""

    hidden: Sequence[int] = (64, 64)
    """The layers' widths."""
    activation: str | Callable[[jax.Array], jax.Array] = "tanh"
    """tanh, relu, leaky_relu, elu, gelu or silu, or a function."""
    layer_norm: bool = False
    """Whether to standardise each layer before its activation."""
    weight_init: str = "lecun"
    """lecun, orthogonal or sparse."""
    dropout: float = 0.0
    """The share of each layer's units that training drops, before any standardising."""
    batch_norm: bool = False
    """Whether batch renormalisation follows the input and each activation."""
    bfloat16: bool = False
    """Whether the matrix products are in bfloat16. The weights stay float32."""

    @nn.compact
    def __call__(self, x: Obs, train: bool = False) -> jax.Array:
        return self._dense_layers(x, train)


@constructible
class SimBa(_Stack):
    """A dense layer, residual blocks, and layer normalisation (Lee et al. 2025).

    A block is x + W₂ relu(W₁ LayerNorm(x)), four times as wide inside. The paper also standardises
    the observations, as `normalize_observations` does.
    """

    width: int = 128
    """The width between the blocks."""
    blocks: int = 1
    """Their number."""
    bfloat16: bool = False
    """As for `MLP`."""

    @nn.compact
    def __call__(self, x: Obs) -> jax.Array:
        x, he = (
            Dense(self.width, initializer("lecun", None), self.bfloat16)(as_vectors(x)),
            initializer("lecun", 2**0.5),
        )
        for _ in range(self.blocks):
            inside = jax.nn.relu(Dense(4 * self.width, he, self.bfloat16)(LayerNorm()(x)))
            x += Dense(self.width, he, self.bfloat16)(inside)
        return LayerNorm()(x)


@constructible
class CNN(_Stack):
    """Unpadded convolutions on images `[H, W]` or `[H, W, C]`, then dense layers.

    Of a dict, each image gets its own convolutions, and the other entries join the dense layers.
    """

    channels: Sequence[int] = (16,)
    """The number of filters in each convolution."""
    hidden: Sequence[int] = (128,)
    """The dense layers' widths."""
    kernel_size: int | Sequence[int] = 3
    """The filters' side, in all convolutions or in each."""
    stride: int | Sequence[int] = 1
    """The distance between two places of a filter, in all convolutions or in each."""
    activation: str | Callable[[jax.Array], jax.Array] = "relu"
    """As for `MLP`."""
    layer_norm: bool = False
    """As for `MLP`."""
    weight_init: str = "lecun"
    """As for `MLP`."""
    dropout: float = 0.0
    """As for `MLP`, in the dense layers."""
    batch_norm: bool = False
    """As for `MLP`, in the dense layers."""
    bfloat16: bool = False
    """As for `MLP`, in the dense layers."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "kernel_size", "stride":
            if np.shape(getattr(self, name)) not in ((), (len(self.channels),)):
                raise InputError(f"{name} must be one number, or one for each of {self.channels}")

    @nn.compact
    def __call__(self, x: Obs, train: bool = False) -> jax.Array:
        entries = jax.tree.leaves_with_path(x)
        is_image = [part.ndim in (3, 4) and path != (DictKey(MASK),) for path, part in entries]
        if not any(is_image):
            shapes = jax.tree.map(lambda part: part.shape[1:], x)
            raise InputError(f"CNN needs images, but the observations have shape {shapes}; use MLP")
        parts = zip(jax.tree.leaves(x), is_image, strict=True)
        return self._dense_layers([self._convolved(x) if flag else x for x, flag in parts], train)

    @nn.nowrap
    def _convolved(self, image: jax.Array) -> jax.Array:
        x = as_floats(image).reshape(*image.shape[:3], -1)
        layers = np.broadcast_arrays(self.channels, self.kernel_size, self.stride)
        for width, size, stride in np.transpose(layers).tolist():
            if min(x.shape[1:3]) < size:
                raise InputError(
                    f"images of shape {image.shape[1:]} are too small for this CNN's kernels"
                )
            init = initializer(self.weight_init, None)
            x = self._activate(Conv(width, size, stride, init)(x))
        return x


@constructible
class NatureCNN(CNN):
    """The network of Mnih et al. 2015, for Atari's `[84, 84, 4]`."""

    channels: Sequence[int] = (32, 64, 64)
    hidden: Sequence[int] = (512,)
    kernel_size: int | Sequence[int] = (8, 4, 3)
    stride: int | Sequence[int] = (4, 2, 1)


@constructible
@dataclasses.dataclass(frozen=True)
class Linear:
    """No hidden layer: outputs are θᵀφ(s), and θ starts at zero."""

    features: Callable[[Obs], jax.Array] | None = None
    """Maps one observation to φ. Without it φ is the observation, with discrete parts one-hot."""
    bias: bool = True
    """Whether a constant 1 follows an observation that is not discrete."""
    action_features: Callable[[Obs, jax.Array], jax.Array] | None = None
    """φ(s, a), with which discrete actions share one θ. State values still use φ(s)."""
    policy_weights: Sequence[float] | None = None
    """A policy's first θ, flat."""

    def __post_init__(self) -> None:
        for name in ("features", "action_features"):
            checks.optional(checks.function)(name, getattr(self, name))
        if self.policy_weights is not None:
            weights = np.ravel(self.policy_weights).tolist()
            checked = tuple(checks.finite("policy_weights", weight) for weight in weights)
            object.__setattr__(self, "policy_weights", checked)

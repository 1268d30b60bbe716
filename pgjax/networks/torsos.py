"""Torsos map observations `[B, ...]` to features `[B, D]`. Algorithms add the heads."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core import checks
from pgjax.core.errors import InputError, lookup
from pgjax.core.spec import Box, Space
from pgjax.core.text import constructible
from pgjax.networks.layers import ACTIVATIONS, Conv, Dense, LayerNorm, initializer


def _sizes(name: str, value: Any) -> tuple[int, ...]:
    sizes = value if isinstance(value, tuple | list) else (value,)
    return tuple(checks.size(name, size) for size in sizes)


_FIELD_CHECKS: dict[str, checks.Check] = {
    "hidden": _sizes,
    "channels": _sizes,
    "kernel_size": checks.size,
    "stride": checks.size,
    "activation": checks.one_of(*ACTIVATIONS, or_function=True),
    "layer_norm": checks.boolean,
    "weight_init": checks.one_of("lecun", "orthogonal"),
}


class _Stack(nn.Module):
    """What `MLP` and `CNN` share."""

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
    def _dense_layers(self, x: jax.Array) -> jax.Array:
        x = x.reshape(len(x), -1)
        for width in self.hidden:
            x = self._activate(Dense(width, initializer(self.weight_init, None))(x))
        return x


@constructible
class MLP(_Stack):
    """Dense layers on the flattened observation."""

    hidden: Sequence[int] = (64, 64)
    activation: str | Callable[[jax.Array], jax.Array] = "tanh"
    layer_norm: bool = False
    weight_init: str = "lecun"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return self._dense_layers(x)


@constructible
class CNN(_Stack):
    """Unpadded convolutions on images `[H, W]` or `[H, W, C]`, then dense layers."""

    channels: Sequence[int] = (16,)
    hidden: Sequence[int] = (128,)
    kernel_size: int = 3
    stride: int = 1
    activation: str | Callable[[jax.Array], jax.Array] = "relu"
    layer_norm: bool = False
    weight_init: str = "lecun"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = x.shape[1:]
        if len(shape) not in (2, 3):
            raise InputError(f"CNN needs images, but the observations have shape {shape}; use MLP")
        x = x.reshape(*x.shape[:3], -1)
        for width in self.channels:
            if min(x.shape[1:3]) < self.kernel_size:
                raise InputError(f"images of shape {shape} are too small for this CNN's kernels")
            init = initializer(self.weight_init, None)
            x = self._activate(Conv(width, self.kernel_size, self.stride, init)(x))
        return self._dense_layers(x)


@constructible
class Linear(nn.Module):
    """No hidden layer: outputs are θᵀφ(s), and θ starts at zero.

    `features` maps one observation to φ. Without it, φ is the one-hot vector of a discrete
    observation, or else the flattened observation followed by a constant 1 if `bias` is set.

    With `action_features(obs, action)`, discrete actions share one θ: each one's preference or
    value is θᵀφ(s, a). State values still use φ(s). `policy_weights` is a policy's first θ, flat.
    """

    features: Callable[[jax.Array], jax.Array] | None = None
    bias: bool = True
    action_features: Callable[[jax.Array, jax.Array], jax.Array] | None = None
    policy_weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        for name in ("features", "action_features"):
            checks.optional(checks.function)(name, getattr(self, name))
        if self.policy_weights is not None:
            weights = np.ravel(self.policy_weights).tolist()
            checked = tuple(checks.finite("policy_weights", weight) for weight in weights)
            object.__setattr__(self, "policy_weights", checked)
        super().__post_init__()

    def __call__(self, obs: jax.Array, space: Space) -> jax.Array:
        if self.features is not None:
            return jnp.asarray(jax.vmap(self.features)(obs), jnp.float32).reshape(len(obs), -1)
        x = space.encode(obs).reshape(len(obs), -1)
        needs_constant = self.bias and isinstance(space, Box)
        return jnp.concatenate([x, jnp.ones((len(x), 1), x.dtype)], -1) if needs_constant else x

    @nn.nowrap
    def for_each_action(self, obs: jax.Array, count: int) -> jax.Array:
        """φ(s, a) for `obs [B, ...]` and every action, as `[B, count, D]`."""
        assert self.action_features is not None
        each = jax.vmap(jax.vmap(self.action_features, (None, 0)), (0, None))
        return jnp.asarray(each(obs, jnp.arange(count)), jnp.float32).reshape(len(obs), count, -1)


def _check_network(name: str, value: Any) -> Any:
    if isinstance(value, str):
        torsos = {"mlp": MLP, "cnn": CNN, "linear": Linear}
        return torsos[lookup(name, value, torsos)]()
    if not isinstance(value, nn.Module):
        raise InputError(f"{name} must be MLP(...), CNN(...), Linear() or a flax module instance")
    return value


Torso = Annotated[Any, _check_network]
OptionalTorso = Annotated[Any, checks.optional(_check_network)]

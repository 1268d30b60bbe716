"""Layers with the parameters of flax's, computed in the form that suits the platform."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from pgjax._cpu.layers import affine, convolve, standardize_rows, tanh

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "tanh": tanh,
    "relu": jax.nn.relu,
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}


def initializer(kind: str, gain: float | None) -> nn.initializers.Initializer:
    """LeCun-uniform or orthogonal weights. A hidden layer's gain is None: 1 or √2."""
    if kind == "orthogonal":
        return nn.initializers.orthogonal(2**0.5 if gain is None else gain)
    return nn.initializers.variance_scaling(1 if gain is None else gain**2, "fan_in", "uniform")


class Dense(nn.Module):
    """`[B, inputs] -> [B, features]`, with the parameters of `flax.linen.Dense`."""

    features: int
    kernel_init: nn.initializers.Initializer

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.features), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        return affine(x, kernel, bias)


class LayerNorm(nn.Module):
    """Standardises the last axis (Ba et al. 2016), with the parameters of flax's `LayerNorm`."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)
        return (standardize_rows(x.reshape(-1, x.shape[-1])) * scale + bias).reshape(x.shape)


class Conv(nn.Module):
    """An unpadded square convolution of `[B, H, W, C]`, with the parameters of flax's `Conv`."""

    features: int
    size: int
    stride: int
    kernel_init: nn.initializers.Initializer

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        return convolve(x, kernel, bias, self.stride)

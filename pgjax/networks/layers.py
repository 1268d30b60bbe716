"""Layers with the parameters of flax's, computed in the form that suits the platform."""

import functools
import math
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from pgjax._cpu.layers import affine, column_means, convolve, standardize_rows, tanh
from pgjax.core.keys import Key
from pgjax.core.trees import Tree

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "tanh": tanh,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}


def initializer(kind: str, gain: float | None) -> nn.initializers.Initializer:
    """LeCun-uniform, orthogonal or sparse weights. A hidden layer's gain is None: 1 or √2."""
    if kind == "sparse":
        return functools.partial(_sparse, 1 if gain is None else gain)
    if kind == "orthogonal":
        return nn.initializers.orthogonal(2**0.5 if gain is None else gain)
    return nn.initializers.variance_scaling(1 if gain is None else gain**2, "fan_in", "uniform")


def _sparse(gain: float, key: Key, shape: Sequence[int], dtype: Tree = jnp.float32) -> jax.Array:
    """U(±1 / √inputs) on a tenth of each unit's inputs, or on one (Elsayed et al. 2024)."""
    inputs, (value_key, place_key) = math.prod(shape[:-1]), jax.random.split(key)
    places = jnp.indices((inputs, shape[-1]))[0]
    is_kept = jax.random.permutation(place_key, places, independent=True) < max(1, inputs // 10)
    values = jax.random.uniform(value_key, is_kept.shape, dtype, -1, 1) * gain / inputs**0.5
    return jnp.where(is_kept, values, 0).reshape(shape)


def _rounded_product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """The result is bfloat16 too, so that both products of the gradient are."""
    return (x.astype(jnp.bfloat16) @ kernel.astype(jnp.bfloat16)).astype(jnp.float32)


class Dense(nn.Module):
    """`[B, inputs] -> [B, features]`, with the parameters of `flax.linen.Dense`."""

    features: int
    kernel_init: nn.initializers.Initializer
    bfloat16: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.features), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        return (_rounded_product(x, kernel) + bias) if self.bfloat16 else affine(x, kernel, bias)


class LayerNorm(nn.Module):
    """Standardises the last axis (Ba et al. 2016), with the parameters of flax's `LayerNorm`."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)
        return (standardize_rows(x.reshape(-1, x.shape[-1])) * scale + bias).reshape(x.shape)


class BatchRenorm(nn.Module):
    """Batch renormalisation of `[B, D]` (Ioffe 2017), with the constants of CrossQ.

    In training it is batch normalisation at first. After 100,000 batches it corrects that towards
    the running statistics, by at most a factor of 3 and a shift of 5.
    """

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        width = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, width, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, width, jnp.float32)
        mean = self.variable("batch_stats", "mean", jnp.zeros, width, jnp.float32)
        variance = self.variable("batch_stats", "var", jnp.ones, width, jnp.float32)
        count = self.variable("batch_stats", "count", jnp.zeros, (), jnp.float32)
        usual = jax.lax.rsqrt(variance.value + 1e-3)
        if not train:
            return (x - mean.value) * (usual * scale) + bias
        own_mean = column_means(x)
        own_variance = column_means((x - own_mean) ** 2)
        own, is_warm = jax.lax.rsqrt(own_variance + 1e-3), count.value >= 100_000
        factor = jnp.where(is_warm, jnp.clip(usual / own, 1 / 3, 3), 1)
        shift = jnp.where(is_warm, jnp.clip((own_mean - mean.value) * usual, -5, 5), 0)
        factor, shift = jax.lax.stop_gradient((factor, shift))
        mean.value += 0.01 * (own_mean - mean.value)
        variance.value += 0.01 * (own_variance - variance.value)
        count.value += 1
        return (x - own_mean) * (own * factor * scale) + (shift * scale + bias)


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

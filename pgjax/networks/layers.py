"""Layers, each written in the form that the platform runs fastest. The maths never differs."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from pgjax.ops.kernels import on_cpu

# A minimax fit of tanh(x) / x on [0, 8], as a ratio of polynomials in x², highest power first.
_NUMERATOR = (1.529248808e-08, 2.193914177e-05, 0.003574314323, 0.1344679614, 1.0)
_DENOMINATOR = (8.54770483e-07, 0.0003415720284, 0.02617480756, 0.4678012545, 1.0)

_FEW_INPUTS = 8
_FEW_OUTPUTS = 4
_MANY_ROWS = 64


def _polynomial(coefficients: tuple[float, ...], x: jax.Array) -> Any:
    total: Any = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@jax.custom_jvp
def _rational_tanh(x: jax.Array) -> jax.Array:
    x = jax.lax.clamp(jnp.float32(-8), x, jnp.float32(8))
    return x * _polynomial(_NUMERATOR, x * x) / _polynomial(_DENOMINATOR, x * x)


@_rational_tanh.defjvp
def _rational_tanh_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    y = _rational_tanh(primals[0])
    return y, tangents[0] * (1 - y * y)


def tanh(x: jax.Array) -> jax.Array:
    """tanh to float32 rounding, in fewer operations than XLA's on a CPU."""
    return _rational_tanh(x) if on_cpu() and x.dtype == jnp.float32 else jnp.tanh(x)


ACTIVATIONS = {
    "tanh": tanh,
    "relu": jax.nn.relu,
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}


@jax.custom_jvp
def _affine_of_few(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
    """Written out as a sum, which fuses with the activation that follows."""
    return sum((x[:, index, None] * kernel[index] for index in range(len(kernel))), bias)


@_affine_of_few.defjvp
def _affine_of_few_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (x, kernel, _), (dx, dkernel, dbias) = primals, tangents
    # As one more input, the bias gets its gradient from the kernel's matrix product.
    padded = jnp.concatenate([x, jnp.ones((len(x), 1), x.dtype)], -1)
    change = padded @ jnp.concatenate([dkernel, dbias[None]]) + dx @ kernel
    return _affine_of_few(*primals), change


@jax.custom_jvp
def _narrowing_product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return x @ kernel


@_narrowing_product.defjvp
def _narrowing_product_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (x, kernel), (dx, dkernel) = primals, tangents
    # The kernel's gradient is then (dyᵀx)ᵀ: the matrix library is slow to pack a wide xᵀ.
    return x @ kernel, x @ jax.lax.optimization_barrier(dkernel.T).T + dx @ kernel


def affine(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
    """x @ kernel + bias, for `x [B, inputs]`."""
    inputs, outputs = kernel.shape
    if not on_cpu():
        return x @ kernel + bias
    if outputs <= _FEW_OUTPUTS:
        # XLA inlines matrix-vector products, and fuses their gradients with the layer below.
        return jnp.stack([x @ kernel[:, column] for column in range(outputs)], -1) + bias
    if inputs <= _FEW_INPUTS:
        return _affine_of_few(x, kernel, bias)
    if inputs >= 4 * outputs and len(x) >= _MANY_ROWS:
        return _narrowing_product(x, kernel) + bias
    return x @ kernel + bias


def initializer(kind: str, gain: float | None) -> Any:
    """LeCun-uniform or orthogonal weights. A hidden layer's gain is None: 1 or √2."""
    if kind == "orthogonal":
        return nn.initializers.orthogonal(2**0.5 if gain is None else gain)
    return nn.initializers.variance_scaling(1 if gain is None else gain**2, "fan_in", "uniform")


class Dense(nn.Module):
    """`[B, inputs] -> [B, features]`, with the parameters of `flax.linen.Dense`."""

    features: int
    kernel_init: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.features), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        return affine(x, kernel, bias)


def _row_means(x: jax.Array) -> jax.Array:
    """`[B, D] -> [B, 1]`. On a CPU, a product with a vector is faster than XLA's reduction."""
    if not on_cpu():
        return x.mean(-1, keepdims=True)
    return (x @ jnp.full(x.shape[-1], 1 / x.shape[-1], x.dtype))[:, None]


def _standardized_rows(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    centred = x - _row_means(x)
    scale = jax.lax.rsqrt(_row_means(centred * centred) + 1e-6)
    return centred * scale, scale


@jax.custom_jvp
def _standardize(x: jax.Array) -> jax.Array:
    return _standardized_rows(x)[0]


@_standardize.defjvp
def _standardize_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (y, scale), (dx,) = _standardized_rows(*primals), tangents
    return y, scale * (dx - _row_means(dx) - y * _row_means(y * dx))


class LayerNorm(nn.Module):
    """Standardises the last axis (Ba et al. 2016), with the parameters of flax's `LayerNorm`."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)
        return (_standardize(x.reshape(-1, x.shape[-1])) * scale + bias).reshape(x.shape)


class Conv(nn.Module):
    """An unpadded square convolution of `[B, H, W, C]`, with the parameters of flax's `Conv`."""

    features: int
    size: int
    stride: int
    kernel_init: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        size, stride = self.size, self.stride
        shape = (size, size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        if not on_cpu():
            layout = ("NHWC", "HWIO", "NHWC")
            strides = (stride, stride)
            return bias + jax.lax.conv_general_dilated(
                x, kernel, strides, "VALID", dimension_numbers=layout
            )
        # XLA's CPU convolution is very slow inside a loop; shifted slices and one product are not.
        rows, columns = x.shape[1] - size + 1, x.shape[2] - size + 1
        shifts = [
            x[:, down : down + rows : stride, across : across + columns : stride]
            for down in range(size)
            for across in range(size)
        ]
        patches = jnp.concatenate(shifts, -1)
        out = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, self.features) + bias
        return out.reshape(*patches.shape[:-1], self.features)

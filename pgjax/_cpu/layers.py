"""The arithmetic of layers, in the forms that a CPU runs fastest. The maths never differs."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from pgjax._cpu.kernels import on_cpu
from pgjax.core.trees import Tree

Arrays = Sequence[jax.Array]

# A minimax fit of tanh(x) / x on [0, 8], as a ratio of polynomials in x², highest power first.
_NUMERATOR = (1.529248808e-08, 2.193914177e-05, 0.003574314323, 0.1344679614, 1.0)
_DENOMINATOR = (8.54770483e-07, 0.0003415720284, 0.02617480756, 0.4678012545, 1.0)

_FEW_INPUTS = 8
_FEW_OUTPUTS = 4
_MANY_ROWS = 64
_FEW_TERMS = 64


def _polynomial(coefficients: tuple[float, ...], x: jax.Array) -> jax.Array:
    total = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


@jax.custom_jvp
def _rational_tanh(x: jax.Array) -> jax.Array:
    x = jax.lax.clamp(jnp.float32(-8), x, jnp.float32(8))
    return x * _polynomial(_NUMERATOR, x * x) / _polynomial(_DENOMINATOR, x * x)


@_rational_tanh.defjvp
def _rational_tanh_jvp(primals: Arrays, tangents: Arrays) -> tuple[jax.Array, jax.Array]:
    y = _rational_tanh(primals[0])
    return y, tangents[0] * (1 - y * y)


def tanh(x: jax.Array) -> jax.Array:
    """tanh to float32 rounding, in fewer operations than XLA's on a CPU."""
    return _rational_tanh(x) if on_cpu() and x.dtype == jnp.float32 else jnp.tanh(x)


@jax.custom_jvp
def _affine_of_few(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
    """Written out as a sum, which fuses with the activation that follows."""
    return sum((x[:, index, None] * kernel[index] for index in range(len(kernel))), bias)


@_affine_of_few.defjvp
def _affine_of_few_jvp(primals: Arrays, tangents: Arrays) -> tuple[jax.Array, jax.Array]:
    (x, kernel, _), (dx, dkernel, dbias) = primals, tangents
    # As one more input, the bias gets its gradient from the kernel's matrix product.
    padded = jnp.concatenate([x, jnp.ones((len(x), 1), x.dtype)], -1)
    change = padded @ jnp.concatenate([dkernel, dbias[None]]) + dx @ kernel
    return _affine_of_few(*primals), change


@jax.custom_jvp
def _narrowing_product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return x @ kernel


@_narrowing_product.defjvp
def _narrowing_product_jvp(primals: Arrays, tangents: Arrays) -> tuple[jax.Array, jax.Array]:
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


def _row_means(x: jax.Array) -> jax.Array:
    """`[B, D] -> [B, 1]`. On a CPU, a product with a vector is faster than XLA's reduction."""
    if not on_cpu():
        return x.mean(-1, keepdims=True)
    return (x @ jnp.full(x.shape[-1], 1 / x.shape[-1], x.dtype))[:, None]


def summed(term: Callable[..., Tree], *columns: jax.Array) -> Tree:
    """Σ_j term(*(x[..., j, None] for x in columns)), where a term is a pytree of `[..., N]`.

    On a CPU a short sum is written out, as XLA then uses vector instructions along N.
    """
    count = columns[0].shape[-1]
    if not on_cpu() or count > _FEW_TERMS:
        terms = jax.vmap(term, -1)(*(x[..., None, :] for x in columns))
        return jax.tree.map(lambda x: x.sum(0), terms)
    each = (term(*(x[..., j : j + 1] for x in columns)) for j in range(count))
    return jax.lax.optimization_barrier(jax.tree.map(lambda *x: sum(x[1:], x[0]), *each))


def computed_once(x: jax.Array) -> jax.Array:
    """`x`. On a CPU, XLA would otherwise work an element out again for each of its uses."""
    return jax.lax.optimization_barrier(x) if on_cpu() else x


def column_means(x: jax.Array) -> jax.Array:
    """`[B, D] -> [D]`."""
    return jnp.full(len(x), 1 / len(x), x.dtype) @ x if on_cpu() else x.mean(0)


def _standardized_rows(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    centred = x - _row_means(x)
    scale = jax.lax.rsqrt(_row_means(centred * centred) + 1e-6)
    return centred * scale, scale


@jax.custom_jvp
def _standardize(x: jax.Array) -> jax.Array:
    return _standardized_rows(x)[0]


@_standardize.defjvp
def _standardize_jvp(primals: Arrays, tangents: Arrays) -> tuple[jax.Array, jax.Array]:
    (y, scale), (dx,) = _standardized_rows(*primals), tangents
    return y, scale * (dx - _row_means(dx) - y * _row_means(y * dx))


def standardize_rows(x: jax.Array) -> jax.Array:
    """Each row of `x [B, D]` with mean 0 and variance 1."""
    return _standardize(x) if on_cpu() else _standardized_rows(x)[0]


def _in_blocks(x: jax.Array, side: int, axis: int) -> jax.Array:
    """`[..., H, W, C, ...] -> [..., H / side, W / side, side² C, ...]`, where H is at `axis`."""
    before, (height, width, channels, *after) = x.shape[:axis], x.shape[axis:]
    rows, columns = height // side, width // side
    x = jax.lax.slice(x, [0] * x.ndim, [*before, rows * side, columns * side, channels, *after])
    x = x.reshape(*before, rows, side, columns, side * channels, *after)
    return x.swapaxes(axis + 1, axis + 2).reshape(*before, rows, columns, -1, *after)


def convolve(x: jax.Array, kernel: jax.Array, bias: jax.Array, stride: int) -> jax.Array:
    """The unpadded convolution of `x [B, H, W, C]` with `kernel [K, K, C, F]`."""
    if not on_cpu():
        layout = ("NHWC", "HWIO", "NHWC")
        return bias + jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), "VALID", dimension_numbers=layout
        )
    if stride > 1 and len(kernel) % stride == 0:  # fewer and longer slices
        return convolve(_in_blocks(x, stride, 1), _in_blocks(kernel, stride, 0), bias, 1)
    # XLA's CPU convolution is very slow inside a loop; shifted slices and one product are not.
    size, features = len(kernel), len(bias)
    rows, columns = x.shape[1] - size + 1, x.shape[2] - size + 1
    shifts = [
        x[:, down : down + rows : stride, across : across + columns : stride]
        for down in range(size)
        for across in range(size)
    ]
    patches = jnp.concatenate(shifts, -1)
    out = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, features) + bias
    return out.reshape(*patches.shape[:-1], features)

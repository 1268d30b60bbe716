"""Noisy dense layers (Fortunato et al. 2018), as a change to any network's parameters.

    W + σ_W ⊙ f(ξ) f(ζ)ᵀ,   b + σ_b ⊙ f(ζ),   f(x) = sign(x) √|x|,   ξ, ζ ~ N(0, I)

A dense layer is a matrix named `kernel`, with the `bias` beside it. The σ are learned.
"""

import jax
import jax.numpy as jnp

from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.trees import Params, Scalar

_SPREADS = "weight-noise"


def _named(params: Params) -> dict[str, jax.Array]:
    pairs = jax.tree.leaves_with_path(params)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in pairs}


def with_noisy_layers(params: Params, scale: Scalar) -> Params:
    """`params` with a σ for each dense layer's weights, which starts at `scale` / √inputs."""
    named, spreads = _named(params), {}
    for name, kernel in named.items():
        if name.endswith("kernel") and kernel.ndim == 2:
            for part in {name, name.removesuffix("kernel") + "bias"} & named.keys():
                spreads[part] = jnp.full_like(named[part], scale / len(kernel) ** 0.5)
    if not spreads:
        raise InputError("weight_noise needs a network with dense layers")
    return params | {_SPREADS: spreads}


def perturbed(params: Params, key: Key) -> Params:
    """`params` with one draw of the noise in their layers, if those are noisy."""
    if _SPREADS not in params:
        return params
    named, spreads = _named(params), params[_SPREADS]
    kernels = sorted(name for name in spreads if name.endswith("kernel"))
    noise = jax.random.normal(key, (sum(sum(named[x].shape) for x in kernels),), jnp.float32)
    # Without the barrier XLA draws a number again for each weight that it reaches.
    noise = jax.lax.optimization_barrier(jnp.sign(noise) * jnp.sqrt(jnp.abs(noise)))
    for name in kernels:
        rows, columns = named[name].shape
        inputs, outputs, noise = jnp.split(noise, [rows, rows + columns])
        named[name] += spreads[name] * inputs[:, None] * outputs
        if (bias := name.removesuffix("kernel") + "bias") in spreads:
            named[bias] += spreads[bias] * outputs
    return jax.tree.unflatten(jax.tree.structure(params), named.values())

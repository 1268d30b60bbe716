"""Random keys."""

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core.errors import InputError

Key = jax.Array

THREEFRY = "threefry2x32"

_ROUNDS = ((0xED5AD4BB, 16), (0xAC4C1B51, 15), (0x31848BAB, 16), (0x846CA68B, 15))


def mix[Words: (jax.Array, np.ndarray)](a: Words, b: Words) -> tuple[Words, Words]:
    """Hash two uint32 arrays into two. The second result has been through every round."""
    for multiplier, shift in _ROUNDS:
        a = (a + b) * np.uint32(multiplier)
        a, b = b, a ^ (a >> np.uint32(shift))
    return a, b


def is_key(value: object) -> bool:
    """Whether the value is a typed random key, or an array of them."""
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def kind_of_key(key: Key) -> str:
    """The name of the generator behind a typed key."""
    return str(jax.random.key_impl(key))


def typed_key(key: Key) -> Key:
    """One typed key, from that or from one `jax.random.PRNGKey`. Anything else is refused."""
    if not is_key(key) and getattr(key, "dtype", None) == np.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(key)
    if not is_key(key) or key.shape:
        raise InputError("key must be one random key, such as jax.random.key(0); vmap over several")
    return key


def threefry_key(key: Key) -> Key:
    """A key of JAX's default kind, which `jax.random.poisson` insists on."""
    if kind_of_key(key := typed_key(key)) == THREEFRY:
        return key
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), np.uint32), impl=THREEFRY)

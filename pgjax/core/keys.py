"""The random keys used inside training loops.

On a CPU every call of JAX's default generator is a loop of its own, which costs more than a
step of a small environment. These keys work with `jax.random` like any others, but hash their
counter in a dozen operations that fuse with the code around them. The hash is a bijection of
64 bits: four rounds of add, multiply and xor-shift on two words. It is not cryptographic.
"""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from pgjax.core.errors import InputError

Key = jax.Array

_ROUNDS = ((0xED5AD4BB, 16), (0xAC4C1B51, 15), (0x31848BAB, 16), (0x846CA68B, 15))
# Each use of a key hashes in a domain of its own, so their outputs are unrelated.
_SPLIT, _FOLD, _BITS = 0x243F6A88, 0x85A308D3, 0x13198A2E


def mix(a: Any, b: Any) -> tuple[Any, Any]:
    """Hash two uint32 arrays into two. The second result has been through every round."""
    for multiplier, shift in _ROUNDS:
        a = (a + b) * np.uint32(multiplier)
        a, b = b, a ^ (a >> np.uint32(shift))
    return a, b


def _hash(words: Any, counter: Any, domain: int) -> tuple[Any, Any]:
    # The odd multiplier spreads neighbouring counters over the whole word.
    return mix(words[0] ^ (counter * np.uint32(0x9E3779B1)), words[1] ^ np.uint32(domain))


def _counters(shape: tuple[int, ...]) -> jax.Array:
    return jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _pair(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.stack([a, b], axis=-1)


def _split(words: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return _pair(*_hash(words, _counters(shape), _SPLIT))


def _fold_in(words: jax.Array, data: jax.Array) -> jax.Array:
    return _pair(*_hash(words, jnp.asarray(data, np.uint32), _FOLD))


def _bits(words: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    low, high = _hash(words, _counters(shape), _BITS)
    if width == 64:
        return high.astype(np.uint64) << np.uint64(32) | low.astype(np.uint64)
    return high.astype(f"uint{width}")


def _seed(seed: jax.Array) -> jax.Array:
    return _fold_in(jnp.zeros(2, np.uint32), seed.astype(np.uint32))


@dataclasses.dataclass(frozen=True)
class _Jitted:
    """A function that is traced once for each shape and, unlike `jax.jit`'s, can be pickled."""

    function: Callable[..., jax.Array]
    static: tuple[int, ...] = ()

    def __call__(self, *args: Any) -> jax.Array:
        return _jit(self.function, self.static)(*args)


@functools.cache
def _jit(function: Callable[..., jax.Array], static: tuple[int, ...]) -> Callable[..., jax.Array]:
    return jax.jit(function, static_argnums=static)


FAST = "pgjax"
"""The name of these keys, as in `jax.random.key(0, impl=FAST)`."""

_implementation = define_prng_impl(
    key_shape=(2,),
    seed=_Jitted(_seed),
    split=_Jitted(_split, (1,)),
    random_bits=_Jitted(_bits, (1, 2)),
    fold_in=_Jitted(_fold_in),
    name=FAST,
    tag=FAST,
)._impl  # type: ignore[attr-defined]
# Orbax restores a key by its kind's name, and JAX has no public way to register one.
sys.modules[type(_implementation).__module__].prngs[FAST] = _implementation


def generator_trace() -> Any:
    """The generator as a jaxpr. In a program's own trace it is only a name."""

    def uses(words: jax.Array) -> Any:
        impl = _implementation
        return (
            impl.split(words, (2,)),
            impl.fold_in(words, words[0]),
            impl.random_bits(words, 32, ()),
        )

    return jax.make_jaxpr(uses)(np.zeros(2, np.uint32))


def is_key(value: Any) -> bool:
    """Whether the value is a typed random key, or an array of them."""
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def check_key(key: Any) -> None:
    """Refuse anything but one typed key or one `jax.random.PRNGKey`."""
    if getattr(key, "shape", None) != (() if is_key(key) else (2,)):
        raise InputError("key must be one random key, such as jax.random.key(0); vmap over several")


def fast_key(key: Key) -> Key:
    """Derive a fast key from any key."""
    check_key(key)
    if is_key(key) and jax.random.key_impl(key) == FAST:
        return key
    words = jnp.zeros(2, np.uint32)
    for word in jax.random.key_data(key):
        words = _fold_in(words, word)
    return jax.random.wrap_key_data(words, impl=FAST)


def seed_words(seeds: np.ndarray) -> np.ndarray:
    """The data `[N, 2]` of `fast_key(jax.random.key(seed))` for each seed, computed on the host."""
    words: Any = np.zeros((2, len(seeds)), np.uint32)
    for word in (words[0], seeds.astype(np.uint32)):
        words = _hash(words, word, _FOLD)
    return np.stack(words, -1)


def threefry_key(key: Key) -> Key:
    """Derive a key of JAX's default kind, which `jax.random.poisson` insists on."""
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), np.uint32), impl="threefry2x32")

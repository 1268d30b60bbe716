"""The random keys used inside training loops on a CPU.

On a CPU every call of JAX's default generator is a loop of its own, which costs more than a
step of a small environment. These keys work with `jax.random` like any others, but hash their
counter in a dozen operations that fuse with the code around them. The hash is a bijection of
64 bits: four rounds of add, multiply and xor-shift on two words. It is not cryptographic.
"""

import contextlib
import dataclasses
import functools
import math
import os
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr
from jax.extend.random import define_prng_impl

from pgjax.core.errors import lookup
from pgjax.core.keys import THREEFRY, Key, kind_of_key, mix, typed_key

# Each use of a key hashes in a domain of its own, so their outputs are unrelated.
_SPLIT, _FOLD, _BITS = 0x243F6A88, 0x85A308D3, 0x13198A2E


def _hash[Words: (jax.Array, np.ndarray)](
    words: Words, counter: Words, domain: int
) -> tuple[Words, Words]:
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

    def __call__(self, *args: object) -> jax.Array:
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


_asked = lookup("PGJAX_KEYS value", os.environ.get("PGJAX_KEYS") or FAST, (FAST, "jax"))
chosen_kind = jax.make_user_context(THREEFRY if _asked == "jax" else None)
"""`with chosen_kind(name):` settles the generator of the runs that start inside."""


def jax_keys() -> contextlib.AbstractContextManager[None]:
    """A context in which runs start on JAX's own random generator, as under `PGJAX_KEYS=jax`.

    >>> with pg.jax_keys():
    ...     state = pg.QLearning().init(jax.random.key(0), pg.make("four-by-three"))
    >>> jax.random.key_impl(state.key)
    'threefry2x32'
    """
    return chosen_kind(jax.default_prng_impl.value)


def default_kind() -> str:
    """The generator of a run that starts from `jax.random.key(seed)`."""
    usual = jax.default_prng_impl.value
    is_slow = usual == THREEFRY and jax.default_backend() == "cpu"
    return chosen_kind.value or (FAST if is_slow else usual)


def kind_for(key: Key, kind: str | None = None) -> str:
    """The generator that takes over from the user's key where runs are of this `kind`.

    Only JAX's default kind is ever exchanged: any other was asked for.
    """
    own = kind_of_key(typed_key(key))
    return FAST if own == THREEFRY and (kind or default_kind()) == FAST else own


def run_key(key: Key, kind: str | None = None) -> Key:
    """The key that such a run takes in place of the user's."""
    if kind_for(key := typed_key(key), kind) == kind_of_key(key):
        return key
    words = jnp.zeros(2, np.uint32)
    for word in jax.random.key_data(key):
        words = _fold_in(words, word)
    return jax.random.wrap_key_data(words, impl=FAST)


def seed_words(seeds: np.ndarray, kind: str) -> np.ndarray:
    """The data `[N, ...]` of the key that a run of this kind takes for `jax.random.key(seed)`."""
    if kind != FAST:
        return np.asarray(
            jax.random.key_data(jax.vmap(lambda x: jax.random.key(x, impl=kind))(seeds))
        )
    words = np.zeros((2, len(seeds)), np.uint32)
    for word in (words[0], seeds.astype(np.uint32)):
        words = np.stack(_hash(words, word, _FOLD))
    return words.T


def generator_trace() -> Jaxpr:
    """The generator as a jaxpr. In a program's own trace it is only a name."""

    def uses(words: jax.Array) -> tuple[jax.Array, ...]:
        return _split(words, (2,)), _fold_in(words, words[0]), _bits(words, 32, ())

    return jax.make_jaxpr(uses)(np.zeros(2, np.uint32))

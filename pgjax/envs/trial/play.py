"""Playing an environment with random and extreme actions, in blocks of steps."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax._cpu.keys import FAST
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.spaces import Box, Leaf
from pgjax.core.trees import Tree, leading
from pgjax.envs.trial.blame import blamed
from pgjax.envs.trial.probe import Probe

LANES, BLOCK = 16, 32
# These lanes keep one action throughout, which leads to a world's edges sooner than chance does.
_STEADY = 6


class Block(NamedTuple):
    """`[BLOCK, LANES, ...]` steps. Observations are lists, with an array for each part."""

    before: list[np.ndarray]
    obs: list[np.ndarray]
    next_obs: list[np.ndarray]
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    age: np.ndarray
    """The step's number in its episode, from 1."""

    @property
    def done(self) -> np.ndarray:
        return (self.terminated != 0) | (self.truncated != 0)


class Player:
    """The programs that play environments of one structure, whatever their parameters."""

    def __init__(self, probe: Probe) -> None:
        kind, self._space = type(probe), probe.env.spec.action

        def begin(env: Env, words: jax.Array) -> Tree:
            obs, state = jax.vmap(kind(env).reset)(jax.random.wrap_key_data(words, impl=FAST))
            return obs, state, jnp.zeros(LANES, np.int32)

        def advance(env: Env, carry: Tree, words: jax.Array, actions: jax.Array) -> Tree:
            def one(carry: Tree, inputs: Tree) -> tuple[Tree, Block]:
                before, state, age = carry
                action = _permitted(kind(env), before, *inputs) if env.spec.has_mask else inputs[1]
                step = jax.vmap(kind(env).step)(inputs[0], state, action)
                row: Tree = step.obs, step.next_obs, step.reward, step.terminated, step.truncated
                block = Block._make((before, *row, age + 1))
                return (step.obs, step.state, jnp.where(block.done, 0, age + 1)), block

            return jax.lax.scan(one, carry, (jax.random.wrap_key_data(words, impl=FAST), actions))

        rng = np.random.default_rng(0)
        with blamed(probe.culprit("reset")):
            first = jax.jit(begin).trace(probe.env, _words(rng, LANES))
        with blamed(probe.culprit("step")):
            inputs = _words(rng, BLOCK, LANES), _actions(rng, self._space)
            later = jax.jit(advance).trace(probe.env, first.out_info, *inputs)
        self._traced: Any = first, later
        self._compiled: list[Any] = []

    def play(self, probe: Probe, env: Env, steps: int) -> Iterator[Block]:
        """At least `steps` steps in each lane; the same ones at every call."""
        rng = np.random.default_rng(0)
        with blamed(probe.culprit("reset")):
            # Compiled ahead of time, so that they also run when `make` is called under `jit`.
            self._compiled = self._compiled or [x.lower().compile() for x in self._traced]
            carry = jax.block_until_ready(self._compiled[0](env, _words(rng, LANES)))
        for _ in range(-(-steps // BLOCK)):
            with blamed(probe.culprit("step")):
                inputs = _words(rng, BLOCK, LANES), _actions(rng, self._space)
                carry, block = self._compiled[1](env, carry, *inputs)
                block = jax.tree.map(np.asarray, block)
            yield block


def _permitted(probe: Probe, obs: list[jax.Array], keys: Key, action: jax.Array) -> jax.Array:
    """`action` where the mask allows it, and otherwise a random one that it allows."""
    spec, mask = probe.env.spec, probe.mask_in(obs)
    drawn = [
        jax.random.categorical(jax.random.fold_in(keys[0], place), jnp.log(1.0 * allowed))
        for place, allowed in enumerate(spec.allowed_options(mask))
    ]
    other = jnp.stack(drawn, -1) if spec.masks_each_choice else spec.choices.member(drawn[0])
    return jnp.where(leading(spec.permits(mask, action), action), action, other).astype(
        action.dtype
    )


def _words(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def _actions(rng: np.random.Generator, space: Leaf) -> np.ndarray:
    """Legal actions `[BLOCK, LANES, ...]`."""
    shares = rng.random((BLOCK, LANES, *space.shape))
    shares[:, :_STEADY] = np.linspace(0, 1, _STEADY).reshape(-1, *[1] * len(space.shape))
    if not isinstance(space, Box):
        sizes = np.array(getattr(space, "sizes", space.n))
        return np.minimum(shares * sizes, sizes - 1).astype(space.dtype)
    centre, radius = space.centre_and_radius
    return np.clip(centre + radius * (2 * shares - 1), *space.bounds).astype(space.dtype)

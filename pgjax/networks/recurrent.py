"""A gated recurrent unit on top of a torso."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spec import Space
from pgjax.networks.heads import Network, has_action_features
from pgjax.networks.layers import affine, initializer, tanh


class GRU(NamedTuple):
    """Observations and a memory h `[B, size]` to the next memory (Cho et al. 2014).

        r = σ(W_r x + U_r h),  z = σ(W_z x + U_z h),  h′ = z h + (1 − z) tanh(W x + r · U h),

    where x is the torso's output and every product has a bias.
    """

    torso: Any
    space: Space
    size: int

    @property
    def _inputs(self) -> Network:
        return Network(self.torso, self.space, 3 * self.size)

    def init(self, key: Key) -> dict[str, Any]:
        """Fresh parameters."""
        if has_action_features(self.torso):
            raise InputError("a recurrent network cannot use action_features; use features")
        input_key, memory_key = jax.random.split(key)
        shape = (self.size, 3 * self.size)
        return {
            "inputs": self._inputs.init(input_key),
            "kernel": initializer("lecun", None)(memory_key, shape, jnp.float32),
            "bias": jnp.zeros(3 * self.size, jnp.float32),
        }

    def __call__(self, params: dict[str, Any], obs: jax.Array, memory: jax.Array) -> jax.Array:
        """One step, for any leading axes."""
        inputs = self._inputs(params["inputs"], obs).reshape(-1, 3 * self.size)
        return self._cell(params, inputs, memory.reshape(-1, self.size)).reshape(memory.shape)

    def unroll(
        self, params: dict[str, Any], obs: jax.Array, done: jax.Array, memory: jax.Array
    ) -> jax.Array:
        """The memory `[T, B, size]` after each of `obs [T, B, ...]`, wiped after each `done`."""

        def step(memory: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
            memory = self._cell(params, now[0], memory)
            return jnp.where(now[1][:, None], 0, memory), memory

        # The torso needs no memory, so it takes all the steps in one product.
        return jax.lax.scan(step, memory, (self._inputs(params["inputs"], obs), done))[1]

    def _cell(self, params: dict[str, Any], inputs: jax.Array, memory: jax.Array) -> jax.Array:
        seen = jnp.split(inputs, 3, -1)
        kept = jnp.split(affine(memory, params["kernel"], params["bias"]), 3, -1)
        reset, hold = jax.nn.sigmoid(seen[0] + kept[0]), jax.nn.sigmoid(seen[1] + kept[1])
        return hold * memory + (1 - hold) * tanh(seen[2] + reset * kept[2])

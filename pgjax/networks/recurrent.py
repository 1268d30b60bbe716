"""A gated recurrent unit on top of a torso."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spec import Space
from pgjax.networks.heads import Network, has_action_features
from pgjax.networks.layers import affine, initializer, tanh
from pgjax.ops.kernels import call_fused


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
        flat = memory.reshape(-1, self.size)
        kept = affine(flat, params["kernel"], params["bias"])
        return _gates(inputs, kept, flat).reshape(memory.shape)

    def unroll(
        self, params: dict[str, Any], obs: jax.Array, done: jax.Array, memory: jax.Array
    ) -> jax.Array:
        """The memory `[T, B, size]` after each of `obs [T, B, ...]`, wiped after each `done`."""
        # The torso needs no memory, so it takes all the steps in one product.
        inputs = self._inputs(params["inputs"], obs)
        return _unroll(params["kernel"], params["bias"], inputs, done[..., None], memory)


def _gates(inputs: jax.Array, kept: jax.Array, memory: jax.Array) -> jax.Array:
    """h′, given the three products W x and the three U h."""
    seen, old = jnp.split(inputs, 3, -1), jnp.split(kept, 3, -1)
    reset, hold = jax.nn.sigmoid(seen[0] + old[0]), jax.nn.sigmoid(seen[1] + old[1])
    return hold * memory + (1 - hold) * tanh(seen[2] + reset * old[2])


@jax.custom_vjp
def _unroll(kernel: Any, bias: Any, inputs: Any, done: Any, first: Any) -> jax.Array:
    def step(memory: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
        memory = _gates(now[0], memory @ kernel + bias, memory)
        return jnp.where(now[1], 0, memory), memory

    return call_fused(lambda: jax.lax.scan(step, first, (inputs, done))[1])


def _unroll_forward(*arguments: Any) -> tuple[jax.Array, Any]:
    memories = _unroll(*arguments)
    return memories, (*arguments, memories)


def _unroll_backward(saved: Any, slopes: jax.Array) -> tuple[Any, ...]:
    """Backpropagation through time, with only the memory's own gradient inside the loop.

    The kernel's is then one matrix product, where automatic differentiation takes one a step.
    """
    kernel, bias, inputs, done, first, memories = saved
    before = jnp.concatenate([first[None], jnp.where(done, 0, memories)[:-1]])
    transposed = kernel.T

    def back(later: jax.Array, now: Any) -> tuple[jax.Array, Any]:
        *gated, ended, slope = now
        d_inputs, d_kept, direct = jax.vjp(_gates, *gated)[1](slope + jnp.where(ended, 0, later))
        return direct + d_kept @ transposed, (d_inputs, d_kept)

    rows = inputs, before @ kernel + bias, before, done, slopes
    d_first, (d_inputs, d_kept) = call_fused(
        lambda: jax.lax.scan(back, jnp.zeros_like(first), rows, reverse=True)
    )
    d_kernel = jnp.tensordot(before, d_kept, ((0, 1), (0, 1)))
    return d_kernel, d_kept.sum((0, 1)), d_inputs, None, d_first


_unroll.defvjp(_unroll_forward, _unroll_backward)

"""Torsos with a memory: a feed-forward torso, and then a recurrent cell.

A memory is one vector, which is zero at the start of an episode.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from pgjax._cpu.kernels import call_fused
from pgjax._cpu.layers import affine, tanh
from pgjax.core import checks
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.text import constructible
from pgjax.core.trees import Params, Tree
from pgjax.networks.layers import initializer
from pgjax.networks.torsos import MLP

_USUAL_TORSO = MLP((64,))

Gates = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
"""The next memory, from the input's products W x, the output's products U h, and the memory."""


class Unrolled(NamedTuple):
    """In place of a memory: the observations are `[T, B, ...]`, in the order of time."""

    first: jax.Array
    """The memory `[B, M]` before the first step."""
    ends: jax.Array
    """`[T, B]`. The memory is wiped after these steps."""


class Cell:
    """What a network needs of a torso with a memory. Its methods take the features of `torso`."""

    torso: Any

    @property
    def memory_size(self) -> int:
        """M."""
        raise NotImplementedError

    @property
    def input_size(self) -> int | None:
        """The width to which a dense layer must bring the torso's features, if any."""
        return None

    def init(self, key: Key, inputs: jax.Array) -> Params:
        """Fresh parameters, as a dict."""
        raise NotImplementedError

    def step(
        self, params: Params, inputs: jax.Array, memory: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The output and the next memory, for `inputs [B, D]` and `memory [B, M]`."""
        raise NotImplementedError

    def unroll(
        self, params: Params, inputs: jax.Array, memory: Unrolled
    ) -> tuple[jax.Array, jax.Array]:
        """The output and the memory after each of `inputs [T, B, D]`."""

        def step(memory: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, Tree]:
            output, memory = self.step(params, now[0], memory)
            return jnp.where(now[1][:, None], 0, memory), (output, memory)

        return jax.lax.scan(step, memory.first, (inputs, memory.ends))[1]


@dataclasses.dataclass(frozen=True)
class _Gated(Cell):
    size: int = 32
    """The number of units."""
    torso: Any = _USUAL_TORSO
    """The feed-forward network before the cell."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", checks.size("size", self.size))

    @staticmethod
    def gates(inputs: jax.Array, kept: jax.Array, memory: jax.Array) -> jax.Array:
        raise NotImplementedError

    def init(self, key: Key, inputs: jax.Array) -> Params:
        width = inputs.shape[-1]
        kernel = initializer("lecun", None)(key, (self.size, width), jnp.float32)
        return {"kernel": kernel, "bias": jnp.zeros(width, jnp.float32)}

    def step(
        self, params: Params, inputs: jax.Array, memory: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        kept = affine(memory[:, : self.size], params["kernel"], params["bias"])
        memory = self.gates(inputs, kept, memory)
        return memory[:, : self.size], memory

    def unroll(
        self, params: Params, inputs: jax.Array, memory: Unrolled
    ) -> tuple[jax.Array, jax.Array]:
        weights, ends = (params["kernel"], params["bias"]), memory.ends[..., None]
        memories = _unroll(self.gates, *weights, inputs, ends, memory.first)
        return memories[..., : self.size], memories


@constructible
@dataclasses.dataclass(frozen=True)
class GRU(_Gated):
    """A gated recurrent unit (Cho et al. 2014) on the features x of `torso`.

        r = σ(W_r x + U_r h),  z = σ(W_z x + U_z h),  h′ = z h + (1 − z) tanh(W x + r · U h)

    Every product has a bias.
    """

    @property
    def memory_size(self) -> int:
        return self.size

    @property
    def input_size(self) -> int:
        return 3 * self.size

    @staticmethod
    def gates(inputs: jax.Array, kept: jax.Array, memory: jax.Array) -> jax.Array:
        seen, old = jnp.split(inputs, 3, -1), jnp.split(kept, 3, -1)
        reset, hold = jax.nn.sigmoid(seen[0] + old[0]), jax.nn.sigmoid(seen[1] + old[1])
        return hold * memory + (1 - hold) * tanh(seen[2] + reset * old[2])


@constructible
@dataclasses.dataclass(frozen=True)
class LSTM(_Gated):
    """A long short-term memory (Hochreiter and Schmidhuber 1997) on the features x of `torso`.

        i, f, g, o = W x + U h + b,   c′ = σ(f) c + σ(i) tanh(g),   h′ = σ(o) tanh(c′)

    The memory is h and then c.
    """

    @property
    def memory_size(self) -> int:
        return 2 * self.size

    @property
    def input_size(self) -> int:
        return 4 * self.size

    @staticmethod
    def gates(inputs: jax.Array, kept: jax.Array, memory: jax.Array) -> jax.Array:
        write, hold, content, show = jnp.split(inputs + kept, 4, -1)
        cell = jnp.split(memory, 2, -1)[1]
        cell = jax.nn.sigmoid(hold) * cell + jax.nn.sigmoid(write) * tanh(content)
        return jnp.concatenate([jax.nn.sigmoid(show) * tanh(cell), cell], -1)


@constructible
@dataclasses.dataclass(frozen=True)
class Recurrent(Cell):
    """Any linen cell, such as `nn.MGUCell(32)`, on the features of `torso`."""

    cell: nn.RNNCellBase
    """Its carry starts at zero."""
    torso: Any = _USUAL_TORSO
    """The feed-forward network before the cell."""

    def __post_init__(self) -> None:
        if not isinstance(self.cell, nn.RNNCellBase):
            raise InputError(f"cell must be a flax.linen.RNNCellBase, not {self.cell!r}")

    def _blank(self) -> Tree:
        shapes = jax.eval_shape(lambda: self.cell.initialize_carry(jax.random.key(0), (1,)))
        return jax.tree.map(jnp.zeros_like, shapes)

    @property
    def memory_size(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self._blank()))

    def init(self, key: Key, inputs: jax.Array) -> Params:
        return {"cell": self.cell.init(key, self._blank(), inputs[0])["params"]}

    def step(
        self, params: Params, inputs: jax.Array, memory: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        carry = jax.vmap(ravel_pytree(self._blank())[1])(memory)
        outcome: Tree = self.cell.apply({"params": params["cell"]}, carry, inputs)
        carry, output = outcome
        return output, jax.vmap(lambda one: ravel_pytree(one)[0])(carry)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _unroll(gates: Gates, *arguments: jax.Array) -> jax.Array:
    kernel, bias, inputs, done, first = arguments

    def step(memory: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        memory = gates(now[0], memory[:, : len(kernel)] @ kernel + bias, memory)
        return jnp.where(now[1], 0, memory), memory

    return call_fused(lambda: jax.lax.scan(step, first, (inputs, done))[1])


def _unroll_forward(gates: Gates, *arguments: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    memories = _unroll(gates, *arguments)
    return memories, (*arguments, memories)


def _unroll_backward(
    gates: Gates, saved: tuple[jax.Array, ...], slopes: jax.Array
) -> tuple[jax.Array | None, ...]:
    """Backpropagation through time, with only the memory's own gradient inside the loop.

    The kernel's is then one matrix product, where automatic differentiation takes one a step.
    """
    kernel, bias, inputs, done, first, memories = saved
    before = jnp.concatenate([first[None], jnp.where(done, 0, memories)[:-1]])
    outputs, transposed = before[..., : len(kernel)], kernel.T

    def back(later: jax.Array, now: tuple[jax.Array, ...]) -> tuple[jax.Array, Tree]:
        *gated, ended, slope = now
        d_inputs, d_kept, direct = jax.vjp(gates, *gated)[1](slope + jnp.where(ended, 0, later))
        beyond = (0, 0), (0, first.shape[-1] - len(kernel))
        return direct + jnp.pad(d_kept @ transposed, beyond), (d_inputs, d_kept)

    rows = inputs, outputs @ kernel + bias, before, done, slopes
    d_first, (d_inputs, d_kept) = call_fused(
        lambda: jax.lax.scan(back, jnp.zeros_like(first), rows, reverse=True)
    )
    d_kernel = jnp.tensordot(outputs, d_kept, ((0, 1), (0, 1)))
    return d_kernel, d_kept.sum((0, 1)), d_inputs, None, d_first


_unroll.defvjp(_unroll_forward, _unroll_backward)

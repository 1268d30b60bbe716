"""Resetting only the environments whose episode has ended, where a reset is dear."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.trees import Tree, flattened

# An accelerator resets this share of a batch in the time of one environment.
_SHARE = 16


def restarted(env: Env, key: Key, done: jax.Array, going: Tree) -> Tree:
    """`env.reset(key)` if `done`, and otherwise `going`. No gradient passes.

    Under `vmap`, a `cond` would reset every environment at every step.
    """
    rows = jax.tree.map(lambda x: jnp.asarray(x)[None], (env, key, done, going))
    return jax.tree.map(lambda x: x[0], _restarted(*jax.lax.stop_gradient(rows)))


@jax.jit
def _reset(env: Env, key: Key) -> Tree:
    return env.reset(key)


@jax.custom_batching.custom_vmap
def _restarted(envs: Env, keys: Key, done: jax.Array, going: Tree) -> Tree:
    count = len(done)
    width = 1 if jax.default_backend() == "cpu" else -(-count // _SHARE)

    def restart_some(loop: tuple[jax.Array, Tree]) -> tuple[jax.Array, Tree]:
        left, later = loop
        if width == 1:
            rows, reset = jnp.argmax(left).astype(np.int32), _reset
        else:
            rows, reset = jnp.nonzero(left, size=width, fill_value=count)[0], jax.vmap(_reset)
        fresh = reset(*jax.tree.map(lambda x: x[rows], (envs, keys)))
        return jax.tree.map(
            lambda old, new: old.at[rows].set(new, mode="drop"), (left, later), (False, fresh)
        )

    return jax.lax.while_loop(lambda loop: loop[0].any(), restart_some, (done, going))[1]


@_restarted.def_vmap
def _as_one_batch(size: int, batched: Sequence[Tree], *inputs: Tree) -> tuple[Tree, Tree]:
    def widened(x: jax.Array, is_batched: bool) -> jax.Array:
        return x if is_batched else jnp.broadcast_to(x, (size, *x.shape))

    inputs = jax.tree.map(widened, inputs, tuple(batched))
    later = _restarted(*flattened(inputs))
    later = jax.tree.map(lambda x, like: x.reshape(like.shape), later, inputs[-1])
    return later, jax.tree.map(lambda _: True, later)

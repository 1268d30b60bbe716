"""Whole episodes, played side by side until the last one ends."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.state import Finished, Running
from pgjax.core.transition import Transition
from pgjax.experience.rollout import Actor, act_once, begin
from pgjax.ops.control import in_any_run

_BLOCK_STEPS = 32


class Episodes(NamedTuple):
    """Each episode's return and length `[N]` and, if recorded, its steps."""

    returns: jax.Array
    lengths: jax.Array
    batch: Any
    """`[max_steps, N]`; after an episode's end `valid` is false and the rest is zero."""

    @property
    def finished(self) -> Finished:
        return Finished.of(self.lengths > 0, self.returns, self.lengths)


def play(
    env: Env,
    actor: Actor,
    keys: Key,
    memory: Any = None,
    greedy: bool = False,
    record: bool = False,
) -> Episodes:
    """Play one fresh episode for each of `keys [N]`. Equal keys give equal starts and dynamics."""
    max_steps, count = env.spec.max_steps, len(keys)
    fold_in = jax.vmap(jax.random.fold_in, (0, None))
    reset_keys, step_keys, action_keys = (fold_in(keys, use) for use in range(3))
    actions_key = action_keys[0]

    @jax.jit  # traced once, for both the shapes and the loop
    def advance(running: Running, t: jax.Array, alive: jax.Array) -> tuple[Running, Transition]:
        env_keys = fold_in(step_keys, t)
        action_key = jax.random.fold_in(actions_key, t)
        running, step, _ = act_once(env, actor, running, action_key, env_keys, greedy)
        at_limit = (t == max_steps - 1) & ~step.terminated
        step = step.replace(truncated=step.truncated | at_limit, valid=alive)

        def blanked(x: jax.Array) -> jax.Array:
            return jnp.where(alive.reshape(-1, *[1] * (x.ndim - 1)), x, jnp.zeros_like(x))

        return running, jax.tree.map(blanked, step)

    def one_step(carry: Any) -> Any:
        running, t, alive, (returns, lengths, batch) = carry
        running, step = advance(running, t, alive)
        if record:
            batch = jax.tree.map(lambda rows, row: rows.at[t].set(row), batch, step)
        episodes = Episodes(returns + step.reward, lengths + alive, batch)
        return running, t + 1, alive & ~step.done, episodes

    running = begin(env, reset_keys, memory)
    start = (running, jnp.int32(0), jnp.ones(count, bool))
    batch = None
    if record:
        row = jax.eval_shape(advance, *start)[1]
        batch = jax.tree.map(lambda x: jnp.zeros((max_steps, *x.shape), x.dtype), row)
    empty = Episodes(running.returns, running.lengths, batch)
    return jax.lax.while_loop(lambda carry: in_any_run(carry[2].any()), one_step, (*start, empty))[
        3
    ]


def sum_over_valid(function: Callable[[Any, jax.Array], Any], rows: Any, valid: jax.Array) -> Any:
    """Add up `function(block, mask)` over blocks of `rows [T, N, ...]`, flattened to `[B, ...]`.

    Blocks after the longest episode are skipped, so the cost follows the steps that were taken
    and not the time limit. `function` must ignore the samples whose mask is false.
    """
    length = len(valid)
    size = min(_BLOCK_STEPS, length)
    used = jnp.where(valid.any(1), jnp.arange(1, length + 1), 0).max()

    @jax.jit
    def block_total(index: jax.Array) -> Any:
        # The last block steps back to fit, and masks what the one before it has covered.
        first = jnp.minimum(index * size, length - size)
        block, mask = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, first, size), (rows, valid)
        )
        mask &= (first + jnp.arange(size) >= index * size)[:, None]
        return function(*jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (block, mask)))

    def add_block(index: jax.Array, total: Any) -> Any:
        return jax.tree.map(jnp.add, total, block_total(index))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(block_total, jnp.int32(0)))
    return jax.lax.fori_loop(jnp.int32(0), (used + size - 1) // size, add_block, zeros)

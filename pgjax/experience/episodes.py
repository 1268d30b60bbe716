"""Whole episodes, played side by side until the last one ends."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax._cpu.kernels import call_fused
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.state import Finished, Running
from pgjax.core.transition import Transition, info_totals
from pgjax.core.trees import Scalar, Tree, flattened, where_rows
from pgjax.experience.rollout import Actor, act_once, begin
from pgjax.ops.control import in_any_run, repeat, while_loop
from pgjax.ops.returns import discounted_sum

_BLOCK_STEPS = 32


class Episodes(NamedTuple):
    """Each episode's return and length `[N]` and, if recorded, its steps."""

    returns: jax.Array
    lengths: jax.Array
    info: dict[str, jax.Array]
    """The `info_totals` of all their steps."""
    batch: Tree
    """`[max_steps, N]`; after an episode's end `valid` is false and the rest is zero."""

    @property
    def finished(self) -> Finished:
        return Finished.of(self.lengths > 0, self.returns, self.lengths)


def play(
    env: Env,
    actor: Actor,
    keys: Key,
    memory: Tree = None,
    greedy: bool = False,
    record: bool = False,
) -> Episodes:
    """Play one fresh episode for each of `keys [N]`. Equal keys give equal starts and dynamics."""
    env, max_steps, count = env.for_one_episode(), env.spec.max_steps, len(keys)
    fold_in = jax.vmap(jax.random.fold_in, (0, None))
    reset_keys, step_keys, action_keys = (fold_in(keys, use) for use in range(3))
    actions_key = action_keys[0]

    @jax.jit  # traced once, for both the shapes and the loop
    def advance(running: Running, t: jax.Array, alive: jax.Array) -> Tree:
        env_keys = fold_in(step_keys, t)
        action_key = jax.random.fold_in(actions_key, t)
        running, step, earned = act_once(env, actor, running, action_key, env_keys, greedy)
        at_limit = (t == max_steps - 1) & ~step.terminated
        step = step.replace(truncated=step.truncated | at_limit, valid=alive)
        return running, where_rows(alive, step), earned

    def one_step(carry: Tree) -> Tree:
        running, t, alive, (returns, lengths, info, batch) = carry
        running, step, earned = advance(running, t, alive)
        if record:
            batch = jax.tree.map(lambda rows, row: rows.at[t].set(row), batch, step)
        info = jax.tree.map(jnp.add, info, info_totals(step))
        episodes = Episodes(jnp.where(alive, earned, returns), lengths + alive, info, batch)
        return running, t + 1, alive & ~step.done, episodes

    running = begin(env, reset_keys, memory)
    start = (running, jnp.int32(0), jnp.ones(count, bool))
    batch, row = None, jax.eval_shape(advance, *start)[1]
    info = jax.tree.map(jnp.zeros_like, jax.eval_shape(info_totals, row))
    if record:
        batch = jax.tree.map(lambda x: jnp.zeros((max_steps, *x.shape), x.dtype), row)
    first = *start, Episodes(running.returns, running.lengths, info, batch)

    def unfinished(carry: Tree) -> jax.Array:
        return in_any_run(carry[2].any())

    return call_fused(lambda: while_loop(unfinished, one_step, first, max_steps)[3])


def fold_over_valid[Carry](
    function: Callable[[Carry, Tree, jax.Array, jax.Array], Carry],
    carry: Carry,
    rows: Tree,
    valid: jax.Array,
    size: int = _BLOCK_STEPS,
    reverse: bool = False,
) -> Carry:
    """Fold `function(carry, block, mask, first row)` over blocks `[size, N, ...]` of `rows`.

    Blocks after the longest episode are skipped, so the cost follows the steps that were taken
    and not the time limit. `function` must ignore the samples whose mask is false.
    """
    length = len(valid)
    size = min(size, length)
    used = jnp.where(valid.any(1), jnp.arange(1, length + 1), 0).max()
    count = (used + size - 1) // size

    def visit(index: jax.Array, carry: Carry) -> Carry:
        index = count - 1 - index if reverse else index
        # The last block steps back to fit, and masks what the one before it has covered.
        first = jnp.minimum(index * size, length - size)
        block, mask = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, first, size), (rows, valid)
        )
        mask &= (first + jnp.arange(size) >= index * size)[:, None]
        return function(carry, block, mask, first)

    return repeat(count, visit, carry, -(-length // size))


def sum_over_valid(
    function: Callable[[Tree, jax.Array], Tree], rows: Tree, valid: jax.Array
) -> Tree:
    """Add up `function(block, mask)` over blocks of `rows [T, N, ...]`, flattened to `[B, ...]`."""

    @jax.jit  # traced once, for both the shapes and the loop
    def block_total(*block: Tree) -> Tree:
        return function(*flattened(block))

    def add_block(total: Tree, block: Tree, mask: jax.Array, _: jax.Array) -> Tree:
        return jax.tree.map(jnp.add, total, block_total(block, mask))

    shapes = jax.eval_shape(block_total, *_first_block((rows, valid)))
    return fold_over_valid(add_block, jax.tree.map(jnp.zeros_like, shapes), rows, valid)


def map_over_valid(function: Callable[[Tree], Tree], rows: Tree, valid: jax.Array) -> Tree:
    """`function(rows)` for a function that gives numbers `[T, N]`, and zero where not `valid`."""
    function = jax.jit(function)

    def fill(outputs: Tree, block: Tree, mask: jax.Array, first: jax.Array) -> Tree:
        return jax.tree.map(lambda x, new: _written(x, new, mask, first), outputs, function(block))

    shapes = jax.eval_shape(function, _first_block(rows))
    zeros = jax.tree.map(lambda x: jnp.zeros(valid.shape, x.dtype), shapes)
    return fold_over_valid(fill, zeros, rows, valid)


def sums_ahead(terms: jax.Array, decay: Scalar, batch: Transition) -> jax.Array:
    """Σ_k decay^k terms_{t+k} up to the end of each episode in `batch`, as `[T, N]`."""

    def fill(carry: Tree, block: Tree, mask: jax.Array, first: jax.Array) -> Tree:
        (sums, later), (terms, done) = carry, block
        terms, decays = jnp.where(mask, terms, 0), jnp.where(mask, jnp.where(done, 0, decay), 1.0)
        new = discounted_sum(terms.at[-1].add(decays[-1] * later), decays)
        return _written(sums, new, mask, first), new[0]

    start, ends = (jnp.zeros_like(terms), jnp.zeros_like(terms[0])), batch.stops
    return fold_over_valid(fill, start, (terms, ends), batch.valid, reverse=True)[0]


def count_episodes(batch: Transition) -> jax.Array:
    """The episodes that begin in the batch, or 1 if none does."""
    return jnp.maximum(jnp.sum(batch.valid & (batch.episode_time() == 0)), 1)


def _first_block(rows: Tree) -> Tree:
    return jax.tree.map(lambda x: x[:_BLOCK_STEPS], rows)


def _written(rows: jax.Array, block: jax.Array, mask: jax.Array, first: jax.Array) -> jax.Array:
    kept = jax.lax.dynamic_slice_in_dim(rows, first, len(block))
    return jax.lax.dynamic_update_slice_in_dim(rows, jnp.where(mask, block, kept), first, 0)

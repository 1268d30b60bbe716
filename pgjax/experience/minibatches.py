"""Going through a batch: in shuffled minibatches, or one step after another."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.memory import tree_bytes
from pgjax.core.sharding import shared_out
from pgjax.core.state import Metrics, TrainState
from pgjax.core.transition import Transition
from pgjax.core.trees import Tree, flattened
from pgjax.ops.control import step_if
from pgjax.ops.shuffle import permutations

# One gather for all passes is the faster way, until its largest result leaves the cache.
_GATHERED_BYTES = 2**19


def check_minibatches(
    length: int, num_envs: int, num_minibatches: int, whole_envs: bool = False, least: int = 1
) -> None:
    """Refuse a batch `[length, num_envs]` that does not divide into parts of `least` steps."""
    size = length * num_envs
    what, count = ("num_envs", num_envs) if whole_envs else ("num_envs × num_steps", size)
    if count % num_minibatches:
        raise InputError(
            f"{what} is {count}, which does not divide into num_minibatches={num_minibatches} "
            "equal parts"
        )
    if size // num_minibatches < least:
        raise InputError(
            "a minibatch of one sample has a standardised advantage of zero; "
            "use larger ones, or set normalize_advantages to false"
        )


def scan_minibatches[State: TrainState](
    step: Callable[[State, Tree, Key], tuple[State, Metrics]],
    state: State,
    rows: Tree,
    num_epochs: int,
    num_minibatches: int,
    whole_envs: bool = False,
    stop: Callable[[Metrics], jax.Array] | None = None,
) -> tuple[State, Metrics]:
    """Fold `step(state, minibatch, key)` over shuffles of `rows [T, N]`, and average its metrics.

    A minibatch is `[B]` or, with `whole_envs`, `[T, N / num_minibatches]` in the order of time.
    The first step whose metrics meet `stop` is undone, and no other follows. The metric
    `minibatch_share` is then the share of the steps that were kept.
    """
    length, num_envs = jax.tree.leaves(rows)[0].shape[:2]
    check_minibatches(length, num_envs, num_minibatches, whole_envs)
    size, rows = (num_envs, _swapped(rows)) if whole_envs else (length * num_envs, flattened(rows))
    state, key = state.next_key()
    order = permutations(key, num_epochs, size).reshape(-1, size // num_minibatches)
    keys = jax.random.split(jax.random.fold_in(key, 1), len(order))
    at_once = num_epochs * max(map(tree_bytes, jax.tree.leaves(rows))) <= _GATHERED_BYTES

    def taken(places: jax.Array) -> Tree:
        return jax.tree.map(lambda x: x.at[places].get(mode="promise_in_bounds"), rows)

    def one(state: State, inputs: Tree) -> tuple[State, Metrics]:
        minibatch = shared_out(inputs[0] if at_once else taken(inputs[0]))
        return step(state, _swapped(minibatch) if whole_envs else minibatch, inputs[1])

    inputs = taken(order) if at_once else order, keys
    if stop is None:
        state, metrics = jax.lax.scan(one, state, inputs)
        return state, jax.tree.map(jnp.mean, metrics)

    def unless_stopped(carry: tuple[State, jax.Array], inputs: Tree) -> tuple[Tree, Metrics]:
        before, going = carry
        after, metrics = step_if(going, lambda state: one(state, inputs), before)
        going &= ~stop(metrics)
        kept = jax.lax.cond(going, lambda: after, lambda: before)
        return (kept, going), metrics | {"minibatch_share": going.astype(jnp.float32)}

    (state, _), metrics = jax.lax.scan(unless_stopped, (state, jnp.bool(True)), inputs)
    return state, jax.tree.map(jnp.nanmean, metrics)


def _swapped(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)


def scan_in_order[State: TrainState](
    learn: Callable[..., tuple[State, Metrics]], state: State, batch: Transition, *others: Tree
) -> tuple[State, Metrics]:
    """Fold `learn(state, step, *others)` over the valid steps of `batch [T, N]`, one at a time.

    `others` are broadcast to `[T, N]`. Each metric is averaged by its size.
    """

    def one(state: State, inputs: Tree) -> tuple[State, Metrics]:
        if batch.valid is None:
            return learn(state, *inputs)
        state, metrics = step_if(inputs[0].valid, lambda state: learn(state, *inputs), state)
        return state, jax.tree.map(lambda x: jnp.where(inputs[0].valid, x, 0), metrics)

    others = jax.tree.map(lambda x: jnp.broadcast_to(x, batch.reward.shape), others)
    state, metrics = jax.lax.scan(one, state, flattened((batch, *others)))
    return state, jax.tree.map(lambda x: jnp.abs(x).sum() / batch.count, metrics)

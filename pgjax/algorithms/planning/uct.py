"""UCT with sampled outcomes (Kocsis and Szepesvári 2006).

Every simulation draws its transitions afresh, and a node stands for a state at a depth. So an
action's value averages over its outcomes, and the plan can answer each outcome differently.
(mctx keeps one outcome of each action, or needs them all listed, which a simulator cannot do.)
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core.keys import Key, is_key, mix
from pgjax.ops.rows import row, with_row

Simulator = Callable[[Key, Any, jax.Array], tuple[Any, jax.Array, jax.Array]]
"""`(key, state, action) -> (next state, reward, whether the episode is over)`."""


class _Tree(NamedTuple):
    """A hash table of nodes. A slot's tag is 0 while it is empty."""

    tags: jax.Array
    counts: jax.Array
    means: jax.Array
    lowest: jax.Array
    highest: jax.Array
    """The range of the returns seen at the root."""

    def find(self, digest: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        """The slot that has this digest or else is free for it, and the digest's tag."""
        size, tag = len(self.tags), digest[1] | np.uint32(1)

        def is_taken(slot: jax.Array) -> jax.Array:
            return (row(self.tags, slot) != 0) & (row(self.tags, slot) != tag)

        first = (digest[0] % np.uint32(size)).astype(np.int32)
        return jax.lax.while_loop(is_taken, lambda slot: (slot + 1) % size, first), tag


class _Path(NamedTuple):
    """One simulation. Its first `inside` steps were taken from nodes of the tree."""

    slots: jax.Array
    actions: jax.Array
    rewards: jax.Array
    length: jax.Array
    inside: jax.Array
    new_tag: jax.Array
    """The tag of the last of those nodes, which may be new."""


def fingerprint(state: Any, depth: Any) -> tuple[jax.Array, jax.Array]:
    """A 64-bit hash of a pytree and a depth. Random keys in it are left out."""
    words = [jnp.asarray(depth, np.uint32)[None]]
    for leaf in (jnp.asarray(x) for x in jax.tree.leaves(state) if not is_key(x)):
        is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
        leaf = leaf.astype(np.float32).view(np.uint32) if is_float else leaf.astype(np.uint32)
        words.append(leaf.ravel())
    flat = jnp.concatenate(words)
    first, second = mix(flat, np.arange(1, len(flat) + 1, dtype=np.uint32) * np.uint32(0x9E3779B1))
    return first.sum(dtype=np.uint32), second.sum(dtype=np.uint32)


def search(
    simulate: Simulator,
    root: Any,
    key: Key,
    num_actions: int,
    simulations: int,
    depth: int,
    gamma: Any,
    ucb: Any,
) -> jax.Array:
    """The mean discounted return `[A]` of the simulations that began with each action.

    In the tree, actions maximise Q + ucb · (range of returns) · √(ln N / n). Each simulation adds
    one node, and plays on at random until the episode ends or `depth` steps are taken.
    """

    def descend(tree: _Tree, key: Key) -> _Path:
        def step(carry: Any) -> Any:
            state, path, in_tree, _ = carry
            choice_key, step_key = jax.random.split(jax.random.fold_in(key, path.length))
            slot, tag = tree.find(fingerprint(state, path.length))
            counts, noise = row(tree.counts, slot), jax.random.uniform(choice_key, (num_actions,))
            spread = jnp.maximum(tree.highest - tree.lowest, 1e-6)
            bonus = ucb * spread * jnp.sqrt(jnp.log(counts.sum()) / counts)
            scores = jnp.where(in_tree & (counts > 0), row(tree.means, slot) + bonus, jnp.inf)
            action = jnp.argmax(jnp.where(scores == scores.max(), noise, -1)).astype(np.int32)
            state, reward, done = simulate(step_key, state, action)
            records = map(with_row, path[:3], [path.length] * 3, (slot, action, reward))
            new_tag = jnp.where(in_tree, tag, path.new_tag)
            path = _Path(*records, path.length + 1, path.inside + in_tree, new_tag)  # type: ignore
            return state, path, in_tree & (counts.sum() > 0), done | (path.length == depth)

        indices, zero = jnp.zeros(depth, np.int32), jnp.int32(0)
        empty = _Path(indices, indices, indices.astype(np.float32), zero, zero, jnp.uint32(0))
        first = root, empty, jnp.bool(True), jnp.bool(False)
        return jax.lax.while_loop(lambda carry: ~carry[3], step, first)[1]

    def simulation(index: jax.Array, tree: _Tree) -> _Tree:
        path = descend(tree, jax.random.fold_in(key, index))

        def back_up(done: jax.Array, carry: Any) -> Any:
            (counts, means, later), t = carry, path.inside - 1 - done
            later, slot = row(path.rewards, t) + gamma * later, row(path.slots, t)
            taken = row(path.actions, t) == jnp.arange(num_actions)
            count, mean = row(counts, slot) + taken, row(means, slot)
            mean = jnp.where(taken, mean + (later - mean) / count, mean)
            return with_row(counts, slot, count), with_row(means, slot, mean), later

        beyond = jnp.arange(depth) - path.inside
        tail = jnp.where(beyond >= 0, gamma ** jnp.maximum(beyond, 0) * path.rewards, 0)
        first = tree.counts, tree.means, tail.sum(dtype=np.float32)
        counts, means, total = jax.lax.fori_loop(0, path.inside, back_up, first)
        tags = with_row(tree.tags, row(path.slots, path.inside - 1), path.new_tag)
        extremes = jnp.minimum(tree.lowest, total), jnp.maximum(tree.highest, total)
        return _Tree(tags, counts, means, *extremes)

    zeros, inf = jnp.zeros((2 * simulations, num_actions), np.float32), jnp.float32(jnp.inf)
    tree = _Tree(jnp.zeros(len(zeros), np.uint32), zeros, zeros, inf, -inf)
    tree = jax.lax.fori_loop(0, simulations, simulation, tree)
    return row(tree.means, tree.find(fingerprint(root, 0))[0])

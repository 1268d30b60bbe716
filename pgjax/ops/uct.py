"""UCT with sampled outcomes (Kocsis and Szepesvári 2006).

Every simulation draws its transitions afresh, and a node stands for a state at a depth. So an
action's value averages over its outcomes, and the plan can answer each outcome differently.
As nodes are shared, Q is recomputed from the children's present values (Childs et al. 2008): a
mean of past returns would favour whichever action was tried last, when the plan was at its best.
(mctx keeps one outcome of each action, or needs them all listed, which a simulator cannot do.)
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core.keys import Key, is_key, mix
from pgjax.core.trees import Scalar, Tree
from pgjax.ops.control import repeat, while_loop
from pgjax.ops.rows import row, snapshot, with_row

Simulator = Callable[[Key, Tree, jax.Array], tuple[Tree, jax.Array, jax.Array, jax.Array | None]]


# An action's further outcomes count with the value that they had when they were drawn.
_CHILDREN = 4


class _Nodes(NamedTuple):
    """Each node's statistics: `[N]`, then `[N, A]`, then `[N, A, K]`."""

    values: jax.Array
    q_values: jax.Array
    counts: jax.Array
    totals: jax.Array
    """The sum of the rewards, and of what followed where that was none of the children."""
    children: jax.Array
    child_counts: jax.Array

    @classmethod
    def empty(cls, size: int, actions: int) -> "_Nodes":
        pairs = jnp.zeros((size, actions), np.float32)
        edges = jnp.zeros((size, actions, _CHILDREN), np.float32)
        return cls(pairs[:, 0], pairs, pairs, pairs, edges.astype(np.int32), edges)

    def add(
        self,
        slot: jax.Array,
        action: jax.Array,
        reward: jax.Array,
        child: jax.Array,
        later: jax.Array,
        gamma: Scalar,
        trust: Scalar,
        sign: jax.Array,
    ) -> tuple["_Nodes", jax.Array]:
        """Count a step into node `child`, or −1, which is worth `later`; also return the value."""
        counts, totals, children, child_counts = (snapshot(table, slot) for table in self[2:])
        taken = action == jnp.arange(len(counts))
        fits = ((children == child) | (child_counts == 0)) & taken[:, None] & (child >= 0)
        edge = fits & (jnp.arange(_CHILDREN) == fits.argmax(-1, keepdims=True))
        children, child_counts = jnp.where(edge, child, children), child_counts + edge
        counts, totals = counts + taken, totals + taken * (reward + gamma * later * ~edge.any())
        ahead = (child_counts * self.values[children]).sum(-1)
        q_values = (totals + gamma * ahead) / jnp.maximum(counts, 1)
        value = (counts * q_values).sum() / counts.sum()
        best = sign * jnp.where(counts > 0, sign * q_values, -jnp.inf).max()
        value += (best - value) * counts.sum() / (counts.sum() + trust)
        rows = value, q_values, counts, totals, children, child_counts
        return _Nodes(*(with_row(x, slot, new) for x, new in zip(self, rows, strict=True))), value


class _Tree(NamedTuple):
    """A hash table of nodes. A slot's tag is 0 while it is empty."""

    tags: jax.Array
    nodes: _Nodes
    lowest: jax.Array
    highest: jax.Array
    """The range of the simulations' returns."""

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
    signs: jax.Array
    length: jax.Array
    inside: jax.Array
    new_tag: jax.Array
    """The tag of the last of those nodes, which may be new."""


def fingerprint(state: Tree, depth: jax.Array | int) -> tuple[jax.Array, jax.Array]:
    """A 64-bit hash of a pytree and a depth. Random keys in it are left out."""
    words = [jnp.asarray(depth, np.uint32)[None]]
    for leaf in (jnp.asarray(x) for x in jax.tree.leaves(state) if not is_key(x)):
        is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
        leaf = leaf.astype(np.float32).view(np.uint32) if is_float else leaf.astype(np.uint32)
        words.append(leaf.ravel())
    flat = jnp.concatenate(words)
    places = np.arange(1, len(flat) + 1, dtype=np.uint32) * np.uint32(0x9E3779B1)
    first, second = mix(flat, jnp.asarray(places))
    return first.sum(dtype=np.uint32), second.sum(dtype=np.uint32)


def search_keys(key: Key, decisions: jax.Array) -> Key:
    """A key for the search in each of `[N]` episodes, which have made so many decisions."""
    key = jax.random.fold_in(key, decisions.sum())
    return jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(len(decisions)))


def uct_search(
    simulate: Simulator,
    root: Tree,
    allowed: jax.Array | None,
    key: Key,
    num_actions: int,
    simulations: int,
    depth: int,
    gamma: Scalar,
    ucb: Scalar,
    max_backup_visits: Scalar,
    sign: Callable[[Tree], jax.Array] = lambda state: jnp.float32(1),
) -> jax.Array:
    """Q `[A]` at the `root`, by UCT (Kocsis and Szepesvári 2006). Barred actions get −inf.

    `simulate(key, state, action)` gives the next state, the reward, whether the episode is over,
    and the actions `[A]` that are allowed next. Those, and the root's, are None without a mask.

    Below the root, actions maximise Q + ucb · (range of returns) · √(ln N / n). Each simulation
    adds one node, and plays on at random until the episode ends or `depth` steps are taken. A node
    is worth its mean Q by visits at first, and in the end its best Q: the best has the weight
    N / (N + `max_backup_visits`) (after Coulom 2006). Where `sign(state)` is −1 an adversary
    chooses, and its best Q is the least.
    """
    key = jax.random.fold_in(key, fingerprint(root, 0)[0])

    def descend(tree: _Tree, key: Key) -> _Path:
        def step(carry: Tree) -> Tree:
            state, path, in_tree, _, allowed = carry
            choice_key, step_key = jax.random.split(jax.random.fold_in(key, path.length))
            slot, tag = tree.find(fingerprint(state, path.length))
            counts, noise = (
                row(tree.nodes.counts, slot),
                jax.random.uniform(choice_key, (num_actions,)),
            )
            spread, mover = jnp.maximum(tree.highest - tree.lowest, 1e-6), sign(state)
            bonus = ucb * spread * jnp.sqrt(jnp.log(counts.sum()) / counts)
            scores = jnp.where(
                in_tree & (counts > 0), mover * row(tree.nodes.q_values, slot) + bonus, jnp.inf
            )
            # Visits improve a plan, so the root's actions compare fairly only with equal shares.
            scores = jnp.where(path.length == 0, -counts, scores)
            scores = scores if allowed is None else jnp.where(allowed, scores, -jnp.inf)
            action = jnp.argmax(jnp.where(scores == scores.max(), noise, -1)).astype(np.int32)
            state, reward, done, allowed = simulate(step_key, state, action)
            records = map(
                with_row, path[:4], [path.length] * 4, (slot, action, reward, mover), strict=True
            )
            new_tag = jnp.where(in_tree, tag, path.new_tag)
            path = _Path(*records, path.length + 1, path.inside + in_tree, new_tag)  # type: ignore
            return state, path, in_tree & (counts.sum() > 0), done | (path.length == depth), allowed

        indices, zero = jnp.zeros(depth, np.int32), jnp.int32(0)
        floats = indices.astype(np.float32)
        empty = _Path(indices, indices, floats, floats, zero, zero, jnp.uint32(0))
        first = root, empty, jnp.bool(True), jnp.bool(False), allowed
        return while_loop(lambda carry: ~carry[3], step, first, depth)[1]

    def simulation(index: jax.Array, tree: _Tree) -> _Tree:
        path = descend(tree, jax.random.fold_in(key, index))

        def back_up(done: jax.Array, carry: tuple[_Nodes, jax.Array]) -> tuple[_Nodes, jax.Array]:
            (nodes, later), t = carry, path.inside - 1 - done
            slot, action, reward, mover = (row(record, t) for record in path[:4])
            child = jnp.where(done == 0, -1, row(path.slots, t + 1))
            return nodes.add(slot, action, reward, child, later, gamma, max_backup_visits, mover)

        def return_from(first: jax.Array | int) -> jax.Array:
            delay = jnp.arange(depth) - first
            terms = jnp.where(delay >= 0, gamma ** jnp.maximum(delay, 0) * path.rewards, 0)
            return terms.sum(dtype=np.float32)

        first = tree.nodes, return_from(path.inside)
        nodes, total = repeat(path.inside, back_up, first, depth)[0], return_from(0)
        tags = with_row(tree.tags, row(path.slots, path.inside - 1), path.new_tag)
        return _Tree(tags, nodes, jnp.minimum(tree.lowest, total), jnp.maximum(tree.highest, total))

    # At most half the slots fill, so finding one takes few probes.
    size, inf = 2 * simulations, jnp.float32(jnp.inf)
    tree = _Tree(jnp.zeros(size, np.uint32), _Nodes.empty(size, num_actions), inf, -inf)
    tree = jax.lax.fori_loop(0, simulations, simulation, tree)
    q_values = row(tree.nodes.q_values, tree.find(fingerprint(root, 0))[0])
    return q_values if allowed is None else jnp.where(allowed, q_values, -jnp.inf)

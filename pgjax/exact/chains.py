"""The sparse linear algebra and graph searches under the exact solvers, in NumPy's float64."""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from pgjax.core import checks
from pgjax.core.deferred import csgraph, sparse
from pgjax.core.env import is_traced
from pgjax.core.errors import InputError
from pgjax.envs import tables
from pgjax.envs.finite import FiniteMDP
from pgjax.envs.tables import Array
from pgjax.exact.linear import System

Scalar = float | Array
"""One number, which may be traced."""
HostScalar = float | np.ndarray

# In a large maze a change of policy spreads a few cells an iteration, unless sweeps carry it on.
LARGE, SWEEPS = 5000, 100


class Tables(NamedTuple):
    """The part of an MDP that decides its values."""

    successors: np.ndarray
    probabilities: np.ndarray
    payoffs: np.ndarray
    terminal: np.ndarray
    start: np.ndarray

    @classmethod
    def of(cls, mdp: object) -> "Tables":
        if not isinstance(mdp, FiniteMDP):
            name = getattr(mdp, "name", repr(mdp))
            raise InputError(f"exact answers need a FiniteMDP, and {name} is not one")
        return cls(*(getattr(mdp, name) for name in cls._fields))

    @property
    def shape(self) -> tuple[int, int]:
        return self.successors.shape[:2]


class Model:
    """An MDP as `rewards [S, A]`, `moves [S·A, S]` less the endings, and `endings [S, A]`."""

    def __init__(self, mdp: Tables) -> None:
        self.shape, self.start, self.terminal = mdp.shape, mdp.start / mdp.start.sum(), mdp.terminal
        # Tables that have been through float32 sum to 1 only roughly.
        probs = mdp.probabilities / mdp.probabilities.sum(-1, keepdims=True)
        ends = mdp.terminal[mdp.successors]
        self.rewards, self.endings = (probs * mdp.payoffs).sum(-1), (probs * ends).sum(-1)
        self.reward_sizes = (probs * np.abs(mdp.payoffs)).sum(-1)
        self.moves = _rows(probs * ~ends, mdp.successors, self.shape[0])

    def ahead(self, values: np.ndarray) -> np.ndarray:
        """Σ P(s′|s, a) values(s′) over the successors in which play goes on, `[S, A]`."""
        return (self.moves @ values).reshape(self.shape)

    def backup(self, values: np.ndarray, gamma: HostScalar) -> np.ndarray:
        """Q = R + γ P V."""
        return self.rewards + gamma * self.ahead(values)

    def best(self, values: np.ndarray, sizes: np.ndarray, gamma: HostScalar) -> np.ndarray:
        """The mask `[S, A]` of greedy actions. `sizes` are what each value's terms add up to."""
        q_sizes = self.reward_sizes + gamma * self.ahead(sizes)
        return near_best(self.backup(values, gamma), q_sizes, gamma)

    def follow(self, probs: np.ndarray) -> "Chain":
        """The Markov chain of the policy `probs [S, A]`."""
        probs = probs / probs.sum(-1, keepdims=True)
        pairs = np.arange(probs.size).reshape(self.shape)
        moves = _rows(probs, pairs, probs.size) @ self.moves
        return Chain(moves, (probs * self.rewards).sum(-1), (probs * self.endings).sum(-1))

    def take(self, actions: np.ndarray) -> "Chain":
        """The Markov chain of the policy `actions [S]`."""
        return self.follow(np.eye(self.shape[1])[actions])

    def toward_ending(self, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A policy `[S]` of `allowed [S, A]` actions that ends, and where none can end."""
        chain = self.follow(allowed)
        distance = distances(chain.moves.T, chain.endings > 0)
        moves = self.moves.tocoo()
        nearer = distance[moves.col] < distance[moves.row // self.shape[1]]
        progress = np.bincount(moves.row, moves.data * nearer, allowed.size).reshape(self.shape)
        return np.where(allowed, progress + self.endings, -1).argmax(-1), np.isinf(distance)


class Chain(NamedTuple):
    """`moves [S, S]` less the endings, `rewards [S]` and the chance of ending, `endings [S]`."""

    moves: "sparse.csr_matrix"
    rewards: np.ndarray
    endings: np.ndarray

    @property
    def endless(self) -> np.ndarray:
        """The states from which the chain never ends."""
        return np.isinf(distances(self.moves.T, self.endings > 0))

    def accumulate(
        self, amounts: np.ndarray, gamma: HostScalar, forward: bool = False
    ) -> np.ndarray:
        """Σ_t (γP)^t amounts or, going `forward` in time, the same with Pᵀ."""
        return self.system(gamma, forward).solve(amounts)

    def system(self, gamma: HostScalar, forward: bool = False, factored: bool = False) -> System:
        """The equations that `accumulate` solves."""
        if gamma == 1 and (endless := self.endless).any():
            raise InputError(
                f"with gamma=1 the policy must end, but from state {endless.argmax()} it never "
                "does; lower gamma, give a horizon, or use the average reward"
            )
        matrix = sparse.identity(len(self.rewards)) - float(gamma) * self.moves
        return System(matrix.T if forward else matrix, factored=factored)


def _rows(values: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_matrix:
    """A sparse matrix with a row for each index into the leading axes."""
    starts = np.arange(0, values.size + 1, values.shape[-1])
    shape = len(starts) - 1, width
    matrix = sparse.csr_matrix((values.ravel(), columns.ravel(), starts), shape, copy=True)
    matrix.eliminate_zeros()
    return matrix


def distances(graph: sparse.spmatrix, sources: np.ndarray) -> np.ndarray:
    """The fewest edges from any state of the mask `sources` to each state; inf if unreachable."""
    if not sources.any():
        return np.full(len(sources), np.inf)
    return csgraph.dijkstra(graph, indices=sources.nonzero()[0], unweighted=True, min_only=True)


def row_max(q_values: np.ndarray) -> np.ndarray:
    """`max(-1)`, which NumPy computes slowly along a short axis."""
    return q_values.max(-1) if q_values.shape[1] > 16 else functools.reduce(np.maximum, q_values.T)


def near_best(q_values: np.ndarray, sizes: np.ndarray, gamma: HostScalar = 1.0) -> np.ndarray:
    """The mask `[S, A]` of the actions that are best, up to the rounding of each one's own sum.

    `sizes [S, A]` are those sums with every term made positive. Rounding grows with the horizon.
    """
    slack = 1e-14 / np.clip(1 - gamma, 1e-3, 0.1) * sizes + 1e-300
    return q_values + slack >= (q_values - slack).max(-1, keepdims=True)


def improved(actions: np.ndarray, best: np.ndarray) -> np.ndarray:
    """`actions [S]`, changed only where the mask `best [S, A]` leaves them out."""
    return np.where(best[np.arange(len(best)), actions], actions, best.argmax(-1))


def iterate[Iterate](
    method: str, step: Callable[[Iterate], tuple[Iterate, bool]], current: Iterate, limit: int
) -> tuple[Iterate, int, bool]:
    """Repeat `step` until it reports that it is done. Warns if `limit` comes first."""
    for iteration in range(1, limit + 1):
        current, done = step(current)
        if done:
            return current, iteration, True
    message = f"{method} has not converged after {limit:,} iterations; raise max_iterations"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return current, limit, False


def as_probs(mdp: Tables, policy: ArrayLike) -> Array:
    """Probabilities `[S, A]` from probabilities, or from an action for each state."""
    array = tables.numbers("policy", policy, mdp.shape, mdp.shape[:1])
    if array.ndim == 1:
        array = 1.0 * (
            tables.indices("policy", array, mdp.shape[1])[:, None] == np.arange(mdp.shape[1])
        )
    if is_traced((array, mdp.terminal)):
        return jnp.where(mdp.terminal[:, None], 1 / mdp.shape[1], array)
    return tables.distributions("policy", array, np.asarray(mdp.terminal))


def scalar(name: str, value: Scalar, check: checks.Check = checks.fraction) -> Scalar:
    """One checked number, which may be traced."""
    if np.ndim(value):
        raise InputError(f"{name} must be one number; use jax.vmap for several")
    return check(name, value)


def unknown(*shape: int) -> np.ndarray:
    """What stands for an answer that does not exist."""
    return np.full(shape, np.nan)

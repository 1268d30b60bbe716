"""Sparse linear systems, solved so that each equation holds to its own rounding.

A tolerance relative to the largest unknown would let one huge penalty drown every other value.
"""

import functools
from collections.abc import Callable

import numpy as np

from pgjax.core.deferred import csgraph, linalg, sparse, thread_pools

Approximation = Callable[[np.ndarray], np.ndarray]

_ALWAYS_FACTORED = 1000
# The factors hold a dense block about as wide as the chain's graph; wider ones take minutes.
_WIDEST_FACTORED = 3000
_ROUNDS, _SPREADING_STEPS = 40, 10


class System:
    """`matrix` x = amounts, where the matrix is I − γP or its transpose.

    A large chain that mixes well would fill its LU factors, but needs only a few Krylov steps.
    One that mixes slowly, such as a grid, has sparse factors. `factored` says that it is known to.
    """

    def __init__(self, matrix: sparse.spmatrix, factored: bool = False) -> None:
        self.matrix = sparse.csr_matrix(matrix)
        self.factored = factored or matrix.shape[0] <= _ALWAYS_FACTORED
        self._sizes = abs(self.matrix)
        self._rounding = np.finfo(float).eps * (4 + 2 * np.sqrt(np.diff(self.matrix.indptr)))

    def transposed(self) -> "System":
        return System(self.matrix.T, self.factored)

    def solve(self, amounts: np.ndarray) -> np.ndarray:
        if not len(amounts) or not np.isfinite(amounts).all():
            return np.full(len(amounts), np.nan)
        if not self.factored:
            # BLAS shares each dot product among threads, which stall on a busy machine.
            with thread_pools().limit(limits=1, user_api="blas"):
                found, holds = self._refined(self._by_krylov, amounts)
                if not holds and self.would_fill:
                    found, holds = self._refined(self._by_patient_krylov, amounts)
            if holds:
                return found
            self.factored = True
        return self._refined(self._factors.solve, amounts, rounds=3)[0]

    def _refined(
        self, approximate: Approximation, amounts: np.ndarray, rounds: int = _ROUNDS
    ) -> tuple[np.ndarray, bool]:
        """Correct a solution by what the equations that do not yet hold still lack."""
        found = np.zeros(len(amounts))
        with np.errstate(all="ignore"):
            for _ in range(rounds):
                residual = amounts - self.matrix @ found
                noise = self._rounding * (self._sizes @ np.abs(found) + np.abs(amounts)) + 1e-300
                if (np.abs(residual) <= noise).all():
                    return found, True
                lacking = np.where(np.abs(residual) > noise / 4, residual, 0)
                scale = np.abs(lacking).max()
                correction = approximate(lacking / scale)
                left = np.abs(self.matrix @ correction - lacking / scale).max()
                if not (left < 1e-3 or self.factored):
                    break
                found = found + scale * correction
        return found, False

    def _by_krylov(self, amounts: np.ndarray) -> np.ndarray:
        # BiCGSTAB breaks down on a residual with few entries, so plain steps spread it first.
        start = np.zeros(len(amounts))
        for _ in range(_SPREADING_STEPS):
            start += (amounts - self.matrix @ start) / 2
        return linalg.bicgstab(self.matrix, amounts, start, rtol=1e-10, maxiter=100)[0]

    def _by_patient_krylov(self, amounts: np.ndarray) -> np.ndarray:
        """GMRES, which cannot break down, after a Gauss-Seidel sweep in each direction."""
        return linalg.lgmres(self.matrix, amounts, rtol=1e-8, maxiter=300, M=self._sweeps)[0]

    @functools.cached_property
    def _sweeps(self) -> linalg.LinearOperator:
        diagonal = self.matrix.diagonal()
        lower, upper = (
            linalg.splu(half(self.matrix, format="csc"), "NATURAL", diag_pivot_thresh=0)
            for half in (sparse.tril, sparse.triu)
        )
        return linalg.LinearOperator(
            self.matrix.shape, lambda x: upper.solve(diagonal * lower.solve(x)), dtype=float
        )

    @functools.cached_property
    def _factors(self) -> linalg.SuperLU:
        # I − γP needs no row exchanges, and without them a state is reached only by its successors.
        return linalg.splu(self.matrix.tocsc(), diag_pivot_thresh=0)

    @functools.cached_property
    def would_fill(self) -> bool:
        """Whether the graph, less its hubs, is far from a tree and has many states equally deep."""
        if self.factored:
            return False
        graph = sparse.csr_matrix(self._sizes + self._sizes.T)
        degrees = np.diff(graph.indptr)
        ordinary = degrees <= 20 * np.median(degrees)
        graph = graph[ordinary][:, ordinary]
        if sparse.triu(graph, 1).nnz - graph.shape[0] <= _WIDEST_FACTORED:
            return False
        labels = csgraph.connected_components(graph, directed=False)[1]
        root = np.argmax(labels == np.bincount(labels).argmax())
        depths = csgraph.dijkstra(graph, indices=root, unweighted=True)
        return bool(np.bincount(depths[np.isfinite(depths)].astype(int)).max() > _WIDEST_FACTORED)

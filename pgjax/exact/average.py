"""The long run: stationary distributions and the average reward (Puterman 1994, chapter 9).

An episode that terminates is followed at once by the next. Chains may be periodic and may have
several recurrent classes, in which case the long run depends on the start.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pgjax.core import checks
from pgjax.core.deferred import csgraph, sparse
from pgjax.envs.finite import FiniteMDP
from pgjax.exact import chains
from pgjax.exact.chains import Chain, Model, Tables, as_probs, near_best, unknown
from pgjax.exact.linear import System
from pgjax.ops.host import on_host

# Visits under this chance of stopping show which states are common.
_LEAK = 1e-8


class AverageValues(NamedTuple):
    """The reward a step from the start, and the differential `values [S]` and `q_values [S, A]`.

    V = R_π − gain + P_π V, with V averaging zero under the stationary distribution.
    """

    gain: np.ndarray
    values: np.ndarray
    q_values: np.ndarray


class AverageSolution(NamedTuple):
    """As `AverageValues`, for the best policy: actions `[S]`, and `probs [S, A]`."""

    gain: np.ndarray
    values: np.ndarray
    q_values: np.ndarray
    policy: np.ndarray
    probs: np.ndarray
    converged: bool
    iterations: int


_Candidate = tuple[np.ndarray, AverageValues]
"""A policy's actions, and the values of the policy before it."""


def stationary(mdp: FiniteMDP, probs: ArrayLike) -> np.ndarray:
    """The long-run share of steps that are taken in each state, `[S]`."""

    def shares(mdp: Tables, probs: np.ndarray) -> np.ndarray:
        model = Model(mdp)
        return _LongRun(model.follow(probs), model.start).from_start()

    tables = Tables.of(mdp)
    return on_host(shares, unknown(tables.shape[0]), tables, as_probs(tables, probs))


def evaluate_average(mdp: FiniteMDP, probs: ArrayLike) -> AverageValues:
    """A policy's average reward and differential values."""

    def values(mdp: Tables, probs: np.ndarray) -> AverageValues:
        model = Model(mdp)
        return average_values(model, model.follow(probs))[0]

    tables = Tables.of(mdp)
    return on_host(values, _unknown_values(tables), tables, as_probs(tables, probs))


def solve_average(mdp: FiniteMDP, max_iterations: int = 10_000) -> AverageSolution:
    """The policy with the highest average reward from every state, by policy iteration."""
    tables, limit = Tables.of(mdp), checks.size("max_iterations", max_iterations)
    policy = np.zeros(tables.shape[0], np.int32), unknown(*tables.shape)
    failed = AverageSolution(*_unknown_values(tables), *policy, False, 0)
    return on_host(lambda mdp: iterate_average_policies(Model(mdp), limit), failed, tables)


def iterate_average_policies(model: Model, limit: int = 10_000) -> AverageSolution:
    """Improve the gain where that is possible, and otherwise the differential values."""

    # Sweeps are not sure to help with several recurrent classes, so they end after a while.
    shortcuts = iter(range(50 if model.shape[0] > chains.LARGE else 0))

    def improve(current: _Candidate) -> tuple[_Candidate, bool]:
        actions = current[0]
        chain = model.take(actions)
        long_run = _LongRun(chain, model.start)
        found, gains = _values(model, long_run, chain.rewards)
        taken_sizes = model.reward_sizes[np.arange(len(actions)), actions]
        gain_sizes, value_sizes = (
            _ahead(model, x) for x in long_run.sizes(taken_sizes, found.values)
        )
        best = near_best(gains, gain_sizes)
        better = chains.improved(actions, best)
        if np.array_equal(better, actions):
            sizes = model.reward_sizes + gain_sizes + value_sizes
            q_values = np.where(best, found.q_values, -np.inf)
            better = chains.improved(actions, near_best(q_values, sizes))
            if not np.array_equal(better, actions) and next(shortcuts, None) is not None:
                excess = np.where(best, model.rewards - gains, -np.inf)
                for _ in range(chains.SWEEPS):
                    q_values = excess + _ahead(model, chains.row_max(q_values))
                better = chains.improved(better, near_best(q_values, sizes))
        return (better, found), np.array_equal(better, actions)

    first = (
        model.toward_ending(near_best(model.rewards, model.reward_sizes))[0],
        _unknown_values(model),
    )
    (actions, found), count, converged = chains.iterate("policy iteration", improve, first, limit)
    policy = actions.astype(np.int32), np.eye(model.shape[1])[actions]
    return AverageSolution(found.gain, found.values, found.q_values, *policy, converged, count)


def average_values(model: Model, chain: Chain) -> tuple[AverageValues, np.ndarray]:
    """The chain's values, and the gain `[S, A]` that follows each action."""
    return _values(model, _LongRun(chain, model.start), chain.rewards)


def _values(
    model: Model, long_run: "_LongRun", rewards: np.ndarray
) -> tuple[AverageValues, np.ndarray]:
    gains, values = long_run.gains_and_values(rewards)
    gains_ahead = _ahead(model, gains)
    q_values = model.rewards - gains_ahead + _ahead(model, values)
    return AverageValues(model.start @ gains, values, q_values), gains_ahead


def _ahead(model: Model, values: np.ndarray) -> np.ndarray:
    return model.ahead(values) + model.endings * (model.start @ values)


def _rough_visits(generator: sparse.csr_matrix) -> np.ndarray:
    """Larger for the states that a chain visits more often."""
    visits = np.ones(generator.shape[0])
    if not System(generator).would_fill:
        leaking = generator.T + _LEAK * sparse.identity(len(visits))
        return System(leaking, factored=True).solve(visits)
    for _ in range(chains.SWEEPS):  # such a chain mixes fast
        visits -= visits @ generator / 2
    return visits


def _unknown_values(mdp: Tables | Model) -> AverageValues:
    return AverageValues(unknown(), unknown(mdp.shape[0]), unknown(*mdp.shape))


class _LongRun:
    """A restarting chain, split into its recurrent classes and its transient states."""

    def __init__(self, chain: Chain, start: np.ndarray) -> None:
        restarts = sparse.csr_matrix(chain.endings[:, None]) @ sparse.csr_matrix(start[None])
        moves = sparse.csr_matrix(chain.moves + restarts)
        labels = csgraph.connected_components(moves, connection="strong")[1]
        here, there = (labels[states] for states in moves.nonzero())
        self.start, self.recurs = start, ~np.isin(labels, here[here != there])
        self.classes = np.unique(labels[self.recurs], return_inverse=True)[1]

        generator = sparse.identity(len(start), format="csr") - moves
        within = generator[self.recurs][:, self.recurs]

        # Each class's equations are singular, so one state of each is left out as a reference.
        # It must be a common one, as the rounding grows with the time that a return to it takes.
        count = len(self.classes)
        order = np.lexsort((-_rough_visits(within), self.classes))
        self.others = ~np.isin(np.arange(count), order[np.unique(self.classes[order], True)[1]])
        self.returning = System(within[self.others][:, self.others])
        leaving = -(within[:, self.others].T @ (1.0 * ~self.others))
        visits = np.ones(count)
        visits[self.others] = np.maximum(self.returning.transposed().solve(leaving), 0)
        self.shares = visits / self._class_total(visits)
        self.passing = System(generator[~self.recurs][:, ~self.recurs])
        self.arriving = moves[~self.recurs][:, self.recurs]

    def from_start(self) -> np.ndarray:
        """The limit of the mean of the state's distributions."""
        arrivals = self.start[self.recurs]
        if not self.recurs.all():
            visits = self.passing.transposed().solve(self.start[~self.recurs])
            arrivals = arrivals + self.arriving.T @ visits
        shares = np.zeros_like(self.start)
        shares[self.recurs] = self.shares * self._class_total(arrivals)
        return shares

    def gains_and_values(self, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each state's gain and differential value."""
        gains, values = np.zeros((2, len(rewards)))
        gains[self.recurs] = self._class_total(self.shares * rewards[self.recurs])
        relative = np.zeros(len(self.classes))
        relative[self.others] = self.returning.solve((rewards - gains)[self.recurs][self.others])
        values[self.recurs] = relative - self._class_total(self.shares * relative)
        if (passes := ~self.recurs).any():
            gains[passes] = self.passing.solve(self.arriving @ gains[self.recurs])
            excess = (rewards - gains)[passes] + self.arriving @ values[self.recurs]
            values[passes] = self.passing.solve(excess)
        return gains, values

    def sizes(self, reward_sizes: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How large the terms are that add up to each state's gain, and to its value."""
        gains, sizes = np.zeros((2, len(values)))
        gains[self.recurs] = self._class_total(self.shares * reward_sizes[self.recurs])
        own = np.abs(values[self.recurs])
        sizes[self.recurs] = own + self._class_total(self.shares * own)
        if (passes := ~self.recurs).any():
            gains[passes] = self.passing.solve(self.arriving @ gains[self.recurs])
            terms = (reward_sizes + gains)[passes] + self.arriving @ sizes[self.recurs]
            sizes[passes] = self.passing.solve(terms)
        return gains, sizes

    def _class_total(self, amounts: np.ndarray) -> np.ndarray:
        return np.bincount(self.classes, amounts)[self.classes]

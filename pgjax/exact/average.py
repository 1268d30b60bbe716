"""The long run: stationary distributions and the average reward (Puterman 1994, chapter 9).

An episode that terminates is followed at once by the next. Chains may be periodic and may have
several recurrent classes, in which case the long run depends on the start.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pgjax.core import checks
from pgjax.envs.finite import FiniteMDP
from pgjax.exact import chains
from pgjax.exact.chains import Chain, Model, Tables, as_probs, near_best, solve_linear, unknown
from pgjax.ops.host import on_host


class AverageValues(NamedTuple):
    """The reward a step from the start, and the differential `values [S]` and `q_values [S, A]`.

    V = R_π − gain + P_π V, with V averaging zero under the stationary distribution.
    """

    gain: Any
    values: Any
    q_values: Any


class AverageSolution(NamedTuple):
    """As `AverageValues`, for the best policy: actions `[S]`, and `probs [S, A]`."""

    gain: Any
    values: Any
    q_values: Any
    policy: Any
    probs: Any
    converged: Any
    iterations: Any


def stationary(mdp: FiniteMDP, probs: Any) -> Any:
    """The long-run share of steps that are taken in each state, `[S]`."""

    def shares(mdp: Tables, probs: np.ndarray) -> np.ndarray:
        model = Model(mdp)
        return _LongRun(model.follow(probs), model.start).from_start()

    tables = Tables.of(mdp)
    return on_host(shares, unknown(tables.shape[0]), tables, as_probs(tables, probs))


def evaluate_average(mdp: FiniteMDP, probs: Any) -> AverageValues:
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
    scale = np.abs(model.rewards).max()

    def improve(current: Any) -> tuple[Any, bool]:
        actions = current[0]
        found, gains = average_values(model, model.take(actions))
        best = near_best(gains, scale)
        better = chains.improved(actions, best)
        if np.array_equal(better, actions):
            best = near_best(np.where(best, found.q_values, -np.inf), scale)
            better = chains.improved(actions, best)
        return (better, found), np.array_equal(better, actions)

    first = model.rewards.argmax(-1), None
    (actions, found), count, converged = chains.iterate("policy iteration", improve, first, limit)
    policy = actions.astype(np.int32), np.eye(model.shape[1])[actions]
    return AverageSolution(found.gain, found.values, found.q_values, *policy, converged, count)


def average_values(model: Model, chain: Chain) -> tuple[AverageValues, np.ndarray]:
    """The chain's values, and the gain `[S, A]` that follows each action."""
    gains, values = _LongRun(chain, model.start).gains_and_values(chain.rewards)
    gains_ahead, values_ahead = (
        model.ahead(x) + model.endings * (model.start @ x) for x in (gains, values)
    )
    q_values = model.rewards - gains_ahead + values_ahead
    return AverageValues(model.start @ gains, values, q_values), gains_ahead


def _unknown_values(mdp: Tables) -> AverageValues:
    return AverageValues(unknown(), unknown(mdp.shape[0]), unknown(*mdp.shape))


class _LongRun:
    """A restarting chain, split into its recurrent classes and its transient states."""

    def __init__(self, chain: Chain, start: np.ndarray) -> None:
        restarts = sparse.csr_matrix(chain.endings[:, None]) @ sparse.csr_matrix(start[None])
        moves = sparse.csr_matrix(chain.moves + restarts)
        labels = csgraph.connected_components(moves, connection="strong")[1]
        here, there = (labels[states] for states in moves.nonzero())
        self.start, self.recurs = start, ~np.isin(labels, here[here != there])
        _, self.heads, self.classes = np.unique(labels[self.recurs], True, True)

        # Each class's equations are singular, so one column of each gives way to a column of ones.
        count = len(self.classes)
        generator = sparse.identity(len(start), format="csr") - moves
        kept = sparse.diags(1.0 * ~np.isin(np.arange(count), self.heads))
        ones = (np.ones(count), (np.arange(count), self.heads[self.classes]))
        within = generator[self.recurs][:, self.recurs]
        self.bordered = within @ kept + sparse.csr_matrix(ones, (count, count))
        self.shares = np.maximum(solve_linear(self.bordered.T, 1 - kept.diagonal()), 0)
        self.passing = generator[~self.recurs][:, ~self.recurs]
        self.arriving = moves[~self.recurs][:, self.recurs]

    def from_start(self) -> np.ndarray:
        """The limit of the mean of the state's distributions."""
        arrivals = self.start[self.recurs]
        if not self.recurs.all():
            visits = solve_linear(self.passing.T, self.start[~self.recurs])
            arrivals = arrivals + self.arriving.T @ visits
        shares = np.zeros_like(self.start)
        shares[self.recurs] = self.shares * self._class_total(arrivals)
        return shares

    def gains_and_values(self, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each state's gain and differential value."""
        gains, values = np.zeros((2, len(rewards)))
        relative = solve_linear(self.bordered, rewards[self.recurs])
        gains[self.recurs] = relative[self.heads[self.classes]]
        relative[self.heads] = 0
        values[self.recurs] = relative - self._class_total(self.shares * relative)
        if (passes := ~self.recurs).any():
            gains[passes] = solve_linear(self.passing, self.arriving @ gains[self.recurs])
            excess = (rewards - gains)[passes] + self.arriving @ values[self.recurs]
            values[passes] = solve_linear(self.passing, excess)
        return gains, values

    def _class_total(self, amounts: np.ndarray) -> np.ndarray:
        return np.bincount(self.classes, amounts)[self.classes]

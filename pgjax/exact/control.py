"""Optimal values and policies, discounted or episodic (Sutton and Barto, chapter 4).

Precision and tracing are as in `prediction`, but these answers carry no gradient.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pgjax.core import checks
from pgjax.core.deferred import special
from pgjax.core.errors import InputError
from pgjax.envs.finite import FiniteMDP
from pgjax.exact import chains
from pgjax.exact.chains import HostScalar, Model, Scalar, Tables, improved, iterate, scalar, unknown
from pgjax.ops.host import on_host


class Solution(NamedTuple):
    """`values [S]`, `q_values [S, A]`, and the policy as actions `[S]` and as `probs [S, A]`."""

    values: np.ndarray
    q_values: np.ndarray
    policy: np.ndarray
    probs: np.ndarray
    converged: bool
    iterations: int


_Candidate = tuple[np.ndarray, np.ndarray]
"""A policy's actions, and the values of the policy before it."""


def policy_iteration(mdp: FiniteMDP, gamma: Scalar, max_iterations: int = 10_000) -> Solution:
    """Evaluate exactly and act greedily, in turn, until nothing changes (Howard 1960).

    With `gamma=1` the answer is the best of the policies that end.
    """
    return _solved(iterate_policies, mdp, gamma, max_iterations)


solve = policy_iteration


def value_iteration(
    mdp: FiniteMDP, gamma: Scalar, tolerance: Scalar = 1e-12, max_iterations: int = 100_000
) -> Solution:
    """V ← max_a (R + γ P V) from V = 0, until no value moves by `tolerance` times its size.

    A value counts as no smaller than the least reward that is not zero, or than 1 if that is less.
    """
    tolerance = scalar("tolerance", tolerance, checks.non_negative)
    return _solved(_iterate_values, mdp, gamma, max_iterations, tolerance)


def soft_value_iteration(
    mdp: FiniteMDP,
    gamma: Scalar,
    temperature: Scalar = 1.0,
    tolerance: Scalar = 1e-12,
    max_iterations: int = 100_000,
) -> Solution:
    """V ← τ log Σ_a exp(Q / τ), with Q = R + γ P V and π = exp((Q − V) / τ) (Ziebart 2010).

    π, in `probs`, maximises the return plus τ times the discounted entropy.
    """
    tolerance = scalar("tolerance", tolerance, checks.non_negative)
    temperature = scalar("temperature", temperature, checks.positive)
    return _solved(_iterate_values, mdp, gamma, max_iterations, tolerance, temperature)


def _solved(
    method: Callable[..., Solution], mdp: FiniteMDP, gamma: Scalar, limit: int, *settings: Scalar
) -> Solution:
    tables, limit = Tables.of(mdp), checks.size("max_iterations", limit)
    states, pairs = unknown(tables.shape[0]), unknown(*tables.shape)
    failed = Solution(states, pairs, np.zeros(len(states), np.int32), pairs, False, 0)

    def run(tables: Tables, gamma: HostScalar, *settings: HostScalar) -> Solution:
        return method(Model(tables), gamma, limit, *settings)

    return on_host(run, failed, tables, scalar("gamma", gamma), *settings)


def iterate_policies(model: Model, gamma: HostScalar, limit: int = 10_000) -> Solution:
    """Policy iteration on the host."""

    factored = False

    def improve(current: _Candidate) -> tuple[_Candidate, bool]:
        nonlocal factored
        actions = current[0]
        chain = model.take(actions)
        if gamma == 1 and (endless := chain.endless).any():
            raise InputError(
                f"with gamma=1 the return is unbounded: from state {endless.argmax()}, action "
                f"{actions[endless.argmax()]} starts a loop that earns for ever; lower gamma"
            )
        system = chain.system(gamma, factored=factored)
        values = system.solve(chain.rewards)
        sizes = system.solve(model.reward_sizes[np.arange(len(actions)), actions])
        better, factored = improved(actions, model.best(values, sizes, gamma)), system.factored
        if np.array_equal(better, actions):
            return (actions, values), True
        if factored and len(actions) > chains.LARGE:
            better = _looking_ahead(model, better, values, sizes, gamma)
        return (better, values), False

    first = _ending_policy(model, gamma), unknown(model.shape[0])
    (actions, values), count, converged = iterate("policy iteration", improve, first, limit)
    probs = np.eye(model.shape[1])[actions]
    q_values = model.backup(values, gamma)
    return Solution(values, q_values, actions.astype(np.int32), probs, converged, count)


def _looking_ahead(
    model: Model, better: np.ndarray, values: np.ndarray, sizes: np.ndarray, gamma: HostScalar
) -> np.ndarray:
    """The greedy policy after some sweeps from a policy's values, which is no worse than it."""
    for _ in range(chains.SWEEPS):
        values = chains.row_max(model.backup(values, gamma))
    further = improved(better, model.best(values, np.maximum(sizes, np.abs(values)), gamma))
    return better if gamma == 1 and model.take(further).endless.any() else further


def _iterate_values(
    model: Model,
    gamma: HostScalar,
    limit: int,
    tolerance: HostScalar,
    temperature: HostScalar | None = None,
) -> Solution:
    _ending_policy(model, gamma)
    least = np.min(model.reward_sizes, where=model.reward_sizes > 0, initial=1.0)
    least = least if temperature is None else min(least, temperature)

    def sweep(values: np.ndarray) -> tuple[np.ndarray, bool]:
        q_values = model.backup(values, gamma)
        new = chains.row_max(q_values)
        if temperature is not None:
            spread = np.exp((q_values - new[:, None]) / temperature).sum(-1)
            new = (new + temperature * np.log(spread)) * ~model.terminal
        return new, (np.abs(new - values) <= tolerance * np.maximum(least, np.abs(new))).all()

    values, count, converged = iterate("value iteration", sweep, np.zeros(model.shape[0]), limit)
    q_values = model.backup(values, gamma)
    if temperature is None:
        # With gamma=1, standing still can tie with the way to the goal.
        actions = model.toward_ending(model.best(values, np.abs(values), gamma))[0]
        probs = np.eye(model.shape[1])[actions]
    else:
        actions, probs = q_values.argmax(-1), special.softmax(q_values / temperature, -1)
    return Solution(values, q_values, actions.astype(np.int32), probs, converged, count)


def _ending_policy(model: Model, gamma: HostScalar) -> np.ndarray:
    actions, endless = model.toward_ending(np.ones(model.shape, bool))
    if gamma == 1 and endless.any():
        raise InputError(
            f"with gamma=1 episodes must end, but from state {endless.argmax()} no policy ever "
            "reaches a terminal state; lower gamma, mark terminal states, or use solve_average"
        )
    return actions

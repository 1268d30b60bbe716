"""Sutton and Barto's smallest examples: random walks, Baird's star and the bandit testbed."""

from collections.abc import Sequence

import numpy as np

from pgjax.core import checks
from pgjax.core.errors import InputError
from pgjax.envs import tables
from pgjax.envs.finite import FiniteMDP
from pgjax.envs.registry import problem

_ARMS = 10


@problem("random-walk")
def random_walk(states: int = 5, left_reward: float = 0.0, right_reward: float = 1.0) -> FiniteMDP:
    """Example 6.2: from the centre, one action steps left or right with equal chance.

    States 1 … `states` lie between the two exits.
    """
    last = checks.size("states", states) + 1
    tables.require_table("the walk", last, 1, 2)
    index = np.arange(last + 1)
    successors = np.clip(index[:, None, None] + np.array([-1, 1]), 0, last)
    rewards = checks.finite("left_reward", left_reward) * (successors == 0)
    rewards = rewards + checks.finite("right_reward", right_reward) * (successors == last)
    halves = np.full(successors.shape, 0.5)
    return FiniteMDP(halves, rewards, index == last // 2, index % last == 0, successors=successors)


@problem("random-walk-19")
def long_random_walk(
    states: int = 19, left_reward: float = -1.0, right_reward: float = 1.0
) -> FiniteMDP:
    """Example 7.1, whose values run from −0.9 to 0.9."""
    return random_walk(states, left_reward, right_reward)


@problem("baird")
def baird() -> FiniteMDP:
    """Figure 11.1, on which off-policy TD diverges. Observations are the 8 features.

    Action 0 (dashed) goes to any of the first six states, and action 1 (solid) to the seventh.
    """
    transitions = np.zeros((7, 2, 7))
    transitions[:, 0, :6], transitions[:, 1, 6] = 1 / 6, 1
    features = np.column_stack([np.diag([2] * 6 + [1]), [1] * 6 + [2]])
    return FiniteMDP(transitions, np.zeros((7, 2)), features=features)


@problem("bandit")
def bandit(
    arms: int = _ARMS,
    mean: float = 0.0,
    reward_noise: float = 1.0,
    seed: int = 0,
    means: Sequence[float] | None = None,
) -> FiniteMDP:
    """Section 2.3: an episode is one pull. `means` are given, or drawn from N(mean, 1)."""
    are_given = means is not None
    if means is None:
        tables.require_table("the bandit", 2, checks.size("arms", arms), 2)
        spread = np.random.default_rng(checks.count("seed", seed)).normal(size=int(arms))
        means = checks.finite("mean", mean) + spread
    rewards = tables.numbers("means", means)
    if rewards.ndim != 1 or not rewards.size:
        raise InputError(f"means must be a list of numbers, not {means!r}")
    if are_given and checks.size("arms", arms) not in (_ARMS, len(rewards)):
        raise InputError(f"arms is {arms}, but means has {len(rewards)}; give only means")
    if are_given and (checks.finite("mean", mean) != 0 or checks.count("seed", seed) != 0):
        raise InputError("mean and seed are for drawing the means, so give them or means")
    transitions = np.tile([0.0, 1.0], (2, len(rewards), 1))
    rewards = rewards * np.ones((2, 1))
    return FiniteMDP(transitions, rewards, None, [False, True], None, 1, reward_noise=reward_noise)

"""Random MDPs."""

import itertools
import math

import numpy as np

from pgjax.core import checks
from pgjax.core.errors import InputError
from pgjax.envs import tables
from pgjax.envs.finite import FiniteMDP
from pgjax.envs.registry import problem

_ACTIVE = 3


@problem("garnet")
def garnet(
    states: int = 30,
    actions: int = 4,
    branching: int = 2,
    reward_noise: float = 0.1,
    seed: int = 0,
    features: int = 0,
    active_features: int = _ACTIVE,
) -> FiniteMDP:
    """Garnet(n, m, b, σ) (Bhatnagar et al. 2009). It never terminates, and starts anywhere.

    Each action has `branching` different successors, whose probabilities are the gaps between
    uniform cuts of [0, 1], and each branch has a mean reward drawn from N(0, 1). With `features`,
    states are seen as different binary vectors of that length, each with `active_features` ones.
    """
    states, actions = checks.size("states", states), checks.size("actions", actions)
    shape = states, actions, checks.whole(1, states)("branching", branching)
    tables.require_table("the Garnet", *shape)
    rng = np.random.default_rng(checks.count("seed", seed))
    successors = _subsets(rng, states * actions, states, shape[2]).reshape(shape)
    cuts = np.sort(rng.random((states, actions, shape[2] - 1)))
    rewards = rng.normal(size=shape)
    length = checks.count("features", features)
    if not length and checks.count("active_features", active_features) != _ACTIVE:
        raise InputError("active_features has no effect without features; give that as well")
    return FiniteMDP(
        np.diff(cuts, prepend=0, append=1),
        rewards,
        features=_binary_codes(rng, states, length, active_features) if length else None,
        successors=successors,
        reward_noise=reward_noise,
        name="garnet",
    )


def _subsets(rng: np.random.Generator, count: int, population: int, size: int) -> np.ndarray:
    """`[count, size]`: uniform subsets by Floyd's algorithm, whose cost ignores `population`."""
    chosen = np.empty((count, size), int)
    for place, top in enumerate(range(population - size, population)):
        drawn = rng.integers(top + 1, size=count)
        chosen[:, place] = np.where((chosen[:, :place] == drawn[:, None]).any(1), top, drawn)
    return chosen


def _binary_codes(rng: np.random.Generator, count: int, length: int, ones: int) -> np.ndarray:
    ones = checks.whole(1, length)("active_features", ones)
    if math.comb(length, ones) < count:
        raise InputError(f"{ones} ones among {length} features cannot tell {count} states apart")
    tables.require_table("the Garnet's features", count, length)
    codes: dict[tuple[int, ...], None] = {}
    while len(codes) < count:
        codes |= dict.fromkeys(map(tuple, np.sort(_subsets(rng, count, length, ones))))
    features = np.zeros((count, length))
    np.put_along_axis(features, np.array(list(itertools.islice(codes, count))), 1, 1)
    return features

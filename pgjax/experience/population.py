"""Scoring many parameter vectors by whole episodes, for gradient-free search."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.experience.episodes import Episodes, play
from pgjax.ops.distributions import Distribution


class Population(struct.PyTreeNode):
    """The batch of a search algorithm: flat `candidates [P, D]` and their mean `returns [P]`."""

    candidates: Any
    returns: Any


def try_out(
    env: Env,
    policy: Callable[[jax.Array, jax.Array], Distribution],
    candidates: jax.Array,
    key: Key,
    num_episodes: int,
) -> tuple[Population, Episodes]:
    """Play `num_episodes` with each candidate, where `policy(candidate, obs)` is its policy.

    All candidates meet the same random numbers, so their differences are less noisy.
    """
    keys = jax.random.split(key, num_episodes)

    def episodes_of(candidate: jax.Array, keys: Key) -> Episodes:
        return play(env, lambda obs, memory: (policy(candidate, obs), memory), keys)

    episodes = jax.vmap(episodes_of, (0, None))(candidates, keys)
    return Population(candidates, jnp.mean(episodes.returns, 1)), episodes

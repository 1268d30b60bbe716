"""Scoring an agent on fresh episodes."""

import functools
from typing import Any

import jax

from pgjax.algorithms.base import Algorithm, play_agent
from pgjax.core import checks
from pgjax.core.env import Env
from pgjax.core.keys import Key, fast_key


@functools.partial(jax.jit, static_argnames=("episodes", "greedy"))
def evaluate(
    algo: Algorithm, state: Any, env: Env, key: Key, episodes: int = 128, greedy: bool = False
) -> jax.Array:
    """The undiscounted returns `[episodes]` of fresh episodes, each played to its end.

    Stochastic policies are sampled and value learners act greedily. `greedy` takes the mode.
    """
    algo.check_env(env)
    count = checks.size("episodes", episodes)
    return play_agent(algo, state, env, fast_key(key), count, greedy=greedy).returns

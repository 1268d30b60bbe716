"""Scoring an agent on fresh episodes."""

import functools

import jax

from pgjax._cpu.keys import run_key
from pgjax.algorithms.base import Algorithm
from pgjax.core import checks, edits
from pgjax.core.env import Env
from pgjax.core.keys import Key, kind_of_key
from pgjax.core.memory import require_memory, tree_bytes
from pgjax.core.state import TrainState
from pgjax.experience.collectors import play_agent


def evaluate(
    algo: Algorithm,
    state: TrainState,
    env: Env,
    key: Key,
    episodes: int = 128,
    greedy: bool = False,
) -> jax.Array:
    """The undiscounted returns `[episodes]` of fresh episodes, each played to its end.

    Stochastic policies are sampled and value learners act greedily. `greedy` takes the mode.
    """
    algo.check_env(env)
    with edits.current((algo, env)):
        return _evaluate(algo, state, env, key, checks.size("episodes", episodes), greedy)


@functools.partial(jax.jit, static_argnames=("count", "greedy"))
def _evaluate(
    algo: Algorithm, state: TrainState, env: Env, key: Key, count: int, greedy: bool
) -> jax.Array:
    key = run_key(key, kind_of_key(state.key))
    needed = 4 * count * tree_bytes(jax.eval_shape(env.reset, key))
    require_memory(f"playing {count:,} episodes at once", needed, "lower episodes")
    return play_agent(algo, state, env, key, count, greedy=greedy).returns

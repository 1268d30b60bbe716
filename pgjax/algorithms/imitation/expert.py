"""Trained agents as teachers: to be asked for actions, or to be recorded."""

import functools
import math
import os
from typing import Annotated, Any, Self

import flax.linen as nn
import jax
import numpy as np

from pgjax.algorithms import agents
from pgjax.algorithms.base import Algorithm, play_agent
from pgjax.core import checks, edits, files
from pgjax.core.config import Config, Leaves
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key, fast_key
from pgjax.core.memory import require_memory
from pgjax.core.transition import Transition
from pgjax.experience.demonstrations import Demonstrations


class Expert(Config):
    """An agent as a function from one observation to its most likely action."""

    algo: Any
    env: Any
    arrays: Leaves
    """The train state as named arrays, which results can store."""

    @classmethod
    def of(cls, algo: Algorithm, state: Any, env: Env) -> Self:
        """The expert that acts as this agent does."""
        return cls(algo, env, {name: x[None] for name, x in files.state_to_arrays(state).items()})

    def __call__(self, obs: jax.Array) -> jax.Array:
        if self.algo.remembers:
            raise InputError(f"{self.algo.name} has a memory, so ask it with act(obs, memory)")
        return self.algo.policy(self._state(), obs).mode()

    def initial_memory(self, count: int) -> Any:
        """The memory with which `count` episodes begin, if the agent has one."""
        return self.algo.initial_memory(self._state(), count) if self.algo.remembers else None

    def act(self, obs: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        """The actions at `obs [N, ...]`, and the next memory."""
        policy, memory = self.algo.act(self._state(), obs, memory)
        return policy.mode(), memory

    def _state(self) -> Any:
        like = agents.state_shapes(self.algo, self.env)
        return jax.tree.map(lambda x: x[0], files.state_from_arrays(self.arrays, like, (1,)))


def _check(name: str, value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return Expert.of(*agents.read_agent(os.fspath(value)))
    if isinstance(value, nn.Module):
        raise InputError(f"{name} is a network without weights; give a function or an agent")
    return checks.optional(checks.function)(name, value)


ExpertOrPath = Annotated[Any, _check]


def record(
    algo: Algorithm, state: Any, env: Env, key: Key, episodes: int = 10, greedy: bool = False
) -> Demonstrations:
    """Whole episodes of an agent, with the actions that the environment really took."""
    algo.check_env(env)
    count = checks.size("episodes", episodes)
    step_bytes = 8 * math.prod(env.spec.observation.shape) + 64
    needed = 2 * count * env.spec.max_steps * step_bytes
    require_memory(f"recording {count:,} episodes", needed, "record fewer, or lower the time limit")
    with edits.current((algo, env)):
        batch = jax.device_get(_play(algo, state, env, key, count, greedy))
    return Demonstrations(
        **{
            name: np.swapaxes(getattr(batch, name), 0, 1)[batch.valid.T]
            for name in Demonstrations.defaults()
        }
    )


@functools.partial(jax.jit, static_argnames=("count", "greedy"))
def _play(algo: Algorithm, state: Any, env: Env, key: Key, count: int, greedy: bool) -> Transition:
    batch = play_agent(algo, state, env, fast_key(key), count, greedy=greedy, record=True).batch
    # A planner's view of the environment wraps each observation.
    obs, next_obs = (getattr(x, "obs", x) for x in (batch.obs, batch.next_obs))
    return batch.replace(obs=obs, next_obs=next_obs, action=env.spec.action.clip(batch.action))

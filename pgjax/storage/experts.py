"""Trained agents as teachers: to be asked for actions, or to be recorded."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Annotated, Any, Self

import flax.linen as nn
import jax
import numpy as np

from pgjax._cpu.keys import run_key
from pgjax.core import checks, edits
from pgjax.core.config import Config, Leaves
from pgjax.core.env import Env, as_env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key, kind_of_key
from pgjax.core.memory import require_memory, tree_bytes
from pgjax.core.spec import Spec
from pgjax.core.state import TrainState
from pgjax.core.transition import Transition
from pgjax.core.trees import Obs, Tree
from pgjax.envs.games.rules import Game
from pgjax.envs.games.versus import Versus
from pgjax.experience.collectors import play_agent
from pgjax.experience.demonstrations import Demonstrations
from pgjax.storage import agents, format_1, replay
from pgjax.storage.states import state_to_arrays

if TYPE_CHECKING:
    from pgjax.algorithms.base import Algorithm


class Expert(Config):
    """An agent as a function from one observation to its most likely action."""

    algo: Any
    """The agent's algorithm."""
    env: Any
    """The environment that it was made for."""
    arrays: Leaves
    """The train state as named arrays, which results can store."""

    def validate(self) -> None:
        if format_1.is_format_1(self.arrays):
            like = agents.state_shapes(self.algo, self.env)
            self.__dict__["arrays"] = format_1.upgraded_state(self.arrays, like, (1,))

    @classmethod
    def of(cls, algo: Algorithm, state: TrainState, env: Env | Spec) -> Self:
        """The expert that acts as this agent does."""
        env = as_env(env)
        return cls(algo, env, {name: x[None] for name, x in state_to_arrays(state).items()})

    @classmethod
    def read(cls, path: str | os.PathLike) -> Self:
        """The expert in a file that `save_agent` wrote."""
        return cls.of(*agents.read_agent(os.fspath(path)))

    @classmethod
    def for_game(cls, algo: Algorithm, state: TrainState, game: Game) -> Self:
        """The agent as a player, without its replay, its games in progress and its own opponent."""
        whole, unused = cls.of(algo, state, Versus(game)), replay.buffers(state)
        arrays = {
            name: x
            for name, x in whole.arrays.items()
            if "/running/" not in name and not name.startswith(unused)
        }
        return whole.replace(arrays=arrays)

    def __call__(self, obs: Obs) -> jax.Array:
        if self.algo.remembers:
            raise InputError(f"{self.algo.name} has a memory, so ask it with act(obs, memory)")
        return self.algo.policy(self.state, obs).mode()

    def initial_memory(self, count: int) -> Tree:
        """The memory with which `count` episodes begin, if the agent has one."""
        return self.algo.initial_memory(self.state, count) if self.algo.remembers else None

    def act(self, obs: Obs, memory: Tree) -> tuple[jax.Array, Tree]:
        """The actions at `obs [N, ...]`, and the next memory."""
        policy, memory = self.algo.act(self.state, obs, memory)
        return policy.mode(), memory

    @property
    def state(self) -> TrainState:
        """The train state."""
        return agents.state_in({k: x[0] for k, x in self.arrays.items()}, self.algo, self.env)


def _check(name: str, value: object) -> object:
    if isinstance(value, str | os.PathLike):
        return Expert.read(value)
    if isinstance(value, nn.Module):
        raise InputError(f"{name} is a network without weights; give a function or an agent")
    return checks.optional(checks.function)(name, value)


ExpertOrPath = Annotated[Any, _check]
"""A function from one observation to an action, an `Expert`, or the path of a saved agent."""


def record(
    algo: Algorithm, state: TrainState, env: Env, key: Key, episodes: int = 10, greedy: bool = False
) -> Demonstrations:
    """Whole episodes of an agent, with the actions that the environment really took."""
    algo.check_env(env)
    count = checks.size("episodes", episodes)
    step_bytes = 2 * tree_bytes(env.spec.example_observation()) + 64
    needed = 2 * count * env.spec.max_steps * step_bytes
    require_memory(f"recording {count:,} episodes", needed, "record fewer, or lower the time limit")
    with edits.current((algo, env)):
        batch = jax.device_get(_play(algo, state, env, key, count, greedy))
    fields = {name: getattr(batch, name) for name in Demonstrations.defaults()}
    return Demonstrations(**jax.tree.map(lambda x: np.swapaxes(x, 0, 1)[batch.valid.T], fields))


@functools.partial(jax.jit, static_argnames=("count", "greedy"))
def _play(
    algo: Algorithm, state: TrainState, env: Env, key: Key, count: int, greedy: bool
) -> Transition:
    key = run_key(key, kind_of_key(state.key))
    batch = play_agent(algo, state, env, key, count, greedy=greedy, record=True).batch
    return batch.replace(action=env.spec.action.clip(batch.action), extras={}, memory=None)

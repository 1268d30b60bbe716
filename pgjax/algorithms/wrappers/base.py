"""`Wrapper`: the base of an algorithm that acts as another one does."""

from typing import Any

import jax

from pgjax.algorithms.base import Algorithm
from pgjax.core.env import Env
from pgjax.core.state import Running, TrainState
from pgjax.core.trees import Obs, Tree


class WrappedState(TrainState):
    """The state of a `Wrapper`."""

    inner: Any
    """The wrapped algorithm's state."""


class Wrapper[State: WrappedState](Algorithm[State]):
    """Acts as the algorithm `wrapped` does with `state.inner`."""

    @property
    def wrapped(self) -> Algorithm:
        """The algorithm inside."""
        raise NotImplementedError

    @property
    def maximizes(self) -> str:
        return self.wrapped.maximizes

    @property
    def remembers(self) -> bool:
        return self.wrapped.remembers

    def unwrapped(self, state: State) -> tuple[Algorithm, TrainState]:
        return self.wrapped.unwrapped(state.inner)

    def check_env(self, env: Env) -> None:
        super().check_env(env)
        self.wrapped.check_env(env)

    def begin(self, state: State, env: Env) -> State:
        return state.replace(inner=self.wrapped.begin(state.inner, env))

    def policy(self, state: State, obs: Obs, *memory: Tree, **named: Tree) -> Tree:
        return self.wrapped.policy(state.inner, obs, *memory, **named)

    def value(self, state: State, obs: Obs, *memory: Tree, **named: Tree) -> jax.Array:
        return self.wrapped.value(state.inner, obs, *memory, **named)

    def initial_memory(self, state: State, count: int) -> Tree:
        return self.wrapped.initial_memory(state.inner, count)

    def act(self, state: State, obs: Obs, memory: Tree, explore: bool = False) -> tuple[Tree, Tree]:
        return self.wrapped.act(state.inner, obs, memory, explore)

    def decide(self, state: State, running: Running, explore: bool) -> tuple[Tree, Tree]:
        return self.wrapped.decide(state.inner, running, explore)

    def facing(self, state: State, env: Env) -> State:
        return state.replace(inner=self.wrapped.facing(state.inner, env))

    def diverged(self, state: State) -> jax.Array:
        return super().diverged(state) | self.wrapped.diverged(state.inner)

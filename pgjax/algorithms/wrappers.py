"""Algorithms that hold another one."""

from typing import Any

import jax

from pgjax.algorithms.base import Algorithm
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.state import Metrics, TrainState


class WrappedState(TrainState):
    inner: Any = None
    """The wrapped algorithm's state."""


class Wrapper(Algorithm):
    """Acts as the algorithm `wrapped` does with `state.inner`."""

    @property
    def wrapped(self) -> Algorithm:
        raise NotImplementedError

    @property
    def maximizes(self) -> str:
        return self.wrapped.maximizes

    @property
    def remembers(self) -> bool:
        return self.wrapped.remembers

    def unwrapped(self, state: Any) -> tuple[Algorithm, Any]:
        return self.wrapped.unwrapped(state.inner)

    def check_env(self, env: Env) -> None:
        super().check_env(env)
        self.wrapped.check_env(env)

    def policy(self, state: Any, obs: Any, *memory: Any, **named: Any) -> Any:
        return self.wrapped.policy(state.inner, obs, *memory, **named)

    def value(self, state: Any, obs: Any, *memory: Any, **named: Any) -> jax.Array:
        return self.wrapped.value(state.inner, obs, *memory, **named)

    def view(self, env: Env) -> Env:
        return self.wrapped.view(env)

    def initial_memory(self, state: Any, count: int) -> Any:
        return self.wrapped.initial_memory(state.inner, count)

    def act(self, state: Any, obs: Any, memory: Any, explore: bool = False) -> tuple[Any, Any]:
        return self.wrapped.act(state.inner, obs, memory, explore)

    def diverged(self, state: Any) -> jax.Array:
        return super().diverged(state) | self.wrapped.diverged(state.inner)


class PerEpisode(Wrapper):
    """`algo` with each finished episode counted as one step; its fields are `algo.FIELD`.

    Its own schedules still follow environment steps, and its state is `state.inner`.
    """

    algo: Any

    @property
    def wrapped(self) -> Algorithm:
        return self.algo

    @property
    def name(self) -> str:
        return self.algo.name

    def setup(self, state: Any, key: Key, env: Env) -> WrappedState:
        if self.algo.steps_per_iteration() and not hasattr(self.algo, "num_steps"):
            raise InputError(f"{self.name} plays no episodes, so they cannot be counted")
        return WrappedState.extend(state, inner=self.algo.init(key, env))

    @jax.jit
    def step(self, state: WrappedState, env: Env) -> tuple[WrappedState, Metrics]:
        """Iterations until an episode ends."""
        finished = jax.tree.map(lambda x: 0 * x, state.inner.finished)
        inner = jax.lax.while_loop(
            lambda inner: inner.finished.count == 0,
            lambda inner: self.algo.step(inner, env)[0],
            state.inner.replace(finished=finished),
        )
        state, _ = state.replace(inner=inner, steps=state.steps + inner.finished.count).next_key()
        return state, inner.finished.metrics()

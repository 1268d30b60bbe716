"""Counting an algorithm's budget in episodes."""

import jax

import pgjax as pg
from pgjax import ops
from pgjax.types import Key, Metrics


class PerEpisode(pg.Wrapper[pg.WrappedState]):
    """`algo` with each finished episode counted as one step; its fields are `algo.FIELD`.

    Its own schedules still follow environment steps, and its state is `state.inner`.
    """

    algo: pg.Algorithm
    """The algorithm that learns."""

    @property
    def wrapped(self) -> pg.Algorithm:
        return self.algo

    @property
    def name(self) -> str:
        return self.algo.name

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> pg.WrappedState:
        inner = self.algo.init(key, env)
        if self.algo.steps_per_iteration() and self.algo.unwrapped(inner)[0].collector is None:
            raise pg.InputError(f"{self.name} plays no episodes, so they cannot be counted")
        return pg.WrappedState.extend(state, inner=inner)

    @jax.jit
    def step(self, state: pg.WrappedState, env: pg.Env) -> tuple[pg.WrappedState, Metrics]:
        """Iterations until an episode ends."""
        inner = self.algo.begin(state.inner, env)
        inner = ops.while_loop(
            lambda inner: inner.finished.count == 0,
            lambda inner: self.algo.step(inner, env)[0],
            inner.replace(finished=jax.tree.map(lambda x: 0 * x, inner.finished)),
            env.spec.max_steps,
        )
        state, _ = state.replace(inner=inner, steps=state.steps + inner.finished.count).next_key()
        return state, inner.finished.metrics()

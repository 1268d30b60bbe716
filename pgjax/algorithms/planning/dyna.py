"""Dyna: Q-learning on real steps, and on steps drawn from a learned model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.algorithms.control import QRule
from pgjax.algorithms.models import ModelLearner, pick
from pgjax.algorithms.temporal import in_order
from pgjax.core.checks import Count, NonNegative
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.ops.distributions import select
from pgjax.ops.rows import row, snapshot, with_row


class History(NamedTuple):
    """The first `known` of `states [S]` have been acted in. `tried [S, A]` is when, or else 0."""

    states: jax.Array
    known: jax.Array
    tried: jax.Array
    clock: jax.Array

    def add(self, step: Transition) -> "History":
        times, clock = snapshot(self.tried, step.obs), self.clock + 1
        is_new = (times == 0).all()
        listed = jnp.where(is_new, step.obs, row(self.states, self.known))
        times = jnp.where(step.action == jnp.arange(len(times)), clock, times)
        states = with_row(self.states, self.known, listed)
        return History(states, self.known + is_new, with_row(self.tried, step.obs, times), clock)


class DynaQ(QRule, ModelLearner, name="dyna-q"):
    """Dyna-Q (Sutton 1990; Sutton and Barto, section 8.2).

    After each real step come `planning_steps` Q-learning updates, each of a random visited state
    and an action tried there, with an outcome drawn in proportion to how often it was seen.
    """

    planning_steps: Count = 10

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        state = super().setup(state, key, env)
        states, tried = (
            jnp.zeros(len(state.params), jnp.int32),
            jnp.zeros_like(state.params, jnp.uint32),
        )
        history = History(states, jnp.int32(0), tried, jnp.uint32(0))
        return state.replace(model=self.empty_model(env), extra=history)

    def imagine(self, state: Any, obs: jax.Array, draws: jax.Array) -> Transition:
        """A simulated step from `obs`, given two uniform draws."""
        action = pick(1.0 * (row(state.extra.tried, obs) > 0), draws[0])
        return state.model.sample(obs, action, draws[1])

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        def learn_and_plan(state: Any, step: Transition) -> tuple[Any, jax.Array]:
            state, error = self.learn(state, step)
            state, forgotten = self.remember(state.replace(extra=state.extra.add(step)), step)
            return self._plan(state) if self.planning_steps else state, jnp.stack(
                [error, forgotten]
            )

        state, (error, forgotten) = in_order(learn_and_plan, state, batch)
        return state, {"td_error": error, "forgotten": forgotten}

    def _plan(self, state: Any) -> Any:
        def rehearse(params: jax.Array, draws: jax.Array) -> tuple[jax.Array, None]:
            now, history = state.replace(params=params), state.extra
            place = jnp.minimum((draws[0] * history.known).astype(jnp.int32), history.known - 1)
            step = self.imagine(now, row(history.states, place), draws[1:])
            return self.nudged(now, step.obs, step.action, self.error(now, step)).params, None

        state, key = state.next_key()
        draws = jax.random.uniform(key, (self.planning_steps, 3), jnp.float32)
        return state.replace(params=jax.lax.scan(rehearse, state.params, draws)[0])


class DynaQPlus(DynaQ, name="dyna-q-plus"):
    """Dyna-Q+, for worlds that change (Sutton and Barto, section 8.3).

    A planned reward gains κ √τ, where τ counts the steps since the action was really tried.
    Untried actions of visited states are planned too, as staying put with no reward.
    """

    kappa: NonNegative = 1e-3

    def imagine(self, state: Any, obs: jax.Array, draws: jax.Array) -> Transition:
        action = pick(jnp.ones(state.spec.num_actions, jnp.float32), draws[0])
        step = state.model.sample(obs, action, draws[1])
        idle = state.extra.clock - select(row(state.extra.tried, obs), action)
        return step.replace(reward=step.reward + self.kappa * jnp.sqrt(idle.astype(jnp.float32)))

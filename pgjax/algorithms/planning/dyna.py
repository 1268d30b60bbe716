"""Dyna: Q-learning on real steps, and on steps drawn from a learned model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    DISCRETE,
    Count,
    Exploration,
    Finite,
    Fraction,
    Key,
    Metrics,
    NonNegative,
    Obs,
    OptionalSize,
    Probability,
    Size,
)


class History(NamedTuple):
    """The first `known` of `states [S]` have been acted in. `tried [S, A]` is when, or else 0."""

    states: jax.Array
    known: jax.Array
    tried: jax.Array
    clock: jax.Array

    def add(self, index: jax.Array, number: jax.Array) -> "History":
        """The history after a step from the state, and by the action, of these numbers."""
        times, clock = ops.snapshot(self.tried, index), self.clock + 1
        is_new = (times == 0).all()
        listed = jnp.where(is_new, index, ops.row(self.states, self.known))
        times = jnp.where(number == jnp.arange(len(times)), clock, times)
        states = ops.with_row(self.states, self.known, listed)
        return History(states, self.known + is_new, ops.with_row(self.tried, index, times), clock)


class DynaState(pg.TrainState):
    params: jax.Array
    """Q, `[S, A]`."""
    visits: experience.Visits
    model: experience.CountModel
    history: History


class DynaQ(pg.RolloutAlgorithm[DynaState], name="dyna-q"):
    """Dyna-Q (Sutton 1990; Sutton and Barto, section 8.2).

        Q(s, a) += α (r + γ max Q(s′, ·) − Q(s, a))

    After each real step come `planning_steps` more of these updates, each of a random visited
    state and an action tried there, with an outcome drawn in proportion to how often it was seen.
    """

    observation_spaces = action_spaces = DISCRETE

    planning_steps: Count = 10
    """Updates from the model after each real step."""
    learning_rate: Probability = 0.1
    """α, the share of the way to its target that a value moves."""
    gamma: Fraction = 0.99
    """The discount γ."""
    epsilon: Probability = 0.1
    """The chance of a random action while learning."""
    exploration: Exploration = None
    """`Optimistic(...)` or `Softmax(...)`, in the place of `epsilon`."""
    initial_value: Finite = 0.0
    """Every value before any learning."""
    forgetting: Fraction = 0.0
    """Each visit first scales its counts by 1 less this, so 1 keeps only the latest outcome."""
    max_successors: OptionalSize = None
    """The outcomes that the model keeps of each step; by default a FiniteMDP's all, or else 16."""
    num_envs: Size = 1
    """Environments that run side by side."""
    num_steps: Size = 1
    """Steps of each environment between two updates."""

    def validate(self) -> None:
        super().validate()
        experience.check_exploration(self)

    def values(self, spec: pg.Spec) -> networks.LinearValues:
        return networks.LinearValues.table(spec, per_action=True)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> DynaState:
        params = self.values(state.spec).init(self.initial_value)
        states, tried = jnp.zeros(len(params), jnp.int32), jnp.zeros_like(params, jnp.uint32)
        return DynaState.extend(
            state,
            params=params,
            visits=experience.Visits.empty(self, state.spec, per_action=True),
            model=experience.CountModel.empty(env, self.max_successors),
            history=History(states, jnp.int32(0), tried, jnp.uint32(0)),
        )

    @pg.compiled_query
    def q_values(self, state: DynaState, obs: Obs) -> jax.Array:
        """Q(obs, ·) as `[..., num_actions]`, with −inf for barred actions."""
        return self.values(state.spec)(state.params, obs)

    def policy(self, state: DynaState, obs: Obs) -> ops.Choice:
        return experience.greedy(self.q_values(state, obs), state.spec)

    def behaviour(self, state: DynaState, obs: Obs) -> ops.Choice:
        return experience.explore(self, self.q_values(state, obs), obs, state.visits, state.steps)

    def value(self, state: DynaState, obs: Obs) -> jax.Array:
        return self.q_values(state, obs).max(-1)

    def learn(self, state: DynaState, step: pg.Transition) -> tuple[DynaState, jax.Array]:
        """Q-learning's update for one step, real or imagined. Also gives its TD error."""
        best = self.q_values(state, step.next_obs).max()
        target = ops.td_target(step.reward, best, step.terminated, self.gamma, hold=False)
        error = target - ops.select(
            self.q_values(state, step.obs), state.spec.choices.index(step.action)
        )
        rate = state.visits.step_size(self.learning_rate, step, state.steps_learned)
        return state.replace(
            params=self.values(state.spec).add(state.params, step, rate * error)
        ), error

    def imagine(self, state: DynaState, index: jax.Array, draws: jax.Array) -> pg.Transition:
        """A simulated step from the state of this number, given two uniform draws."""
        obs, tried = state.model.observation(index), ops.row(state.history.tried, index) > 0
        tried &= state.spec.allowed(obs) if state.spec.has_mask else True
        return state.model.sample(obs, ops.pick(1.0 * tried, draws[0]), draws[1])

    @pg.compiled_update
    def update(self, state: DynaState, batch: pg.Transition) -> tuple[DynaState, Metrics]:
        def rehearse(state: DynaState, draws: jax.Array) -> tuple[DynaState, None]:
            known = state.history.known
            place = jnp.minimum((draws[0] * known).astype(jnp.int32), known - 1)
            step = self.imagine(state, ops.row(state.history.states, place), draws[1:])
            return self.learn(state, step)[0], None

        def learn_and_plan(state: DynaState, step: pg.Transition) -> tuple[DynaState, Metrics]:
            state, error = self.learn(state, step)
            model, forgotten = state.model.add(step, self.forgetting)
            numbers = state.spec.state_index(step.obs), state.spec.choices.index(step.action)
            state = state.replace(
                model=model, history=state.history.add(*numbers), visits=state.visits.add(step)
            )
            if self.planning_steps:
                state, key = state.next_key()
                draws = jax.random.uniform(key, (self.planning_steps, 3), jnp.float32)
                state, _ = jax.lax.scan(rehearse, state, draws)
            return state, {"td_error": error, "forgotten": forgotten}

        return experience.scan_in_order(learn_and_plan, state, batch)


class DynaQPlus(DynaQ, name="dyna-q-plus"):
    """Dyna-Q+, for worlds that change (Sutton and Barto, section 8.3).

    A planned reward gains κ √τ, where τ counts the steps since the action was really tried.
    Untried actions of visited states are planned too, as staying put with no reward.
    """

    kappa: NonNegative = 1e-3
    """κ, the weight of the bonus."""

    def imagine(self, state: DynaState, index: jax.Array, draws: jax.Array) -> pg.Transition:
        obs, spec = state.model.observation(index), state.spec
        allowed = spec.allowed(obs) if spec.has_mask else jnp.ones(spec.num_actions, bool)
        number = ops.pick(allowed.astype(jnp.float32), draws[0])
        step = state.model.sample(obs, number, draws[1])
        idle = state.history.clock - ops.select(ops.row(state.history.tried, index), number)
        return step.replace(reward=step.reward + self.kappa * jnp.sqrt(idle.astype(jnp.float32)))

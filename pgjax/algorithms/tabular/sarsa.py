"""Sarsa, on a table or on linear features."""

import jax
import jax.numpy as jnp
from flax import struct

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    DISCRETE,
    Exploration,
    Finite,
    Fraction,
    InitialWeights,
    Key,
    Metrics,
    Obs,
    OptionalFraction,
    OptionalFunction,
    Probability,
    Size,
    TraceKind,
    Tree,
)


class _Promised(struct.PyTreeNode):
    """A distribution from which the action of the number `promise` − 1 may be drawn already."""

    distribution: ops.Distribution
    promise: jax.Array
    spec: pg.Spec = struct.field(pytree_node=False)

    def sample(self, key: Key) -> jax.Array:
        drawn = self.spec.choices.index(self.distribution.sample(key))
        return self.spec.choices.member(jnp.where(self.promise > 0, self.promise - 1, drawn))

    def log_prob(self, action: jax.Array) -> jax.Array:
        return self.distribution.log_prob(action)


class SarsaState(pg.TrainState):
    params: jax.Array
    """Q, `[S, A]`, or its weights."""
    visits: experience.Visits
    traces: ops.Traces | None
    average_reward: jax.Array | None


class Sarsa(pg.RolloutAlgorithm[SarsaState], name="sarsa"):
    """Sarsa(λ) on a table (Sutton and Barto, sections 6.4, 6.6, 10.3 and 12.7).

        δ = r − r̄ + γ Q(s′, a′) − Q(s, a),  z ← γλ z + α 1(s, a),  Q += δ z,  r̄ += β δ

    a′ is the batch's next action. Where the batch has none, it is drawn before the update, and
    `collect` then takes that very action.
    """

    observation_spaces = action_spaces = DISCRETE

    learning_rate: Probability = 0.1
    """α, the step size."""
    gamma: Fraction = 0.99
    """The discount γ."""
    expected: bool = False
    """Whether the target takes the mean over a′ under the behaviour."""
    td_lambda: OptionalFraction = None
    """λ. With None there are no traces, and a step's cost ignores the number of weights."""
    traces: TraceKind = "accumulating"
    """The kind of trace: "accumulating", "replacing" or "true-online"."""
    reward_learning_rate: OptionalFraction = None
    """β. It selects the average reward, whose usual form has γ = 1. Without it r̄ is 0."""
    epsilon: Probability = 0.1
    """The chance of a random action while learning."""
    exploration: Exploration = None
    """`Optimistic(...)` or `Softmax(...)`, in the place of `epsilon`."""
    initial_value: Finite = 0.0
    """Every value before any learning."""
    num_envs: Size = 1
    """Environments that run side by side."""
    num_steps: Size = 1
    """Steps of each environment between two updates."""

    def validate(self) -> None:
        super().validate()
        experience.check_exploration(self)

    @property
    def maximizes(self) -> str:
        return "start_value" if self.reward_learning_rate is None else "average_reward"

    def values(self, spec: pg.Spec) -> networks.LinearValues:
        """How Q follows from `state.params`."""
        return networks.LinearValues.table(spec, per_action=True)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> SarsaState:
        params = self.values(state.spec).init(self.initial_value)
        return SarsaState.extend(
            state,
            params=params,
            visits=experience.Visits.empty(self, state.spec, per_action=True),
            traces=None if self.td_lambda is None else ops.Traces.empty(params, self.num_envs),
            average_reward=None if self.reward_learning_rate is None else jnp.float32(0),
        )

    @pg.compiled_query
    def q_values(self, state: SarsaState, obs: Obs) -> jax.Array:
        """Q(obs, ·) as `[..., num_actions]`, with −inf for barred actions."""
        return self.values(state.spec)(state.params, obs)

    def policy(self, state: SarsaState, obs: Obs) -> ops.Choice:
        return experience.greedy(self.q_values(state, obs), state.spec)

    def behaviour(self, state: SarsaState, obs: Obs) -> ops.Choice:
        return experience.explore(self, self.q_values(state, obs), obs, state.visits, state.steps)

    def value(self, state: SarsaState, obs: Obs) -> jax.Array:
        return self.q_values(state, obs).max(-1)

    @pg.compiled_update
    def update(self, state: SarsaState, batch: pg.Transition) -> tuple[SarsaState, Metrics]:
        values, number = self.values(state.spec), state.spec.choices.index

        def learn(
            state: SarsaState, step: pg.Transition, env: jax.Array, following: Tree
        ) -> tuple[SarsaState, Metrics]:
            next_q = self.q_values(state, step.next_obs)
            if self.expected:
                probs = self.behaviour(state, step.next_obs).probs
                later = (probs * jnp.where(next_q == -jnp.inf, 0, next_q)).sum()
            else:
                later = ops.select(next_q, following)
            q = ops.select(self.q_values(state, step.obs), number(step.action))
            error = ops.td_target(step.reward, later, step.terminated, self.gamma, hold=False) - q
            if state.average_reward is not None and self.reward_learning_rate is not None:
                error -= state.average_reward
                state = state.replace(
                    average_reward=state.average_reward + self.reward_learning_rate * error
                )

            rate = state.visits.step_size(self.learning_rate, step, state.steps_learned)
            if self.td_lambda is None:
                state = state.replace(params=values.add(state.params, step, rate * error))
            else:
                assert state.traces is not None
                traces, change = state.traces.follow(
                    self.traces,
                    env,
                    values.gradient(step),
                    decay=self.gamma * self.td_lambda,
                    rate=rate,
                    error=error,
                    values=(q, later),
                    done=step.done,
                )
                state = state.replace(params=state.params + change, traces=traces)
            return state.replace(visits=state.visits.add(step)), {"td_error": error}

        state, following = (state, None) if self.expected else self.next_actions(state, batch)
        new = state.replace(traces=ops.traces_for(state.traces, batch))
        new, metrics = experience.scan_in_order(
            learn, new, batch, jnp.arange(batch.reward.shape[1]), following
        )
        if new.average_reward is not None:
            metrics |= {"average_reward": new.average_reward}
        return new.replace(traces=ops.traces_after(state.traces, new.traces)), metrics

    def next_actions(self, state: SarsaState, batch: pg.Transition) -> tuple[SarsaState, jax.Array]:
        """The numbers of a′ `[time, envs]`, and the state in which `collect` will take the last."""
        state, key = state.next_key()
        number = state.spec.choices.index
        drawn = number(self.behaviour(state, batch.next_obs).sample(key))
        following = jnp.where(batch.stops[:-1], drawn[:-1], number(batch.action[1:]))
        running = state.running
        if (
            batch.memory is not None
            and running is not None
            and drawn.shape[1] == len(running.returns)
        ):
            last = jax.tree.map(lambda x: x[-1], batch.next_obs)
            goes_on = ops.equal_rows(last, running.obs, 1) & ~batch.done[-1]
            state = state.replace(
                running=running.replace(memory=jnp.where(goes_on, drawn[-1] + 1, 0))
            )
        return state, jnp.concatenate([following, drawn[-1:]])

    @property
    def remembers(self) -> bool:
        return False  # the memory holds only the action that has been promised

    def initial_memory(self, state: SarsaState, count: int) -> jax.Array | None:
        return None if self.expected else jnp.zeros(count, jnp.int32)

    def act(
        self, state: SarsaState, obs: Obs, memory: Tree, explore: bool = False
    ) -> tuple[Tree, Tree]:
        distribution, _ = super().act(state, obs, memory, explore)
        if memory is None or not explore:
            return distribution, memory
        return _Promised(distribution, memory, state.spec), jnp.zeros_like(memory)


pg.register("expected-sarsa", Sarsa, expected=True)


class DifferentialSarsa(Sarsa, name="differential-sarsa"):
    """Sarsa for the average reward r̄ of a continuing task (Sutton and Barto, section 10.3).

    δ = r − r̄ + Q(s′, a′) − Q(s, a),  Q(s, a) += α δ,  r̄ += β δ
    """

    gamma: Fraction = 1.0
    reward_learning_rate: OptionalFraction = 0.01


class LinearSarsaState(SarsaState):
    largest_reward: jax.Array
    """The largest size of any reward so far."""


class LinearSarsa(Sarsa, name="linear-sarsa"):
    """Semi-gradient Sarsa(λ) on linear features (Sutton and Barto, sections 10.1, 10.3, 12.7).

    δ = r − r̄ + γ Q(s′, a′) − Q(s, a),  z ← γλ z + α ∇Q(s, a),  w += δ z
    """

    observation_spaces = pg.Algorithm.observation_spaces

    features: OptionalFunction = None
    """φ(obs). Without it φ is the observation, with discrete parts one-hot."""
    bias: bool = True
    """Whether a constant 1 follows an observation that is not discrete."""
    action_features: OptionalFunction = None
    """φ(obs, action), for one weight vector that all actions share."""
    learning_rate: Probability = 0.01
    initial_value: InitialWeights = 0.0
    """The weights at the start: one number, or one for each feature."""

    def values(self, spec: pg.Spec) -> networks.LinearValues:
        return networks.LinearValues.of_features(
            spec, True, self.features, self.bias, self.action_features
        )

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> LinearSarsaState:
        return LinearSarsaState.extend(
            super().setup(state, key, env), largest_reward=jnp.float32(0)
        )

    @pg.compiled_update
    def update(self, state: SarsaState, batch: pg.Transition) -> tuple[SarsaState, Metrics]:
        assert isinstance(state, LinearSarsaState)
        largest = jnp.maximum(state.largest_reward, jnp.abs(batch.reward).max())
        return super().update(state.replace(largest_reward=largest), batch)

    def diverged(self, state: SarsaState) -> jax.Array:
        """Also true once a weight is 1000 times any possible return, and than the first weights."""
        assert isinstance(state, LinearSarsaState)
        limits = self.initial_value, state.largest_reward, self.gamma
        return super().diverged(state) | self.values(state.spec).ran_away(state.params, *limits)

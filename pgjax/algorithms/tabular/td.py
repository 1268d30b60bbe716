"""Temporal-difference learning of a given policy's values, on a table or on linear features."""

import jax
import jax.numpy as jnp

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    DISCRETE,
    Finite,
    Fraction,
    GivenPolicy,
    InitialWeights,
    Key,
    Metrics,
    Obs,
    OptionalFraction,
    OptionalFunction,
    Probability,
    Size,
    TraceKind,
)


class TDState(pg.TrainState):
    params: jax.Array
    """V, `[S]`, or its weights."""
    visits: experience.Visits
    traces: ops.Traces | None


class TD(pg.RolloutAlgorithm[TDState], name="td"):
    """TD(λ) for a given policy, on a table (Sutton 1988).

        δ = r + γ V(s′) − V(s),  z ← ρ (γλ z + α 1(s)),  V += δ z

    Without a `behaviour_policy`, ρ is 1, and it learns the values of whatever made the batch.
    """

    observation_spaces = action_spaces = DISCRETE

    target_policy: GivenPolicy = None
    """π: probabilities `[S, A]`, actions `[S]`, a function of `obs`, or None for uniform."""
    behaviour_policy: GivenPolicy = None
    """The policy b to follow in its place. Steps then get the weight ρ = π(a|s) / b(a|s)."""
    learning_rate: Probability = 0.1
    """α, the step size."""
    gamma: Fraction = 0.99
    """The discount γ."""
    td_lambda: OptionalFraction = None
    """λ. With None there are no traces, and a step's cost ignores the number of weights."""
    traces: TraceKind = "accumulating"
    """The kind of trace: "accumulating", "replacing" or "true-online"."""
    initial_value: Finite = 0.0
    """Every value before any learning."""
    num_envs: Size = 1
    """Environments that run side by side."""
    num_steps: Size = 1
    """Steps of each environment between two updates."""

    def validate(self) -> None:
        super().validate()
        if self.behaviour_policy is not None and self.traces != "accumulating":
            raise pg.InputError(f"{self.traces} traces are on-policy; leave out behaviour_policy")

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        experience.check_given(env, self.target_policy, self.behaviour_policy)

    def values(self, spec: pg.Spec) -> networks.LinearValues:
        """How V follows from `state.params`."""
        return networks.LinearValues.table(spec, per_action=False)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> TDState:
        params = self.values(state.spec).init(self.initial_value)
        visits = experience.Visits.empty(self, state.spec, per_action=False)
        traces = None if self.td_lambda is None else ops.Traces.empty(params, self.num_envs)
        return TDState.extend(state, params=params, visits=visits, traces=traces)

    @pg.compiled_query
    def policy(self, state: TDState, obs: Obs) -> ops.Choice:
        return experience.given_policy(self.target_policy, state.spec, obs)

    def behaviour(self, state: TDState, obs: Obs) -> ops.Choice:
        if self.behaviour_policy is None:
            return self.policy(state, obs)
        return experience.given_policy(self.behaviour_policy, state.spec, obs)

    @pg.compiled_query
    def value(self, state: TDState, obs: Obs) -> jax.Array:
        return self.values(state.spec)(state.params, obs)

    @pg.compiled_update
    def update(self, state: TDState, batch: pg.Transition) -> tuple[TDState, Metrics]:
        values = self.values(state.spec)

        def learn(state: TDState, step: pg.Transition, env: jax.Array) -> tuple[TDState, Metrics]:
            now, later = self.value(state, step.obs), self.value(state, step.next_obs)
            error = ops.td_target(step.reward, later, step.terminated, self.gamma, hold=False) - now
            ratio = experience.importance_ratio(self, state, step)
            rate = state.visits.step_size(self.learning_rate, step, state.steps_learned)
            if self.td_lambda is None:
                state = state.replace(params=values.add(state.params, step, rate * (ratio * error)))
            else:
                assert state.traces is not None
                traces, change = state.traces.follow(
                    self.traces,
                    env,
                    values.gradient(step),
                    decay=self.gamma * self.td_lambda,
                    rate=rate,
                    error=error,
                    values=(now, later),
                    done=step.done,
                    ratio=ratio,
                )
                state = state.replace(params=state.params + change, traces=traces)
            return state.replace(visits=state.visits.add(step)), {"td_error": error}

        new = state.replace(traces=ops.traces_for(state.traces, batch))
        new, metrics = experience.scan_in_order(
            learn, new, batch, jnp.arange(batch.reward.shape[1])
        )
        return new.replace(traces=ops.traces_after(state.traces, new.traces)), metrics


class LinearTDState(TDState):
    largest_reward: jax.Array
    """The largest size of any reward so far."""


class LinearTD(TD, name="linear-td"):
    """Semi-gradient TD(λ) for a given policy, V = wᵀφ(s) (Sutton and Barto, sections 9.4, 12.2).

        δ = r + γ V(s′) − V(s),  z ← ρ (γλ z + α φ(s)),  w += δ z

    With a `behaviour_policy` it can diverge, as on Baird's example.
    """

    observation_spaces = pg.Algorithm.observation_spaces

    features: OptionalFunction = None
    """φ(obs). Without it φ is the observation, with discrete parts one-hot."""
    bias: bool = True
    """Whether a constant 1 follows an observation that is not discrete."""
    learning_rate: Probability = 0.01
    initial_value: InitialWeights = 0.0
    """The weights at the start: one number, or one for each feature."""

    def values(self, spec: pg.Spec) -> networks.LinearValues:
        return networks.LinearValues.of_features(spec, False, self.features, self.bias)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> LinearTDState:
        return LinearTDState.extend(super().setup(state, key, env), largest_reward=jnp.float32(0))

    @pg.compiled_update
    def update(self, state: TDState, batch: pg.Transition) -> tuple[TDState, Metrics]:
        assert isinstance(state, LinearTDState)
        largest = jnp.maximum(state.largest_reward, jnp.abs(batch.reward).max())
        return super().update(state.replace(largest_reward=largest), batch)

    def diverged(self, state: TDState) -> jax.Array:
        """Also true once a weight is 1000 times any possible return, and than the first weights."""
        assert isinstance(state, LinearTDState)
        limits = self.initial_value, state.largest_reward, self.gamma
        return super().diverged(state) | self.values(state.spec).ran_away(state.params, *limits)

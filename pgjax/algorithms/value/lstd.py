"""Least-squares temporal-difference learning."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    DISCRETE,
    Fraction,
    GivenPolicy,
    Key,
    Metrics,
    Obs,
    OptionalFunction,
    Positive,
    Size,
)


class LSTDState(pg.TrainState):
    params: jax.Array
    """w, `[D]`."""
    system: jax.Array
    """`[A b]`, `[D, D + 1]`."""
    excess: jax.Array
    """What rounding has added to those sums."""
    traces: jax.Array
    """z, `[envs, D]`."""


class LSTD(pg.RolloutAlgorithm[LSTDState], name="lstd"):
    """LSTD(λ) for a given policy, V = wᵀφ(s) (Bradtke and Barto 1996; Boyan 2002).

        z ← ρ (γλ z + φ(s)),  A += z (φ(s) − γ φ(s′))ᵀ,  b += z r,  w = (A + ridge · I)⁻¹ b

    It solves once a batch, which costs the cube of the number of features.
    """

    action_spaces = DISCRETE

    target_policy: GivenPolicy = None
    """π: probabilities `[S, A]`, actions `[S]`, a function of `obs`, or None for uniform."""
    behaviour_policy: GivenPolicy = None
    """The policy b to follow in its place. Steps then get the weight ρ = π(a|s) / b(a|s)."""
    features: OptionalFunction = None
    """φ(obs). Without it φ is the observation, with discrete parts one-hot."""
    bias: bool = True
    """Whether a constant 1 follows an observation that is not discrete."""
    gamma: Fraction = 0.99
    """The discount γ."""
    td_lambda: Fraction = 0.0
    """λ."""
    ridge: Positive = 1e-3
    """What is added to the diagonal of A."""
    num_envs: Size = 1
    """Environments that run side by side."""
    num_steps: Size = 100
    """Steps of each environment between two solutions."""

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        experience.check_given(env, self.target_policy, self.behaviour_policy)

    def phi(self, spec: pg.Spec) -> Callable[[Obs], jax.Array]:
        """The function from one observation to φ `[D]`."""
        return networks.feature_map(spec.observation, self.features, self.bias)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> LSTDState:
        count = networks.feature_count(self.phi(state.spec), state.spec.observation)
        zeros, traces = (
            jnp.zeros(x, jnp.float32) for x in ((count, count + 1), (self.num_envs, count))
        )
        return LSTDState.extend(
            state, params=zeros[:, 0], system=zeros, excess=zeros, traces=traces
        )

    @pg.compiled_query
    def policy(self, state: LSTDState, obs: Obs) -> ops.Choice:
        return experience.given_policy(self.target_policy, state.spec, obs)

    def behaviour(self, state: LSTDState, obs: Obs) -> ops.Choice:
        if self.behaviour_policy is None:
            return self.policy(state, obs)
        return experience.given_policy(self.behaviour_policy, state.spec, obs)

    @pg.compiled_query
    def value(self, state: LSTDState, obs: Obs) -> jax.Array:
        x = networks.for_each(self.phi(state.spec), obs, state.spec.observation)
        return (x * state.params).sum(-1)

    @pg.compiled_update
    def update(self, state: LSTDState, batch: pg.Transition) -> tuple[LSTDState, Metrics]:
        phi, space = self.phi(state.spec), state.spec.observation
        x, next_x = (networks.for_each(phi, obs, space) for obs in (batch.obs, batch.next_obs))
        differences = x - jnp.where(batch.terminated[..., None], 0, self.gamma * next_x)
        ratio, decay = experience.importance_ratio(self, state, batch), self.gamma * self.td_lambda
        fresh, traces = ops.lstd_system(
            ops.traces_for(state.traces, batch), x, differences, batch, decay, ratio
        )
        system, excess = ops.compensated_add(state.system, state.excess, fresh)
        weights = ops.lstd_weights(system, self.ridge)

        errors = batch.reward - (differences * weights).sum(-1)
        traces = ops.traces_after(state.traces, traces)
        state = state.replace(params=weights, system=system, excess=excess, traces=traces)
        return state, {"td_error": jnp.abs(errors).mean(where=batch.valid)}

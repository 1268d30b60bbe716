"""A given policy's values, from a model that is learned by counting."""

import jax
import jax.numpy as jnp

import pgjax as pg
from pgjax import experience, ops
from pgjax.types import (
    DISCRETE,
    Finite,
    Fraction,
    GivenPolicy,
    Key,
    Metrics,
    Obs,
    OptionalSize,
    Size,
)


class PassiveADPState(pg.TrainState):
    params: jax.Array
    """V, `[S]`."""
    model: experience.CountModel


class PassiveADP(pg.RolloutAlgorithm[PassiveADPState], name="passive-adp"):
    """The values of a given policy in the chain that has been observed (Russell and Norvig).

        V(s) = Σ P̂(s′|s) (r̂ + γ V(s′))

    The equations are solved again after every batch, starting from the last answer.
    """

    observation_spaces = action_spaces = DISCRETE

    target_policy: GivenPolicy = None
    """π: probabilities `[S, A]`, actions `[S]`, a function of `obs`, or None for uniform."""
    gamma: Fraction = 0.99
    """The discount γ."""
    sweeps: Size = 10
    """The most Bellman backups of all states for each transition."""
    initial_value: Finite = 0.0
    """The value of a state that has not been left yet."""
    forgetting: Fraction = 0.0
    """Each visit first scales its counts by 1 less this, so 1 keeps only the latest outcome."""
    max_successors: OptionalSize = None
    """The outcomes that the model keeps of each step; by default a FiniteMDP's all, or else 16."""
    num_envs: Size = 1
    """Environments that run side by side."""
    num_steps: Size = 1
    """Steps of each environment between two updates."""

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        experience.check_given(env, self.target_policy)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> PassiveADPState:
        values = jnp.full(state.spec.num_states, self.initial_value, jnp.float32)
        model = experience.CountModel.empty(env, self.max_successors, per_action=False)
        return PassiveADPState.extend(state, params=values, model=model)

    @pg.compiled_query
    def policy(self, state: PassiveADPState, obs: Obs) -> ops.Choice:
        return experience.given_policy(self.target_policy, state.spec, obs)

    @pg.compiled_query
    def value(self, state: PassiveADPState, obs: Obs) -> jax.Array:
        return state.params[state.spec.state_index(obs)]

    @pg.compiled_update
    def update(
        self, state: PassiveADPState, batch: pg.Transition
    ) -> tuple[PassiveADPState, Metrics]:
        def count(state: PassiveADPState, step: pg.Transition) -> tuple[PassiveADPState, Metrics]:
            model, forgotten = state.model.add(step, self.forgetting)
            return state.replace(model=model), {"forgotten": forgotten}

        state, metrics = experience.scan_in_order(count, state, batch)

        def sweep(values: jax.Array) -> jax.Array:
            return state.model.backup(values, self.gamma, self.initial_value)[:, 0]

        values, change = state.model.settle(sweep, state.params, self.sweeps * batch.reward.size)
        return state.replace(params=values), metrics | {"bellman_error": change}

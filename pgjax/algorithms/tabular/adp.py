"""Adaptive dynamic programming: learn a model by counting, solve it, and act on the answer."""

import jax
import jax.numpy as jnp

import pgjax as pg
from pgjax import experience, ops
from pgjax.types import (
    DISCRETE,
    Exploration,
    Finite,
    Fraction,
    Key,
    Metrics,
    Obs,
    OptionalSize,
    Probability,
    Size,
)


class ADPState(pg.TrainState):
    params: jax.Array
    """V, `[S]`."""
    visits: experience.Visits
    model: experience.CountModel


class ADP(pg.RolloutAlgorithm[ADPState], name="adp"):
    """Active adaptive dynamic programming (Russell and Norvig).

        V(s) = max_a f(Σ P̂(s′|s, a) (r̂ + γ V(s′)), N(s, a))

    f changes nothing unless `exploration` is `Optimistic`, whose hope then spreads to the states
    that lead to untried actions. The equations are solved again after every batch.
    """

    observation_spaces = action_spaces = DISCRETE

    gamma: Fraction = 0.99
    """The discount γ."""
    epsilon: Probability = 0.1
    """The chance of a random action while learning. `VisitSchedule()` gives 1 / N(s)."""
    exploration: Exploration = None
    """`Optimistic(...)` or `Softmax(...)`, in the place of `epsilon`."""
    sweeps: Size = 10
    """The most Bellman backups of all states for each transition."""
    initial_value: Finite = 0.0
    """Every value before any learning, and that of an untried action."""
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

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> ADPState:
        return ADPState.extend(
            state,
            params=jnp.full(state.spec.num_states, self.initial_value, jnp.float32),
            visits=experience.Visits.empty(self, state.spec, per_action=True),
            model=experience.CountModel.empty(env, self.max_successors),
        )

    @pg.compiled_query
    def q_values(self, state: ADPState, obs: Obs) -> jax.Array:
        """Q(obs, ·) as `[..., num_actions]`, with −inf for barred actions."""
        return state.model.backup_at(obs, state.params, self.gamma, self.initial_value)

    def policy(self, state: ADPState, obs: Obs) -> ops.Choice:
        return experience.greedy(self.q_values(state, obs), state.spec)

    def behaviour(self, state: ADPState, obs: Obs) -> ops.Choice:
        return experience.explore(self, self.q_values(state, obs), obs, state.visits, state.steps)

    @pg.compiled_query
    def value(self, state: ADPState, obs: Obs) -> jax.Array:
        return state.params[state.spec.state_index(obs)]

    @pg.compiled_update
    def update(self, state: ADPState, batch: pg.Transition) -> tuple[ADPState, Metrics]:
        def count(state: ADPState, step: pg.Transition) -> tuple[ADPState, Metrics]:
            model, forgotten = state.model.add(step, self.forgetting)
            return state.replace(model=model, visits=state.visits.add(step)), {
                "forgotten": forgotten
            }

        state, metrics = experience.scan_in_order(count, state, batch)

        def sweep(values: jax.Array) -> jax.Array:
            q_values = state.model.backup(values, self.gamma, self.initial_value)
            if isinstance(self.exploration, pg.Optimistic):
                q_values = self.exploration(q_values, state.visits.table)
            return q_values.max(-1)

        values, change = state.model.settle(sweep, state.params, self.sweeps * batch.reward.size)
        return state.replace(params=values), metrics | {"bellman_error": change}

"""TD learning of state values, with a learned model to act on them."""

import jax

import pgjax as pg
from pgjax import experience, networks, ops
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


class ActiveTDState(pg.TrainState):
    params: jax.Array
    """V, `[S]`."""
    visits: experience.Visits
    model: experience.CountModel


class ActiveTD(pg.RolloutAlgorithm[ActiveTDState], name="active-td"):
    """TD(0) values, and a model learned by counting to act on them (Russell and Norvig).

        V(s) += α (r + γ V(s′) − V(s)),  Q(s, a) = Σ P̂(s′|s, a) (r̂ + γ V(s′))

    V is the value of the behaviour, so it nears the optimum only as exploration fades.
    """

    observation_spaces = action_spaces = DISCRETE

    learning_rate: Probability = 0.1
    """α, the step size."""
    gamma: Fraction = 0.99
    """The discount γ."""
    epsilon: Probability = 0.1
    """The chance of a random action while learning."""
    exploration: Exploration = None
    """`Optimistic(...)` or `Softmax(...)`, in the place of `epsilon`."""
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

    def values(self, spec: pg.Spec) -> networks.LinearValues:
        return networks.LinearValues.table(spec, per_action=False)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> ActiveTDState:
        return ActiveTDState.extend(
            state,
            params=self.values(state.spec).init(self.initial_value),
            visits=experience.Visits.empty(self, state.spec, per_action=True),
            model=experience.CountModel.empty(env, self.max_successors),
        )

    @pg.compiled_query
    def q_values(self, state: ActiveTDState, obs: Obs) -> jax.Array:
        """Q(obs, ·) as `[..., num_actions]`, with −inf for barred actions."""
        return state.model.backup_at(obs, state.params, self.gamma, self.initial_value)

    def policy(self, state: ActiveTDState, obs: Obs) -> ops.Choice:
        return experience.greedy(self.q_values(state, obs), state.spec)

    def behaviour(self, state: ActiveTDState, obs: Obs) -> ops.Choice:
        return experience.explore(self, self.q_values(state, obs), obs, state.visits, state.steps)

    @pg.compiled_query
    def value(self, state: ActiveTDState, obs: Obs) -> jax.Array:
        return self.values(state.spec)(state.params, obs)

    @pg.compiled_update
    def update(self, state: ActiveTDState, batch: pg.Transition) -> tuple[ActiveTDState, Metrics]:
        def learn(state: ActiveTDState, step: pg.Transition) -> tuple[ActiveTDState, Metrics]:
            later = self.value(state, step.next_obs)
            target = ops.td_target(step.reward, later, step.terminated, self.gamma, hold=False)
            error = target - self.value(state, step.obs)
            rate = state.visits.step_size(
                self.learning_rate, step, state.steps_learned, of_state=True
            )
            params = self.values(state.spec).add(state.params, step, rate * error)
            model, forgotten = state.model.add(step, self.forgetting)
            state = state.replace(params=params, model=model, visits=state.visits.add(step))
            return state, {"td_error": error, "forgotten": forgotten}

        return experience.scan_in_order(learn, state, batch)

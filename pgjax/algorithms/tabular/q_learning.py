"""Q-learning, on a table or on linear features."""

import jax
import jax.numpy as jnp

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
    OptionalFunction,
    Probability,
    Size,
)


class QLearningState(pg.TrainState):
    params: jax.Array
    """Q, `[S, A]`, or its weights."""
    visits: experience.Visits


class QLearning(pg.RolloutAlgorithm[QLearningState], name="q-learning"):
    """Q-learning on a table (Watkins 1989; Sutton and Barto, section 6.5).

        Q(s, a) += α (r + γ max Q(s′, ·) − Q(s, a))

    A batch's transitions are applied one after another.
    """

    observation_spaces = action_spaces = DISCRETE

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
    num_envs: Size = 1
    """Environments that run side by side."""
    num_steps: Size = 1
    """Steps of each environment between two updates."""

    def validate(self) -> None:
        super().validate()
        experience.check_exploration(self)

    def values(self, spec: pg.Spec) -> networks.LinearValues:
        """How Q follows from `state.params`."""
        return networks.LinearValues.table(spec, per_action=True)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> QLearningState:
        params = self.values(state.spec).init(self.initial_value)
        visits = experience.Visits.empty(self, state.spec, per_action=True)
        return QLearningState.extend(state, params=params, visits=visits)

    @pg.compiled_query
    def q_values(self, state: QLearningState, obs: Obs) -> jax.Array:
        """Q(obs, ·) as `[..., num_actions]`, with −inf for barred actions."""
        return self.values(state.spec)(state.params, obs)

    def policy(self, state: QLearningState, obs: Obs) -> ops.Choice:
        return experience.greedy(self.q_values(state, obs), state.spec)

    def behaviour(self, state: QLearningState, obs: Obs) -> ops.Choice:
        return experience.explore(self, self.q_values(state, obs), obs, state.visits, state.steps)

    def value(self, state: QLearningState, obs: Obs) -> jax.Array:
        return self.q_values(state, obs).max(-1)

    @pg.compiled_update
    def update(self, state: QLearningState, batch: pg.Transition) -> tuple[QLearningState, Metrics]:
        def learn(state: QLearningState, step: pg.Transition) -> tuple[QLearningState, Metrics]:
            best = self.q_values(state, step.next_obs).max()
            target = ops.td_target(step.reward, best, step.terminated, self.gamma, hold=False)
            taken = state.spec.choices.index(step.action)
            error = target - ops.select(self.q_values(state, step.obs), taken)
            rate = state.visits.step_size(self.learning_rate, step, state.steps_learned)
            params = self.values(state.spec).add(state.params, step, rate * error)
            return state.replace(params=params, visits=state.visits.add(step)), {"td_error": error}

        return experience.scan_in_order(learn, state, batch)


class LinearQLearningState(QLearningState):
    largest_reward: jax.Array
    """The largest size of any reward so far."""


class LinearQ(QLearning, name="linear-q"):
    """Semi-gradient Q-learning on linear features. It is off-policy, so it can diverge.

    Q(s, a) = w_aᵀφ(s) or wᵀφ(s, a),   w += α (r + γ max Q(s′, ·) − Q(s, a)) ∇Q(s, a)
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

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> LinearQLearningState:
        return LinearQLearningState.extend(
            super().setup(state, key, env), largest_reward=jnp.float32(0)
        )

    @pg.compiled_update
    def update(self, state: QLearningState, batch: pg.Transition) -> tuple[QLearningState, Metrics]:
        assert isinstance(state, LinearQLearningState)
        largest = jnp.maximum(state.largest_reward, jnp.abs(batch.reward).max())
        return super().update(state.replace(largest_reward=largest), batch)

    def diverged(self, state: QLearningState) -> jax.Array:
        """Also true once a weight is 1000 times any possible return, and than the first weights."""
        assert isinstance(state, LinearQLearningState)
        limits = self.initial_value, state.largest_reward, self.gamma
        return super().diverged(state) | self.values(state.spec).ran_away(state.params, *limits)

"""Monte Carlo prediction."""

import jax
import jax.numpy as jnp

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    DISCRETE,
    Finite,
    Fraction,
    GivenPolicy,
    Key,
    Metrics,
    Obs,
    Probability,
    Size,
)


class DirectUtilityState(pg.TrainState):
    afresh = ("episode", "last_visit")

    params: jax.Array
    """V, `[S]`."""
    visits: experience.Visits
    episode: jax.Array | None
    """For first visits: the number of the present episode."""
    last_visit: jax.Array | None
    """For first visits: that of the last episode to visit each state, `[S]`."""


State = DirectUtilityState


class DirectUtility(pg.EpisodeAlgorithm[State], name="direct-utility"):
    """Direct utility estimation (Widrow and Hoff 1960; Russell and Norvig).

        V(s) += α (G − V(s)),  with G the return that followed the visit

    A truncated episode is completed with the present V.
    """

    observation_spaces = action_spaces = DISCRETE

    target_policy: GivenPolicy = None
    """π: probabilities `[S, A]`, actions `[S]`, a function of `obs`, or None for uniform."""
    learning_rate: Probability = pg.VisitSchedule()
    """α. The default, 1 / n, makes V the mean of the returns."""
    first_visit: bool = False
    """Whether only an episode's first visit to a state counts."""
    gamma: Fraction = 0.99
    """The discount γ."""
    initial_value: Finite = 0.0
    """Every value before any learning."""
    num_envs: Size = 1
    """Whole episodes between two updates."""

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        experience.check_given(env, self.target_policy)

    def values(self, spec: pg.Spec) -> networks.LinearValues:
        return networks.LinearValues.table(spec, per_action=False)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> State:
        return State.extend(
            state,
            params=self.values(state.spec).init(self.initial_value),
            visits=experience.Visits.empty(self, state.spec, per_action=False),
            episode=jnp.uint32(1) if self.first_visit else None,
            last_visit=jnp.zeros(state.spec.num_states, jnp.uint32) if self.first_visit else None,
        )

    @pg.compiled_query
    def policy(self, state: State, obs: Obs) -> ops.Choice:
        return experience.given_policy(self.target_policy, state.spec, obs)

    @pg.compiled_query
    def value(self, state: State, obs: Obs) -> jax.Array:
        return self.values(state.spec)(state.params, obs)

    @pg.compiled_update
    def update(self, state: State, batch: pg.Transition) -> tuple[State, Metrics]:
        columns = jax.tree.map(lambda x: x.swapaxes(0, 1), batch)
        state, errors = jax.lax.scan(self.learn_column, state, columns)
        return state, {"return_error": errors.sum() / batch.count}

    def learn_column(self, state: State, steps: pg.Transition) -> tuple[State, jax.Array]:
        """Learn from one environment's `steps [T]`. Also gives the sum of the errors' sizes."""
        # The loops stop at the last valid step, so that the time limit costs nothing.
        limit = len(steps.valid)
        length = jnp.where(steps.valid, jnp.arange(1, limit + 1), 0).max()

        def step_at(t: jax.Array) -> tuple[pg.Transition, jax.Array]:
            step = jax.tree.map(lambda x: ops.row(x, t), steps)
            return step, step.done | (t + 1 == length) | ~ops.row(steps.valid, t + 1)

        def look_back(done: jax.Array, returns: jax.Array) -> jax.Array:
            t = length - 1 - done
            step, is_last = step_at(t)
            later = jnp.where(
                is_last, self.value(state, step.next_obs), ops.snapshot(returns, t + 1)
            )
            total = ops.td_target(step.reward, later, step.terminated, self.gamma, hold=False)
            return ops.with_row(returns, t, total)

        returns = ops.repeat(length, look_back, steps.reward, limit)

        def learn(t: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
            (state, total), (step, is_last) = carry, step_at(t)
            counts = step.valid
            if state.episode is not None and state.last_visit is not None:
                place = state.spec.state_index(step.obs)
                before = ops.snapshot(state.last_visit, place)
                counts &= before != state.episode
                noted = ops.with_row(
                    state.last_visit, place, jnp.where(counts, state.episode, before)
                )
                state = state.replace(episode=state.episode + is_last, last_visit=noted)
            error = ops.row(returns, t) - self.value(state, step.obs)
            rate = state.visits.step_size(self.learning_rate, step, state.steps_learned)
            params = self.values(state.spec).add(
                state.params, step, rate * jnp.where(counts, error, 0)
            )
            state = state.replace(params=params, visits=state.visits.add(step, counts))
            return state, total + jnp.abs(error) * step.valid

        # JAX's check for reused keys takes a key that passes through this loop for spent.
        new, total = ops.repeat(length, learn, (state.replace(key=None), jnp.float32(0)), limit)
        return new.replace(key=state.key), total

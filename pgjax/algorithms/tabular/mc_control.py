"""Monte Carlo control."""

import jax
import jax.numpy as jnp

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    DISCRETE,
    Finite,
    Fraction,
    Key,
    Metrics,
    Obs,
    OptionalFraction,
    Probability,
    Size,
    Tree,
)

# Sums of importance weights this large still fit float32.
_MOST_LOG_WEIGHT = 60.0


class MCControlState(pg.TrainState):
    afresh = ("episode", "last_visit")

    params: jax.Array
    """Q, `[S, A]`."""
    weights: jax.Array | None
    """C, the sum of the weights of each pair's returns, unless the step size is constant."""
    episode: jax.Array | None
    """For first visits: the number of the present episode."""
    last_visit: jax.Array | None
    """For first visits: that of the last episode to visit each pair, `[S, A]`."""


State = MCControlState


class MCControl(pg.EpisodeAlgorithm[State], name="mc-control"):
    """Monte Carlo control on a table (Sutton and Barto, sections 5.3, 5.4 and 5.7).

        C(s, a) += W,   Q(s, a) += W / C(s, a) · (G − Q(s, a))

    Episodes are played ε-greedily. On-policy W is 1, and Q is that of the ε-greedy policy.
    Off-policy W = Π π(a|s) / b(a|s) over the later steps, and Q is that of the greedy π.
    A truncated episode is completed with the present Q.
    """

    observation_spaces = action_spaces = DISCRETE

    epsilon: Probability = 0.1
    """The chance of a random action while learning."""
    exploring_starts: bool = False
    """Whether training episodes begin in any state, with any action. It needs a `FiniteMDP`."""
    off_policy: bool = False
    """Whether to learn the greedy policy's values, by weighted importance sampling."""
    first_visit: bool = True
    """Whether only an episode's first visit to a state and action counts."""
    step_size: OptionalFraction = None
    """A constant in place of W / C, which forgets the returns of older policies. Not off-policy."""
    gamma: Fraction = 0.99
    """The discount γ."""
    initial_value: Finite = 0.0
    """Every value before any learning."""
    num_envs: Size = 1
    """Whole episodes between two updates."""

    def validate(self) -> None:
        if self.off_policy and self.step_size is not None:
            raise pg.InputError("off_policy weighs returns by W / C, so leave step_size at None")

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        if self.exploring_starts and not isinstance(env, pg.FiniteMDP):
            raise pg.InputError(f"exploring_starts needs a FiniteMDP, and {env.name} is not one")

    def values(self, spec: pg.Spec) -> networks.LinearValues:
        return networks.LinearValues.table(spec, per_action=True)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> State:
        params = self.values(state.spec).init(self.initial_value)
        return State.extend(
            state,
            params=params,
            weights=jnp.zeros_like(params) if self.step_size is None else None,
            episode=jnp.uint32(1) if self.first_visit else None,
            last_visit=jnp.zeros(params.shape, jnp.uint32) if self.first_visit else None,
        )

    @pg.compiled_query
    def q_values(self, state: State, obs: Obs) -> jax.Array:
        """Q(obs, ·) as `[..., num_actions]`, with −inf for barred actions."""
        return self.values(state.spec)(state.params, obs)

    def policy(self, state: State, obs: Obs) -> ops.Choice:
        return experience.greedy(self.q_values(state, obs), state.spec)

    def behaviour(self, state: State, obs: Obs) -> ops.Choice:
        epsilon = ops.value_at(self.epsilon, state.steps_learned)
        return experience.greedy(self.q_values(state, obs), state.spec, epsilon)

    def value(self, state: State, obs: Obs) -> jax.Array:
        return self.q_values(state, obs).max(-1)

    def decide(self, state: State, running: experience.Running, explore: bool) -> tuple[Tree, Tree]:
        if not (explore and self.exploring_starts):
            return super().decide(state, running, explore)
        epsilon = jnp.where(running.lengths == 0, 1, ops.value_at(self.epsilon, state.steps))
        return experience.greedy(self.q_values(state, running.obs), state.spec, epsilon), None

    @pg.compiled_collect
    def collect(self, state: State, env: pg.Env) -> tuple[State, pg.Transition]:
        if self.exploring_starts and isinstance(env, pg.FiniteMDP):
            env = pg.StartingAnywhere(env)
        return self.collector.collect(self, state, env)

    def returns(self, state: State, batch: pg.Transition) -> tuple[jax.Array, jax.Array]:
        """G and W, each `[time, envs]`."""
        valued = self.policy if self.off_policy else self.behaviour

        def completed(steps: pg.Transition) -> tuple[jax.Array, jax.Array]:
            probs, q_values = (
                valued(state, steps.next_obs).probs,
                self.q_values(state, steps.next_obs),
            )
            later = jnp.where(probs > 0, probs * q_values, 0).sum(-1)
            acted = steps.log_prob
            acted = (
                self.behaviour(state, steps.obs).log_prob(steps.action) if acted is None else acted
            )
            log_ratio = self.policy(state, steps.obs).log_prob(steps.action) - acted
            return jnp.where(steps.terminated, 0, later), jnp.fmax(log_ratio, -1e30)

        later, log_ratio = experience.map_over_valid(completed, batch, batch.valid)
        paid = batch.reward + self.gamma * jnp.where(batch.cut | _is_last(batch), later, 0)
        returns = experience.sums_ahead(paid, self.gamma, batch)
        if not self.off_policy:
            return returns, jnp.ones_like(returns)
        ahead = jnp.roll(experience.sums_ahead(log_ratio, 1.0, batch), -1, 0)
        ahead = jnp.where(batch.stops | _is_last(batch), 0, ahead)
        return returns, jnp.exp(jnp.minimum(ahead, _MOST_LOG_WEIGHT))

    @pg.compiled_update
    def update(self, state: State, batch: pg.Transition) -> tuple[State, Metrics]:
        rows = batch, batch.stops | _is_last(batch), *self.returns(state, batch)
        # JAX's check for reused keys takes a key that passes through these loops for spent.
        new, errors = jax.lax.scan(
            self.learn_column,
            state.replace(key=None),
            jax.tree.map(lambda x: x.swapaxes(0, 1), rows),
        )
        return new.replace(key=state.key), {"return_error": errors.sum() / batch.count}

    def learn_column(self, state: State, rows: Tree) -> tuple[State, jax.Array]:
        """Learn from one environment's steps. Also gives the sum of the errors' sizes."""

        def learn(t: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
            state, total = carry
            step, is_last, target, weight = jax.tree.map(lambda x: ops.row(x, t), rows)
            pair = state.spec.state_index(step.obs), state.spec.choices.index(step.action)
            counts = step.valid
            if state.episode is not None and state.last_visit is not None:
                before = ops.snapshot(state.last_visit, *pair)
                counts &= before != state.episode
                noted = ops.with_row(
                    state.last_visit, pair, jnp.where(counts, state.episode, before)
                )
                state = state.replace(episode=state.episode + is_last, last_visit=noted)
            weight = jnp.where(counts, weight, 0)
            if state.weights is None:
                assert self.step_size is not None
                rate = weight * self.step_size
            else:
                summed = ops.snapshot(state.weights, *pair) + weight
                rate = weight / jnp.where(summed > 0, summed, 1)
                state = state.replace(weights=ops.with_row(state.weights, pair, summed))
            error = target - ops.snapshot(state.params, *pair)
            params = self.values(state.spec).add(state.params, step, rate * error)
            return state.replace(params=params), total + jnp.abs(error) * step.valid

        # The loop stops at the last valid step, so that the time limit costs nothing.
        limit = len(valid := rows[0].valid)
        length = jnp.where(valid, jnp.arange(1, limit + 1), 0).max()
        return ops.repeat(length, learn, (state, jnp.float32(0)), limit)


def _is_last(batch: pg.Transition) -> jax.Array:
    return (jnp.arange(len(batch.reward)) == len(batch.reward) - 1)[:, None]

"""Deep exploration by an ensemble of Q-networks."""

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    DISCRETE,
    Fraction,
    Head,
    Key,
    Metrics,
    NonNegative,
    Obs,
    OptimizerChoice,
    OptionalPositive,
    Params,
    Positive,
    Probability,
    Rate,
    Size,
    Torso,
)


class BootstrappedState(pg.TrainState):
    afresh = ("seen", "since_sync", "acting")

    params: Params
    """The members'."""
    target_params: Params
    """Those of their slow copies."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer
    replay: experience.Replay
    acting: jax.Array
    """The member that each environment follows in this episode."""
    seen: jax.Array
    """Transitions given to `update`."""
    since_sync: jax.Array
    """Those of them since the copies were last made."""


class BootstrappedDQN(pg.RolloutAlgorithm[BootstrappedState], name="bootstrapped-dqn"):
    """Bootstrapped DQN with random priors (Osband et al. 2016, 2018).

    Member k is Q_k = f_k + β p_k, where p_k is a network that never learns. It descends

        m_k · ½ (Q_k(s, a) − r − γ max Q⁻_k(s′, ·))²,

    where m_k says whether the transition is in its share of the data. Each episode follows one
    member, so exploration lasts. The policy to evaluate is the members' vote.
    """

    action_spaces = DISCRETE

    network: Torso = pg.MLP((50, 50), "relu")
    """The torso of each member, and of its prior."""
    head: Head = pg.ScalarHead()
    """How a member describes the return."""
    num_members: Size = 10
    """The size of the ensemble."""
    prior_scale: OptionalPositive = 5.0
    """β, or None for no priors."""
    data_share: Fraction = 0.5
    """The chance that a member learns from a transition."""
    learning_rate: Rate = 1e-3
    """The optimiser's step size."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    epsilon: Probability = 0.0
    """The chance of a random action while learning."""
    target_update_period: Positive = 100.0
    """Environment steps between two copies."""
    normalize_observations: bool = False
    """Whether to standardise observations by their running statistics."""
    normalize_rewards: bool = False
    """Whether to divide rewards by the running spread of their discounted sum."""
    buffer_size: Size = 50_000
    """The most transitions that replay holds."""
    batch_size: Size = 64
    """Transitions in each gradient step."""
    learning_starts: NonNegative = 200.0
    """Transitions to store before the first gradient step."""
    num_updates: Size = 1
    """Gradient steps in each iteration."""
    n_step: Size = 1
    """The most rewards that a target sums before it bootstraps."""
    num_envs: Size = 8
    """Environments that run side by side."""
    num_steps: Size = 1
    """Steps of each environment between two updates. Only an update changes the member."""

    def validate(self) -> None:
        super().validate()
        experience.check_buffer(
            self.buffer_size, self.num_envs, num_steps=self.num_steps, n_step=self.n_step
        )

    def ensemble(self, spec: pg.Spec) -> networks.Ensemble:
        member = networks.QNetwork(self.network, spec, head=self.head)
        return networks.Ensemble(member, self.num_members, self.prior_scale)

    def build_optimizer(self) -> ops.Optimizer:
        return ops.Optimizer(self.optimizer, self.learning_rate, self.max_grad_norm)

    def build_replay(self, spec: pg.Spec) -> experience.Replay:
        extras = {"learners": jnp.zeros(self.num_members, bool)}
        return experience.Replay.for_steps(spec, self.buffer_size, self.num_envs, extras)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> BootstrappedState:
        params = self.ensemble(state.spec).init(key)
        return BootstrappedState.extend(
            state,
            params=params,
            target_params=params,
            opt_state=self.build_optimizer().init(params),
            normalizer=ops.Normalizer.empty(
                state.spec, self.normalize_observations, self.normalize_rewards, self.num_envs
            ),
            replay=self.build_replay(state.spec),
            acting=jnp.arange(self.num_envs, dtype=jnp.int32) % self.num_members,
            seen=jnp.float32(0),
            since_sync=jnp.float32(0),
        )

    @pg.compiled_query
    def member_values(self, state: BootstrappedState, obs: Obs) -> jax.Array:
        """Each Q_k(obs, ·), as `[num_members, ..., num_actions]`, with −inf for barred actions."""
        found = self.ensemble(state.spec)(state.params, state.normalizer.observations(obs), None)
        return state.spec.masked(found.mean, obs)

    def q_values(self, state: BootstrappedState, obs: Obs) -> jax.Array:
        """The members' mean."""
        return self.member_values(state, obs).mean(0)

    def policy(self, state: BootstrappedState, obs: Obs) -> ops.Choice:
        values = self.member_values(state, obs)
        votes = (values == values.max(-1, keepdims=True)).sum(0, dtype=jnp.float32)
        return experience.greedy(state.spec.masked(votes, obs), state.spec)

    def value(self, state: BootstrappedState, obs: Obs) -> jax.Array:
        return self.q_values(state, obs).max(-1)

    def decide(
        self, state: BootstrappedState, running: experience.Running, explore: bool
    ) -> tuple[ops.Choice, None]:
        if not explore:
            return self.policy(state, running.obs), None
        envs = jnp.arange(len(running.returns))
        values = self.member_values(state, running.obs)[state.acting[envs % self.num_envs], envs]
        return experience.greedy(values, state.spec, ops.value_at(self.epsilon, state.steps)), None

    @pg.compiled_update
    def update(
        self, state: BootstrappedState, batch: pg.Transition
    ) -> tuple[BootstrappedState, Metrics]:
        state, key = state.next_key()
        share_key, member_key, learning_key = jax.random.split(key, 3)
        learners = jax.random.uniform(share_key, (*batch.reward.shape, self.num_members))
        stored = batch.replace(extras=batch.extras | {"learners": learners < self.data_share})
        drawn = jax.random.randint(member_key, (self.num_envs,), 0, self.num_members, jnp.int32)
        state = state.replace(
            normalizer=state.normalizer.update(batch, self.gamma),
            replay=state.replay.add_steps(stored, self.n_step),
            acting=jnp.where(jnp.resize(batch.done.any(0), drawn.shape), drawn, state.acting),
            seen=state.seen + batch.count,
        )
        keys = jax.random.split(learning_key, (self.num_updates, 2))
        ready = state.seen >= jnp.maximum(self.learning_starts, 1)
        state, metrics = ops.step_if(
            ready, lambda state: ops.scan_steps(self.gradient_step, state, keys), state
        )

        since_sync = state.since_sync + batch.count
        is_due = since_sync >= self.target_update_period
        slow = jax.lax.cond(is_due, lambda: state.params, lambda: state.target_params)
        return state.replace(
            target_params=slow, since_sync=since_sync % self.target_update_period
        ), metrics

    def gradient_step(
        self, state: BootstrappedState, keys: Key
    ) -> tuple[BootstrappedState, Metrics]:
        """One optimiser step of every member, on the same replayed batch."""
        ensemble = self.ensemble(state.spec)
        drawn = state.replay.sample_steps(keys[0], self.batch_size, self.n_step)
        steps, (now_key, slow_key) = drawn.rows, jax.random.split(keys[1])
        obs, next_obs = map(state.normalizer.observations, (steps.obs, steps.next_obs))
        weight = drawn.weight * steps.extras["learners"].T

        # Each member's target comes from its own copy. The first axis is the members'.
        reward, discount = ops.n_step_rewards(
            state.normalizer.rewards(steps.reward), drawn.length, self.gamma
        )
        slow = ensemble(state.target_params, next_obs, None, slow_key)
        best = jnp.argmax(state.spec.masked(slow.mean, steps.next_obs), -1)
        target = slow.at(best).returns.backup(reward, steps.terminated, discount)

        def loss(params: Params) -> tuple[jax.Array, networks.Estimate]:
            q = ensemble(params, obs, steps.action, now_key, training=True)
            return jnp.mean(weight * q.loss(target)), q

        (value_loss, q), grads = jax.value_and_grad(loss, has_aux=True)(state.params)
        state = state.replace(
            params=ensemble.update_statistics(state.params, obs, steps.action, now_key),
            replay=state.replay.reprioritize(drawn, jnp.abs(q.error(target)).mean(0)),
        )
        state = self.build_optimizer().apply_gradients(state, grads, lambda x: loss(x)[0])
        metrics = {"value_loss": value_loss, "q_value": q.mean.mean()}
        return state, metrics | {"q_spread": ops.spread(q.mean).mean()} | self.head.metrics(target)

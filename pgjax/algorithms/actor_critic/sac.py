"""Soft actor-critic, with the parts that make up TQC, REDQ, DroQ and CrossQ."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    CriticsChoice,
    Finite,
    Fraction,
    Key,
    Metrics,
    NoiseProcess,
    NonNegative,
    Obs,
    OptimizerChoice,
    OptionalFraction,
    OptionalPositive,
    OptionalPriorities,
    OptionalRate,
    OptionalTorso,
    Params,
    Positive,
    Rate,
    Size,
    Torso,
    Tree,
)


class SACState(pg.TrainState):
    afresh = ("seen", "since_actor")

    params: Params
    """The entries "actor", "critics" and "log_temperature"."""
    target_params: Params
    """The slow copy of "critics"."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer
    replay: experience.Replay
    seen: jax.Array
    """Transitions given to `update`."""
    since_actor: jax.Array | None = None
    """With a `policy_delay`, the critics' steps since the actor's last."""


class SAC(pg.RolloutAlgorithm[SACState], name="sac"):
    """Soft actor-critic with a learned temperature α (Haarnoja et al. 2018).

    With a′ ~ π(·|s′), ã ~ π(·|s) reparameterised, and Q⁻ a slow copy, each update descends

        critics       ½ (Q_i(s, a) − r − γ [min Q⁻(s′, a′) − α log π(a′|s′)])²
        actor         α log π(ã|s) − min Q(s, ã)
        temperature   −log α · (log π(ã|s) + H̄)

    π is a Gaussian squashed by tanh. Its density is that of the action mapped to [−1, 1], so
    the bounds' units do not matter. `critics` can replace the minimum and the squared loss.
    """

    action_spaces = (pg.Box,)

    network: Torso = pg.MLP(activation="relu")
    """The torso of the policy, and of the critics unless they have their own."""
    critic_network: OptionalTorso = None
    """The critics' torso, if it differs from `network`. It also takes the action."""
    critics: CriticsChoice = pg.Critics()
    """Their number, their head, and how their values become one."""
    learning_rate: Rate = 1e-3
    """The optimiser's step size."""
    critic_learning_rate: OptionalRate = None
    """The critics' step size, if it differs from `learning_rate`."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    tau: OptionalFraction = 0.005
    """τ, the share of the way that a slow copy moves. With None there are no copies."""
    init_temperature: Positive = 1.0
    """α at the start."""
    learn_temperature: bool = True
    """Whether α moves so as to hold the entropy at its target."""
    target_entropy: Finite = -1.0
    """H̄ for each element of the action."""
    policy_delay: Size = 1
    """The critics' steps for each step of the actor and of α."""
    normalize_observations: bool = False
    """Whether to standardise observations by their running statistics."""
    normalize_rewards: bool = False
    """Whether to divide rewards by the running spread of their discounted sum."""
    priorities: OptionalPriorities = None
    """`Prioritized(...)` replays the steps with large errors more often."""
    noise_process: NoiseProcess = None
    """`StickyNoise(...)` or `ColouredNoise(...)` makes exploration persist over steps."""
    reset_period: OptionalPositive = None
    """Environment steps between two fresh starts of the networks. Replay stays."""
    buffer_size: Size = 100_000
    """The most transitions that replay holds."""
    batch_size: Size = 64
    """Transitions in each gradient step."""
    learning_starts: NonNegative = 1000.0
    """Transitions to store, from uniform actions, before the first gradient step."""
    num_updates: Size = 1
    """Gradient steps in each iteration."""
    n_step: Size = 1
    """The most rewards that a target sums before it bootstraps."""
    num_envs: Size = 1
    """Environments that run side by side."""
    num_steps: Size = 1
    """Steps of each environment between two updates."""

    def validate(self) -> None:
        super().validate()
        experience.check_resets(self.reset_period, self.steps_per_iteration())
        experience.check_buffer(
            self.buffer_size, self.num_envs, num_steps=self.num_steps, n_step=self.n_step
        )

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        experience.check_bounded(self.name, env)

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        """The Gaussian before the squashing."""
        unit = dataclasses.replace(spec, action=pg.Box(spec.action.shape, -1.0, 1.0))
        return networks.PolicyNetwork(self.network, unit, std="state")

    def critic(self, spec: pg.Spec) -> networks.StateActionNetwork:
        return networks.StateActionNetwork(
            self.critic_network or self.network, spec, self.critics.head
        )

    @property
    def collector(self) -> experience.Collector:
        return experience.Rollouts(self.num_envs, self.num_steps, self.noise_process)

    def build_optimizer(self) -> ops.Optimizer:
        rates = {"critics": self.critic_learning_rate}
        return ops.Optimizer(
            self.optimizer, self.learning_rate, self.max_grad_norm, rates, apart=True
        )

    def build_replay(self, spec: pg.Spec) -> experience.Replay:
        return experience.Replay.for_steps(spec, self.buffer_size, self.num_envs)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> SACState:
        spec, (actor_key, critic_key) = state.spec, jax.random.split(key)
        critics = self.critics.init(self.critic(spec), critic_key)
        params = {
            "actor": self.actor(spec).init(actor_key, training_mode=True),
            "critics": critics,
            "log_temperature": jnp.log(jnp.float32(self.init_temperature)),
        }
        return SACState.extend(
            state,
            params=params,
            target_params=None if self.tau is None else {"critics": critics},
            opt_state=self.build_optimizer().init(params),
            normalizer=ops.Normalizer.empty(
                spec, self.normalize_observations, self.normalize_rewards, self.num_envs
            ),
            replay=self.build_replay(spec).following(self.priorities, state.steps),
            seen=jnp.float32(0),
            since_actor=jnp.int32(0) if self.policy_delay > 1 else None,
        )

    @pg.compiled_query
    def policy(self, state: SACState, obs: Obs) -> pg.SquashedGaussian:
        gaussian = self.actor(state.spec)(state.params["actor"], state.normalizer.observations(obs))
        assert isinstance(gaussian, pg.Gaussian)
        return pg.SquashedGaussian(gaussian, state.spec.box)

    def behaviour(self, state: SACState, obs: Obs) -> ops.UniformOr:
        waiting = state.steps.to_float() < self.learning_starts
        return ops.UniformOr(waiting, self.policy(state, obs), state.spec.box)

    def critic_values(self, state: SACState, obs: Obs, action: jax.Array) -> list[jax.Array]:
        """Each critic's Q(obs, action)."""
        ensemble = self.critics.ensemble(self.critic(state.spec))
        obs = state.normalizer.observations(obs)
        return list(ensemble(state.params["critics"], obs, action).mean)

    @pg.compiled_query
    def action_value(self, state: SACState, obs: Obs, action: jax.Array) -> jax.Array:
        """The least of the critics' values, for one observation and action, or a batch."""
        return jnp.stack(self.critic_values(state, obs, state.spec.box.clip(action))).min(0)

    def value(self, state: SACState, obs: Obs) -> jax.Array:
        return self.action_value(state, obs, self.policy(state, obs).mode())

    @pg.compiled_update
    def update(self, state: SACState, batch: pg.Transition) -> tuple[SACState, Metrics]:
        state, key = experience.reset_periodically(self, state, self.reset_period).next_key()
        replay = state.replay.following(self.priorities, state.steps_learned)
        state = state.replace(
            normalizer=state.normalizer.update(batch, self.gamma),
            replay=replay.add_steps(batch, self.n_step),
            seen=state.seen + batch.count,
        )
        keys = jax.random.split(key, (self.num_updates, 2))
        ready = state.seen >= jnp.maximum(self.learning_starts, 1)
        return ops.step_if(
            ready, lambda state: ops.scan_steps(self.gradient_step, state, keys), state
        )

    def gradient_step(self, state: SACState, keys: Key) -> tuple[SACState, Metrics]:
        """One step of the critics, and then of the actor and α, on a replayed batch."""
        spec, optimizer, critic = state.spec, self.build_optimizer(), self.critic(state.spec)
        drawn = state.replay.sample_steps(keys[0], self.batch_size, self.n_step)
        target_key, actor_key, other_key = jax.random.split(keys[1], 3)
        critic_key, dropout_key, value_key = jax.random.split(other_key, 3)
        steps, temperature = drawn.rows, jnp.exp(state.params["log_temperature"])
        obs, next_obs = map(state.normalizer.observations, (steps.obs, steps.next_obs))

        # The critics' target: Σ_{k<m} γ^k r_k + γ^m [min Q⁻(s′, a′) − α log π(a′|s′)].
        reward, discount = ops.n_step_rewards(
            state.normalizer.rewards(steps.reward), drawn.length, self.gamma
        )
        next_policy = self.policy(state, steps.next_obs)
        next_action, next_log_prob = next_policy.sample_and_unit_log_prob(target_key)
        pairs = (obs, spec.box.clip(steps.action)), (next_obs, next_action)

        def critic_loss(part: Params) -> tuple[jax.Array, Tree]:
            slow = state.target_params and state.target_params["critics"]
            q, later, observed = self.critics.along(
                critic, part["critics"], slow, pairs, critic_key
            )
            target = later.backup(reward, steps.terminated, discount, -temperature * next_log_prob)
            return jnp.mean(drawn.weight * q.loss(target).sum(0)), (q, target, observed)

        (value_loss, (q, target, observed)), grads = jax.value_and_grad(critic_loss, has_aux=True)(
            {"critics": state.params["critics"]}
        )
        state = state.replace(
            params=state.params | {"critics": observed},
            replay=state.replay.reprioritize(drawn, q.error(target)[0]),
        )
        state = optimizer.apply_gradients(state, grads, lambda part: critic_loss(part)[0])
        if self.tau is not None:
            slow = ops.polyak_update(
                state.target_params, {"critics": state.params["critics"]}, self.tau
            )
            state = state.replace(target_params=slow)

        # The actor climbs the critics as they now stand.
        def actor_step(state: SACState) -> tuple[SACState, Metrics]:
            def loss(part: Params) -> tuple[jax.Array, jax.Array]:
                learner = state.replace(params=networks.in_training(part, dropout_key))
                action, log_prob = self.policy(learner, steps.obs).sample_and_unit_log_prob(
                    actor_key
                )
                value = self.critics.for_actor(
                    critic, state.params["critics"], (obs, action), value_key
                )
                return jnp.mean(temperature * log_prob - value), -log_prob.mean()

            actor = state.params["actor"]
            (policy_loss, entropy), grads = jax.value_and_grad(loss, has_aux=True)({"actor": actor})
            actor = self.actor(spec).network.update_statistics(actor, obs, dropout_key)
            new = state.replace(params=state.params | {"actor": actor})
            new = optimizer.apply_gradients(new, grads, lambda part: loss(part)[0])
            if self.learn_temperature:
                excess = entropy - self.target_entropy * spec.box.size
                grads = {"log_temperature": excess}
                new = optimizer.apply_gradients(new, grads, lambda x: x["log_temperature"] * excess)
            return new, {"policy_loss": policy_loss, "entropy": entropy}

        if state.since_actor is None:
            state, metrics = actor_step(state)
        else:
            since = (state.since_actor + 1) % self.policy_delay
            state, metrics = ops.step_if(since == 0, actor_step, state.replace(since_actor=since))
        metrics |= {"value_loss": value_loss / self.critics.count, "q_value": q.mean[0].mean()}
        return state, metrics | {"temperature": temperature} | self.critics.head.metrics(target)


class TQC(SAC, name="tqc"):
    """SAC with truncated quantile critics (Kuznetsov et al. 2020).

    A target pools the slow critics' quantiles and drops the largest. The actor climbs their mean.
    """

    critics: CriticsChoice = pg.Critics(2, pg.QuantileHead(25), "mean", "mean", dropped=2)


class REDQ(SAC, name="redq"):
    """SAC with many critics and many updates (Chen et al. 2021).

    A target takes the lower of a random pair. The actor climbs the mean of all, once an iteration.
    """

    critics: CriticsChoice = pg.Critics(10, actor="mean", subset=2)
    policy_delay: Size = 20
    num_updates: Size = 20


class DroQ(SAC, name="droq"):
    """REDQ's many updates, by two critics with dropout and layer norm (Hiraoka et al. 2022)."""

    critic_network: OptionalTorso = pg.MLP(activation="relu", layer_norm=True, dropout=0.01)
    critics: CriticsChoice = pg.Critics(actor="mean", keep_dropout=True)
    policy_delay: Size = 20
    num_updates: Size = 20


class CrossQ(SAC, name="crossq"):
    """SAC with batch renormalisation in place of slow copies (Bhatt et al. 2024).

    (s, a) and (s′, a′) go through the critics as one batch, so both get the same statistics.
    """

    network: Torso = pg.MLP(activation="relu", batch_norm=True)
    critic_network: OptionalTorso = pg.MLP((128, 128), "relu", batch_norm=True)
    optimizer: OptimizerChoice = "light-adam"
    tau: OptionalFraction = None
    policy_delay: Size = 3

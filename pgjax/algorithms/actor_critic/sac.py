"""Soft actor-critic."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    Finite,
    Fraction,
    Key,
    Metrics,
    NonNegative,
    Obs,
    OptimizerChoice,
    OptionalPositive,
    OptionalRate,
    OptionalTorso,
    Params,
    Positive,
    Rate,
    Size,
    Torso,
)


class SACState(pg.TrainState):
    afresh = ("seen",)

    params: Params
    """The entries "actor", "critics" (a list of two) and "log_temperature"."""
    target_params: Params
    """The slow copy of "critics"."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer
    replay: experience.Replay
    seen: jax.Array
    """Transitions given to `update`."""


class SAC(pg.RolloutAlgorithm[SACState], name="sac"):
    """Soft actor-critic with a learned temperature α (Haarnoja et al. 2018).

    With a′ ~ π(·|s′), ã ~ π(·|s) reparameterised, and Q⁻ a slow copy, each update descends

        critics       ½ (Q_i(s, a) − r − γ [min Q⁻(s′, a′) − α log π(a′|s′)])²
        actor         α log π(ã|s) − min Q(s, ã)
        temperature   −log α · (log π(ã|s) + H̄)

    π is a Gaussian squashed by tanh. Its density is that of the action mapped to [−1, 1], so
    the bounds' units do not matter.
    """

    action_spaces = (pg.Box,)

    network: Torso = pg.MLP(activation="relu")
    """The torso of the policy, and of the critics unless they have their own."""
    critic_network: OptionalTorso = None
    """The critics' torso, if it differs from `network`. It also takes the action."""
    learning_rate: Rate = 1e-3
    """The optimiser's step size."""
    critic_learning_rate: OptionalRate = None
    """The critics' step size, if it differs from `learning_rate`."""
    optimizer: OptimizerChoice = "adam"
    """adam, radam, rmsprop or sgd; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    tau: Fraction = 0.005
    """τ, the share of the way that a slow copy moves."""
    init_temperature: Positive = 1.0
    """α at the start."""
    learn_temperature: bool = True
    """Whether α moves so as to hold the entropy at its target."""
    target_entropy: Finite = -1.0
    """H̄ for each element of the action."""
    normalize_observations: bool = False
    """Whether to standardise observations by their running statistics."""
    normalize_rewards: bool = False
    """Whether to divide rewards by the running spread of their discounted sum."""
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
        experience.check_buffer(
            self.buffer_size, self.num_envs, num_steps=self.num_steps, n_step=self.n_step
        )

    def check_env(self, env: pg.Env) -> None:
        super().check_env(env)
        if not np.isfinite(np.stack(env.spec.box.bounds)).all():
            raise pg.InputError(
                f"{self.name} needs bounded actions, but those of {env.name} are not"
            )

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        """The Gaussian before the squashing."""
        unit = dataclasses.replace(spec, action=pg.Box(spec.action.shape, -1.0, 1.0))
        return networks.PolicyNetwork(self.network, unit, std="state")

    def critic(self, spec: pg.Spec) -> networks.StateActionNetwork:
        return networks.StateActionNetwork(self.critic_network or self.network, spec)

    def build_optimizer(self) -> ops.Optimizer:
        rates = {"critics": self.critic_learning_rate}
        return ops.Optimizer(
            self.optimizer, self.learning_rate, self.max_grad_norm, rates, apart=True
        )

    def build_replay(self, spec: pg.Spec) -> experience.Replay:
        return experience.Replay.for_steps(spec, self.buffer_size, self.num_envs)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> SACState:
        spec, (actor_key, critic_key) = state.spec, jax.random.split(key)
        critics = [
            self.critic(spec).init(x, training_mode=True) for x in jax.random.split(critic_key)
        ]
        params = {
            "actor": self.actor(spec).init(actor_key, training_mode=True),
            "critics": critics,
            "log_temperature": jnp.log(jnp.float32(self.init_temperature)),
        }
        return SACState.extend(
            state,
            params=params,
            target_params={"critics": critics},
            opt_state=self.build_optimizer().init(params),
            normalizer=ops.Normalizer.empty(
                spec, self.normalize_observations, self.normalize_rewards, self.num_envs
            ),
            replay=self.build_replay(spec),
            seen=jnp.float32(0),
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
        """Q₁ and Q₂."""
        obs = state.normalizer.observations(obs)
        return [self.critic(state.spec)(params, obs, action) for params in state.params["critics"]]

    @pg.compiled_query
    def action_value(self, state: SACState, obs: Obs, action: jax.Array) -> jax.Array:
        """min(Q₁, Q₂) for one observation and action, or a batch."""
        return jnp.minimum(*self.critic_values(state, obs, state.spec.box.clip(action)))

    def value(self, state: SACState, obs: Obs) -> jax.Array:
        return self.action_value(state, obs, self.policy(state, obs).mode())

    @pg.compiled_update
    def update(self, state: SACState, batch: pg.Transition) -> tuple[SACState, Metrics]:
        state, key = state.next_key()
        state = state.replace(
            normalizer=state.normalizer.update(batch, self.gamma),
            replay=state.replay.add_steps(batch, self.n_step),
            seen=state.seen + batch.count,
        )
        keys = jax.random.split(key, (self.num_updates, 2))
        ready = state.seen >= jnp.maximum(self.learning_starts, 1)
        return ops.step_if(
            ready, lambda state: ops.scan_steps(self.gradient_step, state, keys), state
        )

    def gradient_step(self, state: SACState, keys: Key) -> tuple[SACState, Metrics]:
        """One step of the critics, and then of the actor and α, on a replayed batch."""
        spec, optimizer = state.spec, self.build_optimizer()
        drawn = state.replay.sample_steps(keys[0], self.batch_size, self.n_step)
        steps, taken = drawn.rows, spec.box.clip(drawn.rows.action)
        target_key, actor_key, dropout_key = jax.random.split(keys[1], 3)
        temperature = jnp.exp(state.params["log_temperature"])

        def draw(state: SACState, obs: Obs, key: Key) -> tuple[jax.Array, jax.Array]:
            """min Q(s, ã) and log π(ã|s)."""
            action, log_prob = self.policy(state, obs).sample_and_log_prob(key)
            unit_log_prob = log_prob + np.log(spec.box.centre_and_radius[1]).sum()
            return jnp.minimum(*self.critic_values(state, obs, action)), unit_log_prob

        def learner(part: Params) -> SACState:
            return state.replace(params=state.params | networks.in_training(part, dropout_key))

        # The critics' target: Σ_{k<m} γ^k r_k + γ^m [min Q⁻(s′, a′) − α log π(a′|s′)].
        reward, discount = ops.n_step_rewards(
            state.normalizer.rewards(steps.reward), drawn.length, self.gamma
        )
        slow = state.replace(params=state.params | state.target_params)
        next_q, next_log_prob = draw(slow, steps.next_obs, target_key)
        soft_value = next_q - temperature * next_log_prob
        target = ops.td_target(reward, soft_value, steps.terminated, discount, hold=False)

        def critic_loss(part: Params) -> tuple[jax.Array, jax.Array]:
            first, second = self.critic_values(learner(part), steps.obs, taken)
            losses = ops.squared_loss(first, target) + ops.squared_loss(second, target)
            return jnp.mean(drawn.weight * losses), first

        (value_loss, q), grads = jax.value_and_grad(critic_loss, has_aux=True)(
            {"critics": state.params["critics"]}
        )
        state = optimizer.apply_gradients(state, grads, lambda part: critic_loss(part)[0])

        # The actor climbs the critics as they now stand.
        def actor_loss(part: Params) -> tuple[jax.Array, jax.Array]:
            value, log_prob = draw(learner(part), steps.obs, actor_key)
            return jnp.mean(temperature * log_prob - value), -log_prob.mean()

        (policy_loss, entropy), grads = jax.value_and_grad(actor_loss, has_aux=True)(
            {"actor": state.params["actor"]}
        )
        state = optimizer.apply_gradients(state, grads, lambda part: actor_loss(part)[0])

        if self.learn_temperature:
            excess = entropy - self.target_entropy * spec.box.size
            grads = {"log_temperature": excess}
            state = optimizer.apply_gradients(state, grads, lambda x: x["log_temperature"] * excess)

        obs = state.normalizer.observations(steps.obs)
        actor = self.actor(spec).network.update_statistics(state.params["actor"], obs, dropout_key)
        critics = [
            self.critic(spec).update_statistics(x, obs, taken, dropout_key)
            for x in state.params["critics"]
        ]
        state = state.replace(
            params=state.params | {"actor": actor, "critics": critics},
            target_params=ops.polyak_update(state.target_params, {"critics": critics}, self.tau),
            replay=state.replay.reprioritize(drawn, q - target),
        )
        metrics = {"value_loss": value_loss / 2, "q_value": q.mean(), "policy_loss": policy_loss}
        return state, metrics | {"entropy": entropy, "temperature": temperature}

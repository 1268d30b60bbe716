"""Natural policy gradients by conjugate gradient, without and with a line search."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    Deviation,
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
    PolicyLoss,
    Positive,
    Rate,
    Size,
    Torso,
    Tree,
)

_BACKTRACK = 0.8


class NPGState(pg.TrainState):
    params: Params
    """The entries "actor" and "critic"."""
    opt_state: optax.OptState
    """The critic's."""
    normalizer: ops.Normalizer


class NPG(pg.RolloutAlgorithm[NPGState], name="npg"):
    """Natural policy gradient (Kakade 2001) with a normalised step (Rajeswaran et al. 2017).

        x = (F + damping · I)⁻¹ g,   θ += x √(2 max_kl / xᵀFx)

    g is the gradient of Â log π + c_H H(π), with Â from GAE. The critic then takes minibatch steps
    on ½ (V − G^λ)².
    """

    network: Torso = pg.MLP()
    """The torso of the policy, and of the critic unless that has its own."""
    critic_network: OptionalTorso = None
    """The critic's torso, if it differs from `network`."""
    std: Deviation = "learned"
    """A Gaussian policy's deviation is "learned", "fixed", or a function of the "state"."""
    init_std: Positive = 0.5
    """That deviation at the start, in half-widths of the action's box."""
    max_kl: Rate = 0.01
    """The KL divergence of the actor's step, to second order."""
    damping: NonNegative = 0.1
    """What is added to the diagonal of the Fisher matrix F."""
    cg_iterations: Size = 10
    """The most products with F that solving for x takes."""
    learning_rate: Rate = 1e-3
    """The critic's step size. The actor's follows from `max_kl`."""
    critic_learning_rate: OptionalRate = None
    """Takes the place of `learning_rate`, under the name that other actor-critics use."""
    optimizer: OptimizerChoice = "adam"
    """The critic's optimiser, as for PPO."""
    max_grad_norm: OptionalPositive = None
    """A longer gradient of the critic is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    gae_lambda: Fraction = 0.95
    """GAE's λ: 0 gives one-step errors, and 1 whole returns."""
    loss: PolicyLoss = ops.score_loss
    """The policy's loss for each step, whose gradient is −g."""
    entropy_coef: NonNegative = 0.0
    """c_H, the weight of the policy's entropy."""
    discount_gradient: bool = False
    """Whether step t of an episode gets the weight γ^t, as in the true gradient."""
    normalize_advantages: bool = True
    """Whether to standardise Â."""
    normalize_observations: bool = False
    """Whether to standardise observations by their running statistics."""
    normalize_rewards: bool = False
    """Whether to divide rewards by the running spread of their discounted sum."""
    num_envs: Size = 8
    """Environments that run side by side."""
    num_steps: Size = 64
    """Steps of each environment between two updates."""
    num_epochs: Size = 5
    """The critic's passes over each rollout."""
    num_minibatches: Size = 4
    """The critic's gradient steps in each pass."""

    def validate(self) -> None:
        super().validate()
        self.check_size(self.num_steps, self.num_envs)

    def check_size(self, length: int, num_envs: int) -> None:
        """Refuse a batch that is too small to standardise, or does not divide into minibatches."""
        experience.check_minibatches(length, num_envs, self.num_minibatches)
        experience.check_minibatches(length, num_envs, 1, least=1 + self.normalize_advantages)

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        return networks.PolicyNetwork(self.network, spec, self.std, self.init_std)

    def critic(self, spec: pg.Spec) -> networks.Network:
        return networks.Network(self.critic_network or self.network, spec.observation)

    def build_optimizer(self) -> ops.Optimizer:
        rate = (
            self.learning_rate if self.critic_learning_rate is None else self.critic_learning_rate
        )
        return ops.Optimizer(self.optimizer, rate, self.max_grad_norm)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> NPGState:
        actor_key, critic_key = jax.random.split(key)
        # The trust region is about the policy that acts, so only the critic has a training mode.
        critic = self.critic(state.spec).init(critic_key, training_mode=True)
        params = {"actor": self.actor(state.spec).init(actor_key), "critic": critic}
        normalizer = ops.Normalizer.empty(
            state.spec, self.normalize_observations, self.normalize_rewards, self.num_envs
        )
        opt_state = self.build_optimizer().init(critic)
        return NPGState.extend(state, params=params, opt_state=opt_state, normalizer=normalizer)

    @pg.compiled_query
    def policy(self, state: NPGState, obs: Obs) -> networks.Policy:
        return self.actor(state.spec)(state.params["actor"], state.normalizer.observations(obs))

    @pg.compiled_query
    def value(self, state: NPGState, obs: Obs) -> jax.Array:
        obs = state.normalizer.observations(obs)
        return self.critic(state.spec)(state.params["critic"], obs)[..., 0]

    def advantages(self, state: NPGState, batch: pg.Transition) -> pg.Transition:
        """The batch with each step's "value" V and "advantage" Â among its extras."""
        batch = experience.completed(self, state, batch)
        value, next_value = experience.values_along(self, state, batch)
        reward = state.normalizer.update(batch, self.gamma).rewards(batch.reward)
        ends = batch.terminated, batch.cut
        advantage = ops.gae(
            reward, value, next_value, *ends, self.gamma, self.gae_lambda, hold=False
        )
        return batch.replace(extras=batch.extras | {"value": value, "advantage": advantage})

    def step_share(self, max_kl: jax.Array, outcome: Callable[[jax.Array], Metrics]) -> jax.Array:
        """How much of the natural step to take, given the `outcome` of any share."""
        return jnp.float32(1)

    @pg.compiled_update
    def update(self, state: NPGState, batch: pg.Transition) -> tuple[NPGState, Metrics]:
        self.check_size(*batch.reward.shape)
        batch = self.advantages(state, batch)
        actor, metrics = self.actor_step(state, batch.flatten())
        state, fit = experience.scan_minibatches(
            self.critic_step, state, batch, self.num_epochs, self.num_minibatches
        )
        normalizer = state.normalizer.update(batch, self.gamma)
        return state.replace(
            params=state.params | {"actor": actor}, normalizer=normalizer
        ), metrics | fit

    def actor_step(self, state: NPGState, steps: pg.Transition) -> tuple[Params, Metrics]:
        """The actor's parameters after the natural step on `steps [B]`."""
        theta, advantage = state.params["actor"], steps.extras["advantage"]
        if self.normalize_advantages:
            advantage = ops.standardize(advantage, steps.valid)
        sample = ops.PolicySample(steps.obs, steps.action, steps.log_prob, advantage)
        counted = ops.mean_weights(steps.valid)
        weights = counted * (self.gamma**steps.time if self.discount_gradient else 1.0)

        def policy(theta: Params, obs: Obs) -> Tree:
            return self.policy(state.replace(params=state.params | {"actor": theta}), obs)

        def gain(theta: Params) -> jax.Array:
            now = policy(theta, steps.obs)
            bonus = self.entropy_coef * counted * now.entropy()
            return jnp.mean(bonus - weights * self.loss(now, sample, self))

        fisher = ops.fisher_product(policy, theta, steps.obs, weights)
        direction = ops.conjugate_gradient(
            lambda x: optax.tree.add_scale(fisher(x), self.damping, x),
            jax.grad(gain)(theta),
            self.cg_iterations,
        )
        max_kl = ops.value_at(self.max_kl, state.steps_learned)
        curvature = optax.tree.vdot(direction, fisher(direction))
        step = optax.tree.scale(jnp.sqrt(2 * max_kl / (curvature + 1e-12)), direction)

        def outcome(share: jax.Array) -> Metrics:
            old, new = (
                policy(x, steps.obs) for x in (theta, optax.tree.add_scale(theta, share, step))
            )
            ratios = ops.probability_ratio(new, sample) - ops.probability_ratio(old, sample)
            bonus = self.entropy_coef * counted * (new.entropy() - old.entropy())
            parts = {
                "kl": weights * old.kl(new),
                "surrogate_gain": weights * ratios * advantage + bonus,
                "entropy": counted * new.entropy(),
            }
            return jax.tree.map(jnp.mean, parts)

        share = self.step_share(max_kl, outcome)
        return optax.tree.add_scale(theta, share, step), outcome(share) | {"step_share": share}

    def critic_step(
        self, state: NPGState, steps: pg.Transition, key: Key
    ) -> tuple[NPGState, Metrics]:
        """One optimiser step of the critic."""
        target = steps.extras["value"] + steps.extras["advantage"]

        def loss(critic: Params) -> jax.Array:
            learner = state.replace(
                params=state.params | {"critic": networks.in_training(critic, key)}
            )
            errors = ops.squared_loss(self.value(learner, steps.obs), target)
            return jnp.mean(ops.mean_weights(steps.valid) * errors)

        value, grads = jax.value_and_grad(loss)(state.params["critic"])
        critic, opt_state = self.build_optimizer().step(
            state.params["critic"], state.opt_state, grads, loss, state.steps_learned
        )
        obs = state.normalizer.observations(steps.obs)
        critic = self.critic(state.spec).update_statistics(critic, obs, key, steps.valid)
        state = state.replace(params=state.params | {"critic": critic}, opt_state=opt_state)
        return state, {"value_loss": value}

    def gradient(self, state: NPGState, episodes: pg.Transition) -> Params:
        batch = self.advantages(state, self.as_episodes(state, episodes))
        discount = self.gamma**batch.time if self.discount_gradient else 1.0
        return experience.policy_gradient(self, state, batch, batch.extras["advantage"], discount)


class TRPO(NPG, name="trpo"):
    """Trust region policy optimisation (Schulman et al. 2015).

    The natural step is shortened by factors of 0.8 until the batch's mean KL(π_old ‖ π) is at most
    `max_kl` and the surrogate E[ρÂ] has risen.
    """

    max_backtracks: Size = 15
    """The lengths to try. If all fail, the policy stays as it is."""

    def step_share(self, max_kl: jax.Array, outcome: Callable[[jax.Array], Metrics]) -> jax.Array:
        def searching(carry: tuple[jax.Array, jax.Array]) -> jax.Array:
            return (carry[0] < self.max_backtracks) & ops.in_any_run(carry[1] == 0)

        def attempt(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            tried, accepted = carry
            share = _BACKTRACK**tried
            found = outcome(share)
            fits = (found["kl"] <= max_kl) & (found["surrogate_gain"] > 0)
            return tried + 1, jnp.where((accepted == 0) & fits, share, accepted)

        return jax.lax.while_loop(searching, attempt, (jnp.float32(0), jnp.float32(0)))[1]

"""Advantage actor-critic."""

import jax
import jax.numpy as jnp
import optax

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    Deviation,
    Fraction,
    Key,
    Memory,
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


class A2CState(pg.TrainState):
    params: Params
    """The entries "actor" and "critic"."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer


class A2C(pg.RolloutAlgorithm[A2CState], name="a2c"):
    """Synchronous advantage actor-critic (Mnih et al. 2016).

    One gradient step a rollout on −Â log π(a|s) − c_H H(π) + c_V ½ (V − G^λ)², with Â from GAE and
    G^λ = Â + V. With λ = 1, Â is the paper's n-step advantage.
    """

    network: Torso = pg.MLP()
    """The torso of the policy, and of the critic unless that has its own."""
    critic_network: OptionalTorso = None
    """The critic's torso, if it differs from `network`."""
    shared_torso: bool = False
    """Whether the critic is only a head on the policy's torso."""
    std: Deviation = "learned"
    """A Gaussian policy's deviation is "learned", "fixed", or a function of the "state"."""
    init_std: Positive = 0.5
    """That deviation at the start, in half-widths of the action's box."""
    learning_rate: Rate = 7e-4
    """The optimiser's step size."""
    critic_learning_rate: OptionalRate = None
    """The critic's step size, if it differs from `learning_rate`."""
    optimizer: OptimizerChoice = "rmsprop"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = 0.5
    """A longer gradient is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    gae_lambda: Fraction = 1.0
    """GAE's λ: 0 gives one-step errors, and 1 whole returns."""
    loss: PolicyLoss = ops.score_loss
    """The policy's loss for each step, `loss(policy, sample, algo)`."""
    entropy_coef: NonNegative = 0.01
    """c_H, the weight of the policy's entropy."""
    value_coef: NonNegative = 0.5
    """c_V, the weight of the critic's loss."""
    discount_gradient: bool = False
    """Whether step t of an episode gets the weight γ^t, as in the true gradient."""
    normalize_advantages: bool = False
    """Whether to standardise Â."""
    normalize_observations: bool = False
    """Whether to standardise observations by their running statistics."""
    normalize_rewards: bool = False
    """Whether to divide rewards by the running spread of their discounted sum."""
    num_envs: Size = 8
    """Environments that run side by side."""
    num_steps: Size = 5
    """Steps of each environment between two updates."""

    def validate(self) -> None:
        super().validate()
        if self.shared_torso and self.critic_network is not None:
            raise pg.InputError("with shared_torso the critic has no network; set only one of them")

    def actor_critic(self, spec: pg.Spec) -> networks.ActorCritic:
        """The networks."""
        actor = networks.PolicyNetwork(self.network, spec, self.std, self.init_std)
        critic = None if self.shared_torso else self.critic_network or self.network
        return networks.ActorCritic(actor, critic)

    def build_optimizer(self) -> ops.Optimizer:
        rates = {"critic": self.critic_learning_rate}
        return ops.Optimizer(self.optimizer, self.learning_rate, self.max_grad_norm, rates)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> A2CState:
        params = self.actor_critic(state.spec).init(key, training_mode=True)
        normalizer = ops.Normalizer.empty(
            state.spec, self.normalize_observations, self.normalize_rewards, self.num_envs
        )
        opt_state = self.build_optimizer().init(params)
        return A2CState.extend(state, params=params, opt_state=opt_state, normalizer=normalizer)

    @pg.compiled_query
    def policy(self, state: A2CState, obs: Obs, memory: Memory = None) -> Tree:
        """π(·|obs). A recurrent one has a `.memory` for the next call; None starts afresh."""
        return self.actor_critic(state.spec).policy(state.params, state.normalizer, obs, memory)

    @pg.compiled_query
    def value(self, state: A2CState, obs: Obs, memory: Memory = None) -> jax.Array:
        return self.actor_critic(state.spec).value(state.params, state.normalizer, obs, memory)

    def advantages(self, state: A2CState, batch: pg.Transition) -> pg.Transition:
        """The batch with each step's "value" V and "advantage" Â among its extras."""
        batch = experience.completed(self, state, batch)
        value, next_value = experience.values_along(self, state, batch)
        reward = state.normalizer.update(batch, self.gamma).rewards(batch.reward)
        ends = batch.terminated, batch.cut
        advantage = ops.gae(
            reward, value, next_value, *ends, self.gamma, self.gae_lambda, hold=False
        )
        return batch.replace(extras=batch.extras | {"value": value, "advantage": advantage})

    @pg.compiled_update
    def update(self, state: A2CState, batch: pg.Transition) -> tuple[A2CState, Metrics]:
        experience.check_minibatches(batch.reward.size, 1, 1, least=1 + self.normalize_advantages)
        steps, key = self.advantages(state, batch), state.spare_key()
        steps = steps if self.remembers else steps.flatten()
        advantage = steps.extras["advantage"]
        target = steps.extras["value"] + advantage
        if self.normalize_advantages:
            advantage = ops.standardize(advantage, steps.valid)
        sample = ops.PolicySample(steps.obs, steps.action, steps.log_prob, advantage)
        discount = self.gamma**steps.time if self.discount_gradient else 1.0

        def loss(params: Params) -> tuple[jax.Array, Metrics]:
            learner = state.replace(params=networks.in_training(params, key))
            policy, value = experience.policy_and_value(self, learner, steps)
            parts = {
                "policy_loss": discount * self.loss(policy, sample, self),
                "value_loss": ops.squared_loss(value, target),
                "entropy": policy.entropy(),
            }
            parts = {name: jnp.mean(ops.mean_weights(steps.valid) * x) for name, x in parts.items()}
            total = parts["policy_loss"] + self.value_coef * parts["value_loss"]
            return total - self.entropy_coef * parts["entropy"], parts

        grads, metrics = jax.grad(loss, has_aux=True)(state.params)
        new = self.build_optimizer().apply_gradients(state, grads, lambda params: loss(params)[0])
        obs = state.normalizer.observations(steps.obs)
        params = self.actor_critic(state.spec).update_statistics(new.params, obs, key, steps.valid)
        return new.replace(
            params=params, normalizer=state.normalizer.update(batch, self.gamma)
        ), metrics

    def gradient(self, state: A2CState, episodes: pg.Transition) -> Params:
        batch = self.advantages(state, self.as_episodes(state, episodes))
        discount = self.gamma**batch.time if self.discount_gradient else 1.0
        return experience.policy_gradient(self, state, batch, batch.extras["advantage"], discount)

    @property
    def remembers(self) -> bool:
        return any(isinstance(x, networks.Cell) for x in (self.network, self.critic_network))

    def initial_memory(self, state: A2CState, count: int) -> jax.Array | None:
        return self.actor_critic(state.spec).initial_memory(count)

    def act(
        self, state: A2CState, obs: Obs, memory: Tree, explore: bool = False
    ) -> tuple[Tree, Tree]:
        if memory is None:
            return super().act(state, obs, memory, explore)
        policy = self.policy(state, obs, memory)
        return policy, policy.memory

"""Proximal policy optimisation."""

from typing import Annotated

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
    one_of,
)


class PPOState(pg.TrainState):
    params: Params
    """The entries "actor" and "critic"."""
    opt_state: optax.OptState
    normalizer: ops.Normalizer


class PPO(pg.RolloutAlgorithm[PPOState], name="ppo"):
    """Proximal policy optimisation with a clipped surrogate (Schulman et al. 2017).

    Each rollout is used for `num_epochs` passes of shuffled minibatches, on

        −min(ρÂ, clip(ρ, 1 − ε, 1 + ε) Â) − c_H H(π) + c_V ½ (V − G^λ)²,  ρ = π(a|s) / π_old(a|s),

    where Â_t = δ_t + γλ Â_{t+1} with δ = r + γ V(s′) − V(s), and G^λ = Â + V.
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
    learning_rate: Rate = 3e-4
    """The optimiser's step size."""
    critic_learning_rate: OptionalRate = None
    """The critic's step size, if it differs from `learning_rate`."""
    optimizer: OptimizerChoice = "adam"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    max_grad_norm: OptionalPositive = 0.5
    """A longer gradient is scaled down to this length."""
    gamma: Fraction = 0.99
    """The discount γ."""
    gae_lambda: Fraction = 0.95
    """GAE's λ: 0 gives one-step errors, and 1 whole returns."""
    loss: PolicyLoss = ops.clipped_surrogate_loss
    """The policy's loss for each step, `loss(policy, sample, algo)`."""
    clip_eps: Positive = 0.2
    """ε, how far ρ may move from 1 before its gradient stops."""
    value_clip: OptionalPositive = None
    """How far V may move from its old value before its gradient stops."""
    target_kl: OptionalPositive = None
    """An update stops at the first minibatch whose KL from the old policy exceeds this."""
    entropy_coef: NonNegative = 0.01
    """c_H, the weight of the policy's entropy."""
    value_coef: NonNegative = 0.5
    """c_V, the weight of the critic's loss."""
    discount_gradient: bool = False
    """Whether step t of an episode gets the weight γ^t, as in the true gradient."""
    normalize_advantages: bool = True
    """Whether to standardise Â in each minibatch."""
    normalize_observations: bool = False
    """Whether to standardise observations by their running statistics."""
    normalize_rewards: bool = False
    """Whether to divide rewards by the running spread of their discounted sum."""
    num_envs: Size = 4
    """Environments that run side by side."""
    num_steps: Size = 128
    """Steps of each environment between two updates."""
    num_epochs: Size = 4
    """Passes over each rollout."""
    num_minibatches: Size = 4
    """Gradient steps in each pass. With a memory, each takes whole environments."""

    def validate(self) -> None:
        super().validate()
        if self.shared_torso and self.critic_network is not None:
            raise pg.InputError("with shared_torso the critic has no network; set only one of them")
        self.check_size(self.num_steps, self.num_envs)

    def check_size(self, length: int, num_envs: int) -> None:
        """Refuse a batch that does not divide into usable minibatches."""
        least = 2 if self.normalize_advantages else 1
        experience.check_minibatches(length, num_envs, self.num_minibatches, self.remembers, least)

    @property
    def torsos(self) -> tuple[Torso, OptionalTorso]:
        """The actor's torso, and the critic's unless it is shared."""
        return self.network, None if self.shared_torso else self.critic_network or self.network

    def actor_critic(self, spec: pg.Spec) -> networks.ActorCritic:
        """The networks."""
        actor, critic = self.torsos
        return networks.ActorCritic(
            networks.PolicyNetwork(actor, spec, self.std, self.init_std), critic
        )

    def build_optimizer(self) -> ops.Optimizer:
        rates = {"critic": self.critic_learning_rate}
        return ops.Optimizer(self.optimizer, self.learning_rate, self.max_grad_norm, rates)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> PPOState:
        params = self.actor_critic(state.spec).init(key, training_mode=True)
        normalizer = ops.Normalizer.empty(
            state.spec, self.normalize_observations, self.normalize_rewards, self.num_envs
        )
        opt_state = self.build_optimizer().init(params)
        return PPOState.extend(state, params=params, opt_state=opt_state, normalizer=normalizer)

    @pg.compiled_query
    def policy(self, state: PPOState, obs: Obs, memory: Memory = None) -> Tree:
        """π(·|obs). A recurrent one has a `.memory` for the next call; None starts afresh."""
        return self.actor_critic(state.spec).policy(state.params, state.normalizer, obs, memory)

    @pg.compiled_query
    def value(self, state: PPOState, obs: Obs, memory: Memory = None) -> jax.Array:
        return self.actor_critic(state.spec).value(state.params, state.normalizer, obs, memory)

    def advantages(self, state: PPOState, batch: pg.Transition) -> pg.Transition:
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
    def update(self, state: PPOState, batch: pg.Transition) -> tuple[PPOState, Metrics]:
        self.check_size(*batch.reward.shape)
        old, batch = state, self.advantages(state, batch)

        def loss(params: Params, steps: pg.Transition, key: Key) -> tuple[jax.Array, Metrics]:
            def outputs(params: Params) -> tuple[ops.Distribution, jax.Array]:
                learner = old.replace(params=networks.in_training(params, key))
                return experience.policy_and_value(self, learner, steps)

            (policy, value), old_log_prob = outputs(params), steps.log_prob
            if networks.has_training_mode(params["actor"]):  # ρ must compare like with like
                old_log_prob = outputs(old.params)[0].log_prob(steps.action)

            # The policy's term.
            old_value, advantage = steps.extras["value"], steps.extras["advantage"]
            target = old_value + advantage
            if self.normalize_advantages:
                advantage = ops.standardize(advantage, steps.valid)
            sample = ops.PolicySample(steps.obs, steps.action, old_log_prob, advantage)
            discount = self.gamma**steps.time if self.discount_gradient else 1.0
            policy_loss = discount * self.loss(policy, sample, self)

            # The critic's.
            if self.value_clip is None:
                value_loss = ops.squared_loss(value, target)
            else:
                value_loss = ops.clipped_value_loss(value, target, old_value, self.value_clip)

            entropy = policy.entropy()
            total = policy_loss + self.value_coef * value_loss - self.entropy_coef * entropy
            log_ratio = policy.log_prob(steps.action) - old_log_prob
            parts = {
                "policy_loss": policy_loss,
                "value_loss": value_loss,
                "entropy": entropy,
                "approx_kl": 0.5 * log_ratio**2,
                "clip_fraction": jnp.abs(jnp.expm1(log_ratio)) > self.clip_eps,
            }
            weights = ops.mean_weights(steps.valid)
            return jnp.mean(weights * total), {name: weights * x for name, x in parts.items()}

        def step(state: PPOState, steps: pg.Transition, key: Key) -> tuple[PPOState, Metrics]:
            grads, metrics = jax.grad(loss, has_aux=True)(state.params, steps, key)
            state = self.build_optimizer().apply_gradients(
                state, grads, lambda x: loss(x, steps, key)[0]
            )
            obs = state.normalizer.observations(steps.obs)
            params = self.actor_critic(state.spec).update_statistics(
                state.params, obs, key, steps.valid
            )
            return state.replace(params=params), metrics | {"grad_norm": ops.global_norm(grads)}

        limit = self.target_kl
        stop = None if limit is None else lambda metrics: metrics["approx_kl"].mean() > limit
        state, metrics = experience.scan_minibatches(
            step, state, batch, self.num_epochs, self.num_minibatches, self.remembers, stop
        )
        value = batch.extras["value"]
        explained = ops.explained_variance(value, value + batch.extras["advantage"], batch.valid)
        # The statistics move last, so that the loss saw observations as the policy that acted did.
        state = state.replace(normalizer=state.normalizer.update(batch, self.gamma))
        return state, metrics | {"explained_variance": explained}

    def gradient(self, state: PPOState, episodes: pg.Transition) -> Params:
        batch = self.advantages(state, self.as_episodes(state, episodes))
        discount = self.gamma**batch.time if self.discount_gradient else 1.0
        return experience.policy_gradient(self, state, batch, batch.extras["advantage"], discount)

    @property
    def remembers(self) -> bool:
        return any(isinstance(torso, networks.Cell) for torso in self.torsos)

    def initial_memory(self, state: PPOState, count: int) -> jax.Array | None:
        return self.actor_critic(state.spec).initial_memory(count)

    def act(
        self, state: PPOState, obs: Obs, memory: Tree, explore: bool = False
    ) -> tuple[Tree, Tree]:
        if memory is None:
            return super().act(state, obs, memory, explore)
        policy = self.policy(state, obs, memory)
        return policy, policy.memory


class RecurrentPPO(PPO, name="recurrent-ppo"):
    """PPO with a recurrent cell after the actor's torso, and after the critic's.

    A minibatch holds whole rollouts, replayed from the memory that they began with, so gradients
    reach back at most `num_steps` steps.
    """

    network: Torso = pg.MLP((64,))
    cell: Annotated[str, one_of("gru", "lstm")] = "gru"
    """The kind of cell, gru or lstm."""
    memory_size: Size = 32
    """The units in each cell."""
    num_envs: Size = 16
    num_steps: Size = 32

    def validate(self) -> None:
        super().validate()
        if any(isinstance(torso, networks.Cell) for torso in super().torsos):
            raise pg.InputError("recurrent-ppo adds its own cell; set cell=, or give yours to ppo")

    @property
    def torsos(self) -> tuple[Torso, OptionalTorso]:
        cell, (actor, critic) = pg.GRU if self.cell == "gru" else pg.LSTM, super().torsos
        return cell(self.memory_size, actor), critic and cell(self.memory_size, critic)

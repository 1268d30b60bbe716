"""Soft actor-critic."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.algorithms.actor_critic.twin import TwinCritic
from pgjax.core.checks import Finite, Positive
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.spec import Box, Spec
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.networks.heads import PolicyNetwork
from pgjax.ops.distributions import Gaussian, SquashedGaussian
from pgjax.ops.returns import td_target


class SAC(TwinCritic, name="sac"):
    """Soft actor-critic with a learned temperature α (Haarnoja et al. 2018).

    With a′ ~ π(·|s′), ã ~ π(·|s) reparameterised, and Q⁻ a slow copy, each update descends

        critics       ½ (Q_i(s, a) − r − γ [min Q⁻(s′, a′) − α log π(a′|s′)])²
        actor         α log π(ã|s) − min Q(s, ã)
        temperature   −log α · (log π(ã|s) + H̄)

    π is a Gaussian squashed by tanh. Its density is that of the action mapped to [−1, 1], so
    the bounds' units do not matter. H̄ is `target_entropy` times the number of action elements.
    """

    reported = (*TwinCritic.reported, "policy_loss", "entropy", "temperature")

    init_temperature: Positive = 1.0
    learn_temperature: bool = True
    target_entropy: Finite = -1.0

    def actor(self, spec: Spec) -> PolicyNetwork:
        """The Gaussian before the squashing."""
        unit = dataclasses.replace(spec, action=Box(spec.action.shape, -1.0, 1.0))
        return PolicyNetwork(self.network, unit, std="state")

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        actor_key, critic_key = jax.random.split(key)
        critics = self.initial_critics(state.spec, critic_key)
        params = {
            "actor": self.actor(state.spec).init(actor_key),
            "critics": critics,
            "log_temperature": jnp.log(jnp.float32(self.init_temperature)),
        }
        return self.with_replay(state, params, {"critics": critics})

    def policy(self, state: Any, obs: Any) -> SquashedGaussian:
        return self._policy(state.params["actor"], state.spec, self.normalized(state, obs))

    def _policy(self, actor: Any, spec: Spec, obs: jax.Array) -> SquashedGaussian:
        gaussian = self.actor(spec)(actor, obs)
        assert isinstance(gaussian, Gaussian) and isinstance(spec.action, Box)
        return SquashedGaussian(gaussian, spec.action)

    def _draw(self, actor: Any, spec: Spec, obs: jax.Array, key: Key) -> tuple[Any, Any]:
        policy = self._policy(actor, spec, obs)
        action, log_prob = policy.sample_and_log_prob(key)
        return action, log_prob + np.log(policy.space.centre_and_radius[1]).sum()

    def targets(self, state: Any, batch: Transition, discount: Any, key: Key) -> jax.Array:
        """r + discount · [min Q⁻(s′, a′) − α log π(a′|s′)] for a normalised batch."""
        action, log_prob = self._draw(state.params["actor"], state.spec, batch.next_obs, key)
        q = self.lower_q(state.target_params["critics"], state.spec, batch.next_obs, action)
        soft_value = q - jnp.exp(state.params["log_temperature"]) * log_prob
        return td_target(batch.reward, soft_value, batch.terminated, discount, hold=False)

    def gradient_step(
        self, state: Any, batch: Transition, discount: Any, key: Key
    ) -> tuple[Any, Metrics]:
        target_key, actor_key = jax.random.split(key)
        target = self.targets(state, batch, discount, target_key)
        state, metrics = self.fit_critics(state, batch, target)
        temperature = jnp.exp(state.params["log_temperature"])

        def objective(actor: Any) -> tuple[jax.Array, jax.Array]:
            action, log_prob = self._draw(actor, state.spec, batch.obs, actor_key)
            q = self.lower_q(state.params["critics"], state.spec, batch.obs, action)
            return jnp.mean(temperature * log_prob - q), -log_prob.mean()

        (loss, entropy), grad = jax.value_and_grad(objective, has_aux=True)(state.params["actor"])
        grads, losses = {"actor": grad}, {"actor": lambda actor: objective(actor)[0]}
        if self.learn_temperature:
            excess = entropy - self.target_entropy * state.spec.action.size
            grads["log_temperature"] = excess
            losses["log_temperature"] = lambda log_temperature: log_temperature * excess
        metrics |= {"policy_loss": loss, "entropy": entropy, "temperature": temperature}
        return self.follow(self.descend(state, grads, losses)), metrics

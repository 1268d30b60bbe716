"""Advantage actor-critic."""

from typing import Any

import jax
import jax.numpy as jnp

from pgjax.algorithms.actor_critic.gae import GAEActorCritic
from pgjax.core.checks import Fraction, Size
from pgjax.core.schedules import Rate
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.ops.optimizers import OptimizerChoice


class A2C(GAEActorCritic, name="a2c"):
    """Synchronous advantage actor-critic (Mnih et al. 2016).

    One gradient step a rollout on −Â log π(a|s) − c_H H(π) + c_V ½ (V − G^λ)². With λ = 1, Â is
    the paper's n-step advantage. The factor γ^t is left out unless `discount_gradient` is set.
    """

    learning_rate: Rate = 7e-4
    optimizer: OptimizerChoice = "rmsprop"
    gae_lambda: Fraction = 1.0
    num_envs: Size = 8
    num_steps: Size = 5

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        state, batch = self.prepare(state, batch)
        state, parts = self.gradient_step(state, self.samples(state, batch))
        del parts["approx_kl"]  # zero, as the one step starts from the policy that acted
        return state, jax.tree.map(jnp.mean, parts)

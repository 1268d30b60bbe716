"""Proximal policy optimisation."""

from typing import Any

import jax

from pgjax.algorithms.actor_critic.gae import GAEActorCritic, Samples
from pgjax.algorithms.minibatches import MinibatchLearner
from pgjax.algorithms.neural import PolicyLoss
from pgjax.core.checks import OptionalPositive, Positive, Size
from pgjax.core.errors import InputError
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.ops import losses


class PPO(GAEActorCritic, MinibatchLearner, name="ppo"):
    """Proximal policy optimisation with a clipped surrogate (Schulman et al. 2017).

    Each rollout is used for `num_epochs` passes of shuffled minibatches, on

        −min(ρÂ, clip(ρ, 1 − ε, 1 + ε) Â) − c_H H(π) + c_V ½ (V − G^λ)²,  ρ = π(a|s) / π_old(a|s),

    where Â comes from GAE and is standardised in each minibatch. `value_clip` also limits how far
    V moves. The factor γ^t is left out unless `discount_gradient` is set.
    """

    loss: PolicyLoss = losses.clipped_surrogate_loss
    clip_eps: Positive = 0.2
    value_clip: OptionalPositive = None
    normalize_advantages: bool = True
    num_envs: Size = 4
    num_steps: Size = 128

    def validate(self) -> None:
        super().validate()
        self._check_advantages(self.num_envs * self.num_steps)

    def _check_advantages(self, size: int) -> None:
        if self.normalize_advantages and size == self.num_minibatches:
            raise InputError(
                "a minibatch of one sample has a standardised advantage of zero; "
                "lower num_minibatches or set normalize_advantages to false"
            )

    def value_loss(self, value: jax.Array, samples: Samples) -> jax.Array:
        if self.value_clip is None:
            return super().value_loss(value, samples)
        return losses.clipped_value_loss(value, samples.target, samples.value, self.value_clip)

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        self._check_advantages(batch.reward.size)
        state, batch = self.prepare(state, batch)
        return self.epochs(self.gradient_step, state, self.samples(state, batch))

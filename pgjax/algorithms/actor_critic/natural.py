"""Actor-critics with a compatible critic."""

from typing import Any

import jax
import jax.numpy as jnp

from pgjax.algorithms.actor_critic.critics import Compatible, Critic, StateValue
from pgjax.algorithms.actor_critic.textbook import (
    ActorCritic,
    ActorView,
    CriticView,
    Errors,
    OptionalFraction,
)
from pgjax.algorithms.actor_critic.views import Learner
from pgjax.core.checks import OptionalPositive, Size
from pgjax.core.schedules import Rate
from pgjax.core.transition import Transition
from pgjax.networks.torsos import Linear, Torso
from pgjax.ops.optimizers import OptimizerChoice


class NaturalActorCritic(ActorCritic, name="natural-ac"):
    """Incremental natural actor-critic (Bhatnagar et al. 2009, algorithm 3).

        δ = r + γ U(s′) − U(s) − ψᵀω,   ω += α_ω γ^t δ ψ,   ϑ += α_ω γ^t δ ∇U(s),   θ += α ω

    Where ψᵀω fits the advantage best, ω is the natural gradient. With `natural=False` the actor
    follows the plain gradient that the compatible critic gives: θ += α γ^t (ψᵀω) ψ.
    """

    natural: bool = True
    network: Torso = Linear()
    optimizer: OptimizerChoice = "sgd"
    learning_rate: Rate = 1e-3
    critic_learning_rate: Rate = 1e-2
    max_grad_norm: OptionalPositive = 10.0

    def _compatible(self, state: Any) -> Compatible:
        baseline = StateValue(self.critic(state.spec))
        return Compatible(baseline, self.actor(state.spec), state.params["actor"])

    def critics(self, state: Any) -> dict[str, Critic]:
        return {"critic": self._compatible(state)}

    def learners(self, state: Any) -> dict[str, Learner]:
        # The theorem holds only if the critic weights states as the gradient does.
        actor, critic = super().learners(state).values()
        return {"actor": actor, "critic": critic._replace(discount=actor.discount)}

    def advantage(self, state: Any, step: Transition, errors: Errors) -> jax.Array:
        return self._compatible(state).advantage(state.params["critic"], step)

    def descend(self, state: Any, grads: Any) -> Any:
        if not self.natural or "actor" not in grads:
            return super().descend(state, grads)
        state = super().descend(state, {k: grad for k, grad in grads.items() if k != "actor"})
        against = jax.tree.map(jnp.negative, state.params["critic"]["advantage"])
        return super().descend(state, {"actor": against})


class LSTDNaturalActorCritic(NaturalActorCritic, name="natural-ac-lstd"):
    """Natural actor-critic with LSTD-Q(λ) (Peters and Schaal 2008).

        [ω; ϑ] = (A + ridge · I)⁻¹ b,   A = mean of z ([ψ; φ] − γ [0; φ′])ᵀ,   θ += α ω

    The actor steps after every batch, and old batches fade at the rate `critic_learning_rate`.
    """

    actor_view: ActorView = "forward"
    critic_view: CriticView = "least-squares"
    critic_lambda: OptionalFraction = 0.9
    learning_rate: Rate = 0.05
    critic_learning_rate: Rate = 0.5
    ridge: OptionalPositive = 1e-3
    num_envs: Size = 4

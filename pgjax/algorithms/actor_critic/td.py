"""Actor-critics that take the TD error as the advantage."""

from typing import Any

import jax

from pgjax.algorithms.actor_critic.critics import Critic, StateValue
from pgjax.algorithms.actor_critic.textbook import (
    ActorCritic,
    ActorView,
    CriticView,
    Errors,
)
from pgjax.algorithms.actor_critic.views import Learner
from pgjax.core.checks import OptionalFraction, OptionalPositive
from pgjax.core.schedules import Rate
from pgjax.core.transition import Transition
from pgjax.networks.torsos import Linear, OptionalTorso


class TDActorCritic(ActorCritic, name="td-ac"):
    """One-step actor-critic (Sutton and Barto, section 13.5).

        δ = r + γ U(s′) − U(s),   θ += α γ^t δ ∇log π(a|s),   ϑ += α_ϑ δ ∇U(s)

    The classes below differ only in their defaults, and any mixture of views and λs works.
    """

    actor_lambda: OptionalFraction = None

    def critics(self, state: Any) -> dict[str, Critic]:
        return {"critic": StateValue(self.critic(state.spec))}

    def advantage(self, state: Any, step: Transition, errors: Errors) -> jax.Array:
        return errors["critic"]

    def learners(self, state: Any) -> dict[str, Learner]:
        learners = super().learners(state)
        return learners | {"actor": learners["actor"]._replace(decay=self.decay(self.actor_lambda))}


class ActorCriticLambda(TDActorCritic, name="ac-lambda"):
    """Actor-critic with eligibility traces (Sutton and Barto, sections 13.5 and 13.6).

    e ← γλ e + γ^t ∇log π(a|s),   θ += α δ e;      z ← γλ z + ∇U(s),   ϑ += α_ϑ δ z
    """

    actor_lambda: OptionalFraction = 0.8
    critic_lambda: OptionalFraction = 0.8


class ForwardActorCritic(ActorCriticLambda, name="forward-ac"):
    """Actor-critic on the λ-returns of whole episodes (Sutton and Barto, section 12.1).

    θ += α Σ_t γ^t (G^λ_t − U(s_t)) ∇log π(a_t|s_t),   ϑ += α_ϑ Σ_t (G^λ_t − U(s_t)) ∇U(s_t)
    """

    actor_view: ActorView = "forward"
    critic_view: CriticView = "forward"
    learning_rate: Rate = 3e-3
    critic_learning_rate: Rate = 3e-2


class LSTDActorCritic(ForwardActorCritic, name="lstd-ac"):
    """The forward-view actor with a linear critic that LSTD(λ) solves for (Boyan 2002).

    ϑ = (A + ridge · I)⁻¹ b,   A = mean of z (φ − γφ′)ᵀ,   b = mean of z r
    """

    critic_view: CriticView = "least-squares"
    critic_network: OptionalTorso = Linear()
    critic_learning_rate: Rate = 0.2
    ridge: OptionalPositive = 1e-4

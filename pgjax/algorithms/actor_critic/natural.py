"""Actor-critics with a compatible critic."""

from typing import Any

import jax
import optax

from pgjax.algorithms.actor_critic.critics import Compatible, Critic, StateValue
from pgjax.algorithms.actor_critic.textbook import (
    ActorCritic,
    ActorView,
    CriticView,
    Errors,
)
from pgjax.algorithms.actor_critic.views import Learner
from pgjax.core.checks import OptionalFraction, OptionalPositive, Size
from pgjax.core.errors import InputError
from pgjax.core.schedules import Rate
from pgjax.core.transition import Transition
from pgjax.networks.torsos import Linear, Torso


class NaturalActorCritic(ActorCritic, name="natural-ac"):
    """Incremental natural actor-critic (Bhatnagar et al. 2009, algorithm 3).

        δ = r + γ U(s′) − U(s) − ψᵀω,   ω += α_ω γ^t δ ψ,   ϑ += α_ω γ^t δ ∇U(s),   θ += α ω

    Where ψᵀω fits the advantage best, ω is the natural gradient. `damping` shrinks ω, as adding
    it to the Fisher matrix would; without it, a stale ω drives a saturated policy on for ever.
    `optimizer` is the critic's. With `natural=False` it is the actor's too, which then follows
    the plain gradient that the compatible critic gives: θ += α γ^t (ψᵀω) ψ.
    """

    natural: bool = True
    network: Torso = Linear()
    damping: OptionalPositive = 0.01
    learning_rate: Rate = 3e-4
    critic_learning_rate: Rate = 1e-2
    num_envs: Size = 8

    def validate(self) -> None:
        super().validate()
        if self.critic_view == "least-squares" and self.damping is not None:
            raise InputError("a least-squares critic takes ridge; set damping to None")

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

    def descend(self, state: Any, grads: Any, loss: Any = None) -> Any:
        grads = dict(grads)
        if self.damping is not None and "critic" in grads:
            fit, omega = grads["critic"]["advantage"], state.params["critic"]["advantage"]
            damped = optax.tree.add_scale(fit, self.damping, omega)
            grads["critic"] = grads["critic"] | {"advantage": damped}
        if not self.natural or grads.pop("actor", None) is None:
            return super().descend(state, grads)
        state = super().descend(state, grads)
        # An adaptive optimiser would rescale ω, and the step would no longer be natural.
        plain = self.optimizer_at(state)._replace(choice="sgd")
        theta, against = (
            state.params["actor"],
            optax.tree.scale(-1, state.params["critic"]["advantage"]),
        )
        theta, _ = plain.step(theta, plain.init(theta), against)
        return state.replace(params=state.params | {"actor": theta})


class LSTDNaturalActorCritic(NaturalActorCritic, name="natural-ac-lstd"):
    """Natural actor-critic with LSTD-Q(λ) (Peters and Schaal 2008).

        [ω; ϑ] = (A + ridge · I)⁻¹ b,   A = mean of z ([ψ; φ] − γ [0; φ′])ᵀ,   θ += α ω

    The actor steps after every batch, and old batches fade at the rate `critic_learning_rate`.
    """

    actor_view: ActorView = "forward"
    critic_view: CriticView = "least-squares"
    critic_lambda: OptionalFraction = 1.0
    learning_rate: Rate = 0.05
    critic_learning_rate: Rate = 0.5
    damping: OptionalPositive = None
    ridge: OptionalPositive = 1e-3
    max_grad_norm: OptionalPositive = 10.0
    num_envs: Size = 4

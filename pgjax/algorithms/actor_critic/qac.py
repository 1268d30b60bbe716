"""Actor-critics with an action-value critic."""

from typing import Any

import jax

from pgjax.algorithms.actor_critic.critics import ActionValue, Critic, StateValue
from pgjax.algorithms.actor_critic.textbook import ActorCritic, Errors
from pgjax.core.transition import Transition
from pgjax.networks.heads import ActionValueNetwork


class QAC(ActorCritic, name="qac"):
    """The action-value actor-critic (Sutton et al. 2000; Konda and Tsitsiklis 2000).

        θ += α γ^t Q(s, a) ∇log π(a|s),   ω += α_ω (r + γ E_π Q(s′, ·) − Q(s, a)) ∇Q(s, a)

    The target takes the mean over the next action, where Sarsa samples one.
    """

    def critics(self, state: Any) -> dict[str, Critic]:
        def policy(obs: jax.Array) -> Any:
            return self.actor(state.spec)(state.params["actor"], obs)

        return {"critic": ActionValue(ActionValueNetwork(self.critic_torso, state.spec), policy)}

    def advantage(self, state: Any, step: Transition, errors: Errors) -> jax.Array:
        return self.critics(state)["critic"].predict(state.params["critic"], step)


class AdvantageActorCritic(QAC, name="advantage-ac"):
    """QAC with a second critic U as its baseline. Each critic learns from its own TD error.

    θ += α γ^t (Q(s, a) − U(s)) ∇log π(a|s)
    """

    def critics(self, state: Any) -> dict[str, Critic]:
        return super().critics(state) | {"baseline": StateValue(self.critic(state.spec))}

    def advantage(self, state: Any, step: Transition, errors: Errors) -> jax.Array:
        baseline = self.critics(state)["baseline"].predict(state.params["baseline"], step)
        return super().advantage(state, step, errors) - baseline

"""The three kinds of critic. Each predicts a step's return, and values the state it leads to."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from pgjax.core.keys import Key
from pgjax.core.transition import Transition
from pgjax.networks.heads import ActionValueNetwork, Network, PolicyNetwork


class Critic(Protocol):
    """A function of its weights, for the policy as it stands."""

    def init(self, key: Key) -> Any: ...
    def predict(self, weights: Any, step: Transition) -> jax.Array: ...
    def value(self, weights: Any, obs: jax.Array) -> jax.Array: ...


class StateValue(NamedTuple):
    """U(s)."""

    network: Network

    def init(self, key: Key) -> Any:
        return self.network.init(key)

    def predict(self, weights: Any, step: Transition) -> jax.Array:
        return self.value(weights, step.obs)

    def value(self, weights: Any, obs: jax.Array) -> jax.Array:
        return self.network(weights, obs)[..., 0]


class ActionValue(NamedTuple):
    """Q(s, a). A state's value is the mean of Q under the policy."""

    network: ActionValueNetwork
    policy: Callable[[jax.Array], Any]

    def init(self, key: Key) -> Any:
        return self.network.init(key)

    def predict(self, weights: Any, step: Transition) -> jax.Array:
        return self.network(weights, step.obs, step.action)

    def value(self, weights: Any, obs: jax.Array) -> jax.Array:
        return self.network.expected(weights, obs, self.policy(obs))


class Compatible(NamedTuple):
    """Q(s, a) = ψ(s, a)ᵀω + U(s), with ψ the actor's score (Sutton et al. 2000).

    ψ has mean zero in every state, so ψᵀω models the advantage and U the state's value.
    """

    baseline: StateValue
    actor: PolicyNetwork
    actor_params: Any

    def init(self, key: Key) -> Any:
        zeros = jax.tree.map(jnp.zeros_like, self.actor_params)
        return {"advantage": zeros, "value": self.baseline.init(key)}

    def advantage(self, weights: Any, step: Transition) -> jax.Array:
        """ψᵀω, as the derivative of log π in the direction ω."""

        def log_prob(params: Any) -> jax.Array:
            return self.actor(params, step.obs).log_prob(step.action)

        return jax.jvp(log_prob, (self.actor_params,), (weights["advantage"],))[1]

    def predict(self, weights: Any, step: Transition) -> jax.Array:
        return self.advantage(weights, step) + self.value(weights, step.obs)

    def value(self, weights: Any, obs: jax.Array) -> jax.Array:
        return self.baseline.value(weights["value"], obs)

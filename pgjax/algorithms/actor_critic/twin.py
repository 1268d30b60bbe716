"""What SAC and TD3 share: two replayed critics of a bounded action, and a random start."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.algorithms.replaying import ReplayLearner
from pgjax.core.checks import Fraction, Size
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spec import Box, Spec, batch_shape
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.networks.continuous import StateActionNetwork
from pgjax.networks.torsos import OptionalTorso
from pgjax.ops.distributions import Distribution, UniformOr
from pgjax.ops.losses import squared_loss


class TwinCritic(ReplayLearner):
    """Fits Q₁ and Q₂ to one target that is built on the smaller of their slow copies.

    Actions are uniform until `learning_starts`. Each entry of `state.params` has its own
    optimiser. The critics have the actor's kind of network unless `critic_network` is given.
    """

    action_spaces = (Box,)
    not_in_update: ClassVar[dict[str, str]] = {
        "policy": "override actor(spec), which both use",
        "action_value": "override q_network(spec), which both use",
    }
    learned: ClassVar[tuple[str, ...]] = ("params", "opt_state", "target_params")

    critic_network: OptionalTorso = None
    tau: Fraction = 0.005
    buffer_size: Size = 100_000

    def check_env(self, env: Env) -> None:
        super().check_env(env)
        assert isinstance(env.spec.action, Box)
        if not np.isfinite(env.spec.action.bounds).all():
            raise InputError(f"{self.name} needs bounded actions, but those of {env.name} are not")

    def q_network(self, spec: Spec) -> StateActionNetwork:
        """One critic as a function of its parameters, normalised observations and actions."""
        torso = self.network if self.critic_network is None else self.critic_network
        return StateActionNetwork(torso, spec)

    def initial_critics(self, spec: Spec, key: Key) -> list[Any]:
        """The first parameters of Q₁ and Q₂."""
        return [self.q_network(spec).init(part) for part in jax.random.split(key)]

    def with_params(self, state: Any, params: Any) -> Any:
        opt_state = jax.tree.map(
            self.optimizer_at(state).init, params, is_leaf=lambda part: part is not params
        )
        return super().with_params(state, params).replace(opt_state=opt_state)

    def descend(self, state: Any, grads: Any, loss: Any = None) -> Any:
        """The state after one optimiser step for each entry of `grads`, which has one in `loss`."""
        for name, grad in grads.items():
            own = state.params[name], state.opt_state[name], grad, loss and loss[name]
            new = self.optimizer_at(state).step(*own)
            state = state.replace(
                params=state.params | {name: new[0]}, opt_state=state.opt_state | {name: new[1]}
            )
        return state

    def lower_q(self, critics: Any, spec: Spec, obs: jax.Array, action: jax.Array) -> jax.Array:
        """min(Q₁, Q₂) at normalised observations."""
        return jnp.minimum(*(self.q_network(spec)(part, obs, action) for part in critics))

    def action_value(self, state: Any, obs: Any, action: Any) -> jax.Array:
        """min(Q₁, Q₂) for one observation and action, or a batch."""
        spec = state.spec
        if batch_shape("action", action, spec.action) != batch_shape("obs", obs, spec.observation):
            raise InputError(f"obs has shape {jnp.shape(obs)}, but action has {jnp.shape(action)}")
        obs = self.normalized(state, jnp.asarray(obs))
        return self.lower_q(state.params["critics"], spec, obs, spec.action.clip(action))

    def value(self, state: Any, obs: Any) -> jax.Array:
        return self.action_value(state, obs, self.policy(state, obs).mode())

    def exploring(self, state: Any, obs: Any) -> Distribution:
        """The distribution that `collect` draws from once learning has started."""
        return self.policy(state, obs)

    def behaviour(self, state: Any, obs: Any) -> Distribution:
        waiting = state.steps.to_float() < self.learning_starts
        return UniformOr(waiting, self.exploring(state, obs), state.spec.action)

    def fit_critics(self, state: Any, batch: Transition, target: jax.Array) -> tuple[Any, Metrics]:
        """One optimiser step on ½ (Q₁ − y)² + ½ (Q₂ − y)², at the actions that took effect."""
        network, action = self.q_network(state.spec), state.spec.action.clip(batch.action)

        def objective(critics: Any) -> tuple[jax.Array, Metrics]:
            values = [network(part, batch.obs, action) for part in critics]
            loss = jnp.add(*(squared_loss(q, target) for q in values)).mean()
            return loss, {"value_loss": loss / 2, "q_value": values[0].mean()}

        grads, metrics = jax.grad(objective, has_aux=True)(state.params["critics"])
        losses = {"critics": lambda critics: objective(critics)[0]}
        return self.descend(state, {"critics": grads}, losses), metrics

    def follow(self, state: Any) -> Any:
        """The state with its slow copies moved a share `tau` of the way to the parameters."""
        followed = {name: state.params[name] for name in state.target_params}
        moved = jax.tree.map(lambda x, y: x + self.tau * (y - x), state.target_params, followed)
        return state.replace(target_params=moved)

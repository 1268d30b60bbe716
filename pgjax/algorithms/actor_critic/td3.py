"""Twin delayed deep deterministic policy gradient."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.algorithms.actor_critic.twin import TwinCritic
from pgjax.algorithms.replaying import ReplayState
from pgjax.core.checks import NonNegative, Size
from pgjax.core.env import Env
from pgjax.core.keys import Key
from pgjax.core.schedules import Rate, value_at
from pgjax.core.spec import Box, Spec
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.networks.heads import PolicyNetwork
from pgjax.ops.distributions import Deterministic, Gaussian
from pgjax.ops.returns import td_target


class TD3State(ReplayState):
    since_actor: Any = np.int32(0)
    """The critics' steps since the actor's last."""


class TD3(TwinCritic, name="td3"):
    """TD3 (Fujimoto et al. 2018), for a deterministic policy μ.

    With Q⁻ and μ⁻ slow copies, each update descends

        ½ (Q_i(s, a) − r − γ min Q⁻(s′, a′))²,  a′ = μ⁻(s′) + clip(σ ξ, −c, c),  ξ ~ N(0, 1),

    where σ is `target_noise` and c is `target_noise_clip`. Every `policy_delay`-th update also
    ascends Q₁(s, μ(s)) and moves the copies. `collect` adds Gaussian `exploration_noise` to μ.
    All noise is in units of half the action's range.
    """

    learned = (*TwinCritic.learned, "since_actor")
    reported = (*TwinCritic.reported, "policy_loss")

    exploration_noise: Rate = 0.1
    target_noise: NonNegative = 0.2
    target_noise_clip: NonNegative = 0.5
    policy_delay: Size = 2

    def actor(self, spec: Spec) -> PolicyNetwork:
        """A Gaussian whose mean is μ before tanh maps it into the bounds."""
        unbounded = Spec(spec.observation, Box(spec.action.shape), spec.max_steps)
        return PolicyNetwork(self.network, unbounded, std="fixed")

    def setup(self, state: Any, key: Key, env: Env) -> TD3State:
        actor_key, critic_key = jax.random.split(key)
        actor = self.actor(state.spec).init(actor_key)
        params = {"actor": actor, "critics": self.initial_critics(state.spec, critic_key)}
        return TD3State.extend(self.with_replay(state, params, params))

    def _action(self, actor: Any, spec: Spec, obs: jax.Array) -> jax.Array:
        assert isinstance(spec.action, Box)
        return spec.action.squash(self.actor(spec)(actor, obs).mode())

    def policy(self, state: Any, obs: Any) -> Deterministic:
        action = self._action(state.params["actor"], state.spec, self.normalized(state, obs))
        return Deterministic(action, len(state.spec.action.shape))

    def exploring(self, state: Any, obs: Any) -> Gaussian:
        policy = self.policy(state, obs)
        std = value_at(self.exploration_noise, state.steps) * state.spec.action.centre_and_radius[1]
        return Gaussian(policy.action, jnp.log(std), policy.event_dims)

    def targets(self, state: Any, batch: Transition, discount: Any, key: Key) -> jax.Array:
        """r + discount · min Q⁻(s′, a′) for a normalised batch."""
        slow, spec, limit = state.target_params, state.spec, self.target_noise_clip
        action = self._action(slow["actor"], spec, batch.next_obs)
        noise = self.target_noise * jax.random.normal(key, action.shape, action.dtype)
        action += jnp.clip(noise, -limit, limit) * spec.action.centre_and_radius[1]
        q = self.lower_q(slow["critics"], spec, batch.next_obs, spec.action.clip(action))
        return td_target(batch.reward, q, batch.terminated, discount, hold=False)

    def gradient_step(
        self, state: Any, batch: Transition, discount: Any, key: Key
    ) -> tuple[Any, Metrics]:
        state, metrics = self.fit_critics(state, batch, self.targets(state, batch, discount, key))

        def objective(actor: Any) -> jax.Array:
            action = self._action(actor, state.spec, batch.obs)
            return -self.q_network(state.spec)(state.params["critics"][0], batch.obs, action).mean()

        def changing(state: Any) -> tuple[Any, Any, Any]:
            return state.params["actor"], state.opt_state["actor"], state.target_params

        def improve(_: Any) -> tuple[Any, jax.Array]:
            loss, grad = jax.value_and_grad(objective)(state.params["actor"])
            moved = self.descend(state, {"actor": grad}, {"actor": objective})
            return changing(self.follow(moved)), loss

        since_actor = (state.since_actor + 1) % self.policy_delay
        (actor, opt_state, slow), loss = jax.lax.cond(
            since_actor == 0, improve, lambda same: (same, jnp.float32(jnp.nan)), changing(state)
        )
        state = state.replace(
            params=state.params | {"actor": actor},
            opt_state=state.opt_state | {"actor": opt_state},
            target_params=slow,
            since_actor=since_actor,
        )
        return state, metrics | {"policy_loss": loss}

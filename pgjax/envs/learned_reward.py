"""`LearnedReward`: any environment, with a reward network in the place of its own reward."""

from typing import Annotated, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization

from pgjax.core import checks
from pgjax.core.checks import Fraction
from pgjax.core.config import Leaves
from pgjax.core.env import Env, Step
from pgjax.core.keys import Key
from pgjax.core.methods import check_spaces
from pgjax.core.spec import Spec
from pgjax.core.trees import Obs, Params, Tree
from pgjax.networks.network import Torso
from pgjax.networks.rewards import RewardNetwork
from pgjax.ops.normalize import Normalizer


class Observed(NamedTuple):
    """The inner environment's state, and the observation that goes with it."""

    inner: Tree
    obs: Obs


class LearnedReward(Env):
    """`inner`, whose steps pay a learned reward.

    Reported returns stay those of `inner`, through `Step.score`. The learned reward is logged as
    `info/learned_reward`, and the grid axes `env.NAME` are those of `inner`.
    """

    inner: Annotated[Env, checks.instance(Env, {})]
    """What gives the dynamics and the scores."""
    network: Torso
    """The torso of a `networks.RewardNetwork`."""
    weights: Leaves
    """Its parameters."""
    gamma: Fraction
    """The discount by which an ending's worth was summed."""
    statistics: Leaves = None
    """The moments by which it standardises observations, if it does."""
    uses_action: bool = False
    """Whether the reward of a step that does not terminate depends on the action."""

    @classmethod
    def of(cls, network: RewardNetwork, params: Params, env: Env) -> Self:
        """`env` with this network's reward, without its shaping."""
        check_spaces(network.spec, checks.instance(Env, {})("env", env))
        weights = {part: params[part] for part in ("step", "ending")}
        # Stored text holds dicts of arrays, and no other pytree.
        statistics = serialization.to_state_dict(network.normalizer)["obs"]
        weights, statistics = jax.device_get((weights, statistics))
        gamma: Tree = network.gamma
        return cls(env, network.torso, weights, gamma, statistics, network.uses_action)

    @property
    def name(self) -> str:
        return f"{self.inner.name}-learned"

    @property
    def spec(self) -> Spec:
        return self.inner.spec

    @property
    def on_host(self) -> bool:  # type: ignore[override]
        return self.inner.on_host

    @property
    def state_holds_noise(self) -> bool:  # type: ignore[override]
        return self.inner.state_holds_noise

    def rewards(self, obs: Obs, action: jax.Array, terminated: jax.Array) -> jax.Array:
        """The learned rewards of `[B]` steps."""
        empty = Normalizer.empty(self.spec, self.statistics is not None)
        normalizer = serialization.from_state_dict(empty, {"obs": self.statistics, "reward": None})
        network = RewardNetwork(self.network, self.spec, normalizer, self.gamma, self.uses_action)
        return network(jax.tree.map(jnp.asarray, self.weights), obs, action, terminated)

    def reset(self, key: Key) -> tuple[Obs, Observed]:
        obs, state = self.inner.reset(key)
        return obs, Observed(state, obs)

    def step(self, key: Key, state: Observed, action: jax.Array) -> Step:
        step = self.inner.step(key, state.inner, action)
        taken = state.obs, jnp.reshape(action, self.spec.action.shape), step.terminated
        reward = self.rewards(*jax.tree.map(lambda x: jnp.asarray(x)[None], taken))[0]
        return step.replace(
            state=Observed(step.state, step.obs),
            reward=reward,
            info=step.info | {"learned_reward": reward},
            score=step.reward if step.score is None else step.score,
        )

    def rounded(self, action: jax.Array) -> jax.Array:
        return self.inner.rounded(action)

    def for_one_episode(self) -> Self:
        return self.replace(inner=self.inner.for_one_episode())

    def after_steps(self, steps: jax.Array) -> Self:
        return self.replace(inner=self.inner.after_steps(steps))

    def scene(self, state: Observed) -> Tree:
        return self.inner.scene(state.inner)

    def pictures(self, scenes: list[Tree], actions: np.ndarray) -> list[np.ndarray]:
        return self.inner.pictures(scenes, actions)

    def parameters(self) -> dict[str, Any]:
        return self.inner.parameters()

    def with_params(self, **changes: Any) -> Self:
        return self.replace(inner=self.inner.with_params(**changes))

    def protocol(self) -> dict[str, Any]:
        return self.inner.protocol()

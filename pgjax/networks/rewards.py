"""A reward as a network, and the shaping term that is learned with it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax.core.keys import Key
from pgjax.core.spaces import Box
from pgjax.core.spec import Spec
from pgjax.core.transition import Transition
from pgjax.core.trees import Obs, Params, Scalar, where_rows
from pgjax.networks.continuous import as_vector, vector_size
from pgjax.networks.network import AnyTorso, Network
from pgjax.ops.normalize import Normalizer


class RewardNetwork(NamedTuple):
    """r = g(s) + terminated · e(s, a), and a potential h(s). Each has a torso on one vector.

    e is the worth of an ending, and tells a goal from a pit without reading what follows it.
    Steps are `[B]`, and the parameters have the entries "step", "ending" and "potential".
    """

    torso: AnyTorso
    """What computes the features."""
    spec: Spec
    """The spaces."""
    normalizer: Normalizer
    """Standardises the observations."""
    uses_action: bool = False
    """Whether g takes the action too."""

    def _takes_action(self, part: str) -> bool:
        return part == "ending" or (part == "step" and self.uses_action)

    def _network(self, part: str) -> Network:
        width = vector_size(self.spec.observation)
        return Network(
            self.torso, Box((width + self._takes_action(part) * self.spec.action.width,))
        )

    def _inputs(self, part: str, obs: Obs, action: jax.Array) -> jax.Array:
        seen = as_vector(self.normalizer.observations(obs), self.spec.observation)
        if not self._takes_action(part):
            return seen
        return jnp.concatenate(
            [seen, as_vector(self.spec.action.clip(action), self.spec.action)], -1
        )

    def _value(self, params: Params, part: str, obs: Obs, action: jax.Array) -> jax.Array:
        return self._network(part)(params[part], self._inputs(part, obs, action))[:, 0]

    def init(self, key: Key) -> Params:
        """Fresh parameters, which support training mode."""
        keys, parts = jax.random.split(key, 3), ("step", "ending", "potential")
        return {part: self._network(part).init(keys[i], True) for i, part in enumerate(parts)}

    def __call__(
        self, params: Params, obs: Obs, action: jax.Array, terminated: jax.Array
    ) -> jax.Array:
        """r. It needs no entry "potential"."""
        ending = self._value(params, "ending", obs, action)
        return self._value(params, "step", obs, action) + jnp.where(terminated, ending, 0)

    def shaped(self, params: Params, steps: Transition, gamma: Scalar) -> jax.Array:
        """r + γ h(s′) − h(s), where h is 0 after a termination. It has r's optimal policies."""
        # One batch, so that batch statistics treat s and s′ alike.
        both = steps.obs, where_rows(~steps.terminated, steps.next_obs)
        both = jax.tree.map(lambda *x: jnp.concatenate(x), *both)
        now, later = jnp.split(self._value(params, "potential", both, steps.action), 2)
        reward = self(params, steps.obs, steps.action, steps.terminated)
        return reward + gamma * jnp.where(steps.terminated, 0, later) - now

    def update_statistics(self, params: Params, steps: Transition, key: Key) -> Params:
        """As `Network.update_statistics`."""
        return {
            part: self._network(part).update_statistics(
                own, self._inputs(part, steps.obs, steps.action), key
            )
            for part, own in params.items()
        }

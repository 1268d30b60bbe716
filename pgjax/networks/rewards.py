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

_OUTPUTS = {"step": 1, "ending": 2, "potential": 1}


def absorbing_horizon(gamma: Scalar, max_steps: int) -> jax.Array:
    """γ + γ² + …, the weight of an absorbing state's reward. With γ = 1 it is the time limit."""
    return gamma / jnp.where(gamma < 1, 1 - gamma, 1 / max_steps)


class RewardNetwork(NamedTuple):
    """A reward g(s), a potential h(s), and the worth of an ending, each by a torso on one vector.

    A termination leads to an absorbing state. Entering it pays e(s, a), and every step in it
    u(s, a). As they take the step that ended, they tell a goal from a pit without its `next_obs`.
    Steps are `[B]`, and the parameters have the entries "step", "ending" and "potential".
    """

    torso: AnyTorso
    """What computes the features."""
    spec: Spec
    """The spaces."""
    normalizer: Normalizer
    """Standardises the observations."""
    gamma: Scalar
    """The discount γ."""
    uses_action: bool = False
    """Whether g takes the action too."""

    def init(self, key: Key) -> Params:
        """Fresh parameters, which support training mode."""
        keys = jax.random.split(key, len(_OUTPUTS))
        return {part: self._network(part).init(keys[i], True) for i, part in enumerate(_OUTPUTS)}

    def __call__(
        self, params: Params, obs: Obs, action: jax.Array, terminated: jax.Array
    ) -> jax.Array:
        """r = g + terminated · (e + u γ / (1 − γ)). It needs no entry "potential"."""
        (step,), (entering, staying) = (
            self._outputs(params, part, obs, action) for part in ("step", "ending")
        )
        horizon = absorbing_horizon(self.gamma, self.spec.max_steps)
        return step + jnp.where(terminated, entering + horizon * staying, 0)

    def shaped(self, params: Params, steps: Transition) -> tuple[jax.Array, jax.Array]:
        """f = g(s) + γ h(s′) − h(s), with e in the place of γ h(s′) at a termination; and u."""
        (step,), (entering, staying) = (
            self._outputs(params, part, steps.obs, steps.action) for part in ("step", "ending")
        )
        # One batch, so that batch statistics treat s and s′ alike.
        both = steps.obs, where_rows(~steps.terminated, steps.next_obs)
        both = jax.tree.map(lambda *x: jnp.concatenate(x), *both)
        now, later = jnp.split(self._outputs(params, "potential", both, steps.action)[0], 2)
        return step + jnp.where(steps.terminated, entering, self.gamma * later) - now, staying

    def update_statistics(self, params: Params, steps: Transition, key: Key) -> Params:
        """As `Network.update_statistics`."""
        return {
            part: self._network(part).update_statistics(
                own, self._inputs(part, steps.obs, steps.action), key
            )
            for part, own in params.items()
        }

    def _takes_action(self, part: str) -> bool:
        return part == "ending" or (part == "step" and self.uses_action)

    def _network(self, part: str) -> Network:
        width = vector_size(self.spec.observation)
        width += self._takes_action(part) * self.spec.action.width
        return Network(self.torso, Box((width,)), _OUTPUTS[part])

    def _inputs(self, part: str, obs: Obs, action: jax.Array) -> jax.Array:
        spec = self.spec
        inputs = [as_vector(self.normalizer.observations(obs), spec.observation)]
        if self._takes_action(part):
            inputs.append(as_vector(spec.action.clip(action), spec.action))
        return jnp.concatenate(inputs, -1)

    def _outputs(self, params: Params, part: str, obs: Obs, action: jax.Array) -> jax.Array:
        return self._network(part)(params[part], self._inputs(part, obs, action)).T

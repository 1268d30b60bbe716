"""Q(s, a) for continuous actions, as a network that takes the action among its inputs."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spec import Box, Discrete, Spec, batch_shape
from pgjax.networks.heads import Network
from pgjax.networks.torsos import CNN, MLP, Linear


class StateActionNetwork(NamedTuple):
    """Observations and actions with the same leading axes `[...]` to values `[...]`.

    The action, mapped to [−1, 1], follows the flattened observation. For a torso that takes
    images it is added as constant channels.
    """

    torso: Any
    spec: Spec

    @property
    def _grid(self) -> tuple[int, ...]:
        shape = self.spec.observation.shape
        is_own = not isinstance(self.torso, MLP | CNN | Linear)
        takes_images = isinstance(self.torso, CNN) or (is_own and len(shape) == 3)
        return shape[:2] if takes_images and len(shape) > 1 else ()

    @property
    def _network(self) -> Network:
        seen = self.spec.observation
        size = seen.n if isinstance(seen, Discrete) else seen.size
        width = size // math.prod(self._grid) + math.prod(self.spec.action.shape)
        return Network(self.torso, Box((*self._grid, width)), 1)

    def init(self, key: Key) -> dict[str, Any]:
        """Fresh parameters."""
        if isinstance(self.torso, Linear):
            raise InputError(
                "a Q that is linear in the action is always largest on a bound; "
                "give critic_network an MLP"
            )
        return self._network.init(key)

    def __call__(self, params: dict[str, Any], obs: jax.Array, action: jax.Array) -> jax.Array:
        assert isinstance(self.spec.action, Box)
        batch, grid = batch_shape("obs", obs, self.spec.observation), self._grid
        centre, radius = self.spec.action.centre_and_radius
        unit = ((action - centre) / radius).reshape(*batch, *[1] * len(grid), -1)
        inputs = [
            self.spec.observation.encode(obs).reshape(*batch, *grid, -1),
            jnp.broadcast_to(unit, (*batch, *grid, unit.shape[-1])),
        ]
        return self._network(params, jnp.concatenate(inputs, -1))[..., 0]

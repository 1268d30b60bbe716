"""Q(s, a) for continuous actions, as a network that takes the action among its inputs."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spaces import Box, Dict, Space, as_rows, batch_shape, map_leaves
from pgjax.core.spec import Spec
from pgjax.core.trees import Obs, Params
from pgjax.networks.network import AnyTorso, Network
from pgjax.networks.torsos import CNN, MLP, Linear, SimBa, as_floats, as_vectors
from pgjax.networks.value_heads import ScalarHead, ValueHead, init_valued


def vector_size(space: Space) -> int:
    """The length of `as_vector`."""
    return sum(jax.tree.leaves(map_leaves(lambda leaf: leaf.width, space)))


def as_vector(value: Obs, space: Space) -> jax.Array:
    """Members of a space as float32 `[..., D]`: flattened, side by side, discrete parts one-hot."""
    batch = batch_shape("obs", value, space)
    return as_vectors(space.encode(as_rows(value, space))).reshape(*batch, -1)


class StateActionNetwork(NamedTuple):
    """Observations and actions with the same leading axes `[...]` to values `[...]`.

    The action, mapped to [−1, 1], follows the flattened observation. For a torso that takes
    images it is added as constant channels, and for one that takes a dict as the entry `action`.
    """

    torso: AnyTorso
    """What computes the features."""
    spec: Spec
    """The spaces."""
    head: ValueHead = ScalarHead()
    """How the outputs describe the return."""

    @property
    def _grid(self) -> tuple[int, ...]:
        shape = getattr(self.spec.observation, "shape", ())
        is_own = not isinstance(self.torso, MLP | SimBa | CNN | Linear)
        takes_images = isinstance(self.torso, CNN) or (is_own and len(shape) == 3)
        return shape[:2] if takes_images and len(shape) > 1 else ()

    @property
    def _network(self) -> Network:
        seen, size = self.spec.observation, self.spec.box.size
        if isinstance(seen, Dict):
            if "action" in seen:
                raise InputError("the critics add the entry 'action'; rename the observation's")
            space: Space = Dict(dict(seen.spaces) | {"action": Box((size,))})
        else:
            space = Box((*self._grid, seen.width // math.prod(self._grid) + size))
        return self.head.network(self.torso, space, 1)

    def _inputs(self, obs: Obs, action: jax.Array) -> Obs:
        seen, grid = self.spec.observation, self._grid
        batch, (centre, radius) = batch_shape("obs", obs, seen), self.spec.box.centre_and_radius
        unit = ((action - centre) / radius).reshape(*batch, *[1] * len(grid), -1)
        if isinstance(seen, Dict):
            return obs | {"action": unit}
        inputs = [
            as_floats(seen.encode(as_rows(obs, seen))).reshape(*batch, *grid, -1),
            jnp.broadcast_to(unit, (*batch, *grid, unit.shape[-1])),
        ]
        return jnp.concatenate(inputs, -1)

    def init(self, key: Key, training_mode: bool = False) -> Params:
        """Fresh parameters."""
        if isinstance(self.torso, Linear):
            raise InputError(
                "a Q that is linear in the action is always largest on a bound; "
                "give critic_network an MLP"
            )
        return init_valued(self.head, self._network, 1, key, training_mode)

    def __call__(self, params: Params, obs: Obs, action: jax.Array) -> jax.Array:
        """Q(obs, action)."""
        return self.head.returns(self.outputs(params, obs, action, self.head.fractions(None))).mean

    def outputs(
        self, params: Params, obs: Obs, action: jax.Array | None, fractions: jax.Array | None
    ) -> jax.Array:
        """The head's outputs `[..., size]`."""
        assert action is not None
        features = self._network.features(params, self._inputs(obs, action))[0]
        return self.head.outputs(self._network, params, features, fractions)[..., 0, :]

    def update_statistics(self, params: Params, obs: Obs, action: jax.Array, key: Key) -> Params:
        """As `Network.update_statistics`."""
        return self._network.update_statistics(params, self._inputs(obs, action), key)

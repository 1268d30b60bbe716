"""A residual tower for boards and other small grids."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.tree_util import DictKey

from pgjax.core import checks
from pgjax.core.errors import InputError
from pgjax.core.spec import MASK
from pgjax.core.text import constructible
from pgjax.core.trees import Obs
from pgjax.networks.layers import Conv, Dense, initializer
from pgjax.networks.torsos import as_floats, as_vectors


@constructible
class ResNet(nn.Module):
    """Padded 3×3 convolutions in residual blocks, then a dense layer (Silver et al. 2018).

    A block is x + conv(relu(conv(relu(x)))). Its second convolution starts at zero, which takes
    the place of batch normalisation (Zhang et al. 2019). Of a dict, each image gets its own tower,
    and the other entries join the dense layer. The mask is left out.
    """

    channels: int = 32
    """The filters in each convolution."""
    blocks: int = 2
    """The residual blocks."""
    hidden: int = 128
    """The dense layer's width."""

    def __post_init__(self) -> None:
        for name in "channels", "blocks", "hidden":
            object.__setattr__(self, name, checks.size(name, vars(self)[name]))
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Obs) -> jax.Array:
        parts = [part for path, part in jax.tree.leaves_with_path(x) if path != (DictKey(MASK),)]
        if not any(part.ndim in (3, 4) for part in parts):
            raise InputError("ResNet needs observations [H, W] or [H, W, C]; use MLP")
        features = [self._tower(part) if part.ndim in (3, 4) else part for part in parts]
        return jax.nn.relu(Dense(self.hidden, initializer("lecun", None))(as_vectors(features)))

    @nn.nowrap
    def _tower(self, image: jax.Array) -> jax.Array:
        def convolved(x: jax.Array, gain: float) -> jax.Array:
            padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
            return Conv(self.channels, 3, 1, initializer("lecun", gain))(padded)

        x = convolved(as_floats(image).reshape(*image.shape[:3], -1), 2**0.5)
        for _ in range(self.blocks):
            x += convolved(jax.nn.relu(convolved(jax.nn.relu(x), 2**0.5)), 0.0)
        return jax.nn.relu(x)

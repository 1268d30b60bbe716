"""`Network`: any torso and a dense head, as a pure function of parameters and observations."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from pgjax._cpu.layers import affine
from pgjax.core import checks
from pgjax.core.errors import InputError, lookup
from pgjax.core.keys import Key
from pgjax.core.spaces import Space, as_rows, batch_shape, zeros
from pgjax.core.trees import Obs, Params
from pgjax.networks.layers import initializer
from pgjax.networks.modules import has_training_mode, in_training, is_nnx_factory, module_for
from pgjax.networks.recurrent import GRU, LSTM, Cell, Unrolled
from pgjax.networks.residual import ResNet
from pgjax.networks.torsos import CNN, MLP, Linear, SimBa
from pgjax.ops.optimizers import STATISTICS

AnyTorso = nn.Module | Linear | Cell | Callable[..., object]
Memory = jax.Array | Unrolled | None

_NAMED = {"mlp": MLP, "cnn": CNN, "linear": Linear, "simba": SimBa, "gru": GRU, "lstm": LSTM}
_NAMED["resnet"] = ResNet


def _check_torso(name: str, value: object) -> object:
    if isinstance(value, str):
        return _NAMED[lookup(name, value, _NAMED)]()
    if isinstance(value, Cell):
        if isinstance(value.torso, Cell | str):
            raise InputError(f"{name}.torso must be a feed-forward network, such as MLP(...)")
        _check_torso(f"{name}.torso", value.torso)
    elif not isinstance(value, type) and any(
        base.__module__.startswith("flax.nnx") for base in type(value).__mro__
    ):
        raise InputError(
            f"{name} is an NNX module with its weights, so every seed would start from the same "
            "ones; give its class, or a function such as lambda rngs: Net(rngs=rngs)"
        )
    elif not isinstance(value, nn.Module | Linear) and not is_nnx_factory(value):
        raise InputError(
            f"{name} must be MLP(...), CNN(...), Linear(), GRU(...), LSTM(...), a flax module "
            "instance from linen, or what builds an NNX module from an argument rngs"
        )
    return value


Torso = Annotated[AnyTorso, _check_torso]
"""`MLP`, `CNN`, `Linear`, `GRU`, `LSTM`, `Recurrent`, a linen module, or an NNX module's class."""
OptionalTorso = Annotated[AnyTorso | None, checks.optional(_check_torso)]


class Network(NamedTuple):
    """Observations `[..., *space.shape]` to `[..., outputs]`.

    >>> network = pg.networks.Network(pg.MLP((8,)), pg.Box((3,)), outputs=2)
    >>> network(network.init(jax.random.key(0)), jnp.ones((5, 3))).shape
    (5, 2)
    """

    torso: AnyTorso
    """What computes the features."""
    space: Space
    """The space of its inputs."""
    outputs: int | None = 1
    """The width of the head. With None there is no head, and the outputs are the features."""
    gain: float = 1.0
    """Scales the head's first weights."""

    def init(self, key: Key, training_mode: bool = False) -> Params:
        """Fresh parameters.

        Set `training_mode` if the loss calls `in_training`, and the update `update_statistics`.
        Otherwise a torso with dropout or batch statistics is refused, as they would stay idle.
        """
        torso_key, head_key = jax.random.split(key)
        obs = zeros(self.space, 1)
        if isinstance(self.torso, Cell):
            inputs_key, cell_key = jax.random.split(torso_key)
            before = self._inputs.init(inputs_key, training_mode)
            core = self.torso.init(cell_key, self._inputs(before, obs))
            params = {"core": {"inputs": before, **core}}
        else:
            params = module_for(self.torso, self.space).init(torso_key, obs)
        if has_training_mode(params) and not training_mode:
            raise InputError(
                "a network has dropout or batch statistics, but this algorithm never runs it in "
                "training mode; docs/networks.md lists those that do"
            )
        return params | self.init_head(head_key, self.width(params))

    def width(self, params: Params) -> int:
        """The number of features."""
        inputs = zeros(self.space, 1), jnp.zeros((1, self.memory_size), jnp.float32)
        return jax.eval_shape(self.features, params, *inputs)[0].shape[-1]

    def init_head(self, key: Key, width: int) -> Params:
        """The head's part of the parameters, for features of this width."""
        if self.outputs is None:
            return {}
        shape = (width, self.outputs)
        if isinstance(self.torso, Linear):
            return {"head": {"kernel": jnp.zeros(shape, jnp.float32)}}
        init = initializer(getattr(self.torso, "weight_init", "lecun"), self.gain)
        bias = jnp.zeros(self.outputs, jnp.float32)
        return {"head": {"kernel": init(key, shape, jnp.float32), "bias": bias}}

    def __call__(self, params: Params, obs: Obs) -> jax.Array:
        """The outputs of a network without a memory."""
        return self.head(params, self.features(params, obs)[0])

    @property
    def memory_size(self) -> int:
        """The length of the memory, or 0."""
        return self.torso.memory_size if isinstance(self.torso, Cell) else 0

    def features(self, params: Params, obs: Obs, memory: Memory = None) -> tuple[jax.Array, Memory]:
        """The torso's output `[..., D]`, and the memory `[..., M]` after `obs`."""
        batch = batch_shape("obs", obs, self.space)
        if not isinstance(self.torso, Cell):
            rows = as_rows(obs, self.space)
            features = module_for(self.torso, self.space).apply(params, rows)[0]
            count = len(jax.tree.leaves(rows)[0])
            if not isinstance(features, jax.Array) or features.ndim < 2 or len(features) != count:
                raise InputError("network must map observations [B, ...] to features [B, D]")
            return features.reshape(*batch, -1), None
        if memory is None:
            raise InputError(
                f"{type(self.torso).__name__} has a memory, which this algorithm does not carry; "
                "use ppo, a2c or pqn"
            )
        # The layers before the cell need no memory, so they take all the steps in one product.
        inputs = self._inputs(params["core"]["inputs"], obs)
        if isinstance(memory, Unrolled):
            return self.torso.unroll(params["core"], inputs, memory)
        flat = (x.reshape(-1, x.shape[-1]) for x in (inputs, memory))
        features, later = self.torso.step(params["core"], *flat)
        return features.reshape(*batch, -1), later.reshape(memory.shape)

    def head(self, params: Params, features: jax.Array) -> jax.Array:
        """The outputs, from the torso's features."""
        if self.outputs is None:
            return features
        bias = params["head"].get("bias", jnp.zeros(self.outputs, jnp.float32))
        out = affine(features.reshape(-1, features.shape[-1]), params["head"]["kernel"], bias)
        return out.reshape(*features.shape[:-1], self.outputs)

    def update_statistics(
        self, params: Params, obs: Obs, key: Key, valid: jax.Array | None = None
    ) -> Params:
        """`params` with these observations in their batch statistics, if they have any."""
        if "core" in params:
            core = params["core"]
            inputs = self._inputs.update_statistics(core["inputs"], obs, key, valid)
            return params | {"core": core | {"inputs": inputs}}
        if not jax.tree.leaves(params.get(STATISTICS)):
            return params
        if valid is not None:
            raise InputError(
                "a network with batch statistics would count the padding; leave out batch.valid"
            )
        module, rows = module_for(self.torso, self.space), as_rows(obs, self.space)
        return params | {STATISTICS: module.apply(in_training(params, key), rows)[1]}

    @property
    def _inputs(self) -> "Network":
        assert isinstance(self.torso, Cell)
        return Network(self.torso.torso, self.space, self.torso.input_size)

"""Value heads: how a network's outputs describe a return, and how they learn it."""

import warnings
from collections.abc import Mapping
from typing import Annotated, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from pgjax.core import checks
from pgjax.core.checks import Finite, NonNegative, Positive, Size
from pgjax.core.config import Config
from pgjax.core.env import is_traced
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spaces import Box, Space
from pgjax.core.state import Metrics
from pgjax.core.trees import Params, Scalar
from pgjax.networks.network import AnyTorso, Network
from pgjax.networks.torsos import MLP
from pgjax.ops import return_distributions as maths
from pgjax.ops.distributions import select
from pgjax.ops.losses import squared_loss
from pgjax.ops.return_distributions import Returns

OVERFLOW = {"support_overflow": 0.05, "support_cut": 0.005}
"""A categorical head's metrics, each with the most that is harmless.

Frequent small rewards show in the first, the share of the targets that lie outside the support.
Rare large ones show in the second, the share of the targets' size that is cut off.
"""


class SupportWarning(UserWarning):
    """Returns have overflowed a support."""


class ValueHead(Config):
    """What every head answers. One of your own needs `size`, `returns` and `loss`."""

    @property
    def size(self) -> int:
        """The outputs for one value."""
        raise NotImplementedError

    def returns(self, outputs: jax.Array) -> Returns:
        """What `outputs [..., size]` stand for."""
        raise NotImplementedError

    def loss(self, estimate: "Estimate", target: Returns) -> jax.Array:
        """`[...]`, with the target held constant."""
        raise NotImplementedError

    def error(self, estimate: "Estimate", target: Returns) -> jax.Array:
        """What a sample's priority in replay follows."""
        return self.loss(estimate, target)

    def metrics(self, target: Returns) -> Metrics:
        """What is worth logging about the targets."""
        return {}

    def fractions(self, key: Key | None) -> jax.Array | None:
        """The τ `[size]` of outputs that are quantiles. Without a key they are always the same."""
        return None

    def network(self, torso: AnyTorso, space: Space, count: int) -> Network:
        """The network for `count` values."""
        return Network(torso, space, count * self.size)

    def init(self, key: Key, width: int, count: int) -> Params:
        """Parameters beyond the network's, for features of this width."""
        return {}

    def outputs(
        self, network: Network, params: Params, features: jax.Array, fractions: jax.Array | None
    ) -> jax.Array:
        """`[..., count, size]`, from the torso's `features [..., D]`."""
        return network.head(params, features).reshape(*features.shape[:-1], -1, self.size)


class Estimate(struct.PyTreeNode):
    """A head's `outputs [..., size]`, with what is needed to read them."""

    head: ValueHead
    outputs: jax.Array
    fractions: jax.Array | None = None

    @property
    def returns(self) -> Returns:
        """The distribution of the return."""
        return self.head.returns(self.outputs)

    @property
    def mean(self) -> jax.Array:
        """The value `[...]`."""
        return self.returns.mean

    def at(self, index: jax.Array) -> Self:
        """Of estimates `[..., A]`, those of the actions with these numbers `[...]`."""
        return self.replace(outputs=select(self.outputs.swapaxes(-1, -2), index[..., None]))

    def loss(self, target: Returns) -> jax.Array:
        """The head's loss `[...]`."""
        return self.head.loss(self, target)

    def error(self, target: Returns) -> jax.Array:
        """For priorities: a scalar's TD error, or a distribution's loss."""
        return self.head.error(self, target)


class ScalarHead(ValueHead):
    """The return's mean alone, with the squared loss."""

    @property
    def size(self) -> int:
        return 1

    def returns(self, outputs: jax.Array) -> Returns:
        return Returns.alike(outputs)

    def loss(self, estimate: Estimate, target: Returns) -> jax.Array:
        return squared_loss(estimate.mean, target.mean)

    def error(self, estimate: Estimate, target: Returns) -> jax.Array:
        return estimate.mean - target.mean


class CategoricalHead(ValueHead):
    """Probabilities of evenly spaced returns, which learn the projected target's (C51).

    The default support holds every return of rewards within ±1 at γ = 0.99.
    """

    low: Finite = -100.0
    """The least return."""
    high: Finite = 100.0
    """The largest return."""
    atoms: Annotated[int, checks.whole(2)] = 101
    """The number of returns."""

    def validate(self) -> None:
        if not is_traced((self.low, self.high)) and np.any(self.low >= self.high):
            raise InputError(f"the support needs low < high, not {self.low} and {self.high}")

    @property
    def size(self) -> int:
        return self.atoms

    @property
    def ends(self) -> tuple[Scalar, Scalar]:
        """The first and the last atom."""
        return self.low, self.high

    def returns(self, outputs: jax.Array) -> Returns:
        first, last = self.ends
        support = first + (last - first) * jnp.linspace(0, 1, self.atoms, dtype="f4")
        return Returns(jnp.broadcast_to(support, outputs.shape), jax.nn.softmax(outputs))

    def target_probs(self, target: Returns) -> jax.Array:
        """The probabilities `[..., atoms]` to learn."""
        return maths.categorical_projection(target, *self.ends, self.atoms)

    def loss(self, estimate: Estimate, target: Returns) -> jax.Array:
        return maths.cross_entropy_loss(estimate.outputs, self.target_probs(target))

    def metrics(self, target: Returns) -> Metrics:
        return self._overflow(target, 1e-5 * (self.high - self.low))

    def _overflow(self, target: Returns, slack: Scalar) -> Metrics:
        values = target.values
        cut = jnp.abs(values - jnp.clip(values, self.low - slack, self.high + slack))
        share, lost, size = (
            target.replace(values=x).mean.mean() for x in (jnp.sign(cut), cut, jnp.abs(values))
        )
        return dict(zip(OVERFLOW, (share, lost / (size + slack)), strict=True))


class HLGaussHead(CategoricalHead):
    """The same outputs, which learn a Gaussian about the target's mean (Farebrother et al. 2024).

    It estimates the mean: its spread is not that of the return. The atoms reach three deviations
    beyond `low` and `high`, as a Gaussian that is cut short would pull values inwards.
    """

    smoothing: Positive = 0.75
    """The Gaussian's deviation, in spacings of the atoms."""

    def validate(self) -> None:
        super().validate()
        if not is_traced(self.smoothing) and np.any(self.atoms < 6 * self.smoothing + 2):
            raise InputError("atoms must be at least 6 × smoothing + 2, to leave room at the ends")

    @property
    def _spacing(self) -> Scalar:
        return (self.high - self.low) / (self.atoms - 1 - 6 * self.smoothing)

    @property
    def ends(self) -> tuple[Scalar, Scalar]:
        margin = 3 * self.smoothing * self._spacing
        return self.low - margin, self.high + margin

    def target_probs(self, target: Returns) -> jax.Array:
        return maths.hl_gauss(target.mean, *self.ends, self.atoms, self.smoothing)

    def metrics(self, target: Returns) -> Metrics:
        return self._overflow(Returns.alike(target.mean[..., None]), self._spacing / 2)


class QuantileHead(ValueHead):
    """The return's quantiles at the midpoints of equal shares (QR-DQN)."""

    quantiles: Size = 25
    """Their number."""
    kappa: NonNegative = 1.0
    """The error up to which the loss is quadratic. Only 0 gives the true quantiles."""

    @property
    def size(self) -> int:
        return self.quantiles

    def fractions(self, key: Key | None) -> jax.Array:
        return (jnp.arange(self.quantiles, dtype=np.float32) + 0.5) / self.quantiles

    def returns(self, outputs: jax.Array) -> Returns:
        return Returns.alike(outputs)

    def loss(self, estimate: Estimate, target: Returns) -> jax.Array:
        assert estimate.fractions is not None
        return maths.quantile_loss(estimate.outputs, estimate.fractions, target, self.kappa)


class ImplicitHead(QuantileHead):
    """Any quantile, as f(features ⊙ φ(τ)) with φ(τ) = relu(W cos(π i τ) + b) (IQN).

    A loss draws one τ from each of `samples` equal shares, the same for all its batch. A policy
    takes the midpoints of `quantiles` shares, so that it needs no random key.
    """

    quantiles: Size = 16
    samples: Size = 8
    """The τ in a loss, and in a target."""
    cosines: Size = 64
    """The inputs of φ."""
    hidden: Size = 64
    """The width of f's hidden layer."""

    def fractions(self, key: Key | None) -> jax.Array:
        if key is None:
            return super().fractions(None)
        within = jax.random.uniform(key, (self.samples,), np.float32)
        return (jnp.arange(self.samples) + within) / self.samples

    def network(self, torso: AnyTorso, space: Space, count: int) -> Network:
        return Network(torso, space, None)

    def _parts(self, width: int, count: int) -> tuple[Network, Network]:
        embedding = Network(MLP((width,), "relu"), Box((self.cosines,)), None)
        return embedding, Network(MLP((self.hidden,), "relu"), Box((width,)), count)

    def init(self, key: Key, width: int, count: int) -> Params:
        (embedding, last), keys = self._parts(width, count), jax.random.split(key)
        return {"embedding": embedding.init(keys[0]), "last": last.init(keys[1])}

    def outputs(
        self, network: Network, params: Params, features: jax.Array, fractions: jax.Array | None
    ) -> jax.Array:
        assert fractions is not None
        embedding, last = self._parts(features.shape[-1], len(params["last"]["head"]["bias"]))
        waves = jnp.cos(np.pi * fractions[:, None] * np.arange(self.cosines, dtype=np.float32))
        mixed = features[..., None, :] * embedding(params["embedding"], waves)
        return last(params["last"], mixed).swapaxes(-1, -2)


_NAMED = {
    "scalar": ScalarHead,
    "categorical": CategoricalHead,
    "hl-gauss": HLGaussHead,
    "quantile": QuantileHead,
    "implicit": ImplicitHead,
}
Head = Annotated[ValueHead, checks.instance(ValueHead, _NAMED)]
"""A value head, or for its defaults scalar, categorical, hl-gauss, quantile or implicit."""


def init_valued(
    head: ValueHead, network: Network, count: int, key: Key, training_mode: bool
) -> Params:
    """Fresh parameters of `head.network(...)`, and the head's own."""
    params = network.init(key, training_mode)
    return params | head.init(jax.random.fold_in(key, 0), network.width(params), count)


def overflows(row: Mapping[str, float]) -> bool:
    """Whether a row of a log shows a support that is too narrow."""
    return any(row.get(name, 0) > most for name, most in OVERFLOW.items())


def warn_of_overflow(name: str) -> None:
    warnings.warn(
        f"{name}: the returns overflow the categorical head's support, so its values are wrong; "
        "widen the head's low and high",
        SupportWarning,
        stacklevel=3,
    )

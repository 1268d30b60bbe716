"""How a network's outputs describe one array of a space, as a departure from a first guess."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core.keys import Key
from pgjax.core.spaces import Box, Discrete, Leaf, MultiDiscrete
from pgjax.ops.distributions import Categorical, Gaussian
from pgjax.ops.normalize import Moments

_LOG_STD = -7.0, 2.0
_LEAST_VARIANCE = 1e-12
# The chance of what the data have never shown.
_UNSEEN = 1e-6


class Amount(NamedTuple):
    """Numbers `[..., *shape]`: independent Gaussians over the standardised value − guess."""

    space: Box

    @property
    def outputs(self) -> int:
        """How many of a network's outputs it takes."""
        return 2 * self.space.size

    def departure(self, value: jax.Array, guess: jax.Array) -> jax.Array:
        """What the `moments` are of, `[B, size]`."""
        return self._flat(value) - self._flat(guess)

    def features(self, value: jax.Array, guess: jax.Array, moments: Moments) -> jax.Array:
        """The value as a network's input, `[B, width]`."""
        return moments.normalize(self.departure(value, guess))

    def distribution(self, outputs: jax.Array, guess: jax.Array, moments: Moments) -> Gaussian:
        (mean, log_std), (low, high) = jnp.split(outputs, 2, -1), _LOG_STD
        log_std = high - jax.nn.softplus(high - log_std)
        return Gaussian(mean, low + jax.nn.softplus(log_std - low))

    def losses(
        self, found: Gaussian, value: jax.Array, guess: jax.Array, moments: Moments
    ) -> tuple[jax.Array, jax.Array]:
        """The loss to descend, and −log p, each `[..., B]`.

        The first weights each element's −log p by σ (β-NLL with β = ½; Seitzer et al. 2022), or
        the places that are fitted badly would be written off as noise.
        """
        target = (self.departure(value, guess) - moments.mean) / _scale(moments)
        each = -found.replace(event_dims=0).log_prob(target)
        return (jax.lax.stop_gradient(found.std) * each).sum(-1), each.sum(-1)

    def expected(self, found: Gaussian) -> jax.Array:
        """What members are compared and averaged by, without units."""
        return found.mean

    def sample(self, found: Gaussian, key: Key, guess: jax.Array, moments: Moments) -> jax.Array:
        """Members of the space."""
        value = self._restored(found.sample(key), guess, moments)
        value = jnp.clip(jnp.rint(value) if self.space.is_whole else value, *self.space.bounds)
        return value.astype(self.space.dtype)

    def squared_error(
        self, expected: jax.Array, value: jax.Array, guess: jax.Array, moments: Moments
    ) -> jax.Array:
        """`[B]`, in the value's own units."""
        return (self.departure(value, self._restored(expected, guess, moments)) ** 2).mean(-1)

    def _flat(self, value: jax.Array) -> jax.Array:
        return value.astype(np.float32).reshape(len(value), self.space.size)

    def _restored(self, standard: jax.Array, guess: jax.Array, moments: Moments) -> jax.Array:
        return (self._flat(guess) + moments.mean + _scale(moments) * standard).reshape(guess.shape)


class Choices(NamedTuple):
    """Indices or flags: independent categoricals, with one more logit for the guessed option."""

    space: Leaf

    @property
    def _sizes(self) -> np.ndarray:
        if isinstance(self.space, Box):
            return np.full(self.space.size, 2)
        return np.array([self.space.n] if isinstance(self.space, Discrete) else self.space.sizes)

    @property
    def outputs(self) -> int:
        return len(self._sizes) * (int(self._sizes.max()) + 1)

    def departure(self, value: jax.Array, guess: jax.Array) -> jax.Array:
        return (self._flat(value) != self._flat(guess)).astype(np.float32)

    def features(self, value: jax.Array, guess: jax.Array, moments: Moments) -> jax.Array:
        encoded = value != 0 if isinstance(self.space, Box) else self.space.encode(value)
        return encoded.astype(np.float32).reshape(len(value), -1)

    def distribution(self, outputs: jax.Array, guess: jax.Array, moments: Moments) -> Categorical:
        sizes, options = self._sizes[:, None], np.arange(self._sizes.max())
        outputs = outputs.reshape(*outputs.shape[:-1], len(sizes), -1)
        # With outputs of zero, the guess is wrong as often as it has been in the data.
        wrong = moments.mean[:, None]
        odds = jnp.log((1 - wrong + _UNSEEN) * np.maximum(sizes - 1, 1) / (wrong + _UNSEEN))
        is_guess = self._flat(guess)[..., None] == options
        logits = outputs[..., 1:] + jnp.where(is_guess, outputs[..., :1] + odds, 0)
        return Categorical(jnp.where(options < sizes, logits, -jnp.inf))

    def losses(
        self, found: Categorical, value: jax.Array, guess: jax.Array, moments: Moments
    ) -> tuple[jax.Array, jax.Array]:
        loss = -found.log_prob(self._flat(value)).sum(-1)
        return loss, loss

    def expected(self, found: Categorical) -> jax.Array:
        return found.probs.reshape(*found.logits.shape[:-2], -1)

    def sample(self, found: Categorical, key: Key, guess: jax.Array, moments: Moments) -> jax.Array:
        return found.sample(key).reshape(guess.shape).astype(self.space.dtype)

    def squared_error(
        self, expected: jax.Array, value: jax.Array, guess: jax.Array, moments: Moments
    ) -> jax.Array:
        """The share of the elements whose likeliest option is wrong."""
        likeliest = expected.reshape(len(value), len(self._sizes), -1).argmax(-1)
        return (likeliest != self._flat(value)).mean(-1, dtype=np.float32)

    def _flat(self, value: jax.Array) -> jax.Array:
        value = value != 0 if isinstance(self.space, Box) else value
        return value.astype(np.int32).reshape(len(value), -1)


def prediction_for(space: Leaf) -> Amount | Choices:
    """The kind of prediction that suits the space."""
    if isinstance(space, Discrete | MultiDiscrete) or space.binary or space.dtype == bool:
        return Choices(space)
    return Amount(space)


def _scale(moments: Moments) -> jax.Array:
    return jnp.sqrt(moments.variance + _LEAST_VARIANCE)

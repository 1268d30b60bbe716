"""A torso and a head, as pure functions of parameters and observations."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spec import Box, Discrete, Space, Spec, batch_shape
from pgjax.networks.layers import affine, initializer
from pgjax.networks.torsos import Linear
from pgjax.ops.distributions import Categorical, Gaussian

LOG_STD_RANGE = (-20.0, 5.0)


class Network(NamedTuple):
    """Observations `[..., *space.shape]` to `[..., outputs]`. `gain` scales the head at first."""

    torso: Any
    space: Space
    outputs: int
    gain: float = 1.0

    def init(self, key: Key) -> dict[str, Any]:
        """Fresh parameters."""
        torso_key, head_key = jax.random.split(key)
        obs = jnp.zeros((1, *self.space.shape), self.space.dtype)
        features, variables = self.torso.init_with_output(torso_key, *self._inputs(obs))
        if set(variables) - {"params"}:
            extra = ", ".join(sorted(set(variables) - {"params"}))
            raise InputError(f"network keeps state ({extra}); only modules with plain params work")
        if not isinstance(features, jax.Array) or features.ndim < 2 or len(features) != 1:
            raise InputError("network must map observations [B, ...] to features [B, D]")
        shape = (features.size, self.outputs)
        params = {"torso": variables.get("params", {})}
        if isinstance(self.torso, Linear):
            return params | {"head": {"kernel": jnp.zeros(shape, jnp.float32)}}
        init = initializer(getattr(self.torso, "weight_init", "lecun"), self.gain)
        kernel, bias = init(head_key, shape, jnp.float32), jnp.zeros(self.outputs, jnp.float32)
        return params | {"head": {"kernel": kernel, "bias": bias}}

    def __call__(self, params: dict[str, Any], obs: jax.Array) -> jax.Array:
        batch = batch_shape("obs", obs, self.space)
        obs = jnp.reshape(obs, (-1, *self.space.shape))
        features = self.torso.apply({"params": params["torso"]}, *self._inputs(obs))
        head = params["head"]
        bias = head.get("bias", jnp.zeros(self.outputs, jnp.float32))
        out = affine(features.reshape(len(obs), -1), head["kernel"], bias)
        return out.reshape(*batch, self.outputs)

    def _inputs(self, obs: jax.Array) -> tuple[Any, ...]:
        if isinstance(self.torso, Linear):
            return obs, self.space
        return (self.space.encode(obs),)


class PolicyNetwork(NamedTuple):
    """A softmax policy over discrete actions, or a Gaussian one over a box.

    The Gaussian's mean and standard deviation are in units of half the box's width, about its
    centre. The deviation starts at `init_std` and is "fixed", "learned" or depends on the "state".
    """

    torso: nn.Module
    spec: Spec
    std: str = "learned"
    init_std: Any = 1.0

    @property
    def _network(self) -> Network:
        action = self.spec.action
        copies = 2 if self.std == "state" else 1
        outputs = action.n if isinstance(action, Discrete) else action.size * copies
        # A small head starts the policy close to uniform.
        return Network(self.torso, self.spec.observation, outputs, gain=0.01)

    def init(self, key: Key) -> dict[str, Any]:
        """Fresh parameters."""
        params = self._network.init(key)
        if isinstance(self.spec.action, Box) and self.std == "learned":
            params["log_std"] = jnp.zeros(self.spec.action.size, jnp.float32)
        return params

    def __call__(self, params: dict[str, Any], obs: jax.Array) -> Categorical | Gaussian:
        out, action = self._network(params, obs), self.spec.action
        if isinstance(action, Discrete):
            return Categorical(out)
        mean = out[..., : action.size]
        shift = out[..., action.size :] if self.std == "state" else params.get("log_std", 0.0)
        log_std = jnp.clip(jnp.log(self.init_std) + shift, *LOG_STD_RANGE)
        shape = (*out.shape[:-1], *action.shape)
        centre, radius = action.centre_and_radius
        return Gaussian(
            centre + radius * mean.reshape(shape),
            jnp.log(radius) + jnp.broadcast_to(log_std, mean.shape).reshape(shape),
            event_dims=len(action.shape),
        )

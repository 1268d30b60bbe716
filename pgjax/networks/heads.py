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
from pgjax.ops.distributions import Categorical, Gaussian, select

LOG_STD_RANGE = (-20.0, 5.0)


def has_action_features(torso: Any) -> bool:
    """Whether the torso is linear in state-action features."""
    return isinstance(torso, Linear) and torso.action_features is not None


def _check_actions(torso: Any, action: Space) -> None:
    if has_action_features(torso) and not isinstance(action, Discrete):
        raise InputError(f"action_features needs discrete actions, not {action}; use features")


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
        if self._shares_weights:
            size = self.torso.for_each_action(obs, self.outputs).shape[-1]
            return {"torso": {}, "head": {"kernel": jnp.zeros(size, jnp.float32)}}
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
        head = params["head"]
        if self._shares_weights:
            out = self.torso.for_each_action(obs, self.outputs) @ head["kernel"]
            return out.reshape(*batch, self.outputs)
        features = self.torso.apply({"params": params["torso"]}, *self._inputs(obs))
        bias = head.get("bias", jnp.zeros(self.outputs, jnp.float32))
        out = affine(features.reshape(len(obs), -1), head["kernel"], bias)
        return out.reshape(*batch, self.outputs)

    @property
    def _shares_weights(self) -> bool:
        return self.outputs > 1 and has_action_features(self.torso)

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
        _check_actions(self.torso, self.spec.action)
        params = self._network.init(key)
        if isinstance(self.torso, Linear) and self.torso.policy_weights is not None:
            zeros, given = params["head"]["kernel"], jnp.float32(self.torso.policy_weights)
            if given.size != zeros.size:
                raise InputError(
                    f"policy_weights has {given.size} values, but θ has shape {zeros.shape}"
                )
            params["head"] = {"kernel": given.reshape(zeros.shape)}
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


class ActionValueNetwork(NamedTuple):
    """Q(s, a): an output for each discrete action, or a quadratic in each continuous one.

    A Gaussian's score is such a quadratic, so a richer Q would give its policy the same gradient.
    """

    torso: nn.Module
    spec: Spec

    @property
    def _network(self) -> Network:
        action = self.spec.action
        outputs = action.n if isinstance(action, Discrete) else 1 + 2 * action.size
        return Network(self.torso, self.spec.observation, outputs)

    def init(self, key: Key) -> dict[str, Any]:
        """Fresh parameters."""
        _check_actions(self.torso, self.spec.action)
        return self._network.init(key)

    def __call__(self, params: dict[str, Any], obs: jax.Array, action: jax.Array) -> jax.Array:
        out = self._network(params, obs)
        if isinstance(self.spec.action, Discrete):
            return select(out, action)
        return self._quadratic(out, action, 0.0)

    def expected(self, params: dict[str, Any], obs: jax.Array, policy: Any) -> jax.Array:
        """The mean of Q(s, a) over a ~ `policy`, in closed form."""
        out = self._network(params, obs)
        if isinstance(self.spec.action, Discrete):
            return jnp.sum(policy.probs * out, -1)
        return self._quadratic(out, policy.mean, policy.std)

    def _quadratic(self, out: jax.Array, mean: jax.Array, std: Any) -> jax.Array:
        assert isinstance(self.spec.action, Box)
        centre, radius = self.spec.action.centre_and_radius
        first = (mean - centre) / radius
        moments = [x.reshape(*out.shape[:-1], -1) for x in (first, first**2 + (std / radius) ** 2)]
        return out[..., 0] + jnp.sum(out[..., 1:] * jnp.concatenate(moments, -1), -1)

"""Networks that give a policy, or the values of actions. All of them respect the action mask."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.core import checks
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spaces import Box, MultiDiscrete, batch_shape
from pgjax.core.spec import Spec, combined
from pgjax.core.trees import Obs, Params, Scalar
from pgjax.networks.continuous import StateActionNetwork
from pgjax.networks.features import action_feature_map, feature_count, for_each
from pgjax.networks.network import AnyTorso, Memory, Network
from pgjax.networks.torsos import Linear
from pgjax.networks.value_heads import Estimate, ScalarHead, ValueHead, init_valued
from pgjax.ops.distributions import Categorical, Gaussian, Independent, Joint, over_actions, select

LOG_STD_RANGE = (-20.0, 5.0)

Policy = Categorical | Independent | Joint | Gaussian
Deviation = Annotated[str, checks.one_of("learned", "fixed", "state")]
"""One of "learned", "fixed" and "state"."""


def has_action_features(torso: object) -> bool:
    """Whether the torso is linear in state-action features."""
    return isinstance(torso, Linear) and torso.action_features is not None


class _PerAction(NamedTuple):
    """θᵀφ(s, a) for every action, in the place of a `Network`."""

    torso: Linear
    spec: Spec

    def _features(self, obs: Obs) -> jax.Array:
        if isinstance(self.spec.action, Box):
            raise InputError(
                f"action_features needs discrete actions, not {self.spec.action}; use features"
            )
        assert self.torso.action_features is not None
        return action_feature_map(self.spec, self.torso.action_features)(obs)

    def init(self, key: Key, training_mode: bool = False) -> Params:
        size = feature_count(self._features, self.spec.observation)
        return {"torso": {}, "head": {"kernel": jnp.zeros(size, jnp.float32)}}

    def __call__(self, params: Params, obs: Obs) -> jax.Array:
        return for_each(self._features, obs, self.spec.observation) @ params["head"]["kernel"]


def _or_per_action(network: Network, spec: Spec) -> Network | _PerAction:
    if isinstance(network.torso, Linear) and has_action_features(network.torso):
        return _PerAction(network.torso, spec)
    return network


class PolicyNetwork(NamedTuple):
    """A softmax policy over discrete actions, or a Gaussian one over a box.

    Several choices each get their own preferences, and a mask over their combinations bars some
    of the sums. A Gaussian's mean and deviation are in units of half the box's width, about its
    centre.
    """

    torso: AnyTorso
    """What computes the features."""
    spec: Spec
    """The spaces."""
    std: str = "learned"
    """Whether a Gaussian's deviation is "fixed", "learned", or depends on the "state"."""
    init_std: Scalar = 1.0
    """Its first value."""

    @property
    def network(self) -> Network:
        """The network behind the distribution. A small head starts it close to uniform."""
        copies = 2 if isinstance(self.spec.action, Box) and self.std == "state" else 1
        return Network(self.torso, self.spec.observation, self.spec.action.width * copies, 0.01)

    def init(self, key: Key, training_mode: bool = False) -> Params:
        """Fresh parameters."""
        params = _or_per_action(self.network, self.spec).init(key, training_mode)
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

    def __call__(self, params: Params, obs: Obs) -> Policy:
        """The distribution at `obs`."""
        return self.distribution(params, _or_per_action(self.network, self.spec)(params, obs), obs)

    def distribution(self, params: Params, out: jax.Array, obs: Obs) -> Policy:
        """The distribution at `obs`, from the network's outputs there."""
        spec, action = self.spec, self.spec.action
        if isinstance(action, Box):
            return self._gaussian(params, out, action)
        if isinstance(action, MultiDiscrete) and not has_action_features(self.torso):
            logits = action.split(out)
            if spec.masks_each_choice:
                options = zip(spec.allowed_options(obs), logits, strict=True)
                logits = [jnp.where(allowed, x, -jnp.inf) for allowed, x in options]
            if spec.masks_each_choice or not spec.has_mask:
                return Independent([Categorical(x) for x in logits])
            out = combined(jnp.add, logits)
        return over_actions(Categorical(spec.masked(out, obs)), spec)  # type: ignore[return-value]

    def _gaussian(self, params: Params, out: jax.Array, action: Box) -> Gaussian:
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


class QNetwork(NamedTuple):
    """Q(s, ·) for discrete actions or their combinations, as `[..., num_actions]`."""

    torso: AnyTorso
    """What computes the features."""
    spec: Spec
    """The spaces."""
    dueling: bool = False
    """Whether Q = V + A − mean A (Wang et al. 2016), for each of a head's outputs."""
    head: ValueHead = ScalarHead()
    """How the outputs describe the return."""

    @property
    def _count(self) -> int:
        return self.spec.num_actions + self.dueling

    @property
    def network(self) -> Network:
        """The network behind the values."""
        return self.head.network(self.torso, self.spec.observation, self._count)

    def init(self, key: Key, training_mode: bool = False) -> Params:
        """Fresh parameters."""
        if not has_action_features(self.torso):
            return init_valued(self.head, self.network, self._count, key, training_mode)
        if self.dueling or not isinstance(self.head, ScalarHead):
            kind = "dueling" if self.dueling else "distributional"
            raise InputError(f"a {kind} network cannot use action_features; use features")
        return _or_per_action(self.network, self.spec).init(key)

    def __call__(self, params: Params, obs: Obs) -> jax.Array:
        """The values, which are −inf for barred actions."""
        return self.spec.masked(self.estimate(params, obs).mean, obs)

    def estimate(self, params: Params, obs: Obs, key: Key | None = None) -> Estimate:
        """Every action's return, `[..., num_actions]`. An implicit head draws its τ by `key`."""
        fractions = self.head.fractions(key)
        return Estimate(self.head, self.outputs(params, obs, None, fractions), fractions)

    def recall(self, params: Params, obs: Obs, memory: Memory) -> tuple[jax.Array, Memory]:
        """The values through a recurrent torso, and the memory after `obs`. None is blank."""
        if memory is None:
            batch = batch_shape("obs", obs, self.spec.observation)
            memory = jnp.zeros((*batch, self.network.memory_size), jnp.float32)
        features, memory = self.network.features(params, obs, memory)
        outputs = self._from_features(params, features, self.head.fractions(None))
        return self.spec.masked(self.head.returns(outputs).mean, obs), memory

    def outputs(
        self, params: Params, obs: Obs, action: jax.Array | None, fractions: jax.Array | None
    ) -> jax.Array:
        """The head's outputs `[..., size]` for these actions, or `[..., num_actions, size]`."""
        if has_action_features(self.torso):
            out = _or_per_action(self.network, self.spec)(params, obs)[..., None]
        else:
            out = self._from_features(params, self.network.features(params, obs)[0], fractions)
        if action is None:
            return out
        return Estimate(self.head, out).at(self.spec.choices.index(action)).outputs

    def _from_features(
        self, params: Params, features: jax.Array, fractions: jax.Array | None
    ) -> jax.Array:
        out = self.head.outputs(self.network, params, features, fractions)
        if not self.dueling:
            return out
        value, advantage = out[..., :1, :], out[..., 1:, :]
        return value + advantage - advantage.mean(-2, keepdims=True)

    def update_statistics(self, params: Params, obs: Obs, action: jax.Array, key: Key) -> Params:
        """As `StateActionNetwork.update_statistics`."""
        return self.network.update_statistics(params, obs, key)


def action_critic(torso: AnyTorso, spec: Spec, head: ValueHead) -> QNetwork | StateActionNetwork:
    """Q(s, a) for either kind of action."""
    if isinstance(spec.action, Box):
        return StateActionNetwork(torso, spec, head)
    return QNetwork(torso, spec, head=head)


class ActionValueNetwork(NamedTuple):
    """Q(s, a): an output for each discrete action, or a quadratic in each continuous one.

    A Gaussian's score is such a quadratic, so a richer Q would give its policy the same gradient.
    """

    torso: AnyTorso
    """What computes the features."""
    spec: Spec
    """The spaces."""

    @property
    def _network(self) -> Network | _PerAction:
        action = self.spec.action
        outputs = 1 + 2 * action.size if isinstance(action, Box) else self.spec.num_actions
        return _or_per_action(Network(self.torso, self.spec.observation, outputs), self.spec)

    def init(self, key: Key) -> Params:
        """Fresh parameters."""
        return self._network.init(key)

    def __call__(self, params: Params, obs: Obs, action: jax.Array) -> jax.Array:
        """Q(obs, action)."""
        out = self._network(params, obs)
        if isinstance(self.spec.action, Box):
            return self._quadratic(out, action, 0.0)
        return select(out, self.spec.action.index(action))

    def expected(self, params: Params, obs: Obs, policy: Policy) -> jax.Array:
        """The mean of Q(s, a) over a ~ `policy`, in closed form."""
        out = self._network(params, obs)
        if isinstance(policy, Gaussian):
            return self._quadratic(out, policy.mean, policy.std)
        return jnp.sum(policy.probs * out, -1)

    def _quadratic(self, out: jax.Array, mean: jax.Array, std: Scalar) -> jax.Array:
        centre, radius = self.spec.box.centre_and_radius
        first = (mean - centre) / radius
        moments = [x.reshape(*out.shape[:-1], -1) for x in (first, first**2 + (std / radius) ** 2)]
        return out[..., 0] + jnp.sum(out[..., 1:] * jnp.concatenate(moments, -1), -1)

"""Semi-gradient TD learning on linear features."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp

from pgjax.algorithms.base import Algorithm
from pgjax.algorithms.control import QRule, SarsaRule
from pgjax.algorithms.passive import TDRule
from pgjax.algorithms.temporal import TDLearner
from pgjax.core import checks
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.schedules import Probability
from pgjax.core.spec import Box, Discrete, Spec
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition
from pgjax.envs import tables
from pgjax.networks.bases import Basis, Dense, Joint, Table, Tiles
from pgjax.networks.features import BoxFeatures, TileCoding

# Weights this many times larger than any return, and than they began, have run away.
_RUNAWAY = 1000.0

OptionalFunction = Annotated[Any, checks.optional(checks.function)]


class FeatureLearner(Algorithm):
    """`features` maps one observation to φ(s).

    Without it φ is one-hot for a discrete observation, and otherwise the observation itself,
    followed by a constant 1 if `bias` is set.
    """

    features: OptionalFunction = None
    bias: bool = True

    def feature_map(self, spec: Spec) -> Callable[[Any], jax.Array]:
        """The function that gives φ as a flat vector."""
        space, features = spec.observation, self.features
        features = features.within(space) if isinstance(features, BoxFeatures) else features

        def flat(obs: jax.Array) -> jax.Array:
            x = jnp.asarray((features or space.encode)(obs), jnp.float32).ravel()
            needs_constant = features is None and self.bias and isinstance(space, Box)
            return jnp.append(x, jnp.float32(1)) if needs_constant else x

        return flat


def feature_count(features: Callable[[Any], jax.Array], spec: Spec) -> int:
    """The length of φ."""
    obs = jax.ShapeDtypeStruct(spec.observation.shape, spec.observation.dtype)
    return jax.eval_shape(features, obs).shape[-1]


def _check_weights(name: str, value: Any) -> Any:
    return checks.finite(name, value) if jnp.isscalar(value) else tables.numbers(name, value)


class _LinearLearner(FeatureLearner, TDLearner):
    """Weights start at `initial_value`: one number, or one for each feature."""

    observation_spaces: ClassVar[Any] = (Discrete, Box)

    learning_rate: Probability = 0.01
    initial_value: Annotated[Any, _check_weights] = 0.0

    def basis(self, spec: Spec) -> Basis:
        features = self.feature_map(spec)
        shape = feature_count(features, spec), *self.outputs(spec)
        if isinstance(self.features, TileCoding):
            return Tiles(shape, self.features.within(spec.observation))
        is_one_hot = self.features is None and isinstance(spec.observation, Discrete)
        return Table(shape) if is_one_hot else Dense(shape, features)

    def initial_params(self, shape: tuple[int, ...]) -> jax.Array:
        if (given := jnp.shape(self.initial_value)) not in ((), shape[:1], shape):
            raise InputError(f"initial_value has shape {given}, but the weights have {shape}")
        return jnp.broadcast_to(jnp.asarray(self.initial_value, jnp.float32).T, shape[::-1]).T

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        return super().setup(state, key, env).replace(extra=jnp.float32(0))

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        largest_reward = jnp.maximum(state.extra, jnp.abs(batch.reward).max())
        return super().update(state.replace(extra=largest_reward), batch)

    def diverged(self, state: Any) -> jax.Array:
        """Also true once a weight is 1000 times any possible return, and than the first weights."""
        horizon = jnp.where(self.gamma < 1, 1 / jnp.subtract(1, self.gamma), state.spec.max_steps)
        scale = state.extra * horizon + jnp.abs(jnp.asarray(self.initial_value)).max()
        limit = _RUNAWAY * jnp.maximum(scale, 1)
        return super().diverged(state) | (jnp.abs(state.params).max() > limit)


class _LinearControl(_LinearLearner):
    """Q(s, a) = w_aᵀφ(s) or, with `action_features(obs, action)` giving φ(s, a), θᵀφ(s, a)."""

    action_features: OptionalFunction = None

    def validate(self) -> None:
        super().validate()
        if self.action_features is not None and self.features is not None:
            raise InputError("action_features takes the place of features; set only one of them")

    def basis(self, spec: Spec) -> Basis:
        if self.action_features is None:
            return super().basis(spec)

        def features(obs: jax.Array) -> jax.Array:
            each = jax.vmap(self.action_features, (None, 0))(obs, jnp.arange(spec.num_actions))
            return jnp.asarray(each, jnp.float32).reshape(spec.num_actions, -1)

        return Joint((feature_count(features, spec),), features)


class LinearTD(_LinearLearner, TDRule, name="linear-td"):
    """Semi-gradient TD(λ) for a given policy, V = wᵀφ(s) (Sutton and Barto, sections 9.4, 12.2).

        δ = r + γ V(s′) − V(s),  z ← ρ (γλ z + α φ(s)),  w += δ z

    With a `behaviour_policy` it can diverge, as on Baird's example.
    """


class LinearQ(_LinearControl, QRule, name="linear-q"):
    """Semi-gradient Q-learning on linear features. It is off-policy, so it can diverge.

    w += α (r + γ max Q(s′, ·) − Q(s, a)) ∇Q(s, a)
    """


class LinearSarsa(_LinearControl, SarsaRule, name="linear-sarsa"):
    """Semi-gradient Sarsa(λ) on linear features (Sutton and Barto, sections 10.1, 10.3, 12.7).

        δ = r − r̄ + γ Q(s′, a′) − Q(s, a),  z ← γλ z + α ∇Q(s, a),  w += δ z

    `expected` and `reward_learning_rate` are as in the tabular Sarsa.
    """

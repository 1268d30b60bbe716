"""What the learners of a given policy's values share."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.algorithms.base import Algorithm
from pgjax.algorithms.temporal import TraceLearner, for_each
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.spec import Discrete, Spec
from pgjax.core.transition import Transition
from pgjax.envs import tables
from pgjax.ops.distributions import Categorical, Distribution, select


def _check_policy(name: str, value: Any) -> Any:
    if value is None or callable(value):
        return value
    array = tables.numbers(name, value)
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(
            f"{name} must be probabilities [states, actions], an action for each state, or a "
            f"function of the observation, but it has shape {array.shape}"
        )
    return tables.distributions(name, array) if array.ndim == 2 else array


GivenPolicy = Annotated[Any, _check_policy]
"""None for uniform; probabilities `[S, A]`, or `[1, A]` for all states alike; actions `[S]`; or
a function from one observation to an action or to probabilities `[A]`."""


def _probs(policy: Any, obs: Any, spec: Spec) -> jax.Array:
    count = spec.num_actions

    def at(obs: jax.Array) -> jax.Array:
        if policy is None:
            return jnp.full(count, 1 / count, jnp.float32)
        if callable(policy):
            choice = jnp.asarray(policy(obs))
        else:
            choice = jnp.asarray(policy)[0 if len(policy) == 1 else obs]
        if choice.shape not in ((), (count,)):
            raise InputError(
                f"the policy must give an action or {count} probabilities, not shape {choice.shape}"
            )
        return (choice if choice.ndim else choice == jnp.arange(count)).astype(jnp.float32)

    return for_each(at, obs, spec)


def _check_fits(name: str, policy: Any, env: Env) -> None:
    if policy is None or callable(policy):
        return
    space, actions = env.spec.observation, env.spec.num_actions
    shapes: list[tuple[int, ...]] = [(1, actions)]
    shapes += [(space.n, actions), (space.n,)] if isinstance(space, Discrete) else []
    if policy.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise InputError(f"{name} has shape {policy.shape}, but {env.name} needs {wanted}")
    if policy.ndim == 1 and isinstance(policy, np.ndarray):
        tables.indices(name, policy, actions)


class PassiveLearner(Algorithm):
    """Follows `target_policy`, and learns the values of whichever policy made the batch."""

    action_spaces = (Discrete,)

    target_policy: GivenPolicy = None

    def check_env(self, env: Env) -> None:
        super().check_env(env)
        _check_fits("target_policy", self.target_policy, env)

    def policy(self, state: Any, obs: Any) -> Distribution:
        return Categorical(jnp.log(_probs(self.target_policy, obs, state.spec)))


class OffPolicyLearner(PassiveLearner):
    """Given a `behaviour_policy` b, it follows b and weights each step by ρ = π(a|s) / b(a|s)."""

    behaviour_policy: GivenPolicy = None

    def check_env(self, env: Env) -> None:
        super().check_env(env)
        _check_fits("behaviour_policy", self.behaviour_policy, env)
        pair = self.target_policy, self.behaviour_policy
        if pair[1] is None or not all(isinstance(x, np.ndarray | None) for x in pair):
            return
        actions = np.eye(env.spec.num_actions, dtype=bool)
        taken, covered = (
            True if x is None else x > 0 if x.ndim == 2 else actions[x.astype(int)] for x in pair
        )
        if (missed := np.argwhere(taken & ~covered)).size:  # type: ignore[operator]
            raise InputError(
                f"in state {missed[0, 0]} target_policy takes action {missed[0, 1]}, "
                "which behaviour_policy never does"
            )

    def behaviour(self, state: Any, obs: Any) -> Distribution:
        if self.behaviour_policy is None:
            return self.policy(state, obs)
        return Categorical(jnp.log(_probs(self.behaviour_policy, obs, state.spec)))

    def ratio(self, state: Any, step: Transition) -> Any:
        """ρ for one step or a batch."""
        if self.behaviour_policy is None:
            return 1.0
        pair = self.target_policy, self.behaviour_policy
        target, behaviour = (select(_probs(x, step.obs, state.spec), step.action) for x in pair)
        return target / behaviour


class TDRule(OffPolicyLearner, TraceLearner):
    """TD(λ) prediction."""

    def validate(self) -> None:
        super().validate()
        if self.behaviour_policy is not None and self.traces != "accumulating":
            raise InputError(f"{self.traces} traces are on-policy; leave out behaviour_policy")

    def value(self, state: Any, obs: Any) -> jax.Array:
        return self.estimates(state, obs)

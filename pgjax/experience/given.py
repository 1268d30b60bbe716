"""Policies that the user gives, for the algorithms that only learn their values."""

from collections.abc import Callable
from typing import Annotated, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.spec import Spec
from pgjax.core.state import TrainState
from pgjax.core.transition import Transition
from pgjax.core.trees import Obs, Scalar, Tree
from pgjax.envs import tables
from pgjax.networks.features import for_each
from pgjax.ops.distributions import Categorical, Choice, log_of, over_actions

_Given = np.ndarray | Callable[[Obs], Tree] | None


def _check(name: str, value: object) -> object:
    if value is None or callable(value):
        return value
    array = tables.numbers(name, value)
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(
            f"{name} must be probabilities [states, actions], an action for each state, or a "
            f"function of the observation, but it has shape {array.shape}"
        )
    return tables.distributions(name, array) if array.ndim == 2 else array


GivenPolicy = Annotated[_Given, _check]
"""None for uniform; probabilities `[S, A]`, or `[1, A]` for all states alike; actions `[S]`; or
a function from one observation to an action or to probabilities `[A]`."""


def given_policy(policy: _Given, spec: Spec, obs: Obs) -> Choice:
    """The distribution of a `GivenPolicy` at `obs`, over the actions that the mask allows."""
    count = spec.num_actions

    def probs_at(obs: Obs) -> jax.Array:
        if policy is None:
            return jnp.full(count, 1 / count, jnp.float32)
        if callable(policy):
            choice = jnp.asarray(policy(obs))
            if choice.shape == spec.action.shape:
                choice = spec.choices.index(choice)
        else:
            choice = jnp.asarray(policy)[0 if len(policy) == 1 else spec.state_index(obs)]
        if choice.shape not in ((), (count,)):
            raise InputError(
                f"the policy must give an action or {count} probabilities, not shape {choice.shape}"
            )
        return (choice if choice.ndim else choice == jnp.arange(count)).astype(jnp.float32)

    logits = log_of(for_each(probs_at, obs, spec.observation))
    return over_actions(Categorical(spec.masked(logits, obs)), spec)


def check_given(env: Env, target: _Given, behaviour: _Given = None) -> None:
    """Refuse tables that do not fit the environment, and a behaviour that misses an action."""
    actions = env.spec.num_actions
    shapes: list[tuple[int, ...]] = [(1, actions)]
    if env.spec.is_tabular:
        shapes += [(env.spec.num_states, actions), (env.spec.num_states,)]
    for name, policy in ("target_policy", target), ("behaviour_policy", behaviour):
        if policy is None or callable(policy):
            continue
        if policy.shape not in shapes:
            wanted = " or ".join(map(str, shapes))
            raise InputError(f"{name} has shape {policy.shape}, but {env.name} needs {wanted}")
        if policy.ndim == 1 and isinstance(policy, np.ndarray):
            tables.indices(name, policy, actions)
    if not isinstance(behaviour, np.ndarray) or not isinstance(target, np.ndarray | None):
        return

    def taken(policy: np.ndarray) -> np.ndarray:
        return policy > 0 if policy.ndim == 2 else np.eye(actions, dtype=bool)[policy.astype(int)]

    if (
        missed := np.argwhere((True if target is None else taken(target)) & ~taken(behaviour))
    ).size:
        raise InputError(
            f"in state {missed[0, 0]} target_policy takes action {missed[0, 1]}, "
            "which behaviour_policy never does"
        )


class _OffPolicy(Protocol):
    @property
    def behaviour_policy(self) -> _Given: ...
    @property
    def policy(self) -> Callable[..., Choice]: ...
    @property
    def behaviour(self) -> Callable[..., Choice]: ...


def importance_ratio(algo: _OffPolicy, state: TrainState, steps: Transition) -> Scalar:
    """ρ = π(a|s) / b(a|s), which is 1 unless the algorithm has a `behaviour_policy`."""
    if algo.behaviour_policy is None:
        return 1.0
    target, behaviour = (
        x(state, steps.obs).log_prob(steps.action) for x in (algo.policy, algo.behaviour)
    )
    is_taken = True if steps.valid is None else steps.valid
    return jnp.exp(jnp.where(is_taken, target - behaviour, 0))

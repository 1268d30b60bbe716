"""A model of a finite MDP, learned by counting."""

from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.algorithms.collecting import RolloutAlgorithm
from pgjax.algorithms.temporal import for_each
from pgjax.core import checks
from pgjax.core.checks import Fraction
from pgjax.core.env import Env
from pgjax.core.spec import Discrete
from pgjax.core.transition import Transition
from pgjax.envs.finite import FiniteMDP
from pgjax.ops.distributions import select
from pgjax.ops.rows import row, snapshot, with_row

ENDED = -1
"""The successor that stands for termination."""

_USUAL_SUCCESSORS = 16


class CountModel(NamedTuple):
    """The outcomes seen after each action: their successors, counts and mean rewards, `[S, A, K]`.

    An action that was never tried has no counts, and is drawn as staying put with no reward.
    """

    successors: jax.Array
    counts: jax.Array
    rewards: jax.Array

    @classmethod
    def empty(cls, states: int, actions: int, slots: int) -> "CountModel":
        zeros = jnp.zeros((states, actions, slots), jnp.float32)
        return cls(jax.lax.broadcasted_iota(jnp.int32, zeros.shape, 0), zeros, zeros)

    def outcomes(self, obs: Any, action: Any) -> "CountModel":
        """The `[K]` outcomes of one action."""
        return CountModel(*(snapshot(table, obs, action) for table in self))

    def add(self, step: Transition, forgetting: Any) -> tuple["CountModel", jax.Array]:
        """Count one transition. If its slots are full the rarest outcome goes, which is flagged."""
        successors, counts, rewards = self.outcomes(step.obs, step.action)
        counts *= 1 - forgetting
        successor = jnp.where(step.terminated, ENDED, step.next_obs)
        known = (successors == successor) & (counts > 0)
        slot = jnp.argmin(jnp.where(known, -1, counts)) == jnp.arange(len(counts))
        evicted = (slot & ~known & (counts > 0)).any()
        count = counts * known + 1
        changed = successor, count, rewards * known + (step.reward - rewards * known) / count
        tables = (
            with_row(table, (step.obs, step.action), jnp.where(slot, new, old))
            for table, new, old in zip(self, changed, (successors, counts, rewards), strict=True)
        )
        return CountModel(*tables), evicted

    def backup(self, values: jax.Array, gamma: Any, untried: Any) -> jax.Array:
        """Σ P(s′|s, a) (r + γ V(s′)) over the last axis, or `untried` where nothing was seen."""
        ahead = jnp.where(self.successors == ENDED, 0, values[jnp.maximum(self.successors, 0)])
        total = self.counts.sum(-1)
        return jnp.where(
            total > 0, (self.counts * (self.rewards + gamma * ahead)).sum(-1) / total, untried
        )

    def at(self, obs: Any) -> "CountModel":
        """The `[A, K]` outcomes in one state."""
        return CountModel(*(row(table, obs) for table in self))

    def sample(self, obs: Any, action: Any, draw: jax.Array) -> Transition:
        """A simulated transition, from a uniform `draw`."""
        successors, counts, rewards = self.outcomes(obs, action)
        slot = pick(counts, draw)
        successor, reward = select(successors, slot), select(rewards, slot)
        return Transition(obs, action, reward, jnp.maximum(successor, 0), successor == ENDED, False)


def pick(weights: jax.Array, draw: jax.Array) -> jax.Array:
    """An index with chance ∝ `weights`, from a uniform `draw`; 0 if they are all zero."""
    totals = weights.cumsum()
    return jnp.argmax((totals >= draw * totals[-1]) & (weights > 0)).astype(jnp.int32)


class ModelLearner(RolloutAlgorithm):
    """Keeps `state.model`.

    Each visit first scales an action's counts by 1 − `forgetting`, so 1 keeps only the latest
    outcome. An action remembers up to `max_successors` outcomes: by default all those that a
    `FiniteMDP` can have, and otherwise 16. The metric `forgotten` shows when that is too few.
    """

    observation_spaces = (Discrete,)
    action_spaces = (Discrete,)

    forgetting: Fraction = 0.0
    max_successors: Annotated[Any, checks.optional(checks.size)] = None

    def empty_model(self, env: Env, merge_actions: bool = False) -> CountModel:
        """The model before any experience; of the states alone if `merge_actions`."""
        states, actions = env.spec.num_states, env.spec.num_actions
        slots = _USUAL_SUCCESSORS
        if isinstance(env, FiniteMDP):
            slots = env.successors.shape[2] * (actions if merge_actions else 1)
        slots = min(self.max_successors or slots, states + 1)
        return CountModel.empty(states, 1 if merge_actions else actions, slots)

    def remember(self, state: Any, step: Transition) -> tuple[Any, jax.Array]:
        """The state with one transition in its model, and 1 if that pushed another out."""
        model, evicted = state.model.add(step, self.forgetting)
        return state.replace(model=model), evicted.astype(jnp.float32)

    def look_ahead(self, state: Any, obs: Any, untried: Any) -> jax.Array:
        """Q(obs, ·) by one step of the model, from the values in `state.params`."""

        def backup(obs: jax.Array) -> jax.Array:
            return state.model.at(obs).backup(state.params, self.gamma, untried)

        return for_each(backup, obs, state.spec)

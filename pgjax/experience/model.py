"""A model of a finite MDP, learned by counting."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from pgjax.core.checks import MAX_SIZE
from pgjax.core.env import Env
from pgjax.core.spec import MASK, Spec
from pgjax.core.transition import Transition
from pgjax.core.trees import Obs, Scalar
from pgjax.envs.finite import FiniteMDP
from pgjax.networks.features import for_each
from pgjax.ops.control import while_loop
from pgjax.ops.distributions import select
from pgjax.ops.rows import row, snapshot, with_row
from pgjax.ops.shuffle import pick

_ENDED = -1
_USUAL_SUCCESSORS = 16
# A sweep that moves no value by this share of the largest has reached float32's rounding.
_SETTLED = 5e-7


class CountModel(struct.PyTreeNode):
    """The outcomes seen after each action: their successors, counts and mean rewards, `[S, A, K]`.

    An action that was never tried has no counts, and is drawn as staying put with no reward.
    """

    spec: Spec = struct.field(pytree_node=False)
    successors: jax.Array
    """The successors' numbers, or −1 for a termination."""
    counts: jax.Array
    rewards: jax.Array
    masks: jax.Array | None
    """The latest mask seen in each state, `[S, ...]`, if observations have one."""

    @classmethod
    def empty(cls, env: Env, max_successors: int | None, per_action: bool = True) -> Self:
        """The model before any experience. Unless `per_action`, it is of the states alone.

        By default an action keeps all the outcomes that a `FiniteMDP` can have, and otherwise 16.
        """
        spec, slots = env.spec, _USUAL_SUCCESSORS
        if isinstance(env, FiniteMDP):
            slots = env.successors.shape[2] * (1 if per_action else spec.num_actions)
        slots = min(max_successors or slots, spec.num_states + 1)
        zeros = jnp.zeros(
            (spec.num_states, spec.num_actions if per_action else 1, slots), jnp.float32
        )
        masks = (
            jnp.ones((spec.num_states, *spec.mask_shape), bool)
            if spec.has_mask and per_action
            else None
        )
        return cls(spec, jax.lax.broadcasted_iota(jnp.int32, zeros.shape, 0), zeros, zeros, masks)

    def add(self, step: Transition, forgetting: Scalar) -> tuple[Self, jax.Array]:
        """Count one transition, after scaling its action's counts by 1 − `forgetting`.

        If the slots are full the rarest outcome goes, and the second result is 1.
        """
        here, there = (self.spec.state_index(obs) for obs in (step.obs, step.next_obs))
        action = self.spec.choices.index(step.action) if self.counts.shape[1] > 1 else jnp.int32(0)
        successors, counts, rewards = self._outcomes(here, action)
        counts *= 1 - forgetting
        successor = jnp.where(step.terminated, _ENDED, there)
        known = (successors == successor) & (counts > 0)
        slot = jnp.argmin(jnp.where(known, -1, counts)) == jnp.arange(len(counts))
        evicted = (slot & ~known & (counts > 0)).any()
        count = counts * known + 1
        changed = {
            "successors": jnp.where(slot, successor, successors),
            "counts": jnp.where(slot, count, counts),
            "rewards": jnp.where(
                slot, rewards * known + (step.reward - rewards * known) / count, rewards
            ),
        }
        model = self.replace(
            **{k: with_row(getattr(self, k), (here, action), x) for k, x in changed.items()}
        )
        if self.masks is not None:
            later = jnp.where(step.terminated, row(self.masks, there), step.next_obs[MASK] != 0)
            masks = with_row(with_row(self.masks, there, later), here, step.obs[MASK] != 0)
            model = model.replace(masks=masks)
        return model, evicted.astype(jnp.float32)

    def _outcomes(self, index: jax.Array, action: jax.Array) -> list[jax.Array]:
        return [snapshot(x, index, action) for x in (self.successors, self.counts, self.rewards)]

    def is_tried(self, obs: Obs, number: jax.Array) -> jax.Array:
        """Whether the action of this number has counts at `obs`."""
        return self._outcomes(self.spec.state_index(obs), number)[1].sum() > 0

    def observation(self, index: jax.Array) -> Obs:
        """The observation of the state of this number, with the mask last seen there."""
        return self.spec.observation_at(
            index, None if self.masks is None else row(self.masks, index)
        )

    def sample(self, obs: Obs, number: jax.Array, draw: jax.Array) -> Transition:
        """A simulated step from `obs`, by the action of this number, from a uniform `draw`."""
        successors, counts, rewards = self._outcomes(self.spec.state_index(obs), number)
        slot = pick(counts, draw)
        successor, reward = select(successors, slot), select(rewards, slot)
        action, next_obs = (
            self.spec.choices.member(number),
            self.observation(jnp.maximum(successor, 0)),
        )
        return Transition(obs, action, reward, next_obs, successor == _ENDED, jnp.bool(False))

    def backup(self, values: jax.Array, gamma: Scalar, untried: Scalar) -> jax.Array:
        """Q(s, a) = Σ P̂(s′|s, a) (r̂ + γ V(s′)) as `[S, A]`; `untried` where nothing was seen."""
        q_values = _backup(self.successors, self.counts, self.rewards, values, gamma, untried)
        return q_values if self.masks is None else self.spec.masked(q_values, {MASK: self.masks})

    def backup_at(self, obs: Obs, values: jax.Array, gamma: Scalar, untried: Scalar) -> jax.Array:
        """The same for one observation or a batch, as `[..., A]`."""

        def at(obs: Obs) -> jax.Array:
            index = self.spec.state_index(obs)
            successors, counts, rewards = (
                row(x, index) for x in (self.successors, self.counts, self.rewards)
            )
            return _backup(successors, counts, rewards, values, gamma, untried)

        return self.spec.masked(for_each(at, obs, self.spec.observation), obs)

    @staticmethod
    def settle(
        sweep: Callable[[jax.Array], jax.Array], values: jax.Array, limit: int
    ) -> tuple[jax.Array, jax.Array]:
        """Repeat `sweep` until `values` settle, at most `limit` times; also the last change."""
        limit = min(limit, MAX_SIZE)

        def unsettled(carry: tuple[jax.Array, ...]) -> jax.Array:
            values, change, count = carry
            return (count < limit) & (change > _SETTLED * jnp.abs(values).max())

        def again(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            values = sweep(carry[0])
            return values, jnp.abs(values - carry[0]).max(), carry[2] + 1

        first: tuple[jax.Array, ...] = values, jnp.float32(jnp.inf), jnp.int32(0)
        values, change, _ = while_loop(unsettled, again, first, limit)
        return values, change


def _backup(
    successors: jax.Array,
    counts: jax.Array,
    rewards: jax.Array,
    values: jax.Array,
    gamma: Scalar,
    untried: Scalar,
) -> jax.Array:
    ahead = jnp.where(successors == _ENDED, 0, values[jnp.maximum(successors, 0)])
    total = counts.sum(-1)
    mean = (counts * (rewards + gamma * ahead)).sum(-1) / jnp.where(total > 0, total, 1)
    return jnp.where(total > 0, mean, untried)

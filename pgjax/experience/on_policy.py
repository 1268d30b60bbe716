"""An actor-critic's policy and values along a batch, whether or not it has a memory."""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import optax

from pgjax.core.errors import InputError
from pgjax.core.state import TrainState
from pgjax.core.transition import Transition
from pgjax.core.trees import Obs, Params, Scalar, Tree, equal_rows
from pgjax.experience.episodes import count_episodes
from pgjax.networks.pair import one_pass
from pgjax.networks.recurrent import Unrolled
from pgjax.ops.control import while_loop
from pgjax.ops.losses import PolicySample


class _ActorCritic(Protocol):
    @property
    def policy(self) -> Callable[..., Tree]: ...
    @property
    def value(self) -> Callable[..., jax.Array]: ...
    def initial_memory(self, state: Any, count: int) -> Tree: ...


def policy_and_value(
    agent: _ActorCritic, state: TrainState, steps: Transition
) -> tuple[Tree, jax.Array]:
    """`agent.policy` and `agent.value` at `steps.obs`. A shared torso runs once for both.

    Steps with a memory must be `[T, B]`. They are replayed from the memory of their first row.
    """
    memory = () if steps.memory is None else (Unrolled(steps.memory[0], steps.stops),)
    with one_pass():
        return agent.policy(state, steps.obs, *memory), agent.value(state, steps.obs, *memory)


def completed(agent: _ActorCritic, state: TrainState, batch: Transition) -> Transition:
    """The batch with `log_prob` and `memory`. By default it is the agent's, from blank memory."""
    length, width = batch.reward.shape
    memory = agent.initial_memory(state, width)
    if memory is not None:
        shape = (length, *memory.shape)
        memory = jnp.broadcast_to(memory, shape) if batch.memory is None else batch.memory
        if jnp.shape(memory) != shape:
            raise InputError(f"batch.memory has shape {jnp.shape(memory)}, not {shape}")
    batch = batch.replace(memory=memory)
    if batch.log_prob is not None:
        return batch
    return batch.replace(log_prob=policy_and_value(agent, state, batch)[0].log_prob(batch.action))


def values_along(
    agent: _ActorCritic, state: TrainState, batch: Transition
) -> tuple[jax.Array, jax.Array]:
    """V(s) and V(s′) for a `completed` batch `[T, N]`."""
    if batch.memory is None:
        value = agent.value(state, batch.obs)
        return value, next_values(lambda obs: agent.value(state, obs), batch, value)
    # The successor is valued with its own episode's memory, also where that episode is cut.
    policy, value = policy_and_value(agent, state, batch)
    return value, agent.value(state, batch.next_obs, policy.memory)


def next_values(
    value_of: Callable[[Obs], jax.Array], batch: Transition, value: jax.Array
) -> jax.Array:
    """`value_of(batch.next_obs)` wherever the step did not terminate, given `value` of `obs`.

    That is the next row's value except in a few rows, which are recomputed.
    """
    following = jax.tree.map(lambda x: jnp.roll(x, -1, 0), batch.obs)
    differs = ~equal_rows(batch.next_obs, following, 2) & ~batch.terminated

    def recompute(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        next_value, pending = carry
        row = jnp.argmax(pending)
        found = value_of(jax.tree.map(lambda x: x[row], batch.next_obs))
        return next_value.at[row].set(found), pending.at[row].set(False)

    start = jnp.roll(value, -1, 0), differs.any(1)
    return while_loop(lambda carry: carry[1].any(), recompute, start, len(value))[0]


def policy_gradient(
    agent: Any, state: TrainState, episodes: Transition, advantage: jax.Array, weight: Scalar
) -> Params:
    """−∇ Σ weight · `agent.loss` for the actor's parameters, over a mean one of the `episodes`."""
    sample = PolicySample(episodes.obs, episodes.action, episodes.log_prob, advantage)

    def gain(actor: Params) -> jax.Array:
        learner = state.replace(params=state.params | {"actor": actor})
        policy = policy_and_value(agent, learner, episodes)[0]
        return -jnp.sum(episodes.valid * weight * agent.loss(policy, sample, agent))

    return optax.tree.scale(1 / count_episodes(episodes), jax.grad(gain)(state.params["actor"]))

"""Fixed-length rollouts that carry on across episodes and across calls."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pgjax.core.env import Env, Step
from pgjax.core.keys import Key
from pgjax.core.spec import Discrete, Space
from pgjax.core.state import Finished, Running
from pgjax.core.transition import Transition, harmless_successor, is_index
from pgjax.envs.finite import FiniteMDP
from pgjax.ops.distributions import Distribution
from pgjax.ops.kernels import call_fused

Actor = Callable[[jax.Array, Any], tuple[Distribution, Any]]
"""`(obs [N, ...], memory) -> (distribution, memory)`. Memory starts each episode at zero."""


def begin(env: Env, keys: Key, memory: Any = None) -> Running:
    """Start an episode for each of `keys [N]`."""
    obs, env_state = jax.vmap(env.reset)(keys)
    zeros = jnp.zeros(len(keys), jnp.float32)
    return Running(obs, env_state, zeros, zeros.astype(jnp.int32), memory)


def act_once(
    env: Env, actor: Actor, running: Running, action_key: Key, env_keys: Key, greedy: bool = False
) -> tuple[Running, Transition, jax.Array]:
    """One step in each environment. Also returns each episode's return up to and with it."""
    policy, memory = actor(running.obs, running.memory)
    action = policy.mode() if greedy else policy.sample(action_key)
    step: Step = jax.vmap(env.step)(env_keys, running.env_state, action)
    if not isinstance(env, FiniteMDP):  # whose tables have been checked
        step = _guarded(step, getattr(running.obs, "obs", running.obs), env.spec.observation)
    transition = Transition(
        obs=running.obs,
        action=action,
        reward=step.reward,
        next_obs=step.next_obs,
        terminated=step.terminated,
        truncated=step.truncated,
        log_prob=policy.log_prob(action),
        time=running.lengths,
        memory=running.memory,
    )
    returns = running.returns + step.reward

    def restarted(x: jax.Array) -> jax.Array:
        return jnp.where(transition.done.reshape(-1, *[1] * (x.ndim - 1)), 0, x)

    carried = jax.tree.map(restarted, (returns, running.lengths + 1, memory))
    return Running(step.obs, step.state, *carried), transition, returns


def _guarded(step: Step, obs: jax.Array, space: Space) -> Step:
    """A state out of range would be clamped unseen, so its reward is NaN and the run diverges."""
    if isinstance(space, Discrete):
        sound = is_index(obs, space) & (step.terminated | is_index(step.next_obs, space))
        step = step._replace(reward=jnp.where(sound, step.reward, jnp.nan))
    elif space.binary:
        return step
    return step._replace(next_obs=harmless_successor(step.next_obs, step.terminated, space))


def rollout(
    env: Env, actor: Actor, running: Running, key: Key, num_steps: int
) -> tuple[Running, Transition, Finished]:
    """Take `num_steps` steps in every environment; the batch is `[num_steps, envs]`."""

    def one_step(running: Running, keys: Key) -> tuple[Running, Any]:
        running, transition, returns = act_once(env, actor, running, keys[0], keys[1:])
        return running, (transition, returns)

    def all_steps() -> tuple[Running, Transition, jax.Array]:
        keys = jax.random.split(key, (num_steps, 1 + len(running.returns)))
        later, (batch, returns) = jax.lax.scan(one_step, running, keys)
        return later, batch, returns

    running, batch, returns = jax.lax.stop_gradient(call_fused(all_steps))
    return running, batch, Finished.of(batch.done, returns, batch.time + 1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def next_values(
    value_of: Callable[[Any, jax.Array], jax.Array],
    params: Any,
    batch: Transition,
    value: jax.Array,
) -> jax.Array:
    """`value_of(params, next_obs)` wherever the step did not terminate, given `value` of `obs`.

    That is the next row's value except in a few rows, which are recomputed.
    """
    differs = batch.next_obs != jnp.roll(batch.obs, -1, 0)
    differs = differs.reshape(*value.shape, -1).any(-1) & ~batch.terminated

    def recompute(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        next_value, pending = carry
        row = jnp.argmax(pending)
        found = value_of(params, batch.next_obs[row])
        return next_value.at[row].set(found), pending.at[row].set(False)

    start = jnp.roll(value, -1, 0), differs.any(1)
    return jax.lax.while_loop(lambda carry: carry[1].any(), recompute, start)[0]


@next_values.defjvp
def _next_values_jvp(value_of: Any, primals: Any, tangents: Any) -> Any:
    # A loop of unknown length cannot be differentiated in reverse.
    return jax.jvp(
        value_of, *((params, batch.next_obs) for params, batch, _ in (primals, tangents))
    )

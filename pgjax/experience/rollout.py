"""Fixed-length rollouts that carry on across episodes and across calls."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from pgjax._cpu.kernels import call_fused
from pgjax.core.env import Env, Step
from pgjax.core.keys import Key
from pgjax.core.sharding import shared_out
from pgjax.core.spaces import Box, map_leaves, named_leaves
from pgjax.core.spec import Spec
from pgjax.core.state import Finished
from pgjax.core.state import Running as Running
from pgjax.core.transition import Transition, harmless_successor
from pgjax.core.trees import Obs, Tree, where_rows
from pgjax.envs.finite import FiniteMDP
from pgjax.experience.noise import Driven, Process
from pgjax.ops.distributions import Distribution, WithExtras

Actor = Callable[[Running], tuple[Distribution, Tree]]
"""Gives the distribution in each running environment, and the next memory."""


def begin(env: Env, keys: Key, memory: Tree = None) -> Running:
    """Start an episode for each of `keys [N]`."""
    obs, env_state = env.reset_all(keys)
    zeros = jnp.zeros(len(keys), jnp.float32)
    return Running(_narrowed(obs, env.spec), env_state, zeros, zeros.astype(jnp.int32), memory)


def act_once(
    env: Env, actor: Actor, running: Running, action_key: Key, env_keys: Key, greedy: bool = False
) -> tuple[Running, Transition, jax.Array]:
    """One step in each environment. Also returns each episode's return up to and with it."""
    running, env_keys = shared_out((running, env_keys))
    policy, memory = actor(running)
    action = policy.mode() if greedy else policy.sample(action_key)
    legal = env.spec.box.clip(action) if isinstance(env.spec.action, Box) else action
    step = jax.vmap(env.step)(env_keys, running.env_state, legal)
    if not isinstance(env, FiniteMDP):  # whose tables have been checked
        step = _guarded(step, running.obs, action, env.spec)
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
        extras=dict(step.info) | (policy.extras if isinstance(policy, WithExtras) else {}),
    )
    score = step.reward if step.score is None else step.score + 0 * step.reward  # keeps a NaN
    returns = running.returns + score
    carried = where_rows(~transition.done, (returns, running.lengths + 1, memory))
    return Running(step.obs, step.state, *carried), transition, returns


def _narrowed(obs: Obs, spec: Spec) -> Obs:
    """The observations, with those that are declared as whole numbers in their declared dtype."""
    return map_leaves(
        lambda leaf, x: x.astype(leaf.dtype) if isinstance(leaf, Box) and leaf.is_whole else x,
        spec.observation,
        obs,
    )


def _guarded(step: Step, obs: Obs, action: jax.Array, spec: Spec) -> Step:
    """A state out of range or a barred action would pass unseen, so its reward is NaN."""
    sound = [spec.permits(obs, action)] if spec.has_mask else []
    for seen, excused in (obs, False), (step.next_obs, step.terminated):
        for _, values, leaf in named_leaves("obs", seen, spec.observation):
            if not isinstance(leaf, Box):
                sound.append(leaf.holds(values).reshape(len(values), -1).all(-1) | excused)
    reward = step.reward
    for flags in sound:
        reward = jnp.where(flags, reward, jnp.nan)
    next_obs = _narrowed(step.next_obs, spec)
    if not getattr(spec.observation, "binary", False):
        next_obs = harmless_successor(next_obs, step.terminated, spec.observation)
    return step.replace(obs=_narrowed(step.obs, spec), reward=reward, next_obs=next_obs)


def rollout(
    env: Env, actor: Actor, running: Running, key: Key, num_steps: int, noise: Process | None = None
) -> tuple[Running, Transition, Finished]:
    """Take `num_steps` steps in every environment; the batch is `[num_steps, envs]`."""

    def one_step(running: Running, keys: Key) -> tuple[Running, tuple[Transition, jax.Array]]:
        state, drawn = (
            noise.advance(running.noise, jax.random.fold_in(keys[0], 0)) if noise else (None, None)
        )

        def driven(running: Running) -> tuple[Distribution, Tree]:
            policy, memory = actor(running)
            return policy if drawn is None else Driven(policy, drawn), memory

        running, transition, returns = act_once(env, driven, running, keys[0], keys[1:])
        return running.replace(noise=state), (transition, returns)

    def all_steps() -> tuple[Running, Transition, jax.Array]:
        keys = jax.random.split(key, (num_steps, 1 + len(running.returns)))
        later, steps = jax.lax.scan(one_step, running, keys)
        return later, *steps

    running, batch, returns = call_fused(all_steps)
    return running, batch, Finished.of(batch.done, returns, batch.time + 1)

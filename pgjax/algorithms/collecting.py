"""The two usual ways to collect: fixed-length rollouts, and whole episodes."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from pgjax.algorithms.base import Algorithm, play_agent
from pgjax.core import checks
from pgjax.core.checks import Fraction, Size
from pgjax.core.env import Env
from pgjax.core.transition import Transition, conform
from pgjax.experience.episodes import Episodes
from pgjax.experience.rollout import begin, rollout


class RolloutAlgorithm(Algorithm):
    """Collects `num_steps` steps from each of `num_envs` environments that keep running."""

    gamma: Fraction = 0.99
    num_envs: Size = 1
    num_steps: Size = 1

    def validate(self) -> None:
        super().validate()
        checks.size("num_envs × num_steps", self.num_envs * self.num_steps)

    def begin(self, state: Any, env: Env) -> Any:
        state, key = state.next_key()
        keys = jax.random.split(key, self.num_envs)
        return state.replace(running=begin(env, keys, self.initial_memory(state, self.num_envs)))

    def collect(self, state: Any, env: Env) -> tuple[Any, Transition]:
        state, key = state.next_key()
        actor = functools.partial(self.act, state, explore=True)
        env = self.meets(state, env)
        running, batch, finished = rollout(env, actor, state.running, key, self.num_steps)
        steps = state.steps + batch.reward.size
        return state.replace(running=running, finished=finished, steps=steps), batch

    def steps_per_iteration(self) -> int:
        return self.num_envs * self.num_steps


class EpisodeAlgorithm(Algorithm):
    """Collects one whole episode from each of `num_envs` environments."""

    gamma: Fraction = 0.99
    num_envs: Size = 1

    def collect(self, state: Any, env: Env) -> tuple[Any, Transition]:
        state, key = state.next_key()
        episodes = play_agent(self, state, env, key, self.num_envs, explore=True, record=True)
        return counted(state, episodes), episodes.batch

    def check_batch(self, state: Any, batch: Any) -> Transition:
        batch = conform(batch, state.spec)
        return batch.replace(valid=jnp.ones_like(batch.done)) if batch.valid is None else batch


def counted(state: Any, episodes: Episodes) -> Any:
    """The state after these whole episodes: their steps added and their returns noted."""
    return state.replace(steps=state.steps + episodes.lengths.sum(), finished=episodes.finished)

"""Exploring starts."""

from typing import Self

import jax
import jax.numpy as jnp

from pgjax.core.env import Env, Step
from pgjax.core.keys import Key
from pgjax.core.spec import Spec
from pgjax.core.trees import Obs, Tree
from pgjax.envs.finite import FiniteMDP
from pgjax.ops.shuffle import pick


class StartingAnywhere(Env):
    """`inner`, whose `reset` draws any state that is not terminal. It is for whole episodes."""

    inner: FiniteMDP

    @property
    def spec(self) -> Spec:
        return self.inner.spec

    def reset(self, key: Key) -> tuple[Obs, Tree]:
        first = pick(1.0 - jnp.asarray(self.inner.terminal), jax.random.uniform(key))
        return self.inner.observe(first), self.inner.state_at(first)

    def step(self, key: Key, state: Tree, action: jax.Array) -> Step:
        return self.inner.step(key, state, action)

    def after_steps(self, steps: jax.Array) -> Self:
        return self.replace(inner=self.inner.after_steps(steps))

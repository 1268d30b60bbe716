"""Continuous actions on a grid, for the algorithms that need to list them."""

import dataclasses
from typing import Annotated, Any, Self

import jax
import numpy as np

from pgjax.core import checks
from pgjax.core.env import Env, Step
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spaces import MultiDiscrete
from pgjax.core.spec import Spec
from pgjax.core.trees import Obs, Tree


class Discretized(Env):
    """`inner`, with each element of its action chosen from `bins` values between its bounds.

    >>> print(pg.Discretized(pg.make("Pendulum-v1"), bins=3).spec.action)
    MultiDiscrete(3,)
    """

    inner: Annotated[Env, checks.instance(Env, {})]
    """An environment with bounded continuous actions."""
    bins: Annotated[int, checks.whole(2)] = 5
    """The values of each element, evenly spaced, with both bounds among them."""

    def validate(self) -> None:
        if not np.isfinite(np.array(self.inner.spec.box.bounds)).all():
            raise InputError(f"the actions of {self.inner.name} have no bounds to divide")

    @property
    def on_host(self) -> bool:  # type: ignore[override]
        return self.inner.on_host

    @property
    def state_holds_noise(self) -> bool:  # type: ignore[override]
        return self.inner.state_holds_noise

    @property
    def name(self) -> str:
        return f"{self.inner.name}-discretized"

    @property
    def spec(self) -> Spec:
        spec = self.inner.spec
        return dataclasses.replace(spec, action=MultiDiscrete((self.bins,) * spec.box.size))

    def reset(self, key: Key) -> tuple[Obs, Tree]:
        return self.inner.reset(key)

    def step(self, key: Key, state: Tree, action: jax.Array) -> Step:
        low, high = self.inner.spec.box.bounds
        share = action.reshape(low.shape).astype(np.float32) / (self.bins - 1)
        return self.inner.step(key, state, (1 - share) * low + share * high)

    def for_one_episode(self) -> Self:
        return self.replace(inner=self.inner.for_one_episode())

    def after_steps(self, steps: jax.Array) -> Self:
        return self.replace(inner=self.inner.after_steps(steps))

    def protocol(self) -> dict[str, Any]:
        return self.inner.protocol() | {"bins": self.bins}

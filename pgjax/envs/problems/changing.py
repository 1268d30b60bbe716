"""Mazes whose wall moves while the agent learns (Sutton and Barto, section 8.3)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.core.checks import NonNegative
from pgjax.core.env import Env, Step
from pgjax.core.errors import InputError, lookup
from pgjax.core.keys import Key
from pgjax.core.spec import Spec
from pgjax.core.trees import select
from pgjax.envs.finite import FiniteMDP, Position
from pgjax.envs.gridworld import gridworld
from pgjax.envs.registry import problem


class Progress(NamedTuple):
    position: Position
    clock: jax.Array
    """The steps taken in all episodes."""
    changed: jax.Array


class ChangingMDP(Env):
    """`before`, and then `after` from the first episode that starts after `change_step` steps.

    Steps are those of training, in all its environments, and evaluation plays the MDP of its time.
    """

    before: FiniteMDP
    after: FiniteMDP
    change_step: NonNegative
    label: str = "ChangingMDP"

    def validate(self) -> None:
        pair = self.before, self.after
        if not all(isinstance(x, FiniteMDP) for x in pair) or pair[0].spec != pair[1].spec:
            raise InputError("before and after must be FiniteMDPs with equal spaces and max_steps")

    @property
    def name(self) -> str:
        return self.label

    @property
    def spec(self) -> Spec:
        return self.before.spec

    def after_steps(self, steps: jax.Array) -> "ChangingMDP":
        return self.replace(change_step=jnp.where(steps >= self.change_step, 0.0, self.change_step))

    def reset(self, key: Key) -> tuple[jax.Array, Progress]:
        clock = jnp.int32(0)
        changed = clock >= self.change_step
        obs, position = self._either(changed, "reset", key)
        return obs, Progress(position, clock, changed)

    def step(self, key: Key, state: Progress, action: jax.Array) -> Step:
        step_key, reset_key = jax.random.split(key)
        step = self._either(state.changed, "step", step_key, state.position, action)
        done = step.terminated | step.truncated
        changed = state.changed | done & (state.clock + 1 >= self.change_step)
        obs, position = select(
            changed != state.changed, self.after.reset(reset_key), (step.obs, step.state)
        )
        return step._replace(obs=obs, state=Progress(position, state.clock + 1, changed))

    def _either(self, changed: jax.Array, method: str, key: Key, *args: object) -> Any:
        new = getattr(self.after, method)(jax.random.clone(key), *args)
        return select(changed, new, getattr(self.before, method)(key, *args))

    def parameters(self) -> dict[str, Any]:
        return {"change_step": self.change_step, "max_steps": self.spec.max_steps}

    def with_params(self, **changes: Any) -> "ChangingMDP":
        changes = {lookup(f"{self.name} option", k, self.parameters()): changes[k] for k in changes}
        if "max_steps" in changes:
            limit = changes.pop("max_steps")
            changes |= {k: getattr(self, k).replace(max_steps=limit) for k in ("before", "after")}
        return self.replace(**changes)


def _maze(wall: str) -> FiniteMDP:
    rows = "........G", ".........", ".........", wall, ".........", "...S....."
    return gridworld(rows, max_steps=10_000)


@problem("blocking-maze")
def blocking_maze(change_step: float = 1000) -> ChangingMDP:
    """Figure 8.4: the path of 10 steps is blocked, and one of 16 opens."""
    return ChangingMDP(_maze("########."), _maze(".########"), change_step, "blocking-maze")


@problem("shortcut-maze")
def shortcut_maze(change_step: float = 3000) -> ChangingMDP:
    """Figure 8.5: a path of 10 steps opens beside the one of 16."""
    return ChangingMDP(_maze(".########"), _maze(".#######."), change_step, "shortcut-maze")

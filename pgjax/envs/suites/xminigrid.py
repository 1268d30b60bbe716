"""MiniGrid and XLand-MiniGrid, from xminigrid (Nikulin et al. 2024)."""

import functools
from typing import Any, ClassVar

import jax
import numpy as np

from pgjax.core.config import Leaves
from pgjax.core.errors import InputError, lookup
from pgjax.core.extras import imported
from pgjax.core.keys import Key
from pgjax.core.spaces import Box, Discrete
from pgjax.core.spec import Spec
from pgjax.core.trees import Obs, Tree
from pgjax.envs.suites.base import Options, Outcome, Suite, SuiteState, fields_of
from pgjax.envs.trial.blame import blamed


class XMiniGrid(Suite):
    """Observations are `[view_size, view_size, 2]`: each cell's kind and colour, as numbers."""

    package: ClassVar[str] = "xminigrid"

    ruleset: Leaves = None
    """The goal and the rules of an XLand task."""

    @property
    def spec(self) -> Spec:
        return _load(self.task, self.options)[2]

    def defaults_of_task(self) -> dict[str, Any]:
        values = fields_of(_load(self.task, self.options)[1])
        del values["render_mode"]
        return values | ({"ruleset": self.ruleset} if "ruleset" in values else {})

    def begin(self, key: Key) -> tuple[Obs, Tree]:
        first = _load(self.task, self.options)[0].reset(self._params, key)
        return first.observation.astype(np.int32), first

    def advance(self, key: Key, state: SuiteState, action: jax.Array) -> Outcome:
        step = _load(self.task, self.options)[0].step(self._params, state.inner, action)
        obs = step.observation.astype(np.int32)
        return Outcome(obs, step, step.reward, step.last() & (step.discount == 0), step.last(), {})

    def scene(self, state: SuiteState) -> Tree:
        return state.inner.replace(state=state.inner.state.replace(key=None))

    def pictures(self, scenes: list[Tree], actions: np.ndarray) -> list[np.ndarray]:
        return [_load(self.task, self.options)[0].render(self._params, x) for x in scenes]

    @property
    def _params(self) -> Any:
        params = _load(self.task, self.options)[1]
        return params if self.ruleset is None else params.replace(ruleset=self.ruleset)


def adapt(name: str, /, **changes: object) -> XMiniGrid:
    """The task of an id such as `xminigrid:MiniGrid-DoorKey-5x5`."""
    task = lookup("xminigrid task", name.partition(":")[2], _suite().registered_environments())
    env = XMiniGrid(task).with_params(**changes)
    if env.ruleset is None and "ruleset" in env.parameters():
        raise InputError(
            f"{env.name} has no goal without a rule set; give make one, such as "
            "ruleset=xminigrid.load_benchmark('trivial-1m').get_ruleset(0)"
        )
    return env


def _suite() -> Any:
    with jax.ensure_compile_time_eval(), jax.enable_x64(False):
        return imported("xminigrid", "xminigrid", "xminigrid")


@functools.lru_cache(maxsize=64)
def _load(task: str, options: Options) -> tuple[Any, Any, Spec]:
    """The task, its parameters and its spaces."""
    with blamed(f"xminigrid:{task}"), jax.ensure_compile_time_eval(), jax.enable_x64(False):
        env, params = _suite().make(task, **dict(options))
    seen = Box(tuple(env.observation_shape(params)), dtype=np.int32)
    return env, params, Spec(seen, Discrete(env.num_actions(params)), params.max_steps)

"""MuJoCo Playground's control-suite tasks. They need the `playground` extra."""

import functools
from importlib import metadata
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from flax import struct

from pgjax.core import checks
from pgjax.core.checks import Size
from pgjax.core.env import Env, Step, strong
from pgjax.core.extras import imported
from pgjax.core.keys import Key, threefry_key
from pgjax.core.spaces import Box
from pgjax.core.spec import Spec
from pgjax.core.trees import Tree
from pgjax.envs.restarts import restarted

# Listed here because importing Playground takes seconds. Its other suites download their models.
TASKS = tuple(
    """
    AcrobotSwingup AcrobotSwingupSparse BallInCup CartpoleBalance CartpoleBalanceSparse
    CartpoleSwingup CartpoleSwingupSparse CheetahRun FingerSpin FingerTurnEasy FingerTurnHard
    FishSwim HopperHop HopperStand HumanoidRun HumanoidStand HumanoidWalk PendulumSwingup PointMass
    ReacherEasy ReacherHard SwimmerSwimmer6 WalkerRun WalkerStand WalkerWalk
    """.split()  # noqa: SIM905
)


class PlaygroundState(struct.PyTreeNode):
    physics: Tree
    time: jax.Array


class Playground(Env):
    """A control-suite task on MJX's JAX physics, with actions in [−1, 1].

    Every episode draws its own start. An episode is truncated after `max_steps` steps, and
    terminates only if the simulation breaks down. Each step holds its action for `action_repeat`
    control steps and sums their rewards; the suite's episodes have 1000 control steps.
    """

    task: Annotated[str, checks.one_of(*TASKS)]
    max_steps: Size = 1000
    action_repeat: Size = 1

    def validate(self) -> None:
        _load(self.task)

    @property
    def name(self) -> str:
        return self.task

    @property
    def spec(self) -> Spec:
        return Spec(*_load(self.task)[1:], self.max_steps)

    def parameters(self) -> dict[str, Any]:
        return {"max_steps": self.max_steps, "action_repeat": self.action_repeat}

    def protocol(self) -> dict[str, Any]:
        versions = {package: metadata.version(package) for package in ("playground", "mujoco")}
        return self.parameters() | versions

    def reset(self, key: Key) -> tuple[jax.Array, PlaygroundState]:
        physics = _load(self.task)[0].reset(jax.random.key_data(threefry_key(key)))
        return _finite(physics.obs), strong(PlaygroundState(physics, jnp.int32(0)))

    def step(self, key: Key, state: PlaygroundState, action: jax.Array) -> Step:
        task, _, space = _load(self.task)
        # The solver's loop cannot be differentiated in reverse.
        action = jax.lax.stop_gradient(space.clip(jnp.reshape(action, space.shape)))

        def control_step(physics: Tree, _: None) -> tuple[Tree, tuple[jax.Array, jax.Array]]:
            physics = task.step(physics, action)
            return physics, (_finite(physics.reward), physics.done > 0)

        physics, (rewards, broken) = jax.lax.scan(
            control_step, state.physics, length=self.action_repeat
        )
        going = _finite(physics.obs), strong(PlaygroundState(physics, state.time + 1))
        terminated, at_limit = broken.any(), state.time + 1 >= self.max_steps
        obs, state = restarted(self, key, terminated | at_limit, going)
        return Step(obs, state, rewards.sum(), going[0], terminated, at_limit & ~terminated)


def _finite(values: jax.Array) -> jax.Array:
    """A simulation that broke down reports NaN, which must not reach a learner."""
    return jnp.where(jnp.isfinite(values), values, 0).astype(jnp.float32)


@functools.cache
def _load(name: str) -> tuple[Any, Box, Box]:
    """Playground's task, and its observation and action spaces."""
    with jax.ensure_compile_time_eval():
        suite = imported("mujoco_playground", "playground", name).dm_control_suite
        task = suite.load(name, config_overrides={"impl": "jax"})
    return task, Box((task.observation_size,)), Box((task.action_size,), -1.0, 1.0)

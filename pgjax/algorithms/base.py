"""`Algorithm`: the interface that training, sweeps and the command line rely on."""

import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.algorithms import entry_points, registry
from pgjax.core import edits, schedules
from pgjax.core.config import Config
from pgjax.core.counter import Counter
from pgjax.core.env import Env, Restarting, is_traced, strong
from pgjax.core.errors import InputError
from pgjax.core.keys import Key, check_key, fast_key
from pgjax.core.memory import require_memory, tree_bytes
from pgjax.core.spec import Box, Discrete, kind_of
from pgjax.core.state import Metrics, TrainState
from pgjax.core.transition import Transition, check_indices, conform
from pgjax.experience.episodes import Episodes, play
from pgjax.ops.distributions import Distribution

# Parameters beyond this have run away, though float32 has not overflowed yet.
_RUNAWAY = 1e15


class Algorithm(Config):
    """A frozen pytree of hyperparameters, whose methods are pure functions of a train state.

    A subclass declares its fields and writes `setup`, `policy` and `update`; `name="..."` in the
    class statement registers it. Its public methods are compiled and its batches checked for it.
    """

    observation_spaces: ClassVar[tuple[type, ...]] = (Discrete, Box)
    action_spaces: ClassVar[tuple[type, ...]] = (Discrete, Box)
    not_in_update: ClassVar[dict[str, str]] = {}
    """The methods that `update` does not call, each with what to override in its place."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        for method, wrap in entry_points.WRAPPERS.items():
            if method in vars(cls):
                setattr(cls, method, wrap(vars(cls)[method]))
        if name is not None:
            registry.register(name, cls)

    @property
    def name(self) -> str:
        """The registered name that fits these settings best, or else the class's."""
        return registry.name_of(self)

    @property
    def maximizes(self) -> str:
        """The objective, as `pgjax.exact` names it."""
        return "start_value"

    @property
    def remembers(self) -> bool:
        """Whether the policy depends on earlier observations, so that only `act` gives it."""
        return type(self).initial_memory is not Algorithm.initial_memory

    def unwrapped(self, state: Any) -> tuple["Algorithm", Any]:
        """The algorithm that really acts, and its state."""
        return self, state

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        """Add parameters, and whatever else the algorithm keeps, to a bare state."""
        return state

    def begin(self, state: Any, env: Env) -> Any:
        """Start the environments that `collect` keeps running. Follows `setup`."""
        return state

    def collect(self, state: Any, env: Env) -> tuple[Any, Any]:
        """Gather one iteration's experience, and add its steps to `state.steps`."""
        raise NotImplementedError

    def update(self, state: Any, batch: Any) -> tuple[Any, Metrics]:
        """Learn from a batch. Metrics are scalars, and NaN where there is nothing to report.

        A batch that `collect` has not counted is added to `state.steps` first.
        """
        raise NotImplementedError

    def policy(self, state: Any, obs: Any) -> Distribution:
        """The distribution that evaluation draws from, for one observation or a batch."""
        raise NotImplementedError

    def value(self, state: Any, obs: Any) -> jax.Array:
        """The estimated value of one observation or a batch."""
        raise InputError(f"{self.name} has no critic, so it has no value function")

    def behaviour(self, state: Any, obs: Any) -> Distribution:
        """The distribution that `collect` draws from."""
        return self.policy(state, obs)

    def initial_memory(self, state: Any, count: int) -> Any:
        """Zeros `[count, ...]` for a policy with memory."""
        return None

    def act(self, state: Any, obs: Any, memory: Any, explore: bool = False) -> tuple[Any, Any]:
        """The distribution at `obs` and the next memory. Policies with memory override this."""
        return (self.behaviour if explore else self.policy)(state, obs), memory

    def view(self, env: Env) -> Env:
        """The environment as the algorithm meets it. A planner's observations show its states."""
        return Restarting(env) if self.maximizes == "average_reward" else env

    def meets(self, state: Any, env: Env) -> Env:
        """The `view` of the environment at this point of training."""
        return self.view(env.after_steps(self.unwrapped(state)[1].steps.to_float()))

    def init(self, key: Key, env: Env) -> Any:
        """A fresh train state."""
        check_key(key)
        self.check_env(env)
        with edits.current((self, env)):
            return _init(self, key, env)

    def step(self, state: Any, env: Env) -> tuple[Any, Metrics]:
        """One iteration: `collect`, then `update`."""
        _require_env(env)
        return _step(self, state, env)

    def check_env(self, env: Env) -> None:
        """Raise `InputError` unless the algorithm suits the environment."""
        _require_env(env)
        for role, space, allowed in (
            ("observations", env.spec.observation, self.observation_spaces),
            ("actions", env.spec.action, self.action_spaces),
        ):
            if not isinstance(space, allowed):
                raise InputError(
                    f"{self.name} needs {kind_of(allowed)} {role}, but {env.name} has {space}"
                )

    def check_batch(self, state: Any, batch: Any) -> Any:
        """Return the batch in the form that `update` expects, or raise `InputError`."""
        return conform(batch, state.spec)

    def check_values(self, state: Any, batch: Any) -> None:
        """Raise `InputError` for what a batch must not hold. Traced values pass."""
        if not isinstance(batch, Transition):
            return
        check_indices(batch, state.spec)
        flags = batch.terminated, True if batch.valid is None else batch.valid
        if (
            self.maximizes == "average_reward"
            and not is_traced(flags)
            and np.any(np.logical_and(*flags))
        ):
            raise InputError(
                f"{self.name} learns the average reward, so its task never terminates: mark an "
                "ending as truncated, with the next episode's first observation as next_obs"
            )

    def steps_per_iteration(self) -> int | None:
        """The steps that each iteration takes, or None if that varies."""
        return None

    def scheduled_fields(self) -> list[str]:
        """The fields that can follow a schedule."""
        scheduled = schedules.rate, schedules.probability
        return [name for name, check in self.field_checks().items() if check in scheduled]

    def rates(self, state: Any) -> Metrics:
        """The present value of each of those fields."""
        return {
            name: schedules.value_at(getattr(self, name), state.steps)
            for name in self.scheduled_fields()
        }

    def diverged(self, state: Any) -> jax.Array:
        """Whether any parameter is NaN, infinite or beyond 1e15."""
        sound = [jnp.all(jnp.abs(leaf) < _RUNAWAY) for leaf in jax.tree.leaves(state.params)]
        return ~jnp.all(jnp.array(sound, bool))


def _require_env(env: Any) -> None:
    if not isinstance(env, Env):
        raise InputError(f"env must come from pgjax.make(...), not be a {type(env).__name__}")


@jax.jit
def _init(algo: Algorithm, key: Key, env: Env) -> Any:
    state_key, setup_key = jax.random.split(fast_key(key))
    state = algo.setup(TrainState(env.spec, state_key, Counter.of(0)), setup_key, env)
    state = strong(algo.begin(state, env))
    remedy = "lower buffer_size, num_envs or the network's size"
    require_memory(f"one {algo.name} run on {env.name}", tree_bytes(state), remedy)
    return state


@jax.jit
def _step(algo: Algorithm, state: Any, env: Env) -> tuple[Any, Metrics]:
    state, metrics = entry_points.iterate(algo, state, env)
    return state, state.finished.metrics() | algo.rates(state) | metrics


def play_agent(
    algo: Algorithm, state: Any, env: Env, key: Key, count: int, explore: bool = False, **how: bool
) -> Episodes:
    """Play `count` fresh episodes with the agent; `how` goes to `play`."""
    entry_points.check_spaces(state.spec, env)
    actor = functools.partial(algo.act, state, explore=explore)
    keys = jax.random.split(key, count)
    return play(algo.meets(state, env), actor, keys, algo.initial_memory(state, count), **how)

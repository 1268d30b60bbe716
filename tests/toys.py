"""Tiny gymnax environments whose answers are known, written as a user would write them."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

import pgjax as pg

IN_EXTRAS = {
    "MuJoCo/*": ("Hopper-v4", "mujoco"),
    "HalfCheetah-v4": ("HalfCheetah-v4", "mujoco"),
    "InvertedDoublePendulum-v4": ("InvertedDoublePendulum-v4", "mujoco"),
    "Atari/*": ("ALE/Pong-v5", "ale_py"),
    "Craftax/*": ("Craftax-Classic-Symbolic-v1", "craftax"),
    "Games/*": ("pgx:othello", "pgx"),
    "LunarLander-v3": ("LunarLander-v3", "Box2D"),
}
"""For the presets that need an extra: an id that has them, and the module that it needs."""


@struct.dataclass
class State(environment.EnvState):
    position: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    reward: float = 1.0
    unused: float = 0.0
    max_steps_in_episode: int = 5


class Toy(environment.Environment):
    """Two actions, a constant observation, and `reward` on every step until the time limit."""

    @property
    def default_params(self):
        return Params()

    def reset_env(self, key, params):
        state = State(time=0, position=jnp.int32(0))
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        return self.get_obs(state), state, params.reward, False, {}

    def get_obs(self, state, params=None, key=None):
        return jnp.ones(1)

    def action_space(self, params=None):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(-1.0, 1.0, (1,))


class OneState(Toy):
    """The same with a discrete observation, which every kind of algorithm can take."""

    def get_obs(self, state, params=None, key=None):
        return jnp.int32(0)

    def observation_space(self, params):
        return spaces.Discrete(1)


class Clock(Toy):
    """The observation is the step count."""

    def get_obs(self, state, params=None, key=None):
        return jnp.full(1, state.time, jnp.float32)


class Echo(Toy):
    """The reward is the action that arrived, which must lie in [2, 3]."""

    def step_env(self, key, state, action, params):
        obs, state, _, _, info = super().step_env(key, state, action, params)
        return obs, state, action.sum(), False, info

    def action_space(self, params=None):
        return spaces.Box(2.0, 3.0, (1,))


class Walk(Toy):
    """A slippery line of five states with noisy rewards; reaching the right end terminates."""

    @property
    def default_params(self):
        return Params(max_steps_in_episode=12)

    def step_env(self, key, state, action, params):
        slip, noise = jax.random.uniform(key, (2,))
        move = jnp.where(slip < 0.2, -1, 1) * (2 * action - 1)
        state = State(time=state.time + 1, position=jnp.clip(state.position + move, 0, 4))
        arrived = state.position == 4
        return state.position, state, params.reward * arrived - 0.1 * noise, arrived, {}

    def get_obs(self, state, params=None, key=None):
        return state.position

    def observation_space(self, params):
        return spaces.Discrete(5)


class Nim(pg.Game):
    """Players take one to three stones, and whoever takes the last one wins."""

    perfect_information = True
    stones: int = 10

    @property
    def spec(self):
        seen = {"left": pg.Discrete(self.stones + 1), "action_mask": pg.Box((3,), dtype=bool)}
        return pg.Spec(pg.Dict(seen), pg.Discrete(3), self.stones)

    def begin(self, key):
        return jnp.int32(self.stones)

    def observe(self, position):
        return {"left": position, "action_mask": jnp.arange(3) < position}

    def move(self, key, position, action):
        left = position - action - 1
        return pg.Move(left, left == 0, left == 0)


def arrays(tree):
    """A pytree's leaves as NumPy arrays, random keys included."""

    def plain(leaf):
        is_key = hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf)

    return [plain(leaf) for leaf in jax.tree.leaves(tree)]


def assert_identical(first, second):
    for x, y in zip(arrays(first), arrays(second), strict=True):
        np.testing.assert_array_equal(x, y, strict=True)


def suits(algo, env):
    try:
        algo.check_env(env)
    except pg.InputError:
        return False
    return True


def light(algo):
    """A learner from stored steps with small and few batches, which only saves time."""
    fields, most = algo.fields(), {"batch_size": 16, "num_updates": 2, "policy_delay": 2}
    if not {"buffer_size", "dataset"} & fields.keys():
        return algo
    if "model" in fields:
        small = {"network": pg.MLP((8,)), "members": 2, "batch_size": 8}
        model, learner = (
            algo.model.replace(**small),
            light(algo.learner).replace(network=pg.MLP((8,))),
        )
        return algo.replace(model=model, learner=learner, rollouts=4, horizon=2, buffer_size=64)
    return algo.replace(**{k: min(x, fields[k]) for k, x in most.items() if k in fields})


def taught(algo, env):
    """The algorithm with one made-up episode or expert, if it has a field for either."""
    if not {"demonstrations", "dataset", "expert"} & algo.fields().keys():
        return algo
    spec, rng = env.spec, np.random.default_rng(0)

    def members(space, count):
        if isinstance(space, pg.Discrete):
            return rng.integers(space.n, size=count)
        return np.clip(rng.normal(size=(count, *space.shape)), *space.bounds)

    obs, action = (
        members(spec.observation, spec.max_steps + 1),
        members(spec.action, spec.max_steps),
    )
    ends = np.arange(spec.max_steps) == spec.max_steps - 1
    teachers = {
        "demonstrations": pg.Demonstrations(obs[:-1], action, obs[1:], 0 * ends, ends),
        "dataset": pg.Demonstrations(
            obs[:-1], action, obs[1:], 0 * ends, ends, rng.normal(size=len(ends))
        ),
        "expert": lambda obs: jnp.full(spec.action.shape, obs.sum() > 0, spec.action.dtype),
    }
    return algo.replace(**{name: teachers[name] for name in algo.fields() if name in teachers})

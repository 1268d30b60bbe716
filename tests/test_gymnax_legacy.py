"""Environments and wrappers written for gymnax 0.0.x run as they are."""

import pickle

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces
from gymnax.wrappers.purerl import GymnaxWrapper

import pgjax as pg

KEY = jax.random.key(0)


@struct.dataclass
class State:
    place: int
    steps: int


@struct.dataclass
class Bare:
    goal: int = 2


@struct.dataclass
class Limited(Bare):
    max_steps_in_episode: int = 3


class Corridor(environment.Environment):
    """Action 1 moves right, and the goal pays 1. The observation is (place, steps)."""

    default_params = Bare()

    def reset_env(self, key, params):
        return jnp.zeros(2), State(0, 0)

    def step_env(self, key, state, action, params):
        state = state.replace(place=state.place + action, steps=state.steps + 1)
        obs, reward = jnp.float32([state.place, state.steps]), 1.0 * (state.place == params.goal)
        done = self.is_terminal(state, params)
        return obs, state, reward, done, {"discount": self.discount(state, params)}

    def is_terminal(self, state, params):
        limit = getattr(params, "max_steps_in_episode", np.inf)
        return (state.place == params.goal) | (state.steps >= limit)

    def action_space(self, params=None):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 9, (2,))


class Folded(Corridor):
    default_params = Limited()


@struct.dataclass
class Timed(State):
    time = property(lambda self: self.steps)


class WithClock(Folded):
    """It runs under gymnax 1.x too, which would take its limit for a termination."""

    def reset_env(self, key, params):
        return jnp.zeros(2), Timed(0, 0)

    def discount(self, state, params):
        return 1.0


class OwnStep(Folded):
    def step(self, key, state, action, params):
        obs, state, reward, done, info = super().step(key, state, action, params)
        return obs, state, reward, done, info


class OldWrapper(GymnaxWrapper):
    def step(self, key, state, action, params=None):
        obs, state, reward, done, info = self._env.step(key, state, action, params)
        return obs, state, reward, done, info | {"seen": 1.0}


def played(env, actions):
    def one(state, action):
        step = env.step(KEY, state, action)
        return step.state, step.replace(state=None)

    return jax.lax.scan(one, env.reset(KEY)[1], jnp.array(actions))[1]


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (Corridor(), {"max_steps": 3}),
        (Folded(), {}),
        (WithClock(), {}),
        (OwnStep(), {}),
        (OldWrapper(Corridor()), {"max_steps_in_episode": 3}),
        (OldWrapper(Folded()), {"sticky_actions": 1e-9}),
    ],
)
def test_both_kinds_of_ending_are_told_apart(source, options):
    env = pickle.loads(pickle.dumps(pg.make(source, **options)))
    # The goal, the limit, and the goal at the limit.
    steps = played(env, [1, 1, 0, 1, 0, 0, 1, 1])
    assert steps.terminated.nonzero()[0].tolist() == steps.reward.nonzero()[0].tolist() == [1, 7]
    assert steps.truncated.nonzero()[0].tolist() == [4]
    assert steps.next_obs[4].tolist() == [1, 3]
    assert steps.obs[:, 1].tolist() == [1, 0, 1, 2, 0, 1, 2, 0]


def test_a_missing_limit_is_asked_for_and_can_be_swept():
    with pytest.raises(pg.InputError, match=r"no time limit; give one.*max_steps=1000"):
        pg.make(Corridor())
    env = pg.make(Corridor(), max_steps=3).with_params(max_steps_in_episode=4, goal=3)
    assert played(env, [0] * 5).truncated.tolist() == [0, 0, 0, 1, 0]
    assert jax.jit(lambda x: played(env.with_params(goal=x), [1]).reward)(1) == 1


def test_a_late_ending_keeps_its_reward_and_an_inherited_limit_is_refused():
    class Late(Folded):
        def step_env(self, key, state, action, params):
            obs, later, *_ = super().step_env(key, state, action, params)
            done = state.steps >= params.max_steps_in_episode
            return obs, later, 10.0 * done, done, {}

    class Inherits(Corridor):
        default_params = struct.dataclass(type("Params", (Bare, environment.EnvParams), {}))()

    steps = played(pg.make(Late()), [0] * 8)
    assert steps.reward.tolist() == [0, 0, 0, 10] * 2 and not steps.truncated.any()
    with pytest.raises(pg.InputError, match="inherits gymnax's time limit of one step"):
        pg.make(Inherits())
    assert pg.make(Inherits(), max_steps=5).spec.max_steps == 5


def test_a_wrapper_may_start_its_sums_at_a_whole_zero():
    class Log(GymnaxWrapper):
        def reset(self, key, params=None):
            obs, state = self._env.reset(key, params)
            return obs, (state, 0)

        def step(self, key, state, action, params=None):
            obs, inner, reward, done, _ = self._env.step(key, state[0], action, params)
            return obs, (inner, state[1] + reward / 2), reward, done, {"sum": state[1]}

    assert played(pg.make(Log(Folded())), [1] * 5).info["sum"].tolist() == [0, 0, 0.5, 0.5, 1]


def test_an_old_wrapper_leaves_a_built_in_as_it_is():
    wrapped, plain = (
        played(pg.make(x, max_steps_in_episode=9), [1] * 10 + [0, 1] * 6)
        for x in (OldWrapper(gymnax.make("CartPole-v1")[0]), "CartPole-v1")
    )
    assert plain.truncated.any() and wrapped.info["seen"].all()
    for name in "obs", "reward", "terminated", "truncated":
        np.testing.assert_allclose(getattr(wrapped, name), getattr(plain, name), atol=1e-6)
    cut = plain.truncated
    np.testing.assert_allclose(wrapped.next_obs[cut], plain.next_obs[cut], atol=1e-6)

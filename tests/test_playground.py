"""The MuJoCo Playground adapter. Most of these tests need its extra."""

import importlib.util
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgjax as pg
from pgjax.core import text
from pgjax.envs.playground import TASKS, Playground

INSTALLED = importlib.util.find_spec("mujoco_playground") is not None
needs_extra = pytest.mark.skipif(not INSTALLED, reason="the playground extra is not installed")


def test_an_unknown_task_is_refused():
    with pytest.raises(pg.InputError, match="did you mean 'CheetahRun'"):
        Playground("CheetaRun")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco_playground", None)
    with pytest.raises(pg.InputError, match="playground extra"):
        Playground("CheetahRun")


@needs_extra
def test_the_tasks_are_the_suites_and_survive_as_text():
    from mujoco_playground import dm_control_suite

    assert sorted(TASKS) == sorted(dm_control_suite.ALL_ENVS)
    env = pg.make(Playground("CartpoleBalance"), max_steps=7)
    assert text.parse(text.describe(env)) == env
    assert env.spec == pg.Spec(pg.Box((5,)), pg.Box((1,), -1.0, 1.0), 7)


@needs_extra
@pytest.mark.exhaustive
def test_episodes_end_rightly_start_afresh_and_follow_mujoco():
    import mujoco
    from mujoco_playground import dm_control_suite

    env = Playground("CartpoleBalance", max_steps=3, action_repeat=2)
    keys = jax.random.split(jax.random.key(0), (8, 2))
    first, state = jax.jit(jax.vmap(env.reset))(keys[0])
    step = jax.jit(jax.vmap(env.step))
    model = dm_control_suite.load("CartpoleBalance", config_overrides={"impl": "jax"}).mj_model
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.ctrl = state.physics.data.qpos[0], state.physics.data.qvel[0], 1.0
    mujoco.mj_step(model, data, 6)

    steps = []
    for key in keys[1:7]:
        steps.append(step(key, state, jnp.full((2, 1), 5.0)))
        state = steps[-1].state
    assert [bool(x.truncated[0]) for x in steps] == [False, False, True] * 2
    assert not any(x.terminated.any() for x in steps)
    assert 1 < steps[0].reward[0] <= 2
    np.testing.assert_allclose(steps[2].next_obs[0, -2:], data.qvel, atol=1e-3)
    starts = np.concatenate([first, steps[2].obs, steps[5].obs])
    assert len(np.unique(starts[:, 0])) == 6 and np.abs(starts[:, -2:]).max() < 0.1

    data = state.physics.data
    broken = state.physics.replace(data=data.replace(qvel=data.qvel.at[0].set(jnp.nan)))
    last = step(keys[7], state.replace(physics=broken), jnp.zeros((2, 1)))
    assert last.terminated.tolist() == [True, False] and last.state.time.tolist() == [0, 1]
    assert all(np.isfinite(x).all() for x in (last.obs, last.next_obs, last.reward))

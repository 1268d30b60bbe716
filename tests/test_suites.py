"""The adapters of Craftax, Jumanji and xminigrid, against plain loops over the suites."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgjax as pg
from pgjax.core import text
from pgjax.core.keys import threefry_key
from pgjax.envs.restarts import restarted

KEY = jax.random.key(0)


def compare(env, reset, step, steps, lanes=3, choose=None):
    """`reset(key)` gives (obs, state); `step` gives (obs, state, reward, terminated, truncated)."""
    assert text.parse(text.describe(env)) == env
    keys, rng = jax.random.split(KEY, (steps + 1, lanes)), np.random.default_rng(0)
    reset, step, batched = jax.jit(reset), jax.jit(step), jax.jit(jax.vmap(env.step))
    theirs, endings = list(map(reset, keys[0])), np.zeros(2, int)
    ours = jax.tree.map(lambda *x: jnp.stack(x), *map(jax.jit(env.reset), keys[0]))
    for row in keys[1:]:
        actions = choose(rng, ours[0]) if choose else rng.integers(env.spec.action.n, size=lanes)
        got = batched(row, ours[1], actions)
        ours = got.obs, got.state
        for lane, (step_key, reset_key) in enumerate(map(jax.random.split, row)):
            obs, state, *rest = step(step_key, theirs[lane][1], actions[lane])
            theirs[lane] = reset(reset_key) if any(rest[1:]) else (obs, state)
            mine = [got.obs, got.next_obs, got.reward, got.terminated, got.truncated]
            mine = jax.tree.map(lambda x, at=lane: np.asarray(x)[at], mine)
            np.testing.assert_allclose(
                *(
                    np.hstack(list(map(np.ravel, jax.tree.leaves(x))), dtype=float)
                    for x in (mine, [theirs[lane][0], obs, *rest])
                ),
                atol=1e-6,
            )
            endings += rest[1:]
    assert endings.all(), "both kinds of ending must have been met"
    return got


class Marked(pg.Env):
    """Its reset tells the host."""

    def reset(self, key):
        jax.debug.callback(lambda: RESETS.append(1))
        return jax.random.uniform(key), jnp.int32(0)


RESETS = []


def test_only_ended_episodes_are_reset_under_any_vmap():
    keys, done = jax.random.split(KEY, (2, 5)), np.eye(2, 5, dtype=bool)
    each = jax.vmap(jax.vmap(lambda key, flag: restarted(Marked(), key, flag, (2.0, 7))))
    obs, state = jax.block_until_ready(jax.jit(each)(keys, done))
    jax.effects_barrier()
    assert len(RESETS) == 2
    np.testing.assert_array_equal(state, np.where(done, 0, 7))
    np.testing.assert_array_equal(
        obs, np.where(done, jax.vmap(jax.vmap(jax.random.uniform))(keys), 2)
    )


@pytest.mark.exhaustive
def test_xminigrid():
    suite, params = pytest.importorskip("xminigrid").make("MiniGrid-EmptyRandom-5x5", max_steps=9)

    def reset(key):
        first = suite.reset(params, key)
        return first.observation, first

    def step(key, state, action):
        step = suite.step(params, state, action)
        won = step.reward > 0
        return step.observation, step, step.reward, won, step.last() & ~won

    env = pg.make("xminigrid:minigrid-emptyrandom-5x5", max_steps=9)
    compare(env, reset, step, 60, choose=lambda rng, _: rng.choice([0, 0, 1, 2], 3))
    with pytest.raises(pg.InputError, match="no goal without a rule set"):
        pg.make("xminigrid:XLand-MiniGrid-R1-9x9")


@pytest.mark.exhaustive
def test_jumanji():
    suite = pytest.importorskip("jumanji").make("Snake-v1", num_rows=3, num_cols=3, time_limit=3)
    shown = ("grid", "step_count", "action_mask")

    def reset(key):
        state, first = suite.reset(jax.random.key_data(threefry_key(key)))
        return {name: getattr(first.observation, name) for name in shown}, state

    def step(key, state, action):
        has_crashed = ~state.action_mask[action]
        state, step = suite.step(state, action)
        obs = {name: getattr(step.observation, name) for name in shown}
        obs["action_mask"] |= ~obs["action_mask"].any()
        return obs, state, step.reward, has_crashed, step.last() & ~has_crashed

    env = pg.make("jumanji:Snake-v1", num_rows=3, num_cols=3, max_steps=3)
    assert env.spec.has_mask
    compare(env, reset, step, 40)
    assert pg.make("jumanji:Cleaner-v0").spec.masks_each_choice
    with pytest.raises(pg.InputError, match="a reward for each of several agents"):
        pg.make("jumanji:Connector-v3")


@pytest.mark.exhaustive
def test_craftax():
    pytest.importorskip("craftax")
    hard = {"spawn_zombie_base_chance": 1.0, "map_size": (16, 16)}
    env = pg.make("Craftax-Classic-Symbolic-v1", max_steps=60, **hard)
    from craftax.craftax_classic.envs.craftax_symbolic_env import (
        CraftaxClassicSymbolicEnvNoAutoReset as Game,
    )

    game = Game(Game.default_static_params().replace(map_size=hard.pop("map_size")))
    params = game.default_params.replace(max_timesteps=60, **hard)

    def step(key, state, action):
        obs, state, reward, done, _ = game.step_env(key, state, action, params)
        is_dead = (state.player_health <= 0) | (state.map[*state.player_position] == 14)  # lava
        return obs, state, reward, is_dead, done & ~is_dead

    last = compare(env, lambda key: game.reset_env(key, params), step, 200)
    assert "Achievements/collect_wood" in last.info and len(last.info) == 23
    assert pg.preset_steps("ppo", env) == 1_000_000

"""Replay stores each frame of a stacked observation once, and gives back what it was given."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgjax as pg
from pgjax.core.memory import tree_bytes
from pgjax.experience import Replay

ENVS, STEPS, CAPACITY = 3, 900, 600
KEY = jax.random.key(0)


def spec_of(shape):
    return pg.Spec(pg.Box(shape, dtype=np.uint8, stacked=True), pg.Discrete(2), 100)


def experience(ending, broken, padded):
    """Steps whose reward is their number. A `broken` one follows from nothing."""
    rng, rows = np.random.default_rng(0), []

    def noise(depth):
        return rng.integers(256, size=(ENVS, 2, 3, depth), dtype=np.uint8)

    def where(chance, one, other):
        chosen = rng.random(ENVS) < chance
        return np.where(chosen[:, None, None, None], one, other), chosen

    obs = noise(1).repeat(4, -1)
    for t in range(STEPS):
        obs = where(broken, noise(4), obs)[0]
        next_obs = where(broken, noise(4), np.concatenate([obs[..., 1:], noise(1)], -1))[0]
        later, done = where(ending, noise(1).repeat(4, -1), next_obs)
        number = np.float32(ENVS * t + np.arange(ENVS))
        rows.append((obs, np.zeros(ENVS, np.int32), number, next_obs, done, done & False))
        obs = later
    batch = pg.Transition(*map(np.stack, zip(*rows, strict=True)))
    return batch.replace(valid=rng.random((STEPS, ENVS)) > padded if padded else None)


@jax.jit
def drawn_along_the_way(replay, batch):
    def one(replay, inputs):
        step, key = inputs
        replay = replay.add_steps(jax.tree.map(lambda x: x[None], step))
        return replay, replay.sample(key, 64).rows

    return jax.lax.scan(one, replay, (batch, jax.random.split(KEY, STEPS)))


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize(
    ("ending", "broken", "padded", "is_full"),
    [(0.03, 0, 0, True), (0.5, 0, 0, False), (0.03, 0.5, 0, False), (0.03, 0.1, 0.3, False)],
)
def test_every_drawn_step_is_one_that_was_given(prioritized, ending, broken, padded, is_full):
    batch, empty = experience(ending, broken, padded), Replay.for_steps(spec_of((2, 3, 4)), 600, 3)
    replay, rows = drawn_along_the_way(empty.prioritized() if prioritized else empty, batch)
    number, flat = np.int32(rows.reward), batch.flatten()
    np.testing.assert_array_equal(rows.obs, flat.obs[number])
    np.testing.assert_array_equal(rows.next_obs, flat.next_obs[number])
    assert (replay.size == CAPACITY) == is_full
    given = np.arange(ENVS * STEPS)[flat.valid if padded else ...]
    held = replay.sample(KEY, 20_000).rows.reward
    np.testing.assert_array_equal(np.unique(held), given[-int(replay.size) :])


@pytest.mark.exhaustive
def test_stretches_are_those_of_a_plain_buffer():
    batch, stacked = experience(0.03, 0, 0), spec_of((2, 3, 4))
    plain = pg.Spec(pg.Box((2, 3, 4), dtype=np.uint8), stacked.action, 100)
    ours, theirs = (
        Replay.for_steps(x, CAPACITY, ENVS)
        .prioritized()
        .add_steps(jax.tree.map(lambda x: jnp.asarray(x[:150]), batch), 3)
        .sample_steps(KEY, 256, 3)
        for x in (stacked, plain)
    )
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


def test_a_million_atari_steps_take_under_8_gb_and_are_never_copied():
    spec = spec_of((84, 84, 4))
    replay = jax.eval_shape(lambda: Replay.for_steps(spec, 10**6, 4))
    assert 84 * 84 * 10**6 < tree_bytes(replay) < 8e9
    step = jax.eval_shape(lambda x: x.sample(KEY, 4).rows, replay)

    def loop(replay, step):
        def one(carry, key):
            replay = carry[0].add(carry[1])
            return (replay, replay.sample(key, 4).rows), None

        return jax.lax.scan(one, (replay, step), jax.random.split(KEY, 9))[0]

    compiled = jax.jit(loop, donate_argnums=0).lower(replay, step).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1e8

"""PPO with a memory."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pgjax.algorithms.actor_critic.recurrent import RecurrentPPO
from toys import OneState

import pgjax as pg
from pgjax.networks.recurrent import GRU
from pgjax.reporting.watch import _record

KEY = jax.random.key(0)
SMALL = RecurrentPPO(network=pg.MLP((16,)), memory_size=8, num_steps=20, gamma=0.9)


def test_the_cell_is_flaxs():
    rng, ours = np.random.default_rng(0), GRU(pg.MLP(()), pg.Box((3,)), 4)
    shapes = jax.eval_shape(ours.init, KEY), np.zeros((5, 3)), np.zeros((5, 4))
    params, obs, memory = jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape)), shapes)
    params["bias"][:8] = 0  # flax has one bias for each gate
    theirs = {
        side + gate: {name: np.split(part[name], 3, -1)[index] for name in ("kernel", "bias")}
        for side, part in (("i", params["inputs"]["head"]), ("h", params))
        for index, gate in enumerate("rzn")
    }
    expected = jax.jit(nn.GRUCell(4).apply)({"params": theirs}, memory, obs)[0]
    np.testing.assert_allclose(jax.jit(ours.__call__)(params, obs, memory), expected, atol=1e-5)


def test_unrolling_has_the_derivatives_of_a_plain_loop_over_the_cell():
    rng, core = np.random.default_rng(0), GRU(pg.MLP(()), pg.Box((3,)), 4)
    shapes = jax.eval_shape(core.init, KEY), np.zeros((5, 2, 3)), np.zeros((2, 4))
    inputs = jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape)), shapes)
    done, weights = np.array([[0, 0], [1, 0], [0, 0], [0, 1], [1, 0]], bool), rng.normal(size=40)

    def unrolled(params, obs, memory):
        return core.unroll(params, obs, done, memory).ravel() @ weights

    def looped(params, obs, memory):
        memories = []
        for seen, ended in zip(obs, done, strict=True):
            memories.append(core(params, seen, memory))
            memory = jnp.where(ended[:, None], 0, memories[-1])
        return jnp.stack(memories).ravel() @ weights

    def derivatives(function):
        first = jax.grad(lambda inputs: function(*inputs))
        second = jax.grad(lambda inputs: first(inputs)[2].sum())
        return jax.tree.leaves(jax.jit(lambda x: (function(*x), first(x), second(x)))(inputs))

    for ours, plain in zip(derivatives(unrolled), derivatives(looped), strict=True):
        np.testing.assert_allclose(ours, plain, atol=2e-4)


def test_replaying_a_rollout_with_resets_reproduces_its_log_probabilities_and_values():
    algo = SMALL.replace(num_envs=4, gae_lambda=0.0)
    env, rng = pg.make("CartPole-v1", max_steps_in_episode=13), np.random.default_rng(0)
    state = algo.init(KEY, env)
    params = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.5, x.shape)), state.params)
    state, _ = algo.collect(state.replace(params=params), env)
    state, batch = algo.collect(state, env)
    assert batch.memory[0].any() and batch.terminated.any() and batch.truncated.any()
    assert np.array_equal(batch.memory.any((-1, -2)), batch.time > 0)

    @jax.jit
    def replayed(batch):
        sequences = algo.samples(state, batch)
        return sequences.samples, algo.objective(params, state.spec, sequences)[1]["approx_kl"]

    samples, kl = replayed(batch)
    assert kl.max() < 1e-10
    after = algo.policy(state, batch.obs, batch.memory).memory
    target = batch.reward + 0.9 * algo.value(state, batch.next_obs, after) * ~batch.terminated
    np.testing.assert_allclose(samples.target.T, target, atol=1e-5)
    np.testing.assert_allclose(
        samples.value.T, algo.value(state, batch.obs, batch.memory), atol=1e-5
    )
    assert replayed(batch.replace(memory=0 * batch.memory))[1].max() > 1e-4

    with pytest.raises(pg.InputError, match="memory has shape"):
        algo.policy(state, batch.obs[0], jnp.zeros(8))
    with pytest.raises(pg.InputError, match=r"batch\.memory has shape"):
        algo.update(state, batch.replace(memory=batch.memory[0]))


def test_it_solves_a_memory_task_and_fails_without_its_memory():
    env = pg.make("MemoryChain-bsuite")
    algo = pg.preset("recurrent-ppo", env)
    state, _ = pg.train(algo, env, KEY, pg.preset_steps(algo.name, env), evaluations=0)
    assert pg.evaluate(algo, state, env, KEY).mean() > 0.9
    forgetful = jax.tree.map(lambda x: x, state.params)
    core = forgetful["actor"]["core"]
    core["kernel"], core["bias"] = 0 * core["kernel"], core["bias"].at[8:16].set(-1e3)
    assert abs(pg.evaluate(algo, state.replace(params=forgetful), env, KEY).mean()) < 0.3
    # The task has no picture, so this is the half of `watch` that plays.
    for key in jax.random.split(KEY, 8):
        *_, done, returns = _record(algo, state, env, key, 8, True)
        assert returns[done.argmax()] == 1


def test_a_time_limit_keeps_the_bootstrap():
    # The memory counts the steps, and no state after the limit is ever trained; so the value is
    # checked against the 4.1 that a termination would give, and not to the last digit.
    algo = SMALL.replace(learning_rate=1e-2, gae_lambda=0.5)
    state, _ = pg.train(algo, pg.make(OneState()), KEY, 40_000, evaluations=0)
    assert algo.value(state, 0) == pytest.approx(10, abs=0.2)


def test_minibatches_must_hold_whole_environments():
    with pytest.raises(pg.InputError, match="num_envs is 6"):
        RecurrentPPO(num_envs=6, num_minibatches=4)

"""Recurrent cells, and PPO with a memory."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from speed import quickly
from toys import OneState

import pgjax as pg
from pgjax.networks import Network, Unrolled
from pgjax.reporting.watch import _record

KEY = jax.random.key(0)
SMALL = pg.RecurrentPPO(network=pg.MLP((16,)), memory_size=8, num_steps=20, gamma=0.9)
CELLS = {
    "gru": pg.GRU(4, pg.MLP(())),
    "lstm": pg.LSTM(4, pg.MLP(())),
    "linen": pg.Recurrent(nn.OptimizedLSTMCell(4), pg.MLP(())),
}


def made_up(cell, *batch):
    """The cell as a network, with random parameters, observations and a memory."""
    network, rng = Network(cell, pg.Box((3,)), None), np.random.default_rng(0)
    inputs = np.zeros((*batch, 3)), np.zeros((batch[-1], network.memory_size))
    shapes = jax.eval_shape(network.init, KEY), *inputs
    return network, jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape)), shapes)


def by_gate(core, gates):
    """The parameters under flax's names."""
    return {
        side + gate: {name: np.split(part[name], len(gates), -1)[i] for name in ("kernel", "bias")}
        for side, part in (("i", core["inputs"]["head"]), ("h", core))
        for i, gate in enumerate(gates)
    }


def test_the_gru_is_flaxs():
    network, (params, obs, memory) = made_up(CELLS["gru"], 5)
    params["core"]["bias"][:8] = 0  # flax has one bias for each gate
    theirs = {"params": by_gate(params["core"], "rzn")}
    expected = jax.jit(nn.GRUCell(4).apply)(theirs, memory, obs)
    np.testing.assert_allclose(jax.jit(network.features)(params, obs, memory), expected, atol=1e-5)


def test_the_lstm_is_flaxs():
    network, (params, obs, memory) = made_up(CELLS["lstm"], 5)
    params["core"]["inputs"]["head"]["bias"][:] = 0
    theirs, carry = {"params": by_gate(params["core"], "ifgo")}, (memory[:, 4:], memory[:, :4])
    (cell, output), _ = jax.jit(nn.LSTMCell(4).apply)(theirs, carry, obs)
    features, later = jax.jit(network.features)(params, obs, memory)
    np.testing.assert_allclose(
        np.hstack([features, later]), np.hstack([output, output, cell]), atol=1e-5
    )


@pytest.mark.parametrize("name", CELLS)
def test_unrolling_has_the_derivatives_of_a_plain_loop_over_the_cell(name):
    network, inputs = made_up(CELLS[name], 4, 2)
    done = np.array([[0, 0], [1, 0], [0, 1], [0, 0]], bool)
    weights = np.random.default_rng(1).normal(size=32)

    def unrolled(params, obs, memory):
        return network.features(params, obs, Unrolled(memory, done))[0].ravel() @ weights

    def looped(params, obs, memory):
        outputs = []
        for seen, ended in zip(obs, done, strict=True):
            output, memory = network.features(params, seen, memory)
            outputs.append(output)
            memory = jnp.where(ended[:, None], 0, memory)
        return jnp.stack(outputs).ravel() @ weights

    def derivatives(function):
        first = jax.grad(lambda inputs: function(*inputs))
        second = jax.grad(lambda inputs: first(inputs)[2].sum())
        return jax.tree.leaves(quickly(lambda x: (function(*x), first(x), second(x)))(inputs))

    for ours, plain in zip(derivatives(unrolled), derivatives(looped), strict=True):
        np.testing.assert_allclose(ours, plain, 1e-4, 2e-4)


@pytest.mark.parametrize(
    "algo",
    [
        SMALL,
        SMALL.replace(cell="lstm", shared_torso=True),
        pg.PPO(network=pg.MLP((4,)), critic_network=CELLS["linen"], num_steps=20, gamma=0.9),
    ],
    ids=["gru", "shared-lstm", "critic-only"],
)
def test_replaying_a_rollout_with_resets_reproduces_its_log_probabilities_and_values(algo):
    algo = algo.replace(num_envs=4, gae_lambda=0.0, learning_rate=0, normalize_observations=True)
    env, rng = pg.make("CartPole-v1", max_steps_in_episode=13), np.random.default_rng(0)
    state = algo.init(KEY, env)
    params = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.5, x.shape)), state.params)
    state, _ = algo.collect(state.replace(params=params), env)
    state, batch = algo.collect(state, env)
    assert batch.memory[0].any() and batch.terminated.any() and batch.truncated.any()
    assert np.array_equal(batch.memory.any(-1), batch.time > 0)

    replayed = quickly(lambda x: (algo.advantages(state, x).extras, algo.update(state, x)[1]))
    extras, metrics = replayed(batch)
    assert metrics["approx_kl"] < 1e-10
    after = algo.policy(state, batch.obs, batch.memory).memory
    target = batch.reward + 0.9 * algo.value(state, batch.next_obs, after) * ~batch.terminated
    np.testing.assert_allclose(extras["value"] + extras["advantage"], target, atol=1e-5)
    np.testing.assert_allclose(
        extras["value"], algo.value(state, batch.obs, batch.memory), atol=1e-5
    )
    forgotten = replayed(batch.replace(memory=0 * batch.memory))[0]
    assert np.abs(forgotten["value"] - extras["value"]).max() > 1e-3

    with pytest.raises(pg.InputError, match="memory has shape"):
        algo.policy(state, batch.obs[0], jnp.zeros(3))
    with pytest.raises(pg.InputError, match=r"batch\.memory has shape"):
        algo.update(state, batch.replace(memory=batch.memory[0]))


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.exhaustive
def test_it_solves_a_memory_task_and_fails_without_its_memory(cell):
    class Forgetful(pg.RecurrentPPO):
        def act(self, state, obs, memory, explore=False):
            return super().act(state, obs, 0 * memory)

    env = pg.make("MemoryChain-bsuite")
    algo = pg.preset("recurrent-ppo", env).replace(cell=cell)
    state, _ = pg.train(algo, env, KEY, pg.preset_steps(algo.name, env), evaluations=0)
    assert pg.evaluate(algo, state, env, KEY).mean() > 0.9
    assert abs(pg.evaluate(Forgetful(**algo.fields()), state, env, KEY).mean()) < 0.3
    # The task has no picture, so this is the half of `watch` that plays.
    for key in jax.random.split(KEY, 8):
        *_, done, returns = _record(algo, state, env, key, 8, True)[1]
        assert returns[done.argmax()] == 1


def test_a_time_limit_keeps_the_bootstrap():
    # The memory counts the steps, and no state after the limit is ever trained; so the value is
    # checked against the 4.1 that a termination would give, and not to the last digit.
    algo = SMALL.replace(learning_rate=1e-2, gae_lambda=0.5)
    state, _ = pg.train(algo, pg.make(OneState()), KEY, 40_000, evaluations=0)
    assert algo.value(state, 0) == pytest.approx(10, abs=0.2)


def test_a_memory_that_would_be_lost_is_refused():
    with pytest.raises(pg.InputError, match="num_envs is 6"):
        pg.RecurrentPPO(num_envs=6, num_minibatches=4)
    for name in ("dqn", "trpo", "reinforce", "cem"):
        with pytest.raises(pg.InputError, match="GRU has a memory"):
            pg.train(pg.algorithm(name, network="gru"), pg.make(OneState()), KEY, 10)

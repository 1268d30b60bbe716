"""Q(λ) targets, and PQN's use of them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from toys import OneState, Walk

import pgjax as pg
from pgjax.algorithms.value.pqn import PQN
from pgjax.experience import minibatches
from pgjax.ops.returns import lambda_returns

KEY = jax.random.key(0)
WALK = pg.make(Walk(), max_steps_in_episode=6)
TABULAR = PQN(network=pg.Linear(), optimizer="sgd", learning_rate=0.3, gamma=0.9, num_steps=40)


@pytest.mark.parametrize("decay", [0.0, 0.65, 1.0])
def test_targets_are_the_weighted_sum_of_n_step_returns(decay):
    algo, table = TABULAR.replace(q_lambda=decay), np.random.default_rng(0).normal(size=(5, 2))
    state, batch = jax.device_get(algo.collect(algo.init(KEY, WALK), WALK))
    assert batch.terminated.any() and batch.truncated.any()
    state = state.replace(params={"torso": {}, "head": {"kernel": np.float32(table)}})
    bootstrap, done = table[batch.next_obs].max(-1) * ~batch.terminated, np.asarray(batch.done)
    expected = np.zeros(done.shape)
    for t, n in np.ndindex(done.shape):
        total = 0.0
        for k, later in enumerate(range(t, 40)):
            total += 0.9**k * batch.reward[later, n]
            is_last = done[later, n] or later == 39
            weight = decay**k * (1 if is_last else 1 - decay)
            expected[t, n] += weight * (total + 0.9 ** (k + 1) * bootstrap[later, n])
            if is_last:
                break
    np.testing.assert_allclose(jax.jit(PQN.targets)(algo, state, batch), expected, atol=1e-5)


def test_lambda_returns_match_rlax_and_pass_no_gradient():
    reward, value, ends = np.float32(np.random.default_rng(1).normal(size=(3, 30)))

    def ours(value):
        return lambda_returns(reward, value, ends > 1, np.zeros(30, bool), 0.9, 0.7)

    theirs = jax.jit(rlax.lambda_returns)(reward, 0.9 * (ends <= 1), value, 0.7)
    returns, change = jax.jit(lambda x: jax.jvp(ours, (x,), (x,)))(value)
    np.testing.assert_allclose(returns, theirs, atol=1e-5)
    assert not change.any()


def test_a_time_limit_keeps_the_bootstrap():
    state, _ = pg.train(TABULAR, pg.make(OneState()), KEY, 100_000, evaluations=0)
    assert TABULAR.value(state, 0) == pytest.approx(10, abs=0.01)


def test_each_pass_uses_every_sample_once_however_minibatches_are_gathered(monkeypatch):
    state = TABULAR.init(KEY, WALK).replace(params=jnp.zeros((2, 12)))

    def note(state, rows, key):
        order = state.params[0].sum() * jnp.ones(3)
        return state.replace(
            params=state.params.at[:, rows].add(jnp.stack([order * 0 + 1, order]))
        ), {}

    def passes():
        rows = jnp.arange(12).reshape(4, 3)
        return jax.jit(lambda: minibatches.scan_minibatches(note, state, rows, 2, 4)[0].params)()

    at_once = passes()
    monkeypatch.setattr(minibatches, "_GATHERED_BYTES", 0)
    np.testing.assert_array_equal(passes(), at_once)
    assert np.all(at_once[0] == 2)

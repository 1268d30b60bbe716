"""Monte Carlo control, ascent from differences, and the book's forms of REINFORCE and QAC."""

import jax
import numpy as np
import pytest
from scipy import special
from toys import Walk

import pgjax as pg

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
WALK = pg.make(Walk())
TABULAR_SGD = {"network": pg.Linear(), "optimizer": "sgd", "learning_rate": 0.5, "gamma": 0.9}


@pytest.mark.parametrize(
    "fields",
    [{}, {"first_visit": False, "step_size": 0.3}, {"off_policy": True, "first_visit": False}],
)
def test_mc_control_equals_a_plain_loop(fields):
    algo, q = pg.MCControl(epsilon=0.6, gamma=0.9, num_envs=30, **fields), RNG.normal(size=(5, 2))
    state, batch = algo.collect(algo.init(KEY, WALK).replace(params=q.astype("f4")), WALK)
    found, batch, weights = algo.update(state, batch)[0].params, jax.device_get(batch), 0 * q
    greedy = np.eye(2)[q.argmax(1)]
    soft = 0.3 + 0.4 * greedy
    completion = ((greedy if algo.off_policy else soft) * q).sum(1)
    assert batch.truncated.any() and batch.terminated.any()
    for n, length in enumerate(batch.valid.sum(0)):
        pairs = list(zip(batch.obs[:length, n], batch.action[:length, n], strict=True))
        last = completion[batch.next_obs[length - 1, n]] * ~batch.terminated[length - 1, n]
        for t, pair in enumerate(pairs):
            if not (algo.first_visit and pair in pairs[:t]):
                target = np.polyval([last, *batch.reward[t:length, n][::-1]], 0.9)
                weight = np.prod([greedy[x] / soft[x] for x in pairs[t + 1 :] if algo.off_policy])
                weights[pair] += weight
                q[pair] += (algo.step_size or weight / (weights[pair] or 1)) * (target - q[pair])
    np.testing.assert_allclose(found, q, atol=1e-5)


@pytest.mark.parametrize(
    ("fields", "is_optimal"),
    [
        ({"exploring_starts": True, "epsilon": 0.0}, True),
        ({"epsilon": 0.3, "first_visit": False}, True),
        ({"epsilon": 0.7, "off_policy": True}, True),
        ({"epsilon": 0.0}, False),
    ],
)
def test_mc_control_reaches_the_optimal_policy_if_it_explores(fields, is_optimal):
    """Leaving pays 1 at once, and the end of the corridor 5. The last state leads anywhere."""
    moves, rewards = np.zeros((4, 2, 4)), np.zeros((4, 2, 4))
    moves[:, 0, 3], rewards[:3, 0, 3], rewards[2, 1, 3], moves[3, 1, 3] = 1, 1, 5, 1
    for state in range(3):
        moves[state, 1, [state, state + 1]] = 0.2, 0.8
    mdp = pg.FiniteMDP(moves, rewards, np.eye(4)[0], np.arange(4) == 3, max_steps=30)
    results = pg.sweep(
        pg.MCControl(gamma=0.9, **fields), mdp, 20_000, 8, evaluations=0, progress=False
    )
    best, tables = (
        pg.exact.solve(mdp, 0.9),
        np.array([results.agent(x)[1].params[:3] for x in range(8)]),
    )
    assert (tables.argmax(-1) == best.policy[:3]).all() == is_optimal
    if fields.get("off_policy"):
        np.testing.assert_allclose(tables.mean(0), best.q_values[:3], atol=0.05)


def test_blackjack_has_the_books_value():
    game = pg.make("blackjack")
    sticks_from_20 = (np.arange(203) // 10 % 10 < 8).astype(int)
    assert pg.exact.evaluate(game, sticks_from_20, 1.0)[111] == pytest.approx(-0.27726, abs=2e-4)


@pytest.mark.parametrize("method", ["gradient", "conjugate", "bfgs"])
def test_conjugate_directions_reach_the_top_of_a_quadratic_in_a_search_for_each_axis(method):
    """Steepest ascent is the control."""
    algo = pg.FiniteDifferences(method=method, probe_size=0.5, max_step=4.0)
    state = algo.init(KEY, pg.Spec(pg.Box((2,)), pg.Box((1,), -1.0, 1.0), 5))
    top, bends = np.array([1.0, -0.5, 0.3]), np.array([1.0, 4.0, 16.0])
    for _ in range(2 * 3):
        candidates = algo.propose(state, KEY)
        state = algo.update(state, pg.Population(candidates, -((candidates - top) ** 2) @ bends))[0]
    miss = np.abs(pg.experience.flat_params(state) - top).max()
    assert miss > 0.1 if method == "gradient" else miss < 1e-3


def test_differences_meet_the_same_episodes_until_a_restart():
    algo, env = pg.FiniteDifferences(restart_period=2, num_episodes=8), pg.make(Walk())
    state = algo.init(KEY, env)
    returns = [
        algo.collect(state.next_key()[0].replace(age=state.age + age) if age else state, env)[
            1
        ].returns
        for age in (0, 2, 4)
    ]
    assert (returns[0] == returns[1]).all() and (returns[0] != returns[2]).any()


def test_stepwise_reinforce_equals_the_books_loop():
    algo = pg.Reinforce(stepwise=True, num_envs=1, **TABULAR_SGD)
    state, theta = algo.init(KEY, WALK), np.zeros((5, 2))
    for _ in range(4):
        state, batch = algo.collect(state, WALK)
        state, steps = algo.update(state, batch)[0], jax.device_get(batch.flatten())
        for t in np.flatnonzero(steps.valid):
            score = np.eye(2)[steps.action[t]] - special.softmax(theta[steps.obs[t]])
            theta[steps.obs[t]] += 0.5 * 0.9**t * np.polyval(steps.reward[t:][::-1], 0.9) * score
    np.testing.assert_allclose(state.params["actor"]["head"]["kernel"], theta, atol=1e-5)


def test_qacs_sampled_target_is_one_of_the_next_values_as_often_as_the_policy_takes_it():
    algo = pg.QAC(sample_next_action=True, **TABULAR_SGD)
    state = algo.init(KEY, WALK)
    tables = {"actor": np.log([0.2, 0.8]), "critic": np.array([1.0, 3.0])}
    params = {
        k: {"torso": {}, "head": {"kernel": np.tile(x, (5, 1)).astype("f4")}}
        for k, x in tables.items()
    }
    state, zeros = state.replace(params=params), np.zeros((4000, 1), int)
    batch = algo.check_batch(state, pg.Transition(*[zeros] * 6))
    errors = algo.errors(state, algo.prepared(state, batch))["critic"]
    shares = [np.isclose(errors, 0.9 * later - 1, atol=1e-6).mean() for later in (1, 3)]
    assert sum(shares) == 1 and shares[1] == pytest.approx(0.8, abs=0.02)

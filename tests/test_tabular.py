"""Tabular and linear learners, against plain loops, limiting cases and exact answers."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgjax as pg
from pgjax import Optimistic, Softmax, VisitSchedule, exact
from pgjax.networks.features import Fourier, TileCoding
from pgjax.training.loop import Logging
from pgjax.training.programs import program_for

KEY = jax.random.key(0)
S, A = 6, 3
# Only the spaces matter where the transitions are recorded.
SPACES = pg.FiniteMDP(np.full((S, A, S), 1 / S), np.zeros((S, A)))
GARNET = pg.make("garnet", states=S, actions=A, max_steps=20)


def recorded(seed=0, length=120, cut=0.08):
    """Whole episodes of random steps, with both kinds of ending."""
    rng = np.random.default_rng(seed)
    terminated = rng.random(length) < 0.12
    terminated[-1] = True
    truncated = ~terminated & (rng.random(length) < cut)
    obs, elsewhere = rng.integers(S, size=(2, length))
    next_obs = np.where(terminated | truncated, elsewhere, np.roll(obs, -1))
    actions, rewards = rng.integers(A, size=length), rng.normal(size=length)
    return pg.Transition(obs, actions, rewards, next_obs, terminated, truncated)


def steps_of(batch):
    fields = batch.obs, batch.action, batch.reward, batch.next_obs, batch.terminated, batch.done
    return list(zip(*map(np.asarray, fields), strict=True))


def episodes_of(batch):
    steps, ends = steps_of(batch), np.flatnonzero(batch.done) + 1
    return [steps[first:last] for first, last in zip([0, *ends], ends, strict=False)]


def learned(name, *batches, env=SPACES, **fields):
    algo = pg.algorithm(name, **{"gamma": 0.9} | fields)
    state = algo.init(KEY, env)
    for batch in batches:
        state, _ = algo.update(state, batch)
    return state.params


def trained(algo, env, steps, seed=0):
    return pg.train(algo, env, jax.random.key(seed), steps, evaluations=0)[0]


def close(first, second, tolerance=2e-5):
    np.testing.assert_allclose(first, second, 0, tolerance)


def one_hot(obs):
    return jnp.arange(S) == obs


def test_q_learning_matches_a_plain_loop():
    batch, q, visits = recorded(), np.full((S, A), 0.5), np.zeros((S, A))
    for s, a, r, later, ended, _ in steps_of(batch):
        visits[s, a] += 1
        q[s, a] += 60 / (59 + visits[s, a]) * (r + 0.9 * q[later].max() * ~ended - q[s, a])
    close(learned("q-learning", batch, learning_rate=VisitSchedule(steps=60), initial_value=0.5), q)


def test_one_hot_linear_q_is_tabular_q():
    batch = recorded()
    table = learned("q-learning", batch, learning_rate=0.3)
    close(learned("linear-q", batch, learning_rate=0.3), table)
    close(learned("linear-q", batch, learning_rate=0.3, features=one_hot), table)
    pairs = {"action_features": lambda s, a: jnp.arange(S * A) == A * s + a}
    close(learned("linear-q", batch, learning_rate=0.3, **pairs).reshape(S, A), table)


@pytest.mark.parametrize("traces", ["accumulating", "replacing"])
def test_sarsa_lambda_matches_a_plain_loop(traces):
    batch, q = recorded(cut=0), np.zeros((S, A))
    for episode in episodes_of(batch):
        z = np.zeros((S, A))
        for t, (s, a, r, later, ended, _) in enumerate(episode):
            error = r + (0 if ended else 0.9 * q[later, episode[t + 1][1]]) - q[s, a]
            z *= 0.9 * 0.7
            z[s, a] = 1 + z[s, a] * (traces == "accumulating")
            q = q + 0.2 * error * z
    fields = {"learning_rate": 0.2, "td_lambda": 0.7}
    close(learned("sarsa", batch, traces=traces, **fields), q)
    close(learned("linear-sarsa", batch, traces=traces, features=one_hot, **fields), q)


def test_differential_sarsa_matches_a_plain_loop():
    batch, q, mean = recorded(cut=0), np.zeros((S, A)), 0.0
    batch = batch.replace(terminated=np.zeros_like(batch.terminated))
    steps = steps_of(batch)
    for (s, a, r, later, *_), following in itertools.pairwise(steps):
        error = r - mean + 0.9 * q[later, following[1]] - q[s, a]
        q[s, a], mean = q[s, a] + 0.2 * error, mean + 0.05 * error
    found = learned("sarsa", batch, learning_rate=0.2, reward_learning_rate=0.05)
    last = steps[-1][:2]  # its next action is drawn
    close(np.asarray(found.at[last].set(q[last])), q)


def test_expected_sarsa_matches_a_plain_loop():
    batch, q = recorded(), np.zeros((S, A))
    for s, a, r, later, ended, _ in steps_of(batch):
        q[s, a] += 0.1 * (
            r + 0.9 * (0.7 * q[later].max() + 0.3 * q[later].mean()) * ~ended - q[s, a]
        )
    close(learned("expected-sarsa", batch, epsilon=0.3), q)


def test_sarsa_takes_the_action_that_it_bootstrapped_from():
    algo = pg.algorithm("sarsa", epsilon=0.8, learning_rate=0.5, gamma=0.9)
    env, steps = pg.make(GARNET, max_steps=1000), []
    state = algo.init(KEY, env)
    for _ in range(60):
        before, (state, batch) = state.params, algo.collect(state, env)
        state, _ = algo.update(state, batch)
        steps += steps_of(batch.flatten())
    q = np.zeros((S, A))
    for (s, a, r, later, *_), following in itertools.pairwise(steps):
        q[s, a] += 0.5 * (r + 0.9 * q[later, following[1]] - q[s, a])
    close(before, q)


@pytest.mark.parametrize("traces", ["accumulating", "replacing", "true-online"])
def test_lambda_zero_is_one_step_td(traces):
    batch, v = recorded(), np.zeros(S)
    for s, _, r, later, ended, _ in steps_of(batch):
        v[s] += 0.1 * (r + 0.9 * v[later] * ~ended - v[s])
    close(learned("td", batch, td_lambda=0.0, traces=traces), v)
    close(learned("td", batch), v)


def test_lambda_one_is_monte_carlo():
    batch, v, seen, firsts = recorded(cut=0), np.zeros(S), [], []
    for episode in episodes_of(batch):
        for t, (s, *_) in enumerate(episode):
            total = sum(0.9**k * step[2] for k, step in enumerate(episode[t:]))
            v[s] += 0.1 * (total - v[s])
            seen.append((s, total))
            firsts.append(all(step[0] != s for step in episode[:t]))
    close(learned("td", batch, td_lambda=1.0, traces="true-online"), v)
    close(learned("direct-utility", batch, learning_rate=0.1), v)

    def means(pairs):
        return [pairs[pairs[:, 0] == s, 1].mean() for s in range(S)]

    close(learned("direct-utility", batch), means(np.array(seen)))
    close(learned("lstd", batch, td_lambda=1.0, ridge=1e-6), means(np.array(seen)))
    close(learned("direct-utility", batch, first_visit=True), means(np.array(seen)[firsts]))


def test_true_online_td_is_the_online_lambda_return_algorithm():
    phi = np.random.default_rng(1).normal(size=(S, 4)) / 2
    batch, w = recorded(length=40), np.zeros(4)
    for episode in episodes_of(batch):
        history = [w]
        for horizon in range(1, len(episode) + 1):
            returns, total = [], None
            for t in reversed(range(horizon)):
                _, _, r, later, ended, _ = episode[t]
                ahead = phi[later] @ history[t] * ~ended
                total = r + 0.9 * (ahead if total is None else 0.4 * ahead + 0.6 * total)
                returns.insert(0, total)
            w = history[0]
            for (s, *_), total in zip(episode, returns, strict=False):
                w = w + 0.3 * (total - phi[s] @ w) * phi[s]
            history.append(w)
    fields = {"td_lambda": 0.6, "traces": "true-online", "learning_rate": 0.3}
    close(learned("linear-td", batch, features=lambda s: jnp.asarray(phi)[s], **fields), w)


def test_passive_adp_and_lstd_solve_the_observed_chain():
    batch, moves, rewards, visits = recorded(), np.zeros((S, S)), np.zeros(S), np.zeros(S)
    for s, _, r, later, ended, _ in steps_of(batch):
        moves[s, later] += ~ended
        rewards[s], visits[s] = rewards[s] + r, visits[s] + 1
    values = np.linalg.solve(np.diag(visits) - 0.9 * moves, rewards)
    close(learned("passive-adp", batch), values)
    close(learned("lstd", batch, ridge=1e-6), values)


@pytest.mark.parametrize("name", ["td", "lstd"])
def test_traces_carry_across_batches_but_not_across_columns_or_padding(name):
    batch = recorded()
    whole = learned(name, batch, td_lambda=0.8)
    thirds = (jax.tree.map(lambda x, i=i: x[i : i + 40], batch) for i in (0, 40, 80))
    assert not batch.done[39:80:40].all()
    close(learned(name, *thirds, td_lambda=0.8), whole)
    wide = jax.tree.map(lambda *x: np.stack(x, 1), batch, recorded(1))
    close(learned(name, wide.replace(valid=np.tile([True, False], (120, 1))), td_lambda=0.8), whole)


@pytest.mark.parametrize("name", ["td", "direct-utility", "passive-adp", "lstd"])
def test_passive_learners_find_the_values_of_the_given_policy(name):
    probs = np.random.default_rng(0).dirichlet(np.ones(A) / 2, S)
    rate = {"learning_rate": VisitSchedule(steps=10)} if name == "td" else {}
    algo = pg.algorithm(name, target_policy=probs, gamma=0.8, **rate)
    values = algo.value(trained(algo, GARNET, 100_000), np.arange(S))
    close(values, exact.evaluate(GARNET, probs, 0.8), 0.1)


def test_importance_sampling_finds_the_targets_values():
    best = exact.solve(GARNET, 0.8)
    policies = {"target_policy": best.policy, "behaviour_policy": [[0.3, 0.3, 0.4]]}
    algo = pg.algorithm(
        "td", gamma=0.8, td_lambda=0.3, learning_rate=VisitSchedule(0.3, 0, 30), **policies
    )
    close(trained(algo, GARNET, 500_000).params, best.values, 0.1)


def test_bairds_example_diverges_and_is_flagged():
    baird = pg.make("baird")
    algo = pg.preset("linear-td", baird)
    finals = [trained(algo, baird, 1000, seed).params for seed in range(100)]
    np.testing.assert_allclose(np.mean(finals, 0), [114.43] * 6 + [6.85, 335.0], rtol=0.05)
    for changes, diverges in (({}, True), ({"target_policy": algo.behaviour_policy}, False)):
        _, log = pg.train(algo.replace(**changes), baird, KEY, 5000, evaluations=0)
        assert log["diverged"][-1] == diverges and not log["diverged"][0]


def test_adp_beats_td_on_the_four_by_three_world():
    world = pg.make("four-by-three")
    best, errors = exact.solve(world, 1.0), {}
    for name, fields in (("passive-adp", {}), ("td", {"learning_rate": VisitSchedule(steps=60)})):
        algo = pg.algorithm(name, target_policy=best.policy, gamma=1.0, **fields)
        values = np.array([trained(algo, world, 770, seed).params[8] for seed in range(100)])
        errors[name] = np.sqrt(np.mean((values - best.values[8]) ** 2))
    assert errors["passive-adp"] < 0.04 < errors["td"]


def test_greedy_adp_sticks_and_optimistic_adp_does_not():
    world = pg.make("four-by-three")

    def losses(**fields):
        algo = pg.algorithm("adp", gamma=1.0, **fields)
        states = (trained(algo, world, 3000, seed) for seed in range(30))
        return np.array([exact.metrics(algo, state, world)["policy_loss"] for state in states])

    assert (losses(epsilon=0.0) > 0.1).mean() > 0.4
    assert losses(exploration=Optimistic(2.0, 30)).max() < 0.05


FADING = {"epsilon": VisitSchedule(steps=3000), "learning_rate": VisitSchedule(steps=20)}


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("q-learning", {"exploration": Softmax(2.0), "learning_rate": VisitSchedule(steps=20)}),
        ("q-learning", {"exploration": Optimistic(30, 500), "learning_rate": 0.05}),
        ("sarsa", FADING),
        ("active-td", FADING),
        ("adp", {"epsilon": VisitSchedule(steps=100)}),
    ],
)
def test_control_learners_near_the_optimum_of_random_mdps(name, fields):
    algo = pg.algorithm(name, gamma=0.8, **fields)
    for seed in range(5):
        mdp = pg.make(GARNET, seed=seed)
        scores = exact.metrics(algo, trained(algo, mdp, 100_000, seed), mdp)
        best = scores["exact_return"] + scores["policy_loss"]
        random = exact.expected_return(mdp, np.full((S, A), 1 / A), 0.8)
        assert scores["policy_loss"] < 0.05 * (best - random)


def test_differential_sarsa_learns_the_queue():
    queue = pg.make("access-control")
    algo = pg.preset("differential-sarsa", queue)
    assert exact.metrics(algo, trained(algo, queue, 2_000_000), queue)["policy_loss"] < 0.1


def test_each_way_of_exploring_gives_its_probabilities():
    def probs(**fields):
        algo = pg.QLearning(**fields)
        values, counts = jax.device_put((np.tile([1.0, 3, 2], (S, 1)), np.tile([1, 2, 6], (S, 1))))
        state = algo.init(KEY, SPACES)
        state = state.replace(params=values, visits=state.visits.replace(counts=counts))
        return algo.behaviour(state, 0).probs

    close(probs(epsilon=VisitSchedule()), np.array([0, 0.9, 0]) + 0.1 / 3)
    close(probs(exploration=Optimistic(9.0, 3)), [0.5, 0.5, 0])
    close(probs(exploration=Softmax(2.0)), np.exp([0.5, 1.5, 1]) / np.exp([0.5, 1.5, 1]).sum())
    close(probs(exploration=Softmax(0.0)), [0, 1, 0])


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("q-learning", FADING),
        ("sarsa", {}),
        ("td", {}),
        ("direct-utility", {}),
        ("active-td", {}),
        ("dyna-q-plus", {}),
    ],
)
def test_a_step_copies_no_table(name, fields):
    program = program_for(pg.algorithm(name, **fields), pg.make("garnet", states=777), Logging(0))
    assert program.is_small
    compiled = program.compiled(2, jax.devices("cpu")[0], vectorize=False).advance.as_text()
    assert "[777" in compiled and not re.findall(r"= \w+\[777[\d,]*\]\S* copy\(", compiled)


def test_tiles_generalise_by_distance():
    coding = TileCoding(tiles=4, tilings=8, low=(0, -1), high=(2, 1))
    points = np.random.default_rng(0).uniform((0, -1), (1.5, 1), (200, 2))
    here = jax.vmap(coding)(points)
    assert here.shape == (200, 8 * 25) and (here.sum(1) == 8).all()
    for eighths in (1, 4, 8):
        there = jax.vmap(coding)(points + np.array([0.5 * eighths / 8, 0]))
        assert ((here * there).sum(1) == 8 - eighths).all()
    np.testing.assert_array_equal(coding(np.array([9, -9])), coding(np.array([2, -1])))


def test_fourier_features_are_the_cosines():
    x, y = 0.25, 0.9
    expected = [np.cos(np.pi * (i * x + j * y)) for i in range(3) for j in range(3)]
    close(Fourier(2, low=0, high=(4, 1))(np.array([1.0, 0.9])), expected)


def test_sparse_tiles_learn_as_their_dense_vector_does():
    env, coding = pg.make("MountainCar-v0"), TileCoding(4, 4)
    algo = pg.algorithm("linear-q", num_steps=50)
    _, batch = algo.collect(algo.init(KEY, env), env)
    dense = coding.within(env.spec.observation)
    weights = [learned("linear-q", batch, env=env, features=f) for f in (coding, dense.__call__)]
    close(*weights)
    network = pg.Reinforce(network=pg.Linear(features=dense))
    assert jax.eval_shape(network.init, KEY, env).params["actor"]["head"]["kernel"].shape == (
        100,
        3,
    )


@pytest.mark.parametrize(
    "fields", [{}, {"features": Fourier(5), "learning_rate": 0.001, "td_lambda": 0.9}]
)
def test_linear_sarsa_drives_the_mountain_car(fields):
    env = pg.make("MountainCar-v0")
    algo = pg.preset("linear-sarsa", env).replace(**fields)
    assert pg.train(algo, env, KEY, 200_000, evaluations=0)[1]["train_return"][-1] > -160


@pytest.mark.parametrize(
    ("name", "fields", "env", "message"),
    [
        ("td", {"target_policy": np.ones((S, A))}, SPACES, "state 0 sums to 3"),
        ("td", {"target_policy": np.ones((4, A)) / A}, SPACES, r"shape \(4, 3\), but"),
        ("td", {"target_policy": [0, 1, 2, 3, 0, 0]}, SPACES, "state 3 is 3"),
        ("td", {"target_policy": lambda s: jnp.ones(2)}, SPACES, "3 probabilities"),
        ("td", {"behaviour_policy": [[0.5, 0.5, 0]]}, SPACES, "action 2, which behaviour"),
        ("td", {"behaviour_policy": [0] * S, "traces": "true-online"}, SPACES, "on-policy"),
        ("sarsa", {"td_lambda": 1.5}, SPACES, "td_lambda"),
        ("q-learning", {"exploration": "softmax", "epsilon": 0.3}, SPACES, "only one"),
        ("q-learning", {"exploration": "optimist"}, SPACES, "did you mean"),
        ("q-learning", {}, "baird", "needs discrete observations"),
        ("dqn", {"epsilon": VisitSchedule()}, SPACES, "only a table"),
        ("linear-q", {"exploration": "optimistic"}, "baird", "need discrete states"),
        ("linear-q", {"features": TileCoding()}, "CartPole-v1", "element 1 runs from -inf"),
        ("linear-q", {"features": TileCoding()}, SPACES, "one Box"),
        ("linear-q", {"features": Fourier(9, 0, 1)}, "baird", "coarser"),
        ("linear-td", {"initial_value": [1, 2]}, "baird", "initial_value has shape"),
        ("lstd", {"features": lambda s: jnp.ones(10**6)}, SPACES, "memory"),
    ],
)
def test_bad_settings_are_refused(name, fields, env, message):
    with pytest.raises(pg.InputError, match=message):
        trained(pg.algorithm(name, **fields), pg.make(env), 10)

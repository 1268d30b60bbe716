"""The actor-critics' updates, against plain loops, each other and exact values."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gradient_toys import KEY, flat, linear, random_mdp, shaken
from scipy import special
from toys import Echo, OneState

import pgjax as pg
from pgjax import exact
from pgjax.exact.gradients import natural_gradient
from pgjax.ops.scores import fisher_product
from pgjax.training.loop import Logging
from pgjax.training.programs import program_for

SGD = {"optimizer": "sgd", "max_grad_norm": None, "gamma": 0.9}


def table(params):
    return np.array(params["head"]["kernel"], float)


@pytest.mark.parametrize("name", ["ac-lambda", "average", "advantage-ac", "natural-ac"])
def test_online_updates_equal_a_plain_loop(name):
    mdp, average = random_mdp(0, max_steps=6), name == "average"
    algo = linear("ac-lambda" if average else name, **SGD, critic_lambda=0.6, num_envs=1)
    algo = algo.replace(learning_rate=0.1, critic_learning_rate=0.2)
    algo = algo.replace(reward_learning_rate=0.05) if average else algo
    state, gamma = shaken(algo, mdp), 1.0 if average else 0.9
    theta, critic = table(state.params["actor"]), state.params["critic"]
    if name == "natural-ac":
        q, v = table(critic["advantage"]), table(critic["value"])[:, 0]
    else:
        q, v = table(critic), table(state.params.get("baseline", critic))[:, 0]
    e, z, y, interest, gain, endings = 0, 0, 0, 1, 0, set()
    for _ in range(60):
        state, batch = algo.collect(state, mdp)
        state, _ = algo.update(state, batch)
        s, a, r, later = (x.item() for x in (batch.obs, batch.action, batch.reward, batch.next_obs))
        goes_on, probs, here = (
            gamma * (not batch.terminated),
            special.softmax(theta, -1),
            np.eye(5)[s],
        )
        psi = np.outer(here, np.eye(3)[a] - probs[s])
        delta = r - gain + goes_on * v[later] - v[s]
        z = gamma * 0.6 * z + here * (interest if name == "natural-ac" else 1)
        if name == "natural-ac":
            delta -= np.sum(psi * q)
            y = gamma * 0.6 * y + interest * psi
            q += 0.2 * (delta * y - algo.damping * q)
            theta += 0.1 * q
        elif name == "advantage-ac":
            theta += 0.1 * interest * (q[s, a] - v[s]) * psi
            y = gamma * 0.6 * y + np.outer(here, np.eye(3)[a])
            q += 0.2 * (r + goes_on * probs[later] @ q[later] - q[s, a]) * y
        else:
            e = gamma * 0.8 * e + interest * psi
            theta += 0.1 * delta * e
        v += 0.2 * delta * z
        gain += 0.05 * delta * average
        interest *= gamma
        if batch.done:
            e, z, y, interest = 0, 0, 0, 1
            endings.add(bool(batch.terminated.item()))
    assert endings == ({False} if average else {True, False})
    np.testing.assert_allclose(table(state.params["actor"]), theta, 1e-3, 1e-4)
    values = (special.softmax(theta, -1) * q).sum(-1) if name == "advantage-ac" else v
    np.testing.assert_allclose(algo.value(state, np.arange(5)), values, 1e-3, 1e-4)


# Adds up the gradients in its state and never moves.
FROZEN = optax.GradientTransformation(
    optax.tree.zeros_like,
    lambda grads, total, _: (optax.tree.zeros_like(grads), optax.tree.add(total, grads)),
)


@pytest.mark.parametrize(
    ("name", "env", "views"),
    [
        ("ac-lambda", "CartPole-v1", ("backward", "backward")),
        ("advantage-ac", "Pendulum-v1", ("forward", "backward")),
    ],
)
def test_the_views_agree_when_parameters_are_frozen(name, env, views):
    env = pg.make(env, max_steps_in_episode=40)
    algo = linear(name, optimizer=FROZEN, critic_lambda=0.6, num_envs=3)
    forward = algo.replace(actor_view="forward", critic_view="forward")
    other = algo.replace(actor_view=views[0], critic_view=views[1])
    _, episodes = forward.collect(shaken(forward, env, scale=0.3), env)
    expected, found = (
        x.update(shaken(x, env, scale=0.3), episodes)[0].opt_state for x in (forward, other)
    )
    for part in expected:
        size = np.abs(flat(expected[part])).max()
        assert size > 0.1
        np.testing.assert_allclose(flat(found[part]), flat(expected[part]), atol=1e-5 * size)


@pytest.mark.parametrize(
    "name", ["qac", "advantage-ac", "td-ac", "forward-ac", "lstd-ac", "natural-ac", "trpo"]
)
def test_a_time_limit_keeps_the_bootstrap(name):
    algo = linear(name, **SGD, num_envs=2)
    if name == "trpo":
        algo = algo.replace(learning_rate=0.3, num_steps=4)
    else:
        algo = algo.replace(learning_rate=0.0, critic_learning_rate=0.1)
    algo = algo.replace(ridge=None) if name == "lstd-ac" else algo
    state, _ = pg.train(algo, pg.make(OneState()), KEY, 10_000, evaluations=0)
    assert algo.value(state, 0) == pytest.approx(10, abs=0.01)

    both = pg.Transition(*(np.full((2, 2), x) for x in (0, 0, 1.0, 0, True, True)))
    both = both.replace(action=np.eye(2, dtype=int))
    for _ in range(200):
        state, _ = algo.update(state, both)
    assert algo.value(state, 0) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("name", ["qac", "natural-ac-lstd"])
def test_least_squares_critics_find_the_exact_answer(name):
    mdp = random_mdp(2, max_steps=64)
    algo = linear(name, **SGD, critic_view="least-squares", critic_lambda=0.5, ridge=1e-6)
    algo = algo.replace(actor_view="forward", num_envs=10_000, critic_learning_rate=1.0)
    before = shaken(algo, mdp, scale=0.3)
    state, _ = algo.step(before, mdp)
    probs, critic = algo.policy(before, mdp.observations).probs, state.params["critic"]
    if name == "qac":
        np.testing.assert_allclose(table(critic), exact.action_values(mdp, probs, 0.9), atol=0.12)
        return

    def centred(weights):
        return table(weights) - table(weights).mean(-1, keepdims=True)

    expected = natural_gradient(mdp, algo.policy, before, 0.9)
    np.testing.assert_allclose(centred(critic["advantage"]), centred(expected), atol=0.12)
    step = table(state.params["actor"]) - table(before.params["actor"])
    np.testing.assert_allclose(step, algo.learning_rate * table(critic["advantage"]), atol=1e-5)


def test_a_least_squares_critic_finds_the_gain_and_the_differential_values():
    mdp = pg.make("garnet", states=4, actions=3, branching=3, max_steps=100)
    algo = linear("lstd-ac", **SGD, learning_rate=0.0, reward_learning_rate=2e-4, num_envs=4)
    algo = algo.replace(critic_learning_rate=0.01)
    state, _ = pg.train(algo, mdp, KEY, 400_000, evaluations=0)
    solved = exact.evaluate_average(mdp, np.full((4, 3), 1 / 3))
    assert abs(solved.gain) > 0.1 and state.average_reward == pytest.approx(solved.gain, abs=0.02)
    assert np.ptp(algo.value(state, np.arange(4)) - solved.values) < 0.15 * np.ptp(solved.values)


def test_the_learned_baseline_is_fitted_after_it_is_used():
    mdp = random_mdp(0)
    algo = linear("reinforce-baseline", **SGD, learning_rate=0.1, critic_learning_rate=0.2)
    state, batch = algo.collect(shaken(algo, mdp), mdp)
    theta, v = table(state.params["actor"]), table(state.params["critic"])[:, 0]
    actor_step, critic_step = np.zeros((5, 3)), np.zeros(5)
    obs, action, reward = map(np.asarray, (batch.obs, batch.action, batch.reward))
    for t, n in zip(*np.nonzero(batch.valid), strict=True):
        s, a = obs[t, n], action[t, n]
        delta = reward[t:, n] @ 0.9 ** np.arange(len(reward) - t) - v[s]
        actor_step[s] += 0.9**t * delta * (np.eye(3)[a] - special.softmax(theta[s])) / 4
        critic_step[s] += delta / 4
    state, _ = algo.update(state, batch)
    np.testing.assert_allclose(table(state.params["actor"]), theta + 0.1 * actor_step, atol=1e-5)
    np.testing.assert_allclose(algo.value(state, np.arange(5)), v + 0.2 * critic_step, atol=1e-5)


def test_the_natural_step_solves_the_fisher_system():
    env, algo = pg.make("CartPole-v1"), linear("npg", cg_iterations=30, damping=1e-3, max_kl=1e-3)
    state, batch = algo.collect(shaken(algo, env, scale=0.2), env)
    later, metrics = algo.update(state, batch)

    @jax.jit
    def both_sides(step):
        advantage = pg.ops.standardize(algo.advantages(state, batch).extras["advantage"])
        scores = pg.ops.score(algo.policy, state, batch.obs, batch.action)
        downhill = jax.tree.map(lambda x: -jnp.tensordot(advantage, x), scores)
        return fisher_product(algo.policy, state, batch.obs)(step), downhill

    step = optax.tree.sub(later.params["actor"], state.params["actor"])
    product, downhill = map(flat, both_sides(step))
    left = product + 1e-3 * flat(step)
    assert -left @ downhill / np.linalg.norm(left) / np.linalg.norm(downhill) > 0.9999
    assert metrics["kl"] == pytest.approx(1e-3, rel=0.1)


def test_trpo_keeps_its_kl_bound():
    env, shares = pg.make("Pendulum-v1"), []
    algo = pg.algorithm("trpo", network=pg.MLP((8,)), max_kl=0.1, num_envs=2)
    state = algo.init(KEY, env)
    for _ in range(30):
        before, batch = algo.collect(state, env)
        state, metrics = algo.update(before, batch)
        old, new = (algo.policy(x, batch.obs) for x in (before, state))
        assert 0 < old.kl(new).mean() <= 0.1 * (1 + 1e-4)
        assert metrics["surrogate_gain"] > 0
        shares.append(metrics["step_share"])
    assert min(shares) < 1 == max(shares)


class Aim(Echo):
    """The best action is 2.8."""

    def step_env(self, key, state, action, params):
        obs, state, taken, _, info = super().step_env(key, state, action, params)
        return obs, state, -10 * (taken - 2.8) ** 2, True, info


@pytest.mark.parametrize(("name", "rate"), [("qac", 3e-4), ("natural-ac", 2e-2)])
def test_a_gaussian_policy_finds_the_best_action(name, rate):
    algo = linear(name, learning_rate=rate, std="fixed", init_std=0.15)
    state, _ = pg.train(algo, pg.make(Aim()), KEY, 30_000, evaluations=0)
    assert algo.policy(state, np.ones(1)).mean == pytest.approx(2.8, abs=0.03)


@pytest.mark.parametrize("name", ["qac", "advantage-ac", "td-ac", "ac-lambda", "natural-ac"])
def test_online_learners_compile_to_one_kernel(name):
    assert program_for(pg.algorithm(name), pg.make("CartPole-v1"), Logging()).is_small


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("td-ac", {"critic_view": "least-squares"}, "Linear"),
        ("td-ac", {"ridge": 0.1}, "least-squares"),
        ("lstd-ac", {"critic_learning_rate": 2.0}, "between 0 and 1"),
        ("forward-ac", {"num_steps": 5}, "whole episodes"),
        ("trpo", {"num_minibatches": 7}, "does not divide"),
        ("reinforce", {"baseline": abs, "normalize_rewards": True}, "units"),
    ],
)
def test_settings_that_do_not_fit_together_are_refused(name, fields, message):
    with pytest.raises(pg.InputError, match=message):
        pg.algorithm(name, **fields)

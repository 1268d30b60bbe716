"""Exact gradients and score functions, against finite differences and plain formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gradient_toys import KEY, flat, linear, random_mdp, shaken
from scipy import integrate, special

import pgjax as pg
from pgjax import exact
from pgjax.envs.finite import FiniteMDP
from pgjax.envs.problems.kakade import stay_features
from pgjax.exact import gradients
from pgjax.networks.heads import ActionValueNetwork, PolicyNetwork
from pgjax.ops import scores

GAMMA = 0.8
FEATURES = np.random.default_rng(0).normal(size=(5, 3, 4))
THETA = np.random.default_rng(1).normal(size=4)
every_objective = pytest.mark.parametrize("objective", gradients.OBJECTIVES)


def softmax_policy(theta, obs):
    return pg.Categorical(jnp.asarray(FEATURES)[obs] @ theta)


def by_definition(mdp, theta, objective):
    """J from the sparse solvers, which share no code with the gradients."""
    probs = special.softmax(FEATURES @ theta, -1)
    if objective == "start_value":
        return exact.expected_return(mdp, probs, GAMMA)
    if objective == "average_reward":
        return exact.evaluate_average(mdp, probs).gain
    return exact.stationary(mdp, probs) @ exact.evaluate(mdp, probs, GAMMA)


@every_objective
@pytest.mark.parametrize("seed", range(3))
def test_gradients_match_finite_differences(objective, seed):
    episodic = seed == 0 and objective != "average_value"
    mdp = random_mdp(seed) if episodic else pg.make("garnet", states=5, actions=3, seed=seed)
    value = by_definition(mdp, THETA, objective)
    sides = [
        [by_definition(mdp, THETA + h * e, objective) for h in (1e-5, -1e-5)] for e in np.eye(4)
    ]
    expected = np.subtract(*np.transpose(sides)) / 2e-5
    args = mdp, softmax_policy, THETA, GAMMA, objective
    with jax.enable_x64():
        assert gradients.policy_objective(*args) == pytest.approx(value, rel=1e-10)
        np.testing.assert_allclose(gradients.policy_gradient(*args), expected, atol=1e-8)
    np.testing.assert_allclose(gradients.policy_gradient(*args), expected, atol=1e-5)


def test_a_network_with_entropy_matches_autodiff_of_the_objective():
    mdp, algo = random_mdp(0), pg.Reinforce(network=pg.MLP((3,)))
    state = shaken(algo, mdp)

    @jax.jit
    def both(state):
        def value(params):
            moved = state.replace(params=params)
            return gradients.policy_objective(mdp, algo.policy, moved, GAMMA, entropy_coef=0.3)

        found = gradients.policy_gradient(mdp, algo.policy, state, GAMMA, entropy_coef=0.3)
        return found, jax.grad(value)(state.params)["actor"]

    found, expected = both(state)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    np.testing.assert_allclose(flat(found), flat(expected), atol=1e-5)


@every_objective
def test_the_compatible_critic_gives_the_exact_and_the_natural_gradient(objective):
    mdp = pg.make("garnet", states=5, actions=3)
    args = mdp, softmax_policy, THETA, GAMMA, objective
    probs = special.softmax(FEATURES @ THETA, -1)
    psi = FEATURES - np.einsum("sa,sad->sd", probs, FEATURES)[:, None]
    if objective == "start_value":
        visits, q = exact.occupancy(mdp, probs, GAMMA), exact.action_values(mdp, probs, GAMMA)
    else:
        visits = exact.stationary(mdp, probs) / (1 - GAMMA * (objective == "average_value"))
        q = exact.evaluate_average(mdp, probs).q_values
    root = np.sqrt(visits[:, None] * probs)

    def fitted(features):
        return np.linalg.lstsq((root[..., None] * features).reshape(15, 4), (root * q).ravel())[0]

    gradient = gradients.policy_gradient(*args)
    fisher = np.einsum("sa,sai,saj->ij", root**2, psi, psi)
    omega = gradients.compatible_weights(*args)
    np.testing.assert_allclose(gradients.fisher_matrix(*args), fisher, atol=1e-5)
    np.testing.assert_allclose(omega, fitted(psi), atol=1e-4)
    np.testing.assert_allclose(omega, np.linalg.solve(fisher, gradient), atol=1e-4)
    damped = np.linalg.solve(fisher + 0.5 * np.eye(4), gradient)
    np.testing.assert_allclose(gradients.natural_gradient(*args, damping=0.5), damped, atol=1e-4)

    compatible = gradients.policy_gradient(*args, q_values=psi @ np.asarray(omega))
    np.testing.assert_allclose(compatible, gradient, atol=1e-5)
    other = np.random.default_rng(2).normal(size=FEATURES.shape)
    arbitrary = gradients.policy_gradient(*args, q_values=other @ fitted(other))
    assert np.linalg.norm(arbitrary - gradient) > 0.3 * np.linalg.norm(gradient)


def test_rescaling_parameters_changes_the_gradient_but_not_the_natural_one():
    mdp, scale = pg.make("garnet", states=5, actions=3), np.array([0.1, 1, 5, 20])

    def steps(function):
        """The step in θ, taken directly and taken through the parameters θ / scale."""
        rescaled = function(
            mdp, lambda x, obs: softmax_policy(scale * x, obs), THETA / scale, GAMMA
        )
        return function(mdp, softmax_policy, THETA, GAMMA), scale * rescaled

    np.testing.assert_allclose(*steps(gradients.natural_gradient), atol=1e-4)
    assert not np.allclose(*steps(gradients.policy_gradient), atol=1)


def test_exact_npg_on_a_table_is_the_multiplicative_update():
    mdp, algo = random_mdp(1), pg.algorithm("exact-npg", gamma=GAMMA, learning_rate=0.7)
    state = shaken(algo, mdp)
    before = np.asarray(algo.policy(state, mdp.observations).probs, float)
    state, metrics = algo.step(state, mdp)
    expected = special.softmax(np.log(before) + 0.7 * exact.action_values(mdp, before, GAMMA), -1)
    np.testing.assert_allclose(algo.policy(state, np.arange(4)).probs, expected[:4], atol=1e-5)
    assert metrics["objective"] == pytest.approx(exact.expected_return(mdp, before, GAMMA), 1e-5)


@pytest.mark.parametrize(("name", "steps"), [("exact-pg", 20_000), ("exact-npg", 300)])
def test_exact_ascent_reaches_the_optimum(name, steps):
    mdp = pg.make("garnet", states=6, actions=3)
    algo = pg.algorithm(name, gamma=GAMMA, learning_rate=1.0)
    state, log = pg.train(algo, mdp, KEY, steps, evaluations=0)
    reached = exact.expected_return(mdp, algo.policy(state, mdp.observations).probs, GAMMA)
    assert reached == pytest.approx(mdp.start @ exact.solve(mdp, GAMMA).values, abs=2e-3)
    assert np.all(np.diff(log["objective"]) > -1e-5)


@pytest.mark.parametrize(
    ("method", "gamma", "best"),
    [("CG", 1.0, 2 - 2**0.5), ("BFGS", 0.5, 0.630780), ("L-BFGS-B", 0.9, 0.596634)],
)
def test_scipy_finds_the_corridors_optimum(method, gamma, best):
    def policy(theta, obs):
        return jnp.broadcast_to(jax.nn.softmax(theta), (len(obs), 2))

    mdp = pg.make("short-corridor")
    with jax.enable_x64():
        found = gradients.maximize(mdp, policy, np.array([1.47, -1.47]), gamma, method=method)
    assert special.softmax(np.asarray(found.params))[1] == pytest.approx(best, abs=2e-4)
    if gamma == 1:
        assert found.value == pytest.approx(-6 - 4 * 2**0.5)


def test_on_kakades_problem_only_the_natural_gradient_leaves_the_plateau():
    mdp, first = pg.make("kakade-two-state"), special.logit([0.8, 0.1])
    network = pg.Linear(action_features=stay_features, policy_weights=first)
    fields = {"network": network, "objective": "average_reward", "learning_rate": 0.01}
    plain, natural = pg.algorithm("exact-pg", **fields), pg.algorithm("exact-npg", **fields)
    assert plain.step(plain.init(KEY, mdp), mdp)[1]["objective"] == pytest.approx(0.690909, 1e-5)
    _, log = pg.train(plain, mdp, KEY, 20_000, evaluations=0)
    assert log["objective"][-1] == pytest.approx(1, abs=0.02)
    state, gains = natural.init(KEY, mdp), []
    for _ in range(260):
        state, metrics = natural.replace(damping=1e-3).step(state, mdp)
        gains.append(metrics["objective"])
    assert 0.01 * np.argmax(np.array(gains) > 1.9) == pytest.approx(2.40, abs=0.03)


def test_objectives_that_do_not_exist_are_refused():
    endless = pg.make("garnet", states=5, actions=3)
    apart = FiniteMDP(np.repeat(np.eye(5)[:, None], 3, 1), np.ones((5, 3)))
    for mdp, gamma, objective, message in (
        (endless, 1.0, "start_value", "must end"),
        (endless, 1.0, "average_value", "below 1"),
        (apart, 0.9, "average_reward", "recurrent class"),
        (pg.make("CartPole-v1"), 0.9, "start_value", "FiniteMDP"),
    ):
        with pytest.raises(pg.InputError, match=message):
            gradients.policy_gradient(mdp, softmax_policy, THETA, gamma, objective)
        with pytest.raises(pg.InputError, match=message):
            pg.algorithm("exact-pg", gamma=gamma, objective=objective).init(KEY, mdp)
    with pytest.raises(pg.InputError, match="the policy at state 0"):
        gradients.policy_gradient(endless, lambda x, obs: x[0] + jnp.ones((5, 3)), THETA, 0.9)


def state_action_features(obs, action):
    return jnp.asarray(FEATURES)[obs, action]


def test_the_softmax_score_equals_autodiff():
    network = pg.Linear(action_features=state_action_features, policy_weights=THETA)
    algo, (obs, action) = pg.Reinforce(network=network), np.indices((5, 3))
    state = algo.init(KEY, random_mdp(0))
    expected = special.softmax(FEATURES @ THETA, -1)
    np.testing.assert_allclose(algo.policy(state, np.arange(5)).probs, expected, atol=1e-6)
    found = scores.score(algo.policy, state, obs, action)["head"]["kernel"]
    np.testing.assert_allclose(scores.softmax_score(THETA, FEATURES[obs], action), found, atol=1e-6)


@pytest.mark.parametrize("std", ["fixed", "learned", "state"])
def test_the_gaussian_score_equals_autodiff(std):
    spec = pg.Spec(pg.Box((4,)), pg.Box((1,)), 10)
    network, obs = PolicyNetwork(pg.Linear(bias=False), spec, std, 0.6), FEATURES[:, 0]
    params = jax.tree.map(lambda x: x + 0.2, network.init(KEY))
    action, mean = FEATURES[:, 1, 0], 0.2 * obs.sum(-1)
    deviation = 0.6 * np.exp({"fixed": 0, "learned": 0.2, "state": mean}[std])
    of_mean, of_std = scores.gaussian_score(mean, deviation, obs, action)
    found = scores.score(network, params, obs, action[:, None])
    np.testing.assert_allclose(found["head"]["kernel"][..., 0], of_mean, 1e-4)
    if std == "state":
        np.testing.assert_allclose(found["head"]["kernel"][..., 1], of_std, 1e-4)
    if std == "learned":
        constant = scores.gaussian_score(mean, deviation, np.ones((5, 1)), action)[1]
        np.testing.assert_allclose(found["log_std"], constant, 1e-4)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_fisher_products_equal_the_mean_outer_product_of_scores(name):
    env, algo = pg.make(name), pg.Reinforce(network=pg.MLP((3,)), std="state")
    state, rng = shaken(algo, env, scale=0.4), np.random.default_rng(0)
    obs, weight = rng.normal(size=(6, *env.spec.observation.shape)), rng.random(6)
    policy = algo.policy(state, obs)
    if name == "CartPole-v1":
        actions, chances = np.indices((6, 2))[1], np.asarray(policy.probs)
    else:
        nodes, chances = np.polynomial.hermite_e.hermegauss(5)
        actions, chances = (policy.mean + policy.std * nodes)[..., None], chances / chances.sum()
    repeated = np.repeat(obs[:, None], actions.shape[1], 1)
    psi = jax.jit(lambda: scores.score(algo.policy, state, repeated, actions))()
    psi = np.concatenate([x.reshape(*actions.shape[:2], -1) for x in jax.tree.leaves(psi)], -1)
    fisher = np.einsum("sa,sai,saj->ij", weight[:, None] * chances, psi, psi) / 6
    vector = shaken(algo, env, seed=1).params["actor"]
    found = jax.jit(lambda x: scores.fisher_product(algo.policy, state, obs, weight)(x))(vector)
    np.testing.assert_allclose(flat(found), fisher @ flat(vector), 1e-3, 1e-4)


def test_the_mean_of_a_continuous_q_matches_integration():
    spec = pg.Spec(pg.Box((2,)), pg.Box((1,), 1.0, 5.0), 10)
    network, obs = ActionValueNetwork(pg.Linear(), spec), np.float32([0.3, -1])
    params = {"torso": {}, "head": {"kernel": FEATURES[:3, :, 0]}}
    policy, grid = pg.Gaussian(jnp.array([2.0]), jnp.array([-0.3])), np.linspace(-4, 8, 400)
    values = network(params, np.tile(obs, (400, 1)), grid[:, None])
    expected = integrate.simpson(values * np.exp(policy.log_prob(grid[:, None])), x=grid)
    assert network.expected(params, obs, policy) == pytest.approx(expected, 1e-4)


def test_linear_policies_refuse_what_does_not_fit():
    for network, env, message in (
        (pg.Linear(action_features=stay_features), "Pendulum-v1", "discrete actions"),
        (pg.Linear(policy_weights=[1, 2]), "CartPole-v1", "2 values"),
    ):
        with pytest.raises(pg.InputError, match=message):
            linear("reinforce").replace(network=network).init(KEY, pg.make(env))

"""Distributions of the return: the oracle, the heads' losses, and what the learners arrive at."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from scipy import stats
from toys import Toy

import pgjax as pg
from pgjax import ops

KEY, RNG = jax.random.key(0), np.random.default_rng(0)


def forks(noise=None):
    """Two decisions and then the end. At γ = ½ every return is a multiple of ½."""
    moves, rewards = np.zeros((5, 2, 5)), np.zeros((5, 2, 5))
    moves[0, 0, 1:3], moves[0, 1, 1:3] = (0.5, 0.5), (0.2, 0.8)
    moves[1:3, :, 3:] = [[(0.3, 0.7), (0.9, 0.1)], [(0.6, 0.4), (0.5, 0.5)]]
    moves[3:, :, 3] = 1
    rewards[0, :, 1:3], rewards[1, :, 3:], rewards[2, :, 3:] = (-1, 1), (0, 4), [(-2, 2), (1, 3)]
    return (
        pg.FiniteMDP(moves, rewards, np.eye(5)[0], [0, 0, 0, 1, 1], reward_noise=noise),
        moves,
        rewards,
    )


def test_the_oracle_equals_the_list_of_all_episodes():
    (mdp, moves, rewards), policy = forks(), RNG.dirichlet((1, 1), 5)
    expected = np.zeros((2, 17))
    for a, s, b, end in itertools.product(range(2), (1, 2), range(2), (3, 4)):
        total = rewards[0, a, s] + 0.5 * rewards[s, b, end]
        expected[a, round(2 * total) + 8] += moves[0, a, s] * policy[s, b] * moves[s, b, end]
    found = pg.exact.return_distribution(mdp, policy, 0.5, -4, 4, 17)
    np.testing.assert_allclose(found.probs[0], expected, atol=1e-12)
    assert found.quantiles([0.25, 0.5, 0.75])[2, 1].tolist() == [1, 1, 3]

    def variance(z):
        return z.probs[0] @ z.support**2 - z.mean[0] ** 2

    noisy = pg.exact.return_distribution(forks(0.4)[0], policy, 0.5)
    np.testing.assert_allclose(variance(noisy), variance(found) + 0.16 * 1.25, atol=1e-3)


def test_the_oracles_mean_is_the_action_value_where_episodes_never_end():
    mdp, policy = pg.make("garnet", states=6, actions=2), RNG.dirichlet((1, 1), 6)
    found = pg.exact.return_distribution(mdp, policy, 0.8, atoms=101)
    np.testing.assert_allclose(found.mean, pg.exact.action_values(mdp, policy, 0.8), atol=1e-6)
    with pytest.raises(pg.InputError, match="give low and high"):
        pg.exact.return_distribution(mdp, policy, 1.0)


@pytest.mark.parametrize(
    "head", [pg.CategoricalHead(-2, 3, 11), pg.QuantileHead(7, 1.0), pg.QuantileHead(7, 0.0)]
)
@pytest.mark.parametrize("double", [False, True])
def test_a_gradient_step_is_that_of_rlaxs_loss(head, double):
    env, shape = forks()[0], (5, 2 * head.size)
    algo = pg.DQN(head=head, double=double, network=pg.Linear(), optimizer="sgd", learning_rate=1.0)
    algo = algo.replace(gamma=0.9, epsilon=1.0, num_steps=4, batch_size=32)
    state, batch = algo.collect(algo.init(KEY, env), env)
    online, slow = (
        {"torso": {}, "head": {"kernel": 2 * RNG.normal(size=shape).astype("f4")}} for _ in "ab"
    )
    state = state.replace(params=online, target_params=slow, replay=state.replay.add_steps(batch))
    keys = jax.random.split(KEY)
    new, metrics = jax.jit(type(algo).gradient_step)(algo, state, keys)

    def loss(kernel, step):
        tables = (
            jnp.reshape(x, (5, 2, -1))
            for x in (kernel, online["head"]["kernel"], slow["head"]["kernel"])
        )
        now, chooser, later = (
            jnp.asarray(x)[s]
            for x, s in zip(tables, (step.obs, step.next_obs, step.next_obs), strict=True)
        )
        chooser, paid = chooser if double else later, (step.reward, 0.9 * ~step.terminated)
        if isinstance(head, pg.QuantileHead):
            fractions = (jnp.arange(7) + 0.5) / 7
            return rlax.quantile_q_learning(
                now.T, fractions, step.action, *paid, chooser.T, later.T, head.kappa
            )
        atoms = jnp.linspace(-2, 3, 11)
        values = jax.nn.softmax(chooser) @ atoms
        return rlax.categorical_double_q_learning(
            atoms, now, step.action, *paid, atoms, later, values
        )

    rows = state.replay.sample(keys[0], 32).rows
    mean = jax.jit(jax.value_and_grad(lambda x: jax.vmap(loss, (None, 0))(x, rows).mean()))
    value, slope = mean(online["head"]["kernel"])
    np.testing.assert_allclose(metrics["value_loss"], value, 1e-5)
    np.testing.assert_allclose(
        online["head"]["kernel"] - new.params["head"]["kernel"], slope, atol=1e-5
    )


def test_an_implicit_heads_loss_is_rlaxs_at_the_fractions_that_it_drew():
    network = pg.networks.QNetwork(pg.MLP((8,)), pg.make(Toy()).spec, head=pg.ImplicitHead())
    estimate = network.estimate(network.init(KEY), jnp.ones(1), KEY).at(jnp.int32(1))
    target = RNG.normal(size=5).astype("f4")
    expected = rlax.quantile_regression_loss(estimate.outputs, estimate.fractions, target, 1.0)
    np.testing.assert_allclose(estimate.loss(ops.Returns.alike(target)), expected, 1e-5)
    assert np.floor(8 * estimate.fractions).tolist() == list(range(8))


def test_hl_gauss_is_a_truncated_gaussians_mass_in_each_bin():
    edges = np.linspace(-1.25, 2.25, 8)
    for target in -1.0, 0.3, 1.9:
        expected = np.diff(stats.norm.cdf(edges, target, 0.75 * 0.5))
        found = ops.hl_gauss(jnp.float32(target), -1.0, 2.0, 7, 0.75)
        np.testing.assert_allclose(found, expected / expected.sum(), atol=1e-6)
    assert ops.hl_gauss(jnp.float32(1e6), -1.0, 2.0, 7, 0.75).argmax() == 6


def test_dropping_the_top_equals_a_sort_also_among_ties():
    values = RNG.integers(4, size=(50, 9)).astype("f4")
    kept = ops.Returns.alike(values).without_top(4)
    np.testing.assert_allclose(kept.mean, np.sort(values)[:, :5].mean(1), 1e-6)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("c51", {"head": pg.CategoricalHead(-4, 4, 17)}),
        ("qr-dqn", {"head": pg.QuantileHead(100, kappa=0)}),
        ("iqn", {"head": pg.ImplicitHead(100, kappa=0, samples=16, hidden=32)}),
        ("dqn", {}),
    ],
)
@pytest.mark.exhaustive
def test_a_distributional_learner_arrives_at_the_exact_distribution(name, fields):
    """Within a Wasserstein distance of 0.15. DQN, which knows the mean alone, is the control."""
    mdp, rate = forks()[0], pg.LinearSchedule(1e-2, 0, 64_000)
    algo = pg.algorithm(name, network=pg.MLP((32,), "relu"), gamma=0.5, epsilon=1.0, **fields)
    algo = algo.replace(learning_rate=rate, num_envs=16, buffer_size=64_000)
    state = pg.train(algo, mdp, KEY, 64_000, evaluations=0)[0]
    exact = pg.exact.return_distribution(mdp, pg.exact.solve(mdp, 0.5).policy, 0.5, -4, 4, 17)
    learned = algo.return_distribution(state, np.arange(3))
    distances = [
        stats.wasserstein_distance(
            learned.values[at], exact.support, learned.probs[at], exact.probs[at]
        )
        for at in np.ndindex(3, 2)
    ]
    np.testing.assert_allclose(learned.mean, exact.mean[:3], atol=0.15)
    assert max(distances) < 0.15 if fields else min(distances) > 0.5


def test_a_support_that_the_returns_overflow_is_named(recwarn):
    """Each step pays 1 for ever, so at γ = 0.9 the return is 10."""
    algo = pg.C51(network=pg.Linear(), head=pg.CategoricalHead(0, 10, 11), gamma=0.9)
    algo = algo.replace(learning_rate=0.1, learning_starts=8, target_update_period=8, batch_size=8)
    env = pg.make(Toy())
    pg.train(algo, env, KEY, 1000, evaluations=0)
    assert not [x for x in recwarn if "overflow" in str(x.message)]
    with pytest.warns(UserWarning, match="overflow the categorical head's support"):
        pg.train(algo.replace(**{"head.high": 5.0}), env, KEY, 1000, evaluations=0)
    with pytest.warns(UserWarning, match="head.high=5 on Toy: .* overflow") as caught:
        pg.sweep(algo, env, 1000, 1, {"head.high": [5.0, 10.0]}, evaluations=0, progress=False)
    assert sum("overflow" in str(x.message) for x in caught) == 1


def test_a_rare_large_reward_overflows_too():
    lottery = pg.FiniteMDP([[[0, 0.98, 0.02]]] * 3, [[[0, 10, 1000]]] * 3, [1, 0, 0], [0, 1, 1])
    algo = pg.C51(network=pg.Linear(), head=pg.CategoricalHead(atoms=5), learning_starts=8)
    with pytest.warns(UserWarning, match="overflow"):
        log = pg.train(algo, lottery, KEY, 4000, evaluations=0)[1]
    assert log["support_overflow"][-1] < 0.05
    with pytest.raises(pg.InputError, match="overflow the support from 0 to 100"):
        pg.exact.return_distribution(lottery, [0, 0, 0], 1.0, 0, 100)


def test_hl_gauss_keeps_the_mean_at_the_ends_of_its_support():
    head, targets = pg.HLGaussHead(0, 10, 11), jnp.array([0.0, 0.4, 5.0, 10.0])
    logits = jnp.log(head.target_probs(ops.Returns.alike(targets[:, None])))
    np.testing.assert_allclose(head.returns(logits).mean, targets, atol=2e-3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pg.CategoricalHead(1, 1), "low < high"),
        (lambda: pg.Rainbow(noise_process="sticky"), "needs an epsilon"),
        (lambda: pg.DQN(reset_period=8), "over an iteration's 8 steps"),
        (lambda: pg.C51(loss="huber"), "for a scalar head"),
        (lambda: pg.DQN(head="quantil"), "did you mean 'quantile'"),
        (lambda: pg.DQN(priorities=0.6), r"must be Prioritized\(...\)"),
        (lambda: pg.Critics(dropped=2), "needs a head of quantiles"),
        (lambda: pg.TQC().replace(**{"critics.dropped": 25}), "would leave none"),
        (lambda: pg.Critics(2, subset=3), "there are 2 critics"),
        (lambda: pg.DroQ(critic_network=None).init(KEY, pg.make("Pendulum-v1")), "with dropout"),
    ],
)
def test_parts_that_do_not_go_together_are_refused(build, message):
    with pytest.raises(pg.InputError, match=message):
        build()


def test_fine_tuning_refuses_a_head_that_would_misread_the_outputs(tmp_path):
    algo, env, path = (
        pg.C51(network=pg.Linear(), head=pg.CategoricalHead(0, 4, 5)),
        forks()[0],
        tmp_path / "a.npz",
    )
    pg.save_agent(path, algo, algo.init(KEY, env), env)
    assert pg.sweep(algo, env, 8, 1, start=path, dry_run=True).runs == 1
    for other in pg.CategoricalHead(-40, 40, 5), pg.QuantileHead(5):
        with pytest.raises(pg.InputError, match=r"head CategoricalHead\(low=0.0, high=4.0\)"):
            pg.sweep(algo.replace(head=other), env, 8, 1, start=path)

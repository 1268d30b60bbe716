"""The exact solvers, against published values, dense algebra, enumeration and Gymnasium."""

import itertools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

import pgjax as pg
from pgjax import exact
from pgjax.envs.gridworld import gridworld

UP, RIGHT, DOWN, LEFT = range(4)


def random_mdp(seed, states=5, actions=2, ends=True):
    """Sparse enough to have periodic chains and several recurrent classes."""
    rng = np.random.default_rng(seed)
    transitions = np.zeros((states, actions, states))
    for pair in np.ndindex(states, actions):
        np.add.at(transitions[pair], rng.integers(states, size=rng.integers(1, 3)), 1)
    transitions /= transitions.sum(-1, keepdims=True)
    terminal = (np.arange(states) == states - 1) & ends
    start = rng.dirichlet(np.ones(states))
    mdp = pg.FiniteMDP(transitions, rng.normal(size=(states, actions)), start, terminal)
    return mdp, rng.dirichlet(np.ones(actions), states)


def chain_of(mdp, probs):
    moves = np.einsum("sa,sat->st", probs, mdp.transitions)
    return moves * ~mdp.terminal, (probs * mdp.rewards).sum(1), moves @ mdp.terminal


def every_policy(mdp):
    choices = itertools.product(range(mdp.num_actions), repeat=mdp.num_states)
    return [np.eye(mdp.num_actions)[list(actions)] for actions in choices]


def long_run(mdp, probs):
    """The limiting matrix and the differential values, from the lazy chain's powers."""
    moves, rewards, endings = chain_of(mdp, probs)
    moves, identity = moves + np.outer(endings, mdp.start), np.eye(len(moves))
    limit = np.linalg.matrix_power((moves + identity) / 2, 2**14)
    return limit, rewards, np.linalg.solve(identity - moves + limit, rewards - limit @ rewards)


@pytest.mark.parametrize("method", [exact.solve, exact.value_iteration])
def test_the_four_by_three_utilities(method):
    world = pg.make("four-by-three")
    best = method(world, 1.0)
    published = [
        [0.811558, 0.867808, 0.917808, 1],
        [0.761558, 0, 0.660274, -1],
        [0.705308, 0.655308, 0.611416, 0.387925],
    ]
    np.testing.assert_allclose(world.layout.cells(best.values), published, 0, 1e-6)
    np.testing.assert_allclose(best.q_values[8], [0.705308, 0.630933, 0.660308, 0.670933], 0, 1e-6)
    np.testing.assert_allclose(method(world, 0.9).values[[8, 2]], [0.296467, 0.795362], 0, 1e-6)
    assert best.converged and best.values.dtype == np.float64 and not jax.config.jax_enable_x64


def test_the_four_by_three_policy_changes_at_the_eight_thresholds():
    thresholds = [-1.649707, -1.564259, -0.731138, -0.452624]
    thresholds += [-0.084989, -0.044833, -0.027357, -0.022145]
    policies = ["→→→→↑", "↑→→→↑", "↑→→↑↑", "↑↑→↑↑", "↑↑→↑←", "↑↑←↑←", "↑↑←←←", "←↑←←←", "←↑←←↓"]
    for threshold, pair in zip(thresholds, itertools.pairwise(policies), strict=True):
        for shift, expected in zip((-1e-6, 1e-6), pair, strict=True):
            policy = exact.solve(pg.make("four-by-three", step_reward=threshold + shift), 1).policy
            drawn = "".join("↑→↓←"[action] for action in policy[[0, 1, 2, 4, 6, 8, 9, 10, 11]])
            assert drawn == "→→→↑" + expected


@pytest.mark.parametrize(
    ("name", "options", "episodes"),
    [
        ("FrozenLake-v1", {}, 2000),
        ("FrozenLake8x8-v1", {}, 500),
        ("CliffWalking-v1", {}, 2),
        ("CliffWalking-v1", {"is_slippery": True}, 500),
        (next(name for name in gymnasium.registry if name.startswith("Taxi")), {}, 2000),
    ],
)
def test_a_solution_earns_its_predicted_return_in_gymnasium(name, options, episodes):
    env = gymnasium.make(name, **options)
    mdp = pg.FiniteMDP.from_gymnasium(env)
    assert mdp.num_states == env.observation_space.n
    policy, returns = exact.solve(mdp, 0.99).policy, np.zeros(episodes)
    env.reset(seed=0)
    for episode in range(episodes):
        (obs, _), ends = env.reset(), ()
        while not any(ends):
            obs, reward, *ends, _ = env.step(int(policy[obs]))
            returns[episode] += reward
    predicted = exact.expected_return(mdp, policy, 1.0, horizon=mdp.max_steps)
    error = returns.std() / episodes**0.5
    print(f"{name} {options}: {predicted:.4f} predicted, {returns.mean():.4f} ± {error:.4f}")
    assert abs(returns.mean() - predicted) <= 3.5 * error + 1e-9


@pytest.mark.parametrize("seed", range(8))
def test_discounted_answers_match_dense_algebra(seed):
    mdp, probs = random_mdp(seed)
    moves, rewards, _ = chain_of(mdp, probs)
    inverse = np.linalg.inv(np.eye(5) - 0.9 * moves)
    values = exact.evaluate(mdp, probs, 0.9)
    np.testing.assert_allclose(values, inverse @ rewards, atol=1e-12)
    visits = exact.occupancy(mdp, probs, 0.9)
    np.testing.assert_allclose(visits, mdp.start @ inverse * ~mdp.terminal, atol=1e-12)
    q_values = mdp.rewards + 0.9 * mdp.transitions @ values
    np.testing.assert_allclose(exact.action_values(mdp, probs, 0.9), q_values, atol=1e-12)
    three = rewards + moves @ rewards + moves @ moves @ rewards
    np.testing.assert_allclose(exact.evaluate(mdp, probs, 1.0, horizon=3), three, atol=1e-12)

    chains = [chain_of(mdp, policy) for policy in every_policy(mdp)]
    best = np.max([np.linalg.solve(np.eye(5) - 0.9 * p, r) for p, r, _ in chains], 0)
    for method in (exact.policy_iteration, exact.value_iteration):
        found = method(mdp, 0.9)
        np.testing.assert_allclose(found.values, best, atol=1e-9)
        np.testing.assert_allclose(exact.evaluate(mdp, found.policy, 0.9), best, atol=1e-9)


@pytest.mark.parametrize("seed", range(16))
def test_the_long_run_matches_matrix_powers(seed):
    mdp, mixed = random_mdp(seed, ends=seed % 4 == 0)
    policies = every_policy(mdp)
    for probs in (mixed, policies[0], policies[seed + 9]):
        limit, rewards, values = long_run(mdp, probs)
        np.testing.assert_allclose(exact.stationary(mdp, probs), mdp.start @ limit, atol=1e-9)
        found = exact.evaluate_average(mdp, probs)
        assert found.gain == pytest.approx(mdp.start @ limit @ rewards, abs=1e-9)
        np.testing.assert_allclose(found.values, values, atol=1e-8)
        np.testing.assert_allclose((probs * found.q_values).sum(1), values, atol=1e-8)
    best = max(mdp.start @ np.matmul(*long_run(mdp, probs)[:2]) for probs in policies)
    assert exact.solve_average(mdp).gain == pytest.approx(best, abs=1e-9)


def test_the_named_problems_have_their_known_values():
    queue = pg.make("access-control")
    best = exact.solve_average(queue)
    assert best.gain == pytest.approx(2.747642, abs=1e-6)
    accepted = best.policy.reshape(11, 4)[1:]
    assert accepted.sum(0).tolist() == [0, 7, 10, 10] and accepted[3:, 1].all()
    assert exact.evaluate_average(queue, np.ones(44)).gain == pytest.approx(2.181413, abs=1e-6)

    cliff = pg.make("cliff-walking")
    best = exact.solve(cliff, 1.0)
    assert best.values[36] == pytest.approx(-13)
    exploring = pg.EpsilonGreedy(best.q_values, 0.1).probs
    assert exact.expected_return(cliff, exploring, 1) == pytest.approx(-50.8, 1e-3)
    assert exact.solve(pg.make("dyna-maze"), 0.5).values[18] == pytest.approx(0.5**13)
    walks = {"random-walk": np.arange(1, 6) / 6, "random-walk-19": np.arange(-9, 10) / 10}
    for name, values in walks.items():
        np.testing.assert_allclose(exact.solve(pg.make(name), 1).values[1:-1], values, atol=1e-12)


def test_the_soft_optimum_maximises_return_plus_entropy():
    mdp, _ = random_mdp(1)

    def objective(logits):
        probs = special.softmax(logits.reshape(5, 2), -1)
        moves, rewards, _ = chain_of(mdp, probs)
        rewards = rewards + 0.5 * special.entr(probs).sum(1) * ~mdp.terminal
        return -mdp.start @ np.linalg.solve(np.eye(5) - 0.8 * moves, rewards)

    soft, found = exact.soft_value_iteration(mdp, 0.8, 0.5), optimize.minimize(objective, [0] * 10)
    assert mdp.start @ soft.values == pytest.approx(-found.fun, abs=1e-5)
    assert objective(np.log(soft.probs)) == pytest.approx(-mdp.start @ soft.values, abs=1e-9)
    cold = exact.soft_value_iteration(mdp, 0.8, 1e-9)
    np.testing.assert_allclose(cold.values, exact.solve(mdp, 0.8).values, atol=1e-7)


def test_a_large_random_mdp_satisfies_its_bellman_equation():
    mdp = pg.make("garnet", states=3000, branching=3)
    values = exact.solve(mdp, 0.99).values
    backup = (mdp.probabilities * (mdp.payoffs + 0.99 * values[mdp.successors])).sum(-1).max(-1)
    np.testing.assert_allclose(values, backup, 0, 1e-9)


@pytest.mark.parametrize("method", [exact.solve, exact.value_iteration])
def test_without_discount_the_policy_ends_though_waiting_is_free(method):
    maze = pg.make("dyna-maze")
    assert exact.expected_return(maze, method(maze, 1.0).policy, 1.0) == pytest.approx(1)


def test_endless_problems_are_refused_by_state():
    corridor = gridworld("S..G", step_reward=-1)
    with pytest.raises(pg.InputError, match="from state 0 it never"):
        exact.evaluate(corridor, [RIGHT, LEFT, RIGHT, UP], 1.0)
    with pytest.raises(pg.InputError, match="from state 3 no policy"):
        exact.value_iteration(gridworld("SG#."), 1.0)
    with pytest.raises(pg.InputError, match=r"unbounded: from state \d+, action \d"):
        exact.solve(pg.make("four-by-three", step_reward=0.1), 1.0)


def test_bad_arguments_are_refused():
    mdp, probs = random_mdp(0)
    for arguments, message in (
        ((mdp, probs.T, 0.9), "policy has shape"),
        ((mdp, probs * [[1], [1], [2], [1], [1]], 0.9), "state 2 sums to 2"),
        ((mdp, [0, 2, 0, 0, 0], 0.9), "state 1 is 2"),
        ((mdp, probs, 1.1), "gamma"),
        ((mdp, probs, np.array([0.5, 0.9])), "one number"),
        ((pg.make("blocking-maze"), probs, 0.9), "blocking-maze is not one"),
    ):
        with pytest.raises(pg.InputError, match=message):
            exact.evaluate(*arguments)


def test_an_unfinished_solver_says_so():
    mdp = pg.make("garnet")
    for solve in (
        lambda: exact.value_iteration(mdp, 0.99, max_iterations=50),
        lambda: exact.policy_iteration(mdp, 0.99, max_iterations=1),
        lambda: exact.solve_average(mdp, max_iterations=1),
    ):
        with pytest.warns(RuntimeWarning, match="not converged"):
            assert not solve().converged


def test_answers_under_jit_and_vmap():
    rewards = [-0.04, -1.0, 0.1]
    found = jax.jit(jax.vmap(lambda r: exact.solve(pg.make("four-by-three", step_reward=r), 1.0)))(
        jnp.array(rewards)
    )
    assert found.converged.tolist() == [True, True, False] and np.isnan(found.values[2]).all()
    for values, reward in zip(found.values, rewards[:2], strict=False):
        plain = exact.solve(pg.make("four-by-three", step_reward=reward), 1.0)
        np.testing.assert_allclose(values, plain.values, atol=1e-5)

    def everything(transitions, rewards, start, probs, gamma):
        mdp = pg.FiniteMDP(transitions, rewards, start, np.arange(5) == 4)
        return (
            exact.evaluate(mdp, probs, gamma),
            exact.evaluate(mdp, probs, gamma, horizon=4),
            exact.occupancy(mdp, probs, gamma),
            exact.occupancy(mdp, probs, gamma, horizon=4, normalize=True),
            exact.soft_value_iteration(mdp, gamma).probs,
            exact.stationary(mdp, probs),
            exact.solve_average(mdp).gain,
            mdp.transitions,
        )

    cases = [(m.transitions, m.rewards, m.start, p, 0.9) for m, p in map(random_mdp, range(3))]
    batched = jax.jit(jax.vmap(everything))(*map(np.array, zip(*cases, strict=True)))
    for index, case in enumerate(cases):
        for traced, plain in zip(batched, everything(*case), strict=True):
            np.testing.assert_allclose(traced[index], plain, atol=2e-5)


def test_the_gradient_of_the_return_is_the_policy_gradient():
    mdp, probs = random_mdp(2)
    gradient = jax.grad(lambda x: exact.expected_return(mdp, jax.nn.softmax(x), 0.9))(np.log(probs))
    advantages = exact.action_values(mdp, probs, 0.9) - exact.evaluate(mdp, probs, 0.9)[:, None]
    expected = exact.occupancy(mdp, probs, 0.9)[:, None] * probs * advantages
    np.testing.assert_allclose(gradient, expected, atol=1e-5)


def test_metrics_without_discount():
    def scores(mdp, actions):
        algo = pg.QLearning(gamma=1.0)
        table = 1.0 * (np.array(actions)[:, None] == np.arange(mdp.num_actions))
        return exact.metrics(algo, algo.init(jax.random.key(0), mdp).replace(params=table), mdp)

    corridor = gridworld(".S.G", step_reward=-1, max_steps=30)
    assert scores(corridor, [RIGHT, LEFT, UP, UP])["exact_return"] == -30
    assert scores(corridor, [LEFT, RIGHT, RIGHT, UP])["policy_loss"] == pytest.approx(0)
    loss = scores(pg.make("access-control"), [1] * 44)["policy_loss"]
    assert loss == pytest.approx(2.747642 - 2.181413, abs=1e-5)


def with_a_sink(mdp, penalty):
    """One more action, which leads to one more state that pays `penalty` for ever."""
    states, _, width = mdp.successors.shape

    def grown(table, fill):
        return np.pad(table, ((0, 1), (0, 1), (0, 0)), constant_values=fill)

    payoffs = grown(mdp.payoffs, 0)
    payoffs[states] = penalty
    return pg.FiniteMDP(
        grown(mdp.probabilities, 1 / width),
        payoffs,
        np.append(mdp.start, 0),
        np.append(mdp.terminal, False),
        successors=grown(mdp.successors, states),
    )


SOLVERS = {
    "solve": lambda mdp, unit=1: exact.solve(mdp, 0.95),
    "value_iteration": lambda mdp, unit=1: exact.value_iteration(mdp, 0.95),
    "soft": lambda mdp, unit=1: exact.soft_value_iteration(mdp, 0.95, 0.1 * unit),
    "average": lambda mdp, unit=1: exact.solve_average(mdp),
}


@pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)
def test_an_avoidable_penalty_and_the_rewards_unit_change_nothing(solver):
    small = [random_mdp(seed, ends=seed % 2)[0] for seed in range(8)]
    for mdp in (*small, pg.make("garnet", states=1500)):
        plain = solver(mdp)
        for penalty in (-1e10, -1e30):
            found = solver(with_a_sink(mdp, penalty))
            assert found.converged
            np.testing.assert_allclose(found.values[:-1], plain.values, 1e-8, 1e-9)
            assert (found.policy[:-1] == plain.policy)[~mdp.terminal].all()
        tiny = solver(mdp.replace(rewards=1e-20 * mdp.payoffs, successors=mdp.successors), 1e-20)
        np.testing.assert_allclose(1e20 * tiny.values, plain.values, 1e-8, 1e-9)


def test_a_rare_huge_penalty_leaves_the_other_differential_values_exact():
    # State 0 is entered once in 1e12 steps and costs 1e12; states 1 and 2 alternate and pay 0, 4.
    moves = np.array([[0, 1, 0], [1e-12, 0, 1 - 1e-12], [0, 1, 0]])[:, None]
    found = exact.evaluate_average(pg.FiniteMDP(moves, [[-1e12], [0], [4]]), [0, 0, 0])
    assert found.gain == pytest.approx(1.5, abs=1e-9)
    assert found.values[2] - found.values[1] == pytest.approx(2.5, abs=1e-9)


def test_a_large_chain_that_mixes_well_is_never_factored(monkeypatch):
    monkeypatch.setattr("pgjax.exact.linear.System._factors", None)
    mdp = pg.make("garnet", states=20_000)
    best = exact.solve(mdp, 0.99)
    ahead = (mdp.probabilities * best.values[mdp.successors]).sum(-1)
    np.testing.assert_allclose((mdp.rewards + 0.99 * ahead).max(-1), best.values, 1e-11)
    assert exact.solve_average(mdp).gain == pytest.approx(0.01 * best.values.mean(), rel=0.01)


def test_a_large_maze_takes_few_iterations_and_keeps_its_tiny_values():
    rows = ["S" + "." * 79] + ["." * 80] * 78 + ["." * 79 + "G"]
    assert exact.solve(gridworld(rows), 0.5).values[0] == pytest.approx(0.5**157, rel=1e-12, abs=0)
    maze = gridworld(rows, slip=0.2, step_reward=-0.01)
    best = exact.solve(maze, 0.99)
    assert best.iterations <= 6
    np.testing.assert_allclose(best.values, exact.value_iteration(maze, 0.99).values, atol=1e-9)


def test_a_penalty_out_of_reach_leaves_the_exact_gradient_alone():
    moves = np.array([[[1, 0, 0], [0.7, 0.3, 0]], [[0.1, 0.9, 0]] * 2, [[1, 0, 0]] * 2])

    @jax.jit
    def gradient(penalty):
        mdp = pg.FiniteMDP(moves, jnp.array([[1, 0], [2, 3], [penalty] * 2]), [1, 0, 0])
        return exact.policy_gradient(mdp, lambda x, _: jax.nn.softmax(x), jnp.zeros((3, 2)), 0.9)

    np.testing.assert_allclose(gradient(-1e10), gradient(0.0), atol=1e-5)

"""Finite MDPs as environments: their tables, their maps, their names and their bad input."""

import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from toys import assert_identical

import pgjax as pg
from pgjax._cpu.keys import run_key
from pgjax.analysis.grids import plot_grid
from pgjax.core import text
from pgjax.core.memory import tree_bytes
from pgjax.envs.finite import Position
from pgjax.envs.gridworld import gridworld
from pgjax.envs.registry import problem_names
from pgjax.training.program import signature

MAP = "S..G\n.#.X\n...."


def random_tables(seed, states=5, actions=3):
    rng = np.random.default_rng(seed)
    weights = rng.random((states, actions, states)) * (rng.random((states, actions, states)) < 0.6)
    weights[..., -1] += 0.05
    start = rng.dirichlet(np.ones(states - 1))
    return {
        "transitions": weights / weights.sum(-1, keepdims=True),
        "rewards": rng.normal(size=weights.shape),
        "start": np.append(start, 0),
        "terminal": np.arange(states) == states - 1,
    }


@jax.jit
def many_steps(mdp, index, action, time=0):
    keys = jax.random.split(run_key(jax.random.key(0)), 40_000)
    return jax.vmap(mdp.step, (0, None, None))(keys, Position(index, time), action)


def assert_drawn_from(samples, probs):
    counts = np.bincount(samples, minlength=len(probs))
    assert not counts[probs == 0].any()
    assert stats.chisquare(counts[probs > 0], len(samples) * probs[probs > 0]).pvalue > 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_steps_follow_the_tables(seed):
    given = random_tables(seed)
    mdp = pg.FiniteMDP(**given, max_steps=7)
    np.testing.assert_allclose(mdp.transitions[:-1], given["transitions"][:-1], atol=1e-15)
    expected = (given["transitions"] * given["rewards"]).sum(-1)
    np.testing.assert_allclose(mdp.rewards, np.append(expected[:-1], [[0] * 3], 0), atol=1e-15)

    step = jax.device_get(many_steps(mdp, seed, 1))
    assert_drawn_from(step.next_obs, given["transitions"][seed, 1])
    np.testing.assert_allclose(step.reward, given["rewards"][seed, 1, step.next_obs], 1e-6)
    assert np.array_equal(step.terminated, step.next_obs == 4) and not step.truncated.any()
    assert np.array_equal(step.obs[~step.terminated], step.next_obs[~step.terminated])

    # At the time limit every episode ends, and the next start owes nothing to the last step.
    last = jax.device_get(many_steps(mdp, seed, 1, 6))
    assert np.array_equal(last.truncated, ~last.terminated) and not last.state.time.any()
    joint = np.outer(given["transitions"][seed, 1], given["start"]).ravel()
    assert_drawn_from(5 * last.next_obs + last.obs, joint)


def test_reward_noise_is_gaussian_and_actions_are_clipped():
    rewards = many_steps(pg.make("bandit", means=[1.0, 3.0], reward_noise=0.5), 0, 9).reward
    assert stats.kstest(rewards, stats.norm(3.0, 0.5).cdf).pvalue > 1e-4


def test_features_alias_states():
    features = np.array([[1, 0], [1, 0], [0, 1], [0, 2], [0, 0]])
    mdp = pg.FiniteMDP(**random_tables(0), features=features)
    step = many_steps(mdp, 0, 0)
    assert mdp.spec.observation == pg.Box((2,))
    np.testing.assert_array_equal(step.obs, features[step.state.index])


def changed(**entries):
    given = random_tables(0)
    for name, value in entries.items():
        if isinstance(value, tuple):
            given[name][value[0]] = value[1]
        else:
            given[name] = value
    return given


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (changed(transitions=((2, 1), 0.1)), "state 2, action 1 sums to 0.5"),
        (changed(transitions=((3, 0, 2), -0.1)), "state 3, action 0, successor 2 is -0.1"),
        (changed(transitions=((1, 2, 0), np.nan)), "state 1, action 2, successor 0 is nan"),
        (changed(rewards=((0, 1, 3), np.inf)), "rewards at state 0, action 1"),
        (changed(rewards=np.zeros((3, 5))), r"shape \(3, 5\), but \(5, 3\) or \(5, 3, 5\)"),
        (changed(transitions=np.ones((3, 5, 5)) / 5), r"\[states, actions, states\]"),
        (changed(transitions=[[[1.0], [0.5, 0.5]]]), "rectangular"),
        (changed(start=np.ones(5)), "start sums to 5"),
        (changed(start=np.ones(4) / 4), "start has shape"),
        (changed(terminal=[4]), "terminal has shape"),
        (changed(terminal=[0, 0, 0, 0, 4]), "terminal at state 4 is 4"),
        (changed(terminal=np.ones(5, bool)), "every state is terminal"),
        (changed(features=np.ones((4, 2))), "a row for each of the 5 states"),
        (changed(successors=np.full((5, 3, 5), 5)), "successors at state 0, action 0"),
        (changed(max_steps=0), "max_steps"),
        (changed(transitions=np.broadcast_to(1e-6, (10**6, 4, 10**6))), "memory"),
    ],
)
def test_bad_tables_are_refused_by_place(given, message):
    with pytest.raises(pg.InputError, match=message):
        pg.FiniteMDP(**given)


def test_float32_tables_and_empty_terminal_rows_are_accepted():
    given = changed(transitions=(4, 0.0))
    mdp = pg.FiniteMDP(**given | {"transitions": jnp.asarray(given["transitions"])})
    np.testing.assert_allclose(mdp.transitions.sum(-1), 1, atol=1e-13)


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeffS..G\r\n.#.X\r\n....\r\n",
        "\n\n    S..G  \n    .#.X\t\n    ....\n    ",
        "S . . G\n. # . X\n. . . .",
        ["S..G\n", ".#.X\n", "...."],
    ],
)
def test_a_map_reads_the_same_however_it_is_typed(typed):
    assert gridworld(typed, slip=0.2) == gridworld(MAP, slip=0.2)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("S..G\n.#.\n....", "line 2 .* has 3 cells, but line 1 has 4"),
        ("S..G\n\n....", "line 2 .* has 0 cells"),
        ("S..G\n....\n..?.", r"line 3 .* unknown symbol '\?'"),
        ("S. G\n....", "line 1 .* unknown symbol ' '"),
        (" \n ", "empty"),
        ("#G", "no cell to start"),
        ("SCSG", "exactly one S"),
        (7, "must be text"),
    ],
)
def test_bad_maps_are_refused_by_line(typed, message):
    with pytest.raises(pg.InputError, match=message):
        gridworld(typed)


def test_maps_give_gymnasiums_tables():
    lake = pg.FiniteMDP.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    drawn = gridworld(lake.layout.rows, slip=2 / 3)
    np.testing.assert_allclose(drawn.transitions, lake.transitions[:, ::-1], atol=1e-12)
    np.testing.assert_allclose(drawn.rewards, lake.rewards[:, ::-1], atol=1e-12)
    cliff = pg.FiniteMDP.from_gymnasium(gymnasium.make("CliffWalking-v1"))
    named = pg.make("cliff-walking")
    np.testing.assert_array_equal(named.transitions[:37], cliff.transitions[:37])
    np.testing.assert_array_equal(named.rewards[:37], cliff.rewards[:37])


def test_an_ending_in_a_playable_state_gets_a_state_of_its_own():
    class Table:
        initial_state_distrib = (1.0,)

        def __init__(self):
            self.P = {0: {0: [(0.75, 0, 1.0, False), (0.25, 0, 1.0, True)]}}

    assert pg.exact.solve(pg.FiniteMDP.from_gymnasium(Table()), 1.0).values[0] == pytest.approx(4)
    with pytest.raises(pg.InputError, match="no transition table"):
        pg.FiniteMDP.from_gymnasium(gymnasium.make("CartPole-v1"))


def test_garnets_have_the_stated_shape():
    mdp = pg.make("garnet", states=40, branching=3, features=8, seed=1)
    assert ((mdp.transitions > 0).sum(-1) == 3).all()
    assert len(np.unique(mdp.features, axis=0)) == 40 and (mdp.features.sum(1) == 3).all()
    assert_drawn_from(pg.make("garnet", actions=500).successors.ravel(), np.ones(30) / 30)


def test_named_problems_survive_being_written_as_text():
    for name in problem_names():
        env, arrays = pg.make(name), {}
        assert text.parse(text.describe(env, arrays), arrays.get) == env, name


def test_options_rebuild_a_problem_and_keep_its_program():
    first, second = pg.make("garnet", max_steps=9), pg.make("garnet", seed=1, max_steps=9)
    assert pg.make(first, seed=1) == second != first
    assert signature(pg.QLearning(), first) == signature(pg.QLearning(), second)
    for name, options, message in (
        ("garnet", {"state": 3}, "did you mean 'states'"),
        ("garnet", {"branching": 31}, "branching"),
        ("garnet", {"states": 2 * 10**9}, "memory"),
        ("four-by-three", {"slip": 1.5}, "slip"),
        ("blocking-maze", {"change_step": -1}, "change_step"),
    ):
        with pytest.raises(pg.InputError, match=message):
            pg.make(name, **options)


def test_a_named_problem_does_not_import_gymnax():
    code = "import sys, pgjax; pgjax.make('garnet'); sys.exit('gymnax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_sweep_over_options_logs_exact_scores_and_reloads(tmp_path):
    world, rewards = pg.make("four-by-three"), [-0.04, -2.0]
    algo, grid = pg.preset("q-learning", world), {"env.step_reward": rewards}
    options = {"evaluations": 1, "episodes": 2, "metrics": pg.exact.metrics, "progress": False}
    pg.sweep(algo, world, 50_000, 2, grid, out=tmp_path / "runs", **options)
    results = pg.load(tmp_path / "runs")
    log = results.to_dataframe().set_index(["env.step_reward", "seed"])
    for reward in rewards:
        env = pg.make(world, step_reward=reward)
        loaded, state = results.agent(seed=1, **{"env.step_reward": reward})
        best, row = pg.exact.solve(env, 1.0), log.loc[reward, 1]
        earned = pg.exact.evaluate(env, loaded.policy(state, env.observations).probs, 1.0)[8]
        errors = (state.params.max(1) - best.values)[~env.terminal]
        assert row.exact_return == pytest.approx(earned, abs=1e-5)
        assert row.policy_loss == pytest.approx(best.values[8] - earned, abs=1e-5)
        assert row.value_error == pytest.approx(np.sqrt(np.mean(errors**2)), abs=1e-5)
    pg.save_agent(tmp_path / "agent.npz", loaded, state, env)
    assert_identical(pg.load_agent(tmp_path / "agent.npz"), (algo, state))


def test_a_deep_algorithm_learns_a_finite_mdp():
    mdp = gridworld(MAP, step_reward=-0.05, slip=0.1, max_steps=50)
    algo = pg.PPO(network=pg.MLP((16,)), learning_rate=0.01)
    options = {"evaluations": 1, "episodes": 1, "metrics": pg.exact.metrics}
    assert pg.train(algo, mdp, jax.random.key(0), 20_000, **options)[1]["policy_loss"] < 0.05


def test_ten_thousand_states_solve_and_train_in_a_few_megabytes():
    mdp = gridworld(["." * 100] * 99 + ["." * 99 + "G"], {"G": -1}, step_reward=-1)
    assert tree_bytes(jax.tree.map(np.asarray, mdp)) < 2e6
    distance = 198 - np.add.outer(np.arange(100), np.arange(100))
    np.testing.assert_allclose(mdp.layout.cells(pg.exact.solve(mdp, 1.0).values), -distance)
    state, _ = pg.train(pg.algorithm("dyna-q"), mdp, jax.random.key(0), 200_000, evaluations=0)
    assert tree_bytes(state) < 2e6 and (state.params < 0).mean() > 0.5


@pytest.mark.parametrize(
    ("name", "paths"), [("blocking-maze", (10, 16)), ("shortcut-maze", (16, 10))]
)
def test_the_wall_moves_between_episodes(name, paths):
    env = pg.make(name, change_step=paths[0] + 3)
    policies = [pg.exact.solve(mdp, 0.9).policy for mdp in (env.before, env.after)]
    step_once, (obs, state), lengths = jax.jit(type(env).step), env.reset(jax.random.key(0)), [0]
    for _ in range(2 * paths[0] + paths[1]):
        step = step_once(env, jax.random.key(0), state, policies[len(lengths) > 2][obs])
        obs, state, lengths[-1] = step.obs, step.state, lengths[-1] + 1
        lengths += [0] * bool(step.terminated)
    assert lengths == [paths[0], *paths, 0]


def test_the_plot_points_where_the_policy_goes():
    lake = pg.FiniteMDP.from_gymnasium(gymnasium.make("FrozenLake-v1", is_slippery=False))
    best = pg.exact.solve(lake, 0.9)
    ax = plot_grid(lake, best.values, best.policy).axes[0]
    arrows = ax.collections[0]
    here = 4 * arrows.Y + arrows.X
    np.testing.assert_array_equal(here, np.flatnonzero(~lake.terminal))
    there = here + 4 * np.sign(arrows.V) + np.sign(arrows.U)
    np.testing.assert_array_equal(there, lake.successors[here, best.policy[here], 0])
    np.testing.assert_array_equal(ax.images[1].get_array().compressed(), best.values[here])
    with pytest.raises(pg.InputError, match="no grid"):
        plot_grid(pg.make("garnet"))
    with pytest.raises(pg.InputError, match="values has shape"):
        plot_grid(lake, best.q_values)


def test_gymnasium_wrappers_and_subclasses_are_kept_or_refused():
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
    counted = gymnasium.wrappers.RecordEpisodeStatistics(lake)
    assert pg.FiniteMDP.from_gymnasium(gymnasium.wrappers.TimeLimit(counted, 7)).max_steps == 7
    with pytest.raises(pg.InputError, match="wrapper TransformReward"):
        pg.FiniteMDP.from_gymnasium(gymnasium.wrappers.TransformReward(lake, lambda r: r - 1))

    class Same(type(lake.unwrapped)):
        pass

    class Generous(Same):
        def step(self, action):
            state, reward, *rest = super().step(action)
            return state, 2 * reward, *rest

    assert pg.FiniteMDP.from_gymnasium(Same()).num_states == 16
    with pytest.raises(pg.InputError, match=r"Generous\.step .* reward 2"):
        pg.FiniteMDP.from_gymnasium(Generous(is_slippery=False))


def test_a_limit_that_follows_from_an_option_keeps_following(monkeypatch):
    monkeypatch.setattr("pgjax.envs.registry._PROBLEMS", {})

    @pg.problem("line")
    def line(length=3):
        return pg.gridworld("S" + "." * length + "G", max_steps=10 * length)

    assert pg.make("line").with_params(length=5).max_steps == 50
    assert pg.make("line", max_steps=7).with_params(length=5).max_steps == 7

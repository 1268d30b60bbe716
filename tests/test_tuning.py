"""Searches: what they find, what they cost, and what they report."""

import distributed
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from toys import assert_identical

import pgjax as pg
from pgjax.cli.main import main
from pgjax.tuning import arena
from pgjax.tuning.halving import survivors
from pgjax.tuning.importance import importances


class Payout(pg.Env):
    """One step, which pays for an action near `target`."""

    target: float = 0.0
    noise: float = 0.0

    @property
    def spec(self):
        return pg.Spec(pg.Discrete(1), pg.Box((1,), -9.0, 9.0), 1)

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, key, state, action):
        reward = self.noise * jax.random.normal(key) - jnp.abs(action[0] - self.target)
        return pg.Step(state, state, reward, state, jnp.bool(True), jnp.bool(False))


class Drift(pg.RolloutAlgorithm):
    """Its action starts at −3 and moves towards `goal`, so every score is known."""

    goal: float = 0.0
    rate: float = 0.1
    offset: int = 0

    def setup(self, state, key, env):
        return state.replace(params=jnp.float32(-3))

    def policy(self, state, obs):
        return pg.Deterministic(jnp.full((*jnp.shape(obs), 1), state.params + self.offset))

    @pg.compiled_update
    def update(self, state, batch):
        return state.replace(params=state.params + self.rate * (self.goal - state.params)), {}


SPACE = {"goal": pg.Uniform(-3, 3), "rate": pg.LogUniform(0.03, 0.3)}


def tune(env=None, space=SPACE, algo=None, **options):
    options = {"steps": 100, "seeds": 2, "episodes": 1, "progress": False} | options
    return pg.tune(algo or Drift(), env or Payout(), space, **options)


@pytest.fixture
def sweeps(monkeypatch):
    """The steps that each of a search's own sweeps has left to train."""
    calls = []

    def counted(*arguments, **options):
        calls.append(pg.sweep(*arguments, **options, dry_run=True).steps_left)
        return pg.sweep(*arguments, **options)

    monkeypatch.setattr(arena, "sweep", counted)
    return calls


def test_a_search_finds_the_optimum_within_its_budget(sweeps, tmp_path):
    tuned = tune(Payout(1.0), budget=3000, out=tmp_path)
    assert abs(tuned.best.goal - 1) < 0.15 and tuned.point["goal"] == tuned.best.goal
    assert 2400 < sum(sweeps) == tuned.steps <= 3000 and len(tuned.trials) > 30
    assert tuned.importances()["axis"][0] == "goal"
    fresh = pg.sweep(tuned.best, Payout(1.0), 100, 2, episodes=1)
    assert_identical(tuned.results.agent(1), fresh.agent(1))
    budgets = pg.load(tmp_path).tuning_budgets()
    assert budgets[["settings", "steps"]].values.tolist() == [[len(tuned.trials), tuned.steps]]
    assert not list(tmp_path.glob("searches/*/"))


def test_one_setting_serves_several_environments():
    envs = {"low": Payout(-1.0), "high": Payout(2.0), "also high": Payout(2.0)}
    tuned = tune(envs, {"goal": [-1.0, 0.5, 2.0, 3.0]})
    assert tuned.point == {"goal": 2.0} and len(tuned.trials) == 4
    assert list(tuned.algorithms) == tuned.results.summary()["env"].tolist() == list(envs)


@pytest.mark.parametrize("strategy", ["halving", "population"])
@pytest.mark.exhaustive
def test_a_killed_search_ends_as_an_undisturbed_one(strategy, sweeps, tmp_path, monkeypatch):
    options = {"env": Payout(1.0, 0.3), "strategy": strategy, "budget": 800}
    calm, total, counted = tune(**options), sum(sweeps), arena.sweep
    sweeps.clear()

    def killed_after_training(*arguments, **options):
        results = counted(*arguments, **options)
        if sweeps[-1]:
            raise KeyboardInterrupt
        return results

    monkeypatch.setattr(arena, "sweep", killed_after_training)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            tune(**options, out=tmp_path)
    monkeypatch.setattr(arena, "sweep", counted)
    for _ in range(2):
        resumed = tune(**options, out=tmp_path)
        pd.testing.assert_frame_equal(resumed.trials, calm.trials)
        assert_identical(resumed.results.agent(1), calm.results.agent(1))
        assert sum(sweeps) == total


@pytest.mark.exhaustive
def test_the_winner_of_a_population_follows_its_schedule_on_fresh_seeds():
    tuned = tune(Payout(2.5), strategy="population", budget=800)
    assert tuned.schedule["goal"].nunique() > 1 and tuned.steps == 800
    position, expected = -3.0, []
    for goal, rate in tuned.schedule[["goal", "rate"]].values:
        position = goal + (position - goal) * (1 - rate) ** 10
        expected.append(-abs(position - 2.5))
    curve = tuned.results.select(seed=0).to_dataframe()["eval_return"]
    np.testing.assert_allclose(curve, expected, atol=1e-4)
    with pytest.raises(pg.InputError, match="offset cannot change during a run"):
        tune(space={"offset": [0, 1]}, strategy="population")


@pytest.mark.exhaustive
def test_among_equal_settings_the_reported_score_is_unbiased():
    """Every setting's true score is 0. The control is the score that chose the winner."""
    reported, chosen = [], []
    for number in range(24):
        space, seeds = {"rate": pg.Uniform(0.99, 1)}, range(32 * number, 32 * number + 32)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                arena.Arena, "clear", lambda self, _, seen=(seen := []): seen.append(self)
            )
            tuned = tune(Payout(noise=1.0), space, budget=600, seeds=seeds, search_seed=number)
        reported.append(tuned.results.summary()["mean"][0])
        low, high = seen[0]._low.item(), seen[0]._high.item()
        chosen.append(low + tuned.trials["scaled_score"][0] * (high - low))
    margin = 2.5 * np.std(reported, ddof=1) / len(reported) ** 0.5
    assert abs(np.mean(reported)) < margin < np.mean(chosen)


@pytest.mark.exhaustive
def test_whole_numbers_choices_and_networks_are_axes():
    assert tune(Payout(2.0), {"offset": pg.Integer(0, 3)}).best.offset == 2
    space = {"network": [pg.MLP((4,)), pg.Linear()], "num_minibatches": [2, 3]}
    tuned = tune("CartPole-v1", space, pg.PPO(num_envs=1, num_steps=8, num_minibatches=2))
    assert len(tuned.trials) == 2 and set(tuned.trials["num_minibatches"]) == {2}


@pytest.mark.exhaustive
def test_a_search_on_a_cluster_is_the_same_search():
    options = {"env": "four-by-three", "space": None, "algo": pg.QLearning(), "budget": 600}
    alike = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", **alike) as cluster:
        remote = tune(**options, client=cluster.scheduler_address)
    pd.testing.assert_frame_equal(remote.trials, tune(**options).trials)


def test_slow_starters_and_near_ties_go_on_and_failures_do_not():
    def kept(*curves):
        curves = np.array(curves) + 0.01 * (-1) ** np.arange(4)
        return list(survivors(curves[:, -1], curves, 1 / 3))

    steady = [[0, level, level, level] for level in (0.9, 0.8, 0.5, 0.4)]
    assert kept(*steady, [0, 0.3, 0.3, 0.3], [0, 0.2, 0.2, 0.2]) == [0, 1]
    assert kept(*steady, [0, 0.3, 0.3, 0.3], [0, 0, 0.05, 0.25]) == [0, 1, 5]
    assert kept(*steady[:2], [0, 0.8, 0.8, 0.799], *steady[2:], [0, 0, 0, 0]) == [0, 1, 2]
    assert kept(*[[0, 0, 0, 0]] * 5, [0, 0, -2, -2]) == [0, 1, 2, 3, 4]


def test_an_axis_without_effect_gets_no_importance():
    rng, found = np.random.default_rng(0), []
    for _ in range(40):
        trials = pd.DataFrame({"a": rng.random(40), "b": rng.choice(list("xyz"), 40)})
        trials = trials.assign(share_trained=1.0, scaled_score=-abs(trials["a"] - 0.5))
        found.append(importances(trials, ["a", "b"]).set_index("axis")["importance"])
    means = pd.DataFrame(found).mean()
    assert means["a"] > 0.6 and means["b"] < 0.05


def test_every_algorithm_with_a_network_has_a_default_space():
    for name in pg.algorithm_names():
        if "network" in (algo := pg.algorithm(name)).fields():
            space = pg.default_space(algo)
            assert space, name
            for axis, values in space.items():
                for value in values if isinstance(values, list) else (values.low, values.high):
                    algo.replace(**{axis: value})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 100}, "from 400 .4 runs"),
        ({"space": {"env.target": [0.0, 1.0]}}, "would choose the task"),
        ({"space": {"gamma": pg.Uniform(0.5, 1)}}, "gamma has no effect"),
        ({"space": {"gamma": pg.Uniform(0.5, 2)}}, "gamma"),
        ({"algo": ["ppo", "a2c"], "space": None}, "one algorithm"),
        ({"strategy": "pbt"}, "halving, population"),
        ({"shard": "0/2"}, "no option shard"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(pg.InputError, match=message):
        tune(**options, out=tmp_path)
    assert not list(tmp_path.iterdir())


FILE = """
steps = 200
seeds = 2
envs = ["four-by-three"]
tune.budget = 1000

[algorithms.q-learning]
grid.epsilon = "Uniform(0.1, 1)"

[algorithms.sarsa]
"""


@pytest.mark.exhaustive
def test_the_command_tunes_from_flags_and_from_a_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "search.toml").write_text(FILE)
    assert main(["tune", "search.toml", "--out", "runs"]) == 0
    flags = "--steps 200 --budget 800 --seeds 2 --gamma 0.5 0.9 --strategy population --out runs"
    assert main(["tune", "expected-sarsa", "four-by-three", *flags.split()]) == 0
    assert "The schedule found" in capsys.readouterr().out
    assert pg.load("runs").tuning_budgets()["chosen_by"].tolist() == ["searched"] * 3
    assert main(["report", "runs"]) == 0
    page = (tmp_path / "runs/report/index.html").read_text("utf-8")
    assert page.count("tables/importance-") == 4 and "The schedule that" in page

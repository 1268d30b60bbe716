"""Sweeps, grids and results."""

import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from toys import Walk, assert_identical

import pgjax as pg

WALK = pg.make(Walk())
ALGO = pg.QLearning()


@pytest.fixture(scope="module")
def results():
    return pg.sweep(ALGO, WALK, 300, 9, {"learning_rate": [0.1, 0.5], "env.reward": [1, 2]})


def test_a_run_depends_on_its_seed_and_settings_alone(results):
    algo, state = results.agent(seed=7, learning_rate=0.5, **{"env.reward": 2})
    alone, log = pg.train(algo, pg.make(WALK, reward=2), jax.random.key(7), 300)
    assert algo == ALGO.replace(learning_rate=0.5)
    assert_identical(state, alone)
    rows = results.to_dataframe().query("seed == 7 and learning_rate == 0.5 and `env.reward` == 2")
    np.testing.assert_array_equal(rows["eval_return"], log["eval_return"])


def test_the_tables(results):
    frame, summary = results.to_dataframe(), results.summary()
    assert list(frame)[:8] == [
        *("algorithm", "env", "learning_rate", "env.reward"),
        *("seed", "step", "eval_return", "train_return"),
    ]
    assert len(frame) == 4 * 9 * 10 and set(frame["step"]) == set(range(30, 301, 30))
    final = frame[frame["step"] == 300].groupby(["learning_rate", "env.reward"])["eval_return"]
    np.testing.assert_allclose(summary["iqm"], final.apply(stats.trim_mean, 0.25), 1e-6)
    assert (summary["iqm_low"] < summary["iqm"]).all() and (
        summary["iqm"] < summary["iqm_high"]
    ).all()
    assert summary["runs"].tolist() == [9] * 4 and not summary["diverged"].any()


def test_the_plot_has_a_line_for_each_setting(results):
    (ax,) = results.plot().axes
    assert ax.lines[0].get_label() == "q-learning, learning_rate=0.1, env.reward=1"
    np.testing.assert_allclose(
        [line.get_ydata()[-1] for line in ax.lines], results.summary()["iqm"]
    )


def test_choosing_an_agent_badly_says_why(results):
    with pytest.raises(pg.InputError, match=r"2 settings match; also give env\.reward"):
        results.agent(learning_rate=0.1)
    with pytest.raises(pg.InputError, match=r"the values are 0\.1, 0\.5"):
        results.agent(learning_rate=0.2)
    with pytest.raises(pg.InputError, match="no finished run with seed 9"):
        results.agent(9, learning_rate=0.1, **{"env.reward": 1})


def test_vmapped_chunks_give_the_same_runs(results):
    grid = {"learning_rate": [0.1, 0.5], "env.reward": [1, 2]}
    vectorized = pg.sweep(ALGO, WALK, 300, 9, grid, vectorize=True)
    pd.testing.assert_frame_equal(vectorized.to_dataframe(), results.to_dataframe(), atol=1e-5)


def test_static_fields_and_several_algorithms():
    algos = {"plain": ALGO, "hopeful": ALGO.replace(initial_value=1)}
    results = pg.sweep(algos, WALK, 100, 9, {"num_steps": [1, 30]}, evaluations=0)
    scores = results.scores().query("seed == 0")
    assert scores["algorithm"].tolist() == ["plain", "plain", "hopeful", "hopeful"]
    assert scores["step"].tolist() == [100, 120] * 2
    assert results.to_dataframe()["eval_return"].isna().all() and scores["score"].notna().all()


def test_settings_with_different_tables_do_not_share_them():
    def paying(reward):
        return pg.FiniteMDP(np.ones((1, 1, 1)), np.full((1, 1), reward), max_steps=2)

    results = pg.sweep(ALGO, {"poor": paying(1.0), "rich": paying(5.0)}, 10, 2)
    assert results.summary()["iqm"].tolist() == [2, 10]


def test_diverged_runs_are_flagged_counted_as_the_worst():
    algo = pg.A2C(network=pg.Linear(), optimizer="sgd", max_grad_norm=None)
    results = pg.sweep(algo, WALK, 2000, 3, {"learning_rate": [0.1, 1e4]})
    summary = results.summary()
    assert summary["diverged"].tolist() == [0, 3] and summary["runs"].tolist() == [3, 3]
    assert np.isneginf(summary["iqm"]).tolist() == [False, True]
    assert "3 of 3 diverged" in results.plot().axes[0].lines[1].get_label()


def test_random_search_is_seeded_and_extends():
    def points(samples, search_seed=0):
        grid = {"learning_rate": pg.LogUniform(1e-4, 1), "gamma": pg.Uniform(0.5, 0.6)}
        task = pg.Task(ALGO, WALK, 10, grid, samples, search_seed)
        return pd.DataFrame([setting.point for setting in task.settings()])

    many = points(300)
    assert many[:5].equals(points(5)) and not many[:5].equals(points(5, 1))
    assert stats.kstest(np.log10(many["learning_rate"]), "uniform", (-4, 4)).pvalue > 0.001
    assert stats.kstest(many["gamma"], "uniform", (0.5, 0.1)).pvalue > 0.001


def test_the_winner_is_rescored_on_fresh_seeds(results):
    fresh = results.rescore(seeds=9)
    best = results.summary().sort_values("iqm").groupby("env.reward").last()["learning_rate"]
    assert sorted(fresh.scores()["seed"]) == sorted(2 * list(range(500_000_000, 500_000_009)))
    assert fresh.summary().set_index("env.reward")["learning_rate"].to_dict() == best.to_dict()


def test_the_callback_sees_every_row_once(tmp_path):
    rows = []
    with pg.TensorBoard(tmp_path) as board:
        results = pg.sweep(ALGO, WALK, 300, 9, callback=lambda row: (rows.append(row), board(row)))
    seen = pd.DataFrame(rows).sort_values(["seed", "step"])
    np.testing.assert_array_equal(seen["eval_return"], results.to_dataframe()["eval_return"])
    events = list(tmp_path.rglob("events.out.tfevents.*"))
    assert len(events) == 9 and all(x.read_bytes().count(b"eval_return") == 10 for x in events)


def test_progress_shows_in_a_terminal_and_not_in_a_file(capsys, monkeypatch):
    pg.sweep(ALGO, WALK, 300, 9)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    pg.sweep(ALGO, WALK, 300, 9)
    assert "9/9 runs" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        (ALGO, {"grid": {"env.unused": [1, 2]}}, "env.unused has no effect"),
        (pg.A2C(), {"grid": {"env.unused": [1, 2]}}, "env.unused has no effect"),
        (pg.A2C(), {"grid": {"init_std": [1, 2]}}, "init_std has no effect"),
        (pg.A2C(), {"grid": {"std": ["fixed", "learned"]}}, "std has no effect"),
        (ALGO, {"grid": {"gama": [0.5]}}, "did you mean 'gamma'"),
        (ALGO, {"grid": {"gamma": [0.5, 2]}}, "between 0 and 1"),
        (ALGO, {"grid": {"gamma": 0.5}}, "must be a list"),
        (ALGO, {"grid": {"gamma": []}}, "has no values"),
        (ALGO, {"grid": {"gamma": [0.5, 0.5]}}, "same setting twice"),
        (ALGO, {"grid": {"gamma": pg.Uniform(0, 1)}}, "samples"),
        (
            ALGO,
            {"grid": {"initial_value": range(10**4), "num_steps": range(1, 10**4)}},
            "limits are",
        ),
        (ALGO, {"seeds": 10**9}, "seeds must be"),
        (ALGO, {"seeds": [1, 1]}, "different seeds"),
        (ALGO, {"shard": "4/4"}, "from 0 to 3"),
        ([ALGO, ALGO], {}, "appears 2 times"),
    ],
)
def test_bad_sweeps_are_refused(algo, options, message):
    with pytest.raises(pg.InputError, match=message):
        pg.sweep(algo, WALK, 100, **options)


@pytest.mark.exhaustive
def test_chunks_spread_over_every_device():
    script = """
import jax, pandas as pd, pgjax as pg
from pgjax.training.chunk import Chunk

used, run = set(), Chunk.run
def noting(self, *args):
    used.update(self.states.params.devices())
    return run(self, *args)
Chunk.run = noting

arguments = pg.QLearning(), pg.gridworld("S..G"), 20_000, 12
spread = pg.sweep(*arguments, vectorize=True)
assert used == set(jax.devices()) and len(used) == 3, used
single = pg.sweep(*arguments, vectorize=True, devices=jax.devices()[:1])
pd.testing.assert_frame_equal(spread.to_dataframe(), single.to_dataframe())
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)

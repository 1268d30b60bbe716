"""No failure improves a score, and no choice is scored on the seeds that made it."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from given import GivenScores, given
from scipy import stats

import pgjax as pg
from pgjax.cli.running import show
from pgjax.reporting import sensitivity
from pgjax.reporting.comparison import Comparison

ESTIMATES = ["iqm", "iqm_low", "iqm_high", "mean"]


@pytest.fixture(autouse=True)
def no_open_figures():
    yield
    plt.close("all")


def test_no_failure_improves_a_setting_whichever_way_is_better():
    rng = np.random.default_rng(0)
    scores = np.tile(rng.normal(size=12), (13, 1))
    for failures, seed in enumerate(rng.permutation(12), 1):
        scores[failures:, seed] = np.nan
    results = given(scores)
    for table, sign in (
        (results.summary(), 1),
        (results.summary("value_error"), -1),
        (results.summary("entropy", lower_is_better=True), -1),
    ):
        merit = sign * table[ESTIMATES].to_numpy()
        assert (merit[1:] <= merit[:-1]).all() and (merit[-1] == -np.inf).all()
        assert merit[3, 0] == pytest.approx(
            stats.trim_mean(np.nan_to_num(sign * scores[3], nan=-1e9), 0.25)
        )
    assert results.summary("entropy")["iqm"].isna().tolist() == [False] + [True] * 12
    assert results.summary()["diverged"].tolist() == list(range(13))


def test_a_sweep_of_one_setting_does_not_gain_by_losing_its_worst_runs():
    calm, failing = given([[1, 2, 8, 9]]), given([[np.nan, np.nan, 8, 9]])
    assert (calm.summary()["iqm"][0], failing.summary()["iqm"][0]) == (5, -np.inf)
    (ax,) = failing.plot().axes
    assert ax.lines[0].get_ydata().tolist() == [0, ax.get_ylim()[0]]
    assert "2 of 4 diverged" in ax.lines[0].get_label()


def test_comparisons_count_failed_runs():
    scores = [[9, 9, np.nan, np.nan, np.nan], [1, 2, 3, 4, 5], [np.nan] * 5]
    results = given(scores, [{"algorithm": name} for name in ("fragile", "stable", "broken")])
    assert results.ranking()["algorithm"].tolist() == ["stable", "fragile", "broken"]
    comparison = Comparison(results, None)
    chances = comparison.improvements().set_index(["algorithm", "over"])["probability"]
    assert (chances["stable", "fragile"], chances["stable", "broken"]) == (0.6, 1)
    assert comparison.aggregates()["iqm"].tolist() == [-np.inf, pytest.approx(1 / 3), -np.inf]


def test_a_run_that_reaches_the_goal_and_then_diverges_has_not_reached_it():
    store = GivenScores([[np.nan, 1]])
    store.log["eval_return"][:, 0] = 1, 0
    assert Comparison(store.results(), None).speeds()["reached"].tolist() == [1]


def test_a_final_score_is_the_last_rows():
    store = GivenScores([[1, 2]])
    store.log["train_return"][0] = 50, np.nan
    results = store.results()
    assert results.scores("train_return")["score"].tolist() == [-np.inf, 2]
    assert results.summary("train_return")[["diverged", "unscored"]].values.tolist() == [[0, 1]]


def many_sweeps(spread, sweeps=300, settings=40, seeds=16):
    """Each sweep as an environment of its own, with each setting's true score."""
    rng = np.random.default_rng(0)
    truth = spread * rng.normal(size=sweeps * settings)
    records = [
        {"env": f"e{i // settings}", "point": {"x": i % settings}} for i in range(len(truth))
    ]
    return given(truth[:, None] + rng.normal(size=(len(truth), seeds)), records), truth


def test_the_best_of_equal_settings_is_scored_without_bias():
    results, _ = many_sweeps(0)
    scores = results.scores()["score"].to_numpy().reshape(300, 40, 16)
    naive = stats.trim_mean(scores, 0.25, axis=-1).max(1)
    assert stats.ttest_1samp(results.best()["iqm"], 0).pvalue > 0.01
    assert stats.ttest_1samp(naive, 0).pvalue < 1e-9 and naive.mean() > 0.5


@pytest.mark.parametrize("spread", [0, 0.5, 3])
def test_the_interval_covers_the_chosen_settings_true_score(spread):
    results, truth = many_sweeps(spread, settings=10)
    best = results.best()
    chosen = truth[[int(setting[1:]) for setting in best.index]]
    assert np.mean((best["iqm_low"] <= chosen) & (chosen <= best["iqm_high"])) >= 0.93


def test_every_view_of_a_choiceshows_the_held_out_score(capsys, tmp_path):
    # Each setting is lucky on one half of the seeds, and the other half then scores it 1.
    records = [{"point": {"x": x, "y": y}} for x in (0, 1) for y in (0, 1)]
    results = given([[9, 1, 9, 1], [1, 7, 1, 7]] * 2, records)
    assert results.summary()["iqm"].max() == 5 and results.winners() == ["s0"]
    assert results.best()["iqm"].tolist() == [1] and results.ranking()["iqm"].iloc[0] == 1
    assert results.plot(limit=1).axes[0].lines[0].get_ydata()[-1] == 1
    assert Comparison(results, {"e": (0, 10)}).aggregates()["iqm"].tolist() == [0.1]
    axis, figure = next(sensitivity.line_figures(results))
    assert axis == "x" and figure.axes[0].lines[0].get_ydata().tolist() == [1, 1]
    assert repr(results).splitlines()[-1].split()[4] == "1.0"
    show(results, tmp_path)
    assert "1.000 to 1.000" in capsys.readouterr().out.partition("did not choose it")[2]


def test_one_seed_cannot_score_a_choice():
    results = given([[1], [3], [2]])
    assert results.winners() == ["s1"] and results.best()["iqm"].isna().all()
    assert results.ranking().index.tolist() == ["s1", "s2", "s0"]
    assert results.plot(limit=1).axes[0].lines[0].get_label() == "a, x=0"
    assert Comparison(results, None).left_out == ["a"]


def test_budgets_and_tuning_are_in_sight(capsys, tmp_path):
    records = [
        {"algorithm": "a", "steps": 50_000, "tuned": "tuned"},
        {"algorithm": "b", "steps": 2_000_000, "tuned": "untuned"},
    ]
    results = given([[1, 2], [3, 4]], records)
    legend = ["a (50k steps; tuned)", "b (2M steps; untuned)"]
    assert [line.get_label() for line in results.plot().axes[0].lines] == legend
    comparison = Comparison(results, None)
    assert [line.get_label() for line in comparison.profile_figure().axes[0].lines] == legend
    for table in (comparison.aggregates(), comparison.speeds()):
        assert table[["budget", "tuned"]].values.tolist()[1] == ["2M steps", "untuned"]
    show(results, tmp_path)
    assert "2000000 untuned" in " ".join(capsys.readouterr().out.split())
    assert "steps" not in given([[1], [2]]).summary()


def test_rescoring_keeps_the_metrics_and_each_task(tmp_path):
    grid = {"learning_rate": [0.1, 0.5], "env.step_reward": [-0.5, 0.0]}
    env = pg.make("gridworld", map="SG")
    options = {"evaluations": 1, "metrics": pg.exact.metrics, "out": tmp_path}
    fresh = pg.sweep(pg.QLearning(), env, 20, 2, grid, **options).rescore(2)
    summary = fresh.summary("exact_return")
    assert summary["env.step_reward"].tolist() == [-0.5, 0] and np.isfinite(summary["iqm"]).all()
    assert set(fresh.scores()["seed"]) == {500_000_000, 500_000_001} and not fresh.has_choice
    with pytest.raises(pg.InputError, match="pass it as metrics="):
        pg.load(tmp_path).rescore(2)


def test_a_label_is_matched_exactly_before_loosely():
    values = ["Up", "up", 0.9999991, 0.9999992]
    results = given(np.ones((4, 1)), [{"point": {"x": value}} for value in values])
    assert [results.find(x=x) for x in (*values, "9.999992e-1")] == [
        [f"s{index}"] for index in (0, 1, 2, 3, 3)
    ]
    with pytest.raises(pg.InputError, match="could be 'Up' or 'up'"):
        results.find(x="UP")


def test_the_report_does_not_credit_a_run_with_what_it_reached_before_it_failed():
    store = GivenScores([[5, np.nan, np.nan]])
    store.log["eval_return"][:, 0] = 5
    speeds = Comparison(store.results(), {"e": (0, 5)}).speeds()
    assert speeds["reached"].tolist() == [1] and speeds["median_steps"].isna().all()

"""Aggregates against scipy and plain loops, and the coverage of their intervals."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pgjax as pg
from pgjax.analysis.statistics import iqm_by_row

SCORES = np.random.default_rng(0).gamma(2, size=(11, 3)).round(1)


def test_point_estimates():
    def value(scores, statistic):
        return pg.statistics.aggregate(scores, statistic).value

    assert value(SCORES, "iqm") == pytest.approx(stats.trim_mean(SCORES, 0.25, axis=None))
    assert value(list(SCORES.T), "IQM") == value(SCORES, "iqm")
    assert value(SCORES, "mean") == pytest.approx(SCORES.mean())
    assert value(SCORES, "median") == pytest.approx(np.median(SCORES.mean(0)))
    assert value(SCORES[:, 0], "median") == np.median(SCORES[:, 0])


@pytest.mark.parametrize("container", [np.array, jnp.array, pd.Series])
@pytest.mark.parametrize("runs", [(4, 4, 4), (3, 3, 3), (2, 4, 5)])
def test_a_list_has_an_array_for_each_environment_in_every_function(container, runs):
    scores = [container([value] * n) for value, n in zip((0.0, 1.0, 10.0), runs, strict=True)]
    assert pg.statistics.aggregate(scores, "median").value == 1
    scaled = pg.statistics.normalize(scores, 0, [1, 4, 5])
    assert pg.statistics.aggregate(scaled, "median").value == 0.25
    assert pg.statistics.performance_profile(scores, 5).value == pytest.approx(1 / 3)
    assert pg.statistics.probability_of_improvement(scores, np.ones((2, 3))).value == 0.5
    with pytest.raises(pg.InputError, match="one for each environment"):
        pg.statistics.normalize(scores, 0, [1, 2])


def test_a_failed_run_is_the_worst_and_leaves_no_nan():
    scores = np.r_[-np.inf, np.arange(7.0)]
    value, low, high = pg.statistics.aggregate(scores)
    assert (value, low) == (2.5, -np.inf) and 2.5 < high <= 6
    assert pg.statistics.aggregate(scores, "mean").value == -np.inf
    assert pg.statistics.probability_of_improvement(scores, [-1, -1]).value == 7 / 8


def test_resampling_stays_within_each_environment():
    assert pg.statistics.aggregate(np.tile([0.0, 10.0], (5, 1)), "mean") == (5, 5, 5)


def test_probability_of_improvement_equals_counting_pairs():
    other = SCORES[:7, ::-1]
    wins = (SCORES[:, None] > other) + 0.5 * (SCORES[:, None] == other)
    estimate = pg.statistics.probability_of_improvement(SCORES, other)
    assert (
        estimate.low < estimate.value == pytest.approx(wins.mean())
        and estimate.value < estimate.high
    )


def test_profiles_normalising_and_steps_to_reach():
    profile = pg.statistics.performance_profile(SCORES, [0.5, 2])
    np.testing.assert_allclose(profile.value, [(SCORES > 0.5).mean(), (SCORES > 2).mean()])
    assert pg.statistics.normalize(np.array([[-100, 5]]), [-500, 0], [0, 10]).tolist() == [
        [0.8, 0.5]
    ]
    reached = pg.statistics.steps_to_reach([10, 20, 30], [[1, 5, 2], [np.nan, 1, 1]], 5)
    assert reached.tolist() == [20, np.inf]


@pytest.mark.parametrize("runs", [10, 32])
@pytest.mark.parametrize("population", [stats.norm(), stats.gamma(2)], ids=["normal", "skewed"])
def test_iqm_intervals_cover_the_truth(population, runs):
    truth = population.ppf(np.linspace(0.25, 0.75, 2001)).mean()
    _, low, high = iqm_by_row(population.rvs((1000, runs), random_state=0))
    assert 0.93 <= np.mean((low <= truth) & (truth <= high)) <= 0.98


def test_stratified_intervals_cover_the_truth():
    rng, means = np.random.default_rng(0), np.array([0.0, 1.0, 5.0, 2.0])
    estimates = [pg.statistics.aggregate(rng.normal(means, 1, (5, 4)), "mean") for _ in range(600)]
    assert 0.93 <= np.mean([low <= 2 <= high for _, low, high in estimates]) <= 0.98


@pytest.mark.parametrize(
    "scores", [[], [1.0, np.nan], np.zeros((2, 2, 2)), [[1, 2], [3, 4]], [[1, 2], 3], "high"]
)
def test_bad_scores_are_refused(scores):
    with pytest.raises(pg.InputError, match="scores"):
        pg.statistics.aggregate(scores)


def test_environments_are_matched_by_label():
    chance, normalize = pg.statistics.probability_of_improvement, pg.statistics.normalize
    first = pd.DataFrame({"a": [1.0, 2, 3], "b": [101.0, 102, 103]})
    second, low = (first + 10)[["b", "a"]], pd.Series({"b": 100, "c": 7, "a": 0})
    assert chance(first, second).value == 0
    assert chance([first["a"], first["b"]], [second["b"], second["a"]]).value == 0
    scaled = [normalize(x, low, (low + 20).sort_index()) for x in (first, second)]
    assert scaled[1]["a"].tolist() == scaled[1]["b"].tolist() == [0.55, 0.6, 0.65]
    assert normalize(first.iloc[0], low, low + 1).tolist() == [1, 1]
    bounds = pd.Series({"a": 0, "b": 100}), pd.Series({"b": 101, "a": 1})
    for unlabelled in (first.to_numpy(), pd.DataFrame(first.to_numpy())):
        assert np.asarray(normalize(unlabelled, *bounds))[0].tolist() == [1, 1]
    with pytest.raises(pg.InputError, match="labels"):
        chance(first, second.rename(columns={"a": "z"}))
    with pytest.raises(pg.InputError, match="labels"):
        normalize(first, low.drop("a"), 1000)


def test_a_run_that_fails_later_never_reaches_a_score():
    curves = [[0, 9, -np.inf], [0, 9, np.nan], [0, np.inf, np.inf], [np.nan, 9, 0]]
    reached = pg.statistics.steps_to_reach([1, 2, 3], curves, 5)
    assert reached.tolist() == [np.inf, np.inf, np.inf, 2]

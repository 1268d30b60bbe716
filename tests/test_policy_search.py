"""Gradient-free search, driven through `propose` and `update` on known functions."""

import jax
import numpy as np
import pytest
from gradient_toys import KEY, flat
from scipy import optimize, stats
from toys import Toy

import pgjax as pg
from pgjax.ops import best_first

NAMES = ["hill-climbing", "nelder-mead", "genetic", "cem"]
TARGET = np.array([1.5, -2.0, 0.5, 3.0])
propose = jax.jit(lambda algo, state, index: algo.propose(state, jax.random.fold_in(KEY, index)))


def bowl(candidates):
    return -((candidates - TARGET) ** 2).sum(-1)


def search(algo, score, iterations, state=None):
    """The state after each iteration, on a policy with four parameters."""
    states = [state or algo.init(KEY, pg.make(Toy()))]
    for index in range(iterations):
        candidates = np.asarray(propose(algo, states[-1], index))
        states.append(algo.update(states[-1], pg.Population(candidates, score(candidates)))[0])
    return states[1:]


@pytest.mark.parametrize("name", NAMES)
def test_it_climbs_past_one_lucky_return_and_some_missing_ones(name):
    algo = pg.algorithm(name)
    algo = algo.replace(noise_std=0.15) if "noise_std" in algo.fields() else algo

    def lucky(candidates):
        return np.where(np.arange(len(candidates)) == bowl(candidates[:5]).argmin(), 1e6, -1e3)

    def patchy(candidates):
        return np.where(candidates[:, 0] < -3, np.nan, bowl(candidates))

    state = search(algo, patchy, 300, search(algo, lucky, 1)[-1])[-1]
    np.testing.assert_allclose(flat(state.params), TARGET, atol=0.2)


def test_nelder_mead_takes_scipys_path():
    def bumpy(x):
        return optimize.rosen(x / 2 + 0.1) + 30 * np.sin(4 * x + np.arange(4)).sum()

    algo = pg.algorithm("nelder-mead", restart_period=1000)
    states = search(algo, lambda xs: -np.array([bumpy(x) for x in xs.astype(float)]), 50)
    shrinks = sum(not state.is_ranked for state in states)
    assert shrinks and states[-1].is_ranked
    options = {"initial_simplex": 2 * np.eye(5, 4, -1), "maxiter": 50 - shrinks}
    expected = optimize.minimize(bumpy, np.zeros(4), method="Nelder-Mead", options=options)
    np.testing.assert_allclose(states[-1].simplex, expected.final_simplex[0], atol=1e-3)


def test_cem_refits_its_elites_and_adds_noise():
    algo = pg.algorithm("cem", population_size=2000, num_elites=200, noise_std=0.5)
    state = search(algo, lambda candidates: candidates[:, 0], 1)[0]
    first = np.hypot(1, 0.5)
    tail = stats.truncnorm(stats.norm.ppf(0.9), np.inf, scale=first)
    np.testing.assert_allclose(flat(state.params), [tail.mean(), 0, 0, 0], atol=0.2)
    expected = np.hypot([tail.std(), first, first, first], 0.5)
    np.testing.assert_allclose(np.std(propose(algo, state, 1), 0), expected, rtol=0.12)


def test_children_mix_the_genes_of_tournament_winners():
    algo = pg.algorithm("genetic", population_size=1000, noise_std=0.0, crossover_rate=0.2)
    ranks = np.repeat(np.arange(1000.0)[:, None], 4, 1)
    state, _ = algo.update(algo.init(KEY, pg.make(Toy())), pg.Population(ranks[::-1], ranks[:, 0]))
    elites, children = np.split(np.asarray(propose(algo, state, 0)), [2])
    np.testing.assert_array_equal(elites, ranks[:2])
    assert children.mean() == pytest.approx(250, rel=0.07)  # the least of three uniform draws
    assert np.mean(children[:, 0] != children[:, 1]) == pytest.approx(2 * 0.2 * 0.8, abs=0.05)


def test_ranking_is_a_stable_sort():
    returns = np.append(np.random.default_rng(0).integers(5, size=40), [-np.inf, -np.inf])
    np.testing.assert_array_equal(best_first(returns), np.argsort(-returns, stable=True))


def test_bad_populations_are_refused():
    for name in ("cem", "genetic"):
        with pytest.raises(pg.InputError, match="num_elites"):
            pg.algorithm(name, num_elites=16)
    algo = pg.algorithm("nelder-mead")
    with pytest.raises(pg.InputError, match=r"\(9, 4\)"):
        algo.update(algo.init(KEY, pg.make(Toy())), pg.Population(np.ones((3, 4)), np.ones(3)))

"""The quick reproductions hold, and fail when an update rule is broken on purpose."""

import jax
import pytest
from toys import Walk, assert_identical

import pgjax as pg
from pgjax import reproductions
from pgjax.algorithms.control import QRule
from pgjax.cli.main import main
from pgjax.reproductions import kit
from pgjax.training import program


def test_the_command_prints_verdicts_and_draws(tmp_path, capsys):
    assert main(["reproduce"]) == main(["reproduce", "Cliff_Walking", "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert all(name in printed for name in reproductions.names())
    assert printed.count("holds") == 4 and (tmp_path / "cliff-walking.png").exists()


def test_a_broken_update_rule_fails_its_reproduction(tmp_path, capsys, monkeypatch):
    def forget_programs():
        jax.clear_caches()
        program._cached_program.cache_clear()

    monkeypatch.setattr(
        QRule, "next_value", lambda self, state, step: self.estimates(state, step.next_obs).mean()
    )
    forget_programs()
    try:
        assert main(["reproduce", "cliff-walking", "--out", str(tmp_path)]) == 1
    finally:
        forget_programs()
    assert "FAILS" in capsys.readouterr().out


def test_verdicts_use_the_interval():
    runs = [9.0, 10.0, 11.0]  # 10 ± 2.48
    assert kit.near("", 12.9, runs, 0.5).holds and not kit.near("", 13.1, runs, 0.5).holds
    assert kit.above("", 7.4, runs).holds and not kit.above("", 7.6, runs).holds
    assert kit.below("", 12.6, runs).holds and not kit.below("", 12.4, runs).holds
    assert not kit.near("", 1, [float("nan"), 1], 9).holds


def test_counting_episodes_changes_nothing_that_is_learnt():
    algo, env = pg.QLearning(epsilon=pg.LinearSchedule(1, 0, 100)), pg.make(Walk())
    state, log = pg.train(
        pg.PerEpisode(algo), env, jax.random.key(0), 20, evaluations=20, episodes=0
    )
    assert log["step"].tolist() == list(range(1, 21))
    assert log["episode_length"].sum() == int(state.inner.steps)
    start = pg.PerEpisode(algo).init(jax.random.key(0), env).inner
    plain, _ = pg.train(algo, env, steps=int(state.inner.steps), state=start, evaluations=0)
    assert_identical(plain, state.inner)
    with pytest.raises(pg.InputError, match="plays no episodes"):
        pg.PerEpisode(pg.ExactPG()).init(jax.random.key(0), pg.make("garnet"))

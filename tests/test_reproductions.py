"""The quick reproductions hold, and fail when an update rule is broken on purpose."""

import runpy
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from toys import Walk, assert_identical

import pgjax as pg
from pgjax import reproductions
from pgjax.cli.main import main
from pgjax.reproductions import kit

FAULTS = runpy.run_path(str(Path(__file__).parent.parent / "benchmarks" / "faults.py"))["FAULTS"]


def test_the_command_prints_sources_controls_and_verdicts_and_draws(tmp_path, capsys):
    assert main(["reproduce"]) == main(["reproduce", "Softmax_Escape", "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert all(name in printed for name in reproductions.names())
    assert printed.count("computed here") == printed.count("fails, as it must") == 2
    assert "FAILS" not in printed and (tmp_path / "softmax-escape.png").exists()


@pytest.mark.parametrize("name", ["baird", "four-by-three", "npg-bound"])
@pytest.mark.exhaustive
def test_a_quick_reproduction_holds(name):
    outcome = pg.reproduce(name)
    plt.close(outcome.figure)
    assert [claim for claim in outcome.claims if not (claim.holds and claim.source)] == []
    assert any(claim.controls for claim in outcome.claims)


def test_every_reproduction_has_a_fault_that_changes_its_target():
    assert set(FAULTS) == set(reproductions.names()) - set(reproductions.BY_NAME_ONLY)
    for fault in FAULTS.values():
        assert fault.edited() != fault._replace(new=fault.old).edited(), fault.text
    with pytest.raises(LookupError, match="0 times"):
        FAULTS["baird"]._replace(old="no such text").edited()


@pytest.mark.parametrize("name", ["npg-bound", "baird"])
@pytest.mark.exhaustive
def test_a_broken_rule_fails_its_reproduction(name, tmp_path, capsys):
    with FAULTS[name].planted():
        assert main(["reproduce", name, "--out", str(tmp_path)]) == 1
    assert f"Claims fail in: {name}" in capsys.readouterr().out


def test_a_value_holds_only_if_it_is_near_and_its_interval_is_narrow():
    def verdict(runs):
        return kit.near("", 490, runs, 12).verdict

    assert verdict([480, 481, 482]) is kit.Verdict.HOLDS
    assert verdict([470, 470.5, 471]) is verdict([500, 9, 9]) is kit.Verdict.FAILS
    assert verdict([480, 490, 500]) is verdict([np.nan, 490]) is kit.Verdict.UNCLEAR
    assert verdict(kit.Estimate(490, 489, 503)) is kit.Verdict.UNCLEAR
    assert verdict(kit.Estimate(490, np.nan, np.nan)) is kit.Verdict.UNCLEAR
    assert not kit.near("", 490, [480, 490, 500], 12).holds


def test_an_inequality_holds_only_if_all_of_the_interval_meets_it():
    runs = [9.0, 10.0, 11.0]  # 10 ± 2.48
    assert kit.above("", 7.4, runs).holds and not kit.above("", 7.6, runs).holds
    assert kit.below("", 12.6, runs).holds and not kit.below("", 12.4, runs).holds


def test_a_claim_holds_only_if_its_controls_miss():
    def claim(control):
        return kit.near("", 10, 10, 1, controls={"missing": 0, "tried": control})

    assert claim(12).holds and kit.Outcome([claim(12)], None).holds
    for control in (10.5, [0, 20], np.nan):  # passes, is only noisy, or broke down
        assert claim(control).verdict is kit.Verdict.HOLDS
        assert not kit.Outcome([claim(12), claim(control)], None).holds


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

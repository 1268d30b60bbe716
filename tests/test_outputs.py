"""Results say what they were made with, and writing them harms no file of the user's."""

import types

import matplotlib.pyplot as plt
import numpy as np
import pytest

import pgjax as pg
from pgjax import reproductions
from pgjax.cli.main import main
from pgjax.cli.running import show
from pgjax.experiments.store import Store, chunk_name
from pgjax.reporting.comparison import Comparison
from pgjax.reporting.outputs import OutputFolder
from pgjax.reproductions.kit import Outcome

ENV = pg.gridworld("S.G", max_steps=10)
QUICK = {"evaluations": 1, "episodes": 1, "progress": False}


@pytest.fixture(scope="module")
def unequal(tmp_path_factory):
    algos = {
        "plain": pg.QLearning(),
        "wide": pg.QLearning(num_envs=8, num_steps=8),
        "episodic": pg.PerEpisode(pg.QLearning()),
    }
    return pg.sweep(algos, ENV, 20, 1, out=tmp_path_factory.mktemp("unequal"), **QUICK)


def test_units_and_the_steps_taken_are_in_sight(unequal, capsys, tmp_path):
    taken = int(unequal.agent(algorithm="episodic")[1].inner.steps)
    for results in (unequal, pg.load(unequal.path)):
        rows = results.summary()[["steps", "unit", "steps_taken"]].values.tolist()
        assert rows == [[20, "steps", 20], [20, "steps", 64], [20, "episodes", taken]]
    budgets = ["20 steps", "20 steps, 64 taken", f"20 episodes, {taken} steps taken"]
    ax = unequal.plot().axes[0]
    assert [line.get_label().partition("(")[2][:-1] for line in ax.lines] == budgets
    assert "episodes" in ax.get_xlabel()
    comparison = Comparison(unequal, None)
    assert comparison.aggregates()["budget"].tolist() == budgets
    assert comparison.speeds()["unit"].tolist() == ["steps", "steps", "episodes"]
    show(unequal, tmp_path)
    assert f"20 episodes {taken}" in " ".join(capsys.readouterr().out.split())


def test_a_report_replaces_only_its_own_files(unequal, tmp_path):
    (tmp_path / "tables").mkdir()
    (mine := tmp_path / "tables" / "summary.tex").write_text("mine")
    with pytest.raises(pg.InputError, match=r"tables/summary\.tex"):
        pg.report(unequal, tmp_path)
    assert mine.read_text() == "mine" and set(tmp_path.rglob("*")) == {mine, mine.parent}
    mine.unlink()
    assert "steps_taken" in pg.report(unequal, tmp_path).read_text("utf-8")


def test_a_file_is_ours_until_it_is_edited(tmp_path):
    for content in (b"first", b"second"):
        OutputFolder(tmp_path).write({"a/b.csv": content})
    assert (tmp_path / "a/b.csv").read_bytes() == b"second"
    (tmp_path / "a/b.csv").write_bytes(b"edited")
    with pytest.raises(pg.InputError, match="edited since"):
        OutputFolder(tmp_path).write({"a/b.csv": b"third"})
    with pytest.raises(pg.InputError, match="not a folder"):
        OutputFolder(tmp_path / "a/b.csv/c").write({"d": b""})


def test_commands_write_their_pictures_beside_the_users(unequal):
    mine = [unequal.path / name for name in ("curves.png", "agent.gif")]
    for path in mine:
        path.write_text("mine")
    for _ in range(2):
        show(unequal, unequal.path)
        assert main(["watch", str(unequal.path), "--algorithm", "plain"]) == 0
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    assert {x.name for x in unequal.path.glob("*-?.*")} == {"curves-2.png", "agent-2.gif"}


def test_a_reproduction_is_refused_before_it_runs_if_its_figure_is_taken(tmp_path, monkeypatch):
    runs = []
    module = types.SimpleNamespace(run=lambda: runs.append(1) or Outcome([], plt.figure()))
    monkeypatch.setattr(reproductions, "module", lambda name: module)
    for _ in range(2):
        pg.reproduce("baird", tmp_path)
    (tmp_path / "baird.png").write_text("mine")
    with pytest.raises(pg.InputError, match=r"baird\.png"):
        pg.reproduce("baird", tmp_path)
    assert len(runs) == 2 and (tmp_path / "baird.png").read_text() == "mine"


def test_two_environments_cannot_share_a_name():
    def count(first, second, grid=None, **names):
        tasks = [
            pg.Task(pg.QLearning(), pg.make("four-by-three", **first), 20, grid, name="a"),
            pg.Task(pg.QLearning(), pg.make("four-by-three", **second), 20, grid, **names),
        ]
        return pg.sweep(tasks, dry_run=True).settings

    slips = {"env.slip": [0.0, 0.1]}
    for other, grid in (
        ({"slip": 0.0}, None),
        ({"max_steps": 9}, None),
        ({"step_reward": 0}, slips),
    ):
        with pytest.raises(pg.InputError, match="env_name"):
            count({}, other, grid)
    assert count({}, {}) == count({}, {"slip": 0.0}, env_name="dry") == 2
    assert count({}, {"slip": 0.5}, slips) == 4


def test_a_checkpoint_goes_once_its_runs_have_finished_in_other_chunks(tmp_path):
    first = pg.sweep(pg.QLearning(), ENV, 20, [0], out=tmp_path, **QUICK)
    store, (setting,) = Store(tmp_path), first.settings
    (name, _, log), *_ = store.sound_logs("curves")
    arrays = store.read("agents", name) | {"log": log}
    pair = {key: np.concatenate([x, x]) for key, x in arrays.items() if key != "runs"}
    spent, needed = ([(setting, 0), (setting, seed)] for seed in (1, 2))
    for runs in (spent, needed):
        store.save(runs, pair, finished=False)
    pg.sweep(pg.QLearning(), ENV, 20, [0, 1], out=tmp_path, **QUICK)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == [chunk_name(needed)]


def test_a_folder_beneath_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(pg.InputError, match="not a folder"):
        pg.sweep(pg.QLearning(), ENV, 20, 1, out=tmp_path / "file" / "a" / "b")

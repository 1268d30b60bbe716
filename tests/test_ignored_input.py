"""Input that would have no effect, or whose second copy would undo the first, is refused."""

import pytest

import pgjax as pg
from pgjax.cli.main import main


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gridworld", {"map": "S.G", "exits": "g"}, "the map has 'G'"),
        ("gridworld", {"map": "S.G", "exits": "X"}, "no such cell"),
        ("gridworld", {"map": "S.G", "exits": "GXHZ"}, "'Z'"),
        ("gridworld", {"map": "S.G", "exits": "SG"}, "before it began"),
        ("gridworld", {"map": "S#G", "exits": "#"}, "wall"),
        ("gridworld", {"map": "S#G", "rewards": {"#": -5}}, "wall"),
        ("bandit", {"means": [1, 2, 3], "arms": 5}, "means has 3"),
        ("bandit", {"means": [1, 2, 3], "seed": 1}, "drawing"),
        ("bandit", {"means": [1, 2, 3], "mean": 4}, "drawing"),
        ("garnet", {"active_features": 2}, "without features"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(name, options, message):
    with pytest.raises(pg.InputError, match=message):
        pg.make(name, **options)


@pytest.mark.parametrize(
    "tables",
    [
        'envs = ["four-by-three"]\n[algorithms.sarsa]\ngamma = 0.5\ngrid.Gamma = [0.9, 0.8]',
        'algorithms = ["sarsa"]\n[envs.four-by-three]\nslip = 0.5\ngrid.slip = [0.0, 0.1]',
    ],
)
def test_one_table_cannot_fix_a_field_and_vary_it(tables, tmp_path):
    (tmp_path / "a.toml").write_text(tables)
    with pytest.raises(pg.InputError, match=r"line 4.*given twice"):
        pg.read_experiment(tmp_path / "a.toml")


@pytest.mark.parametrize("option", ["--steps", "--seeds", "--out"])
def test_an_option_cannot_be_given_twice(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "sarsa", "four-by-three", "--dry-run", option, "2", f"{option}=3"])
    assert f"{option} is given twice" in capsys.readouterr().err

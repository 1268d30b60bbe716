"""What a user types is read rightly or refused, and settings survive their stored text."""

import ast
import contextlib
import dataclasses
import functools
import importlib
import json
import random
import sys
import time
import tomllib
import zlib

import flax.linen as nn
import jax
import numpy as np
import pytest
from toys import taught

import pgjax as pg
from pgjax.cli.flags import field_values
from pgjax.cli.main import main
from pgjax.core import constructors, fields, text
from pgjax.core.config import Config, Leaves

HEAD = 'steps = 100\nenvs = ["four-by-three"]\n'


class Odd(Config):
    T: float = 1.0
    t: float = 2.0
    no_op: bool = False
    tag: str = "a"
    limit: int | None = None
    anything: Leaves = None


@pytest.fixture
def read(tmp_path):
    def tasks(source):
        (tmp_path / "e.toml").write_text(source, "utf-8")
        return pg.read_experiment(tmp_path / "e.toml")["algo"]

    return tasks


@pytest.fixture
def command(monkeypatch):
    """The task that `pgjax train` would run, or None if it refuses."""
    tasks = []

    def plan(options, title, arguments):
        tasks.append(pg.Task(**arguments))
        tasks[-1].settings()

    monkeypatch.setattr("pgjax.cli.train.run_sweep", plan)

    def run(*words):
        with contextlib.suppress(SystemExit):  # argparse's refusal
            return None if main(["train", *words]) else tasks[-1]

    return run


def flags(owner, *words):
    return field_values(words, functools.partial(fields.find, owner))


def test_a_flag_is_read_by_its_fields_exact_name_and_type():
    values = flags(Odd(), "--T", "3", "--t=4", "--no-op", "--tag", "1e3", "a,b", "--limit", "1,000")
    assert values == {"T": [3], "t": [4], "no_op": [True], "tag": ["1e3", "a,b"], "limit": [1000]}
    assert flags(pg.DQN(), "--network.hidden", "64,128") == {"network.hidden": [(64, 128)]}
    assert flags(pg.DQN(), "--network", "MLP((4,\xa04))") == {"network": [pg.MLP((4, 4))]}
    for wrong in (["--limit", "many"], ["--tag"], ["--no-no-op", "1"], ["--tag", "a", "--TAG=b"]):
        with pytest.raises(pg.InputError):
            flags(Odd(), *wrong)


@pytest.mark.parametrize("rows", [["S#..G", "#...#"], ["1.1"], ["...", "S.G"], ["SFF#G"]])
def test_a_map_stays_text_in_flags_files_and_grids(rows, read, command):
    drawn, head = "\n".join(rows), 'algorithms = "sarsa"\n[envs.gridworld]\nrewards = { 1 = 5 }\n'
    tasks = [
        command("sarsa", "gridworld", "--env.map", drawn, "--env.rewards", "{'1': 5}"),
        *(read(f"{head}map = {json.dumps(x)}")[0] for x in (drawn, rows)),
        read(f"{head}grid.map = [{json.dumps(drawn)}]")[0],
    ]
    for task in tasks:
        env = task.settings()[0].env
        assert list(env.layout.rows) == rows
        np.testing.assert_array_equal(env.rewards, pg.gridworld(rows, {"1": 5}).rewards)


def test_text_in_a_python_grid_is_read_as_in_a_file():
    grid = {"Learning-Rate": ["1e-3"], "network.hidden": ["8,8"], "optimizer": ["sgd"]}
    (setting,) = pg.Task(pg.PPO(), "four-by-three", 10, grid).settings()
    assert setting.point == {"learning_rate": 1e-3, "network.hidden": (8, 8), "optimizer": "sgd"}


def test_a_fixed_value_is_never_lost(read, command):
    (task,) = read(
        'algorithms = "sarsa"\n[grid]\nenv.slip = [0.1, 0.2]\n[envs.gridworld]\nSlip = 0.3'
    )
    assert [x.env.parameters()["slip"] for x in task.settings()] == [0.3]
    (task,) = read(HEAD + "[grid]\nlearning-rate = [0.1]\n[algorithms.sarsa]\nlearning_rate = 0.5")
    assert [x.algo.learning_rate for x in task.settings()] == [0.5]
    networks = ["MLP(4)", "MLP(8)"]
    for task in (
        read(HEAD + f'[algorithms.ppo]\nnetwork.activation = "relu"\ngrid.network = {networks}')[0],
        command("ppo", "four-by-three", "--network", *networks, "--network.activation", "relu"),
    ):
        assert [x.algo.network for x in task.settings()] == [pg.MLP(4, "relu"), pg.MLP(8, "relu")]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('steps = "10.000"', "10 or 10000"),
        ("steps = 10.000", "10 or 10000"),
        ('batch_size = "1.000"', "1 or 1000"),
        ("learning_starts = 1.500", "1.5 or 1500"),
        ('epsilon = "LinearSchedule(1, 0, 10.000)"', "10 or 10000"),
        ("network.hidden = [1.000]", "1 or 1000"),
        ('learning_rate = "1,000"', "learning_rate must be"),
        ("samples = 4", "applies to no Uniform"),
        ("gamma = 0.5\nGamma = 0.6", "line 5.*given twice"),
        ("steps = 5\nSteps = 6", "given twice"),
        ('network.hidden = 4\n"network.Hidden" = 8', "given twice"),
        ("grid.tau = [1]\ngrid.TAU = [0.5]", "given twice"),
        ("on.four-by-three.tau = 1\non.Four_By_Three.tau = 0.5", "given twice"),
        ('network = "MLP(hidden=4, hidden=8)"', "given twice"),
        ('epsilon = "LinearSchedule(1, 0, 5, start=0.5)"', "given twice"),
        ('network.hidden = "4,4 # 8"', "hidden must be"),
    ],
)
def test_what_is_ambiguous_is_refused(read, lines, message):
    with pytest.raises(pg.InputError, match=message):
        read(HEAD + "[algorithms.dqn]\n" + lines)


def test_names_in_python_are_matched_exactly_and_once():
    class Cased(Config):
        aB: float = 0.0
        Ab: float = 0.0

    assert Cased(aB=1).replace(Ab=2).fields() == {"aB": 1, "Ab": 2}
    with pytest.raises(pg.InputError, match="could be aB or Ab"):
        Cased(ab=1)
    with pytest.raises(pg.InputError, match="given twice"):
        pg.PPO().replace(gamma=0.5, Gamma=0.6)


HUGE = {
    "arrays": "x = " + "[" * 5000 + "]" * 5000,
    "dotted key": "a." * 400_000 + "b = 1",
    "digits": "seeds = " + "9" * 5000,
    "hexadecimal": "seeds = 0x" + "f" * 5000,
    "many lines": "# gamma\n" * 100_000 + "[algorithms.sarsa]\ngamma = 2",
    "long name": "k" * 900_000 + " = 1",
    **{
        name: f'[algorithms.sarsa]\ngamma = "{value}"'
        for name, value in {
            "signs": "(" + "-" * 100_000 + "1,)",
            "sum": "(" + "1+" * 100_000 + "1,)",
            "attributes": "a" + ".a" * 900 + "()",
            "calls": "MLP" + "()" * 100_000,
            "brackets": "(" * 100_000,
            "quotes": "'" * 300_001,
            "number": "1" * 500_000 + "x",
        }.items()
    },
}


@pytest.mark.parametrize("name", HUGE)
def test_deep_or_huge_text_is_refused_quickly_and_briefly(read, name):
    began = time.process_time()
    with pytest.raises(pg.InputError) as refusal:
        read(HEAD + HUGE[name])
    assert len(str(refusal.value)) < 600 and time.process_time() - began < 5


def test_draws_never_collide_and_keep_their_first_values():
    def draws(samples, axis):
        return pg.Task(pg.QLearning(), "four-by-three", 9, {"gamma": axis}, samples).values["gamma"]

    shares = np.random.default_rng([0, zlib.crc32(b"gamma")]).random(2000)
    rounded = np.array([float(f"{0.99 + share * (1 - 0.99):.6g}") for share in shares])
    firsts = np.unique(rounded, return_index=True)[1]
    drawn = draws(2000, pg.Uniform(0.99, 1))
    assert len(firsts) < len(set(np.float32(drawn))) == 2000
    assert drawn[:500] == draws(500, pg.Uniform(0.99, 1))
    early = firsts[firsts < 500]
    np.testing.assert_array_equal(np.array(drawn)[early], rounded[early])
    with pytest.raises(pg.InputError, match="too narrow"):
        draws(10, pg.Uniform(0.9999999, 1))


def test_classes_of_one_name_from_two_modules_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(constructors, "_CONSTRUCTORS", dict(constructors._CONSTRUCTORS))

    def twin(module):
        source = "from pgjax.core.config import Config\nclass Twin(Config):\n    x: float = 1.0"
        (tmp_path / f"{module}.py").write_text(source)
        importlib.invalidate_caches()
        monkeypatch.delitem(sys.modules, module, raising=False)
        return importlib.import_module(module).Twin()

    first = twin("first_twin")
    assert text.parse("user.Twin(x=1.0)") == first
    with pytest.raises(pg.InputError, match="not been imported"):
        text.parse(repr(first).replace("first", "second"))
    second = twin("second-twin")
    assert text.parse(repr(first)) == first != second == text.parse(repr(second))
    with pytest.raises(pg.InputError, match="could be"):
        text.parse("user.Twin(x=1.0)")


def test_a_sequential_network_may_hold_a_list():
    network = nn.Sequential([nn.Dense(3), nn.relu, nn.Sequential([nn.Dense(2)])])
    algo, env = pg.A2C(network=network, num_envs=1), pg.make("four-by-three")
    assert algo == pg.A2C(network=network, num_envs=1)
    state = jax.eval_shape(algo.init, jax.random.key(0), env)
    assert (3, 2) in [x.shape for x in jax.tree.leaves(state.params)]


STRINGS = ["", " a ", "1e3", "true", "None", "a,b", "#", 'it\'s "so"', "\\", "(", "\n\0", "é𝛾"]
FLOATS = [0.0, 1.0, 5e-324, 1e-30, 0.1 + 0.2, 12.125, 1e16, 1e300, -2.5, np.inf, -np.inf]


def candidates(rng, field):
    """Values of every sort. A field takes some of them."""
    number = functools.partial(rng.choice, FLOATS[:5])
    yield from (rng.choice(FLOATS), number(), rng.randint(1, 4), rng.random() < 0.5, None)
    yield from (rng.choice(STRINGS), rng.choice(["sgd", "huber", "fixed", "forward", "softmax"]))
    yield pg.InverseSchedule(number(), number(), rng.choice(FLOATS[2:8]), 0.5)
    yield pg.MLP([rng.randint(1, 9) for _ in range(rng.randint(0, 2))], "relu", True)
    yield from (pg.CNN(channels=3), pg.Linear(pg.TileCoding(2, 3), policy_weights=[number()]))
    yield pg.DQN(epsilon=pg.LinearSchedule(1, number(), 7))
    yield number() if field == "epsilon" else np.full((3, 2), 0.5)


def assert_survives(config):
    arrays = {}
    source = text.describe(config, arrays)
    for copy in (text.parse(source, arrays.get), config.replace()):
        assert copy == config and text.describe(copy) == source


@pytest.mark.parametrize("name", pg.algorithm_names())
def test_an_algorithms_settings_survive_their_text(name):
    rng, algo, changed = random.Random(name), pg.algorithm(name), 0
    if {"demonstrations", "dataset"} & algo.fields().keys():
        algo = taught(algo, pg.make("four-by-three"))
    for field in [*algo.fields()] * 2:
        values = list(candidates(rng, field))
        for value in rng.sample(values, len(values)):
            with contextlib.suppress(pg.InputError, OSError):  # text may be taken for a path
                algo, changed = algo.replace(**{field: value}), changed + 1
                break
        assert_survives(algo)
        assert algo.replace(**algo.fields()) == type(algo)(**algo.fields()) == algo
    assert changed >= len(algo.fields())


def test_odd_values_and_environments_survive_their_text():
    for string in STRINGS:
        assert text.parse(text.describe(string)) == string
        assert_survives(Odd(tag=string, anything={string: (np.arange(3), (), (None,), 2**70)}))
    for number in FLOATS:
        assert text.parse(text.describe(number)) == number
        assert_survives(Odd(T=number))
    assert_survives(pg.make("gridworld", map=["S#'", "..G"], rewards={"'": 2}, slip=0.1))


WORDS = """0 1 1 2 64 0.5 1e3 1e999 10.000 k M 0x1f 1j ... b'' ** true none inf nan relu hidden
start MLP( CNN( Linear( LinearSchedule( Uniform( Box( function( array( opaque( user. PPO( FiniteMDP(
Layout( TileCoding( lambda if"""
PIECES = [*"()[]{},,,=:#'\"\\.-+_ \n\0é−", *WORDS.split()]


def mutated(rng, source, pieces=PIECES):
    for _ in range(rng.choice([1, 1, 1, 3])):
        at = rng.randint(0, len(source))
        source = source[:at] + rng.choice(["", *pieces]) + source[at + rng.choice([0, 0, 1, 3]) :]
    return source


def as_python_reads(source):
    """What Python makes of the text, where it has only literals and these constructors."""
    names = {"MLP": pg.MLP, "LinearSchedule": pg.LinearSchedule, "__builtins__": {}}
    nodes = list(ast.walk(ast.parse(source.strip())))
    called = [x.func for x in nodes if isinstance(x, ast.Call)]
    if any(isinstance(x, ast.Name) and (x.id not in names or x not in called) for x in nodes):
        raise SyntaxError
    return eval(source.strip(), names)


@pytest.mark.filterwarnings("ignore:invalid escape")
def test_fuzzed_text_is_read_as_python_would_or_refused():
    rng, agreed = random.Random(0), 0
    seeds = ["MLP((64, 64), 'relu')", "LinearSchedule(1, 0.1, steps=1e3)", "64,64", "{'G': -1.5}"]
    for _ in range(6000):
        source = mutated(rng, rng.choice([*seeds, "3e-4", "".join(rng.choices(PIECES, k=4))]))
        try:
            value = text.parse(source)
        except pg.InputError:
            continue
        if value != source.strip():
            assert "#" not in source or "#" in repr(value) or dataclasses.is_dataclass(value)
            with contextlib.suppress(SyntaxError):  # such as 1k and bare words
                assert text.describe(value) == text.describe(as_python_reads(source)) or (
                    value == as_python_reads(source)
                ), source
                agreed += 1
    assert agreed > 300


def test_fuzzed_flags_set_what_they_say_or_are_refused(command):
    rng, accepted = random.Random(0), 0
    for _ in range(300):
        words = ["--gamma", "0.5", "--batch-size", "32", "--no-double", "--env.slip", "0.25"]
        place = rng.randrange(len(words))
        words[place] = mutated(rng, words[place], rng.choice([PIECES, "0123456789 ."]))
        if task := command("dqn", "gridworld", *words):
            accepted += 1
            found = task.algo.gamma, task.algo.batch_size, task.env.parameters()["slip"]
            for value, word in zip(found, (words[1], words[3], words[6]), strict=True):
                with contextlib.suppress(ValueError):
                    assert value == float(word), words
            assert not task.algo.double
    assert 10 < accepted < 290


FILE = """\
steps = 500
seeds = [1, 2]
[envs.gridworld]
map = ["S.#", "..G"]
rewards = { G = 10 }
grid.slip = [0.0, 0.25]
[algorithms.sarsa]
preset = false
gamma = 0.5
samples = 2
epsilon = "LinearSchedule(1, 0.1, 100)"
grid.learning_rate = "Uniform(0.1, 0.5)"
on.gridworld.num_envs = 2
"""
VALUES = """true -1 0.5 nan "" "x" [] [[1]] ["a",1] {} {a=1} [{}] 2020-01-01"""


def test_fuzzed_files_give_what_they_say_or_are_refused(read):
    rng, accepted = random.Random(0), 0
    sources = [mutated(rng, FILE, rng.choice([PIECES, "0123456789 ."])) for _ in range(500)]
    for line in FILE.splitlines():
        if " = " in line:
            sources += [FILE.replace(line, f"{line.split(' = ')[0]} = {x}") for x in VALUES.split()]
    for source in sources:
        try:
            (task,) = read(source)
        except pg.InputError:
            continue
        accepted += 1
        document = tomllib.loads(source.replace("\r", "\n"))
        env = document["envs"].get("gridworld", {})
        for found, typed in (
            (task.steps, document.get("steps")),
            (task.algo.gamma, document["algorithms"].get("sarsa", {}).get("gamma")),
            (task.grid.get("env.slip"), env.get("grid", {}).get("slip")),
        ):
            assert typed is None or found == typed, source
        if isinstance(env.get("map"), list):
            assert "".join(task.env.layout.rows) == "".join("".join(env["map"]).split())
    assert accepted > 30


def test_fuzzed_maps_keep_every_cell_or_are_refused():
    rng, accepted = random.Random(0), 0
    for _ in range(600):
        drawn = rng.choice(["S.#\n.CG", "S . #\r\n. X G\r\n", "  SFH\n  FFG\n"])
        drawn = mutated(rng, drawn, [*"SGXC#..  \t\n,0é\0", "\r\n", "\xa0"])
        with contextlib.suppress(pg.InputError):
            rows = pg.gridworld(drawn).layout.rows
            assert list(rows) == ["".join(line.split()) for line in drawn.strip().splitlines()]
            accepted += 1
    assert accepted > 30
    with pytest.raises(pg.InputError, match="rewards has 'g', but the map has 'G'"):
        pg.gridworld("S.G", {"g": 5})

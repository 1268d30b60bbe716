"""The shape of the code: what a reader, a fork and a type checker may rely on."""

import ast
import graphlib
import importlib.util
import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

import grimp
import jax
import pytest
from test_contract import pairings
from toys import light

import pgjax as pg
from pgjax._cpu.digests import digest
from pgjax.algorithms import registry
from pgjax.cli.main import main
from pgjax.envs.make import FiniteProblem
from pgjax.envs.registry import problem_names

ROOT = Path(__file__).parent.parent / "pgjax"
BUILT_IN = set(problem_names())
PUBLIC = {"pgjax", "pgjax.types"}


def traced(algo, env):
    return digest(jax.make_jaxpr(lambda x: algo.step(algo.init(x, env), env))(jax.random.key(0)))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in pg.algorithm_names()]
)
def test_a_fork_is_the_same_program_on_public_imports(name, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_REGISTRY", dict(registry._REGISTRY))
    path = tmp_path / "mine.py"
    main(["fork", name, str(path)])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pgjax"):
            assert node.module in PUBLIC
        if isinstance(node, ast.Attribute):
            assert not re.match(r"(pg|ops|networks|experience)\.(\w+\.)*_", ast.unparse(node))
    spec = importlib.util.spec_from_file_location("mine", path)
    monkeypatch.setitem(sys.modules, "mine", importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules["mine"])
    algo, env = pairings(name)[0]
    teachers = {
        k: x for k, x in algo.fields().items() if k in ("expert", "demonstrations", "dataset")
    }
    fork = light(pg.algorithm("mine", **teachers))
    assert fork.name == "mine" and inspect.getmodule(type(fork).update) is sys.modules["mine"]
    assert traced(fork, env) == traced(algo, env)


@pytest.mark.exhaustive
def test_a_fork_trains_from_the_command_line_as_its_original_does_until_it_is_edited(tmp_path):
    def score(name, *more):
        out = tmp_path / f"{name}{len(list(tmp_path.iterdir()))}"
        task = ["train", name, "cliff-walking", "--steps", "3000", "--seeds", "2", "--out", out]
        subprocess.run([sys.executable, "-m", "pgjax", *task, *more], check=True, timeout=120)
        return pg.load(out).to_dataframe()["td_error"].tolist()

    path = tmp_path / "mine.py"
    main(["fork", "q-learning", str(path)])
    original = score("q-learning")
    assert score("mine", "--import", path) == original
    path.write_text(path.read_text("utf-8").replace("rate * error", "rate * error / 2"), "utf-8")
    assert score("mine", "--import", path) != original


def test_no_class_has_two_bases_of_ours():
    graph = grimp.build_graph("pgjax", cache_dir=None)
    for name in graph.modules - {"pgjax.__main__"}:
        for value in vars(importlib.import_module(name)).values():
            if isinstance(value, type) and value.__module__ == name:
                assert sum(x.__module__.startswith("pgjax") for x in value.__bases__) < 2, value


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("pgjax", exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


def test_any_is_rare():
    source = "".join(path.read_text("utf-8") for path in ROOT.rglob("*.py"))
    assert 0 < len(re.findall(r"\bAny\b", source)) < 0.02 * source.count("\n")


TYPED = """
import jax
import pgjax as pg

env = pg.make("CartPole-v1")
reveal_type(env)
reveal_type(pg.make("four-by-three"))
reveal_type(pg.PPO().init(jax.random.key(0), env))
reveal_type(pg.train(pg.DQN(), env, jax.random.key(0), 10)[0])
reveal_type(pg.sweep("ppo", env, 10))
"""


@pytest.mark.exhaustive
def test_mypy_knows_what_the_main_functions_return(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED, "utf-8")
    command = [sys.executable, "-m", "mypy", tmp_path / "typed.py"]
    report = subprocess.run(command, cwd=ROOT.parent, capture_output=True, text=True).stdout
    found = re.findall(r'Revealed type is "(?:[\w.]*\.)?(\w+)"', report)
    assert found == ["Env", "FiniteMDP", "PPOState", "DQNState", "Results"], report


def test_the_names_that_are_typed_as_finite_are_the_built_in_problems():
    finite = {name for name in BUILT_IN if isinstance(pg.make(name), pg.FiniteMDP)}
    assert set(typing.get_args(FiniteProblem)) == finite

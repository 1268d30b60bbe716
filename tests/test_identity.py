"""Change anything that alters a run's numbers, and the old result is never taken for the new."""

import os
import re
import subprocess
import sys
import types

import jax
import numpy as np
import pytest

import pgjax as pg
from pgjax.core.sources import fingerprint

# Each slot alters the scores by a route of its own.
MODULE = """
import functools, os, pathlib, types
import jax, jax.numpy as jnp, numpy as np
import pgjax as pg

GLOBAL = {global_}
TABLE = np.array([0.0, {array}])
SETTINGS = {{"bonus": [{nested}]}}
OPTIONS = types.SimpleNamespace(bonus={attribute})
KEY = jax.random.key({key})
HOST_BONUS, CALLS = {host_global}, []

@jax.jit
def jitted():
    return {jitted} + GLOBAL

def with_default(x={default}):
    return x

def closing(x):
    return lambda: x

closed, partial = closing({closure}), functools.partial(jnp.add, {partial})

def simulate(action):
    CALLS.append(action)
    return np.float32({host} + HOST_BONUS)

class World(pg.Env):
    pay: float = {parameter}
    shared = {class_attribute}

    @property
    def spec(self):
        return pg.Spec(pg.Discrete(1), pg.Discrete(2), 1)

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, key, state, action):
        reward = {literal} + self.pay + self.shared + TABLE[1] + SETTINGS["bonus"][0]
        reward += OPTIONS.bonus + jax.random.uniform(KEY) + jitted() + with_default()
        reward += closed() + partial(0) + float(pathlib.Path(FILE).read_text())
        reward += jax.pure_callback(simulate, np.float32(0), action, vmap_method="sequential")
        return pg.Step(state, state, jnp.float32(reward), state, jnp.bool(True), jnp.bool(False))

class Learner(pg.QLearning):
    def update(self, state, batch):
        return super().update(state, batch.replace(reward={rule} * batch.reward))

def measure(algo, state, env):
    return {{"mine": {metric} * state.params.sum()}}

def sweep(out, **options):
    options = {{"evaluations": 1, "episodes": 1, "metrics": measure}} | options
    return pg.sweep(Learner(), World(), 4, 1, out=out, **options)
"""
SLOTS = [
    *("global_", "array", "nested", "attribute", "key", "jitted", "default", "closure", "partial"),
    *("host", "host_global", "parameter", "class_attribute", "literal", "file", "rule", "metric"),
]


def source(folder, **changes):
    values = dict.fromkeys(SLOTS, 1) | changes
    (folder / "bonus.txt").write_text(str(values["file"]))
    return f"FILE = {str(folder / 'bonus.txt')!r}\n" + MODULE.format(**values)


def defined(folder, **changes):
    module = types.ModuleType("__main__")
    exec(source(folder, **changes), vars(module))
    return module


def numbers(results):
    return results.to_dataframe()[["eval_return", "mine"]].to_numpy().tolist()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identity")
    return folder, numbers(defined(folder).sweep(folder / "runs"))


together = pytest.mark.xdist_group("identity")


@together
@pytest.mark.parametrize("slot", SLOTS)
def test_a_change_to_any_one_thing_makes_another_run(stored, slot):
    value = int(np.random.default_rng(SLOTS.index(slot)).integers(2, 1000))
    plan = defined(stored[0], **{slot: value}).sweep(stored[0] / "runs", dry_run=True)
    assert plan.steps_left == 4 and re.match("Learner on World: .*(changed|pay=1.0)", *plan.notes)


@together
def test_what_is_changed_in_place_gives_the_new_numbers(stored):
    folder, ((score, _),) = stored
    module = defined(folder)
    changes = ["GLOBAL += 1", "TABLE[1] += 1", "World.shared += 1", "HOST_BONUS += 1"]
    algo, env, key = pg.QLearning(), module.World(), jax.random.key(0)
    state = algo.init(key, env)
    for count, change in enumerate(["", *changes]):
        exec(change, vars(module))
        assert pg.evaluate(algo, state, env, key, 1) == pytest.approx(score + count)
    assert numbers(module.sweep(None))[0][0] == pytest.approx(score + len(changes))
    (folder / "bonus.txt").write_text("2")
    assert numbers(module.sweep(None))[0][0] == pytest.approx(score + len(changes) + 1)


@together
@pytest.mark.exhaustive
def test_with_no_change_nothing_trains_again_here_or_in_a_new_process(stored):
    folder, expected = stored
    module, rows = defined(folder), []
    module.sweep(folder / "again")  # which fills CALLS
    for name in ("again", "runs"):
        assert numbers(module.sweep(folder / name, callback=rows.append)) == expected
    assert not rows
    built_in = "pg.sweep(['ppo', 'dqn'], 'four-by-three', 64, 1, metrics=pg.exact.metrics, out=OUT"
    eval(built_in + ")", {"pg": pg, "OUT": folder / "ours"})
    script = f"""# A comment, and every line in another place.
{source(folder)}
OUT = {str(folder / "ours")!r}
print(sweep({str(folder / "runs")!r}, dry_run=True).runs_left, {built_in}, dry_run=True).runs_left)
"""
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert printed.split() == [b"0", b"0"]


@together
def test_an_agent_is_not_paired_with_an_edited_class(stored):
    folder = stored[0]
    module = defined(folder)
    algo, state = pg.load(folder / "runs").agent()
    pg.save_agent(folder / "agent.npz", algo, state, module.World())
    module.Learner.describe = lambda self: "an addition that changes nothing"
    assert type(pg.load(folder / "runs").agent()[0]) is module.Learner
    edited, results = defined(folder, rule=2), pg.load(folder / "runs")
    for opening in (results.agent, lambda: pg.load_agent(folder / "agent.npz")):
        with pytest.raises(pg.InputError, match=r"code of Learner.*pass it as algo="):
            opening()
    with pytest.raises(pg.InputError, match="code of Learner"):
        results.rescore(metrics=edited.measure)
    np.testing.assert_array_equal(results.agent(algo=edited.Learner())[1].params, state.params)


def built_in(out, grid=None, **options):
    return pg.sweep(
        pg.QLearning(), "four-by-three", 200, 1, grid, out=out, evaluations=0, **options
    )


def test_pgjaxs_own_code_and_the_precision_count_too(tmp_path, monkeypatch):
    before = built_in(tmp_path, {"num_steps": [1]}).agent()[1].params
    assert built_in(tmp_path, {"num_steps": [2]}, dry_run=True).runs_left == 1
    for context, name in (
        (jax.enable_x64(), "jax_enable_x64=False"),
        (jax.default_matmul_precision("bfloat16"), "precision=bfloat16"),
    ):
        with context:
            assert name in str(built_in(tmp_path, {"num_steps": [1]}, dry_run=True))
    target = pg.ops.td_target
    monkeypatch.setattr(pg.ops, "td_target", lambda *x, **k: -target(*x, **k))
    for values in ([1], [2]):  # also with no setting in common
        (note,) = built_in(tmp_path, {"num_steps": values}, dry_run=True).notes
        assert note.startswith("q-learning on four-by-three: its code has changed")
    assert not np.array_equal(built_in(tmp_path, {"num_steps": [1]}).agent()[1].params, before)


def test_the_first_use_of_a_public_name_is_no_edit():
    script = """
import pgjax as pg
from pgjax.core.edits import _package_was_edited as edited
for package in (pg, pg.ops, pg.networks, pg.experience, pg.exact):
    for name in package.__all__:
        edited(), getattr(package, name)
        assert not edited(), name
pg.ops.gae = print
assert edited() and not edited()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_built_in_name_cannot_be_taken():
    for name in ("ppo", "Expected_Sarsa"):
        with pytest.raises(pg.InputError, match="built-in"):
            pg.register(name, pg.A2C)
    assert type(pg.algorithm("ppo")) is pg.PPO


def test_a_fingerprint_ends_on_cycles_and_tells_their_contents_apart():
    def cycle(value):
        items = [value]
        items.append({"items": items})
        return items

    assert fingerprint(cycle(1)) == fingerprint(cycle(1)) != fingerprint(cycle(1.0))

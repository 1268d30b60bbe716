"""Presets: their budgets, their provenance, and the settings chosen from spaces."""

import gymnax
import pytest
from gymnax.wrappers.purerl import FlattenObservationWrapper
from toys import IN_EXTRAS, Toy, suits

import pgjax as pg
from pgjax.core.schedules import Schedule
from pgjax.envs.playground import TASKS
from pgjax.experiments.presets import provenance, tables

CARTPOLE = pg.make("CartPole-v1")


def schedules(algo):
    for value in algo.fields().values():
        if isinstance(value, pg.Algorithm):
            yield from schedules(value)
        elif isinstance(value, Schedule) and not isinstance(value, pg.VisitSchedule):
            yield value


def test_every_schedule_keeps_its_share_of_the_budget():
    for name in pg.algorithm_names():
        assert {x["origin"] for x in tables(name).values()} <= {"tuned", "published", "untuned"}
        for env in {*tables(name), "Catch-bsuite"} - {*TASKS, *IN_EXTRAS}:
            steps = pg.preset_steps(name, env)
            own, longer = (schedules(pg.preset(name, env, x)) for x in (None, 3 * steps))
            assert [3 * x.steps for x in own] == pytest.approx([x.steps for x in longer])
    assert pg.preset("pqn", "Breakout-MinAtar", "500k").epsilon(50_000) == pytest.approx(0.05)


@pytest.mark.parametrize("table", IN_EXTRAS)
def test_a_family_has_its_presets(table):
    task, module = IN_EXTRAS[table]
    pytest.importorskip(module)
    env = pg.make(task)
    for name in (x for x in pg.algorithm_names() if table in tables(x)):
        algo, stored = pg.preset(name, env), tables(name)[table]
        assert suits(algo, env) and pg.preset_steps(name, env) == stored["steps"]
        assert provenance(algo, env) == stored["origin"]


def test_waits_do_not_swallow_a_short_budget():
    short, long = (pg.preset("dqn", CARTPOLE, steps) for steps in (1000, "1M"))
    assert (short.learning_starts, short.target_update_period) == (100, 20)
    assert (long.learning_starts, long.target_update_period) == (1000, 1000)
    assert pg.preset("sac", "Reacher-misc", 500).learning_starts == 50


class Mine(pg.PPO):
    num_envs: int = 3


class Namesake(Toy):
    name = "CartPole-v1"


def test_provenance():
    tuned = pg.preset("dqn", CARTPOLE)
    cases = [
        (tuned, CARTPOLE, "tuned"),
        (pg.preset("dqn", CARTPOLE, 7000), CARTPOLE, "tuned"),
        (tuned.replace(gamma=0.9), CARTPOLE, "tuned, changed"),
        (tuned, pg.make(CARTPOLE, gravity=3), "tuned, changed"),
        (tuned, pg.make("Catch-bsuite"), "untuned"),
        (pg.DQN(), CARTPOLE, "untuned"),
        (pg.preset("dqn", "Catch-bsuite"), pg.make("Catch-bsuite"), "untuned"),
        (pg.preset("pqn", "Breakout-MinAtar"), pg.make("Breakout-MinAtar"), "published"),
        (pg.preset("mcts", CARTPOLE), CARTPOLE, "untuned"),
        (Mine(**pg.preset("ppo", CARTPOLE).fields()), CARTPOLE, "untuned"),
    ]
    assert [provenance(algo, env, 7000) for algo, env, _ in cases] == [x[2] for x in cases]


def test_a_namesake_gets_no_preset():
    flat = FlattenObservationWrapper(gymnax.make("Breakout-MinAtar")[0])
    for name, env in (
        ("ppo", Namesake()),
        ("pqn", flat),
        ("sarsa", pg.gridworld("S.G", name="cliff-walking")),
    ):
        assert pg.preset_steps(name, env) == 100_000
    assert pg.preset_steps("ppo", gymnax.make("CartPole-v1")) == 50_000
    assert pg.preset_steps("sarsa", pg.make("cliff-walking", slip=0.1)) == 50_000


def test_settings_follow_the_spaces(monkeypatch):
    images, control = pg.make("Seaquest-MinAtar"), pg.make("Reacher-misc")
    for name in ("ppo", "a2c", "dqn", "pqn"):
        algo = pg.preset(name, images)
        assert isinstance(algo.network, pg.CNN) and not algo.normalize_observations
    assert pg.preset("dqn", "Pong-misc").network.stride == 2
    assert isinstance(pg.preset("gail", images).learner.network, pg.CNN)
    assert all(pg.preset(name, control).normalize_observations for name in ("ppo", "sac", "td3"))
    assert pg.preset("q-learning", "FrozenLake-misc") == pg.QLearning()
    for name in pg.algorithm_names():
        for env in (images, control):
            assert suits(pg.preset(name, env), env) == suits(pg.algorithm(name), env)

    monkeypatch.setitem(pg.algorithms.registry._REGISTRY, "mine", (Mine, {}))
    mine = pg.preset("mine", images)
    assert isinstance(mine.network, pg.CNN) and mine.num_envs == 3

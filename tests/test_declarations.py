"""Users' environments are tried against their declarations, and survive being rebuilt."""

import itertools
import pickle

import cloudpickle
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from gymnax.wrappers import purerl
from toys import Clock, Echo, Params, State, Toy, assert_identical

import pgjax as pg
from pgjax.cli.main import main
from pgjax.core import text
from pgjax.envs import registry
from pgjax.envs.trial import run

KEY = jax.random.key(0)


def first_step(env, action=0):
    return env.step(KEY, env.reset(KEY)[1], jnp.full(env.spec.action.shape, action))


class Count(pg.Env):
    """Sound: the observation counts an episode's steps. `fault` names a way to break it."""

    fault: str = ""
    offset: float = 0.0

    @property
    def spec(self):
        return pg.Spec(pg.Discrete(6), pg.Discrete(2), 5)

    def reset(self, key):
        return jnp.int32(0), {"time": jnp.int32(0)}

    def step(self, key, state, action):
        time, fault = state["time"] + 1, self.fault
        over = time >= {"late": 6, "endless": 10**6}.get(fault, 5)
        later = time if fault == "no reset" else jnp.where(over, 0, time)
        obs, next_obs = (jnp.minimum(x, 5) + jnp.int32(self.offset) for x in (later, time))
        step = pg.Step(obs, {"time": later}, 1.0, next_obs, False, over)
        broken = {
            "reward shape": lambda: step._replace(reward=jnp.ones(1)),
            "reward": lambda: step._replace(reward=jnp.log(1.0 * action)),
            "flag": lambda: step._replace(terminated=0),
            "float index": lambda: step._replace(obs=1.0 * obs),
            "state dtype": lambda: step._replace(state={"time": 1.0 * later}),
            "state keys": lambda: step._replace(state={"t": later}),
            "stale": lambda: step._replace(next_obs=state["time"]),
            "after reset": lambda: step._replace(next_obs=obs),
            "impure": lambda: step._replace(reward=np.random.default_rng().random()),
            "branch": lambda: step if action else None,
            "tuple": lambda: tuple(step),
        }
        return broken.get(fault, lambda: step)()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("reward shape", r"returns reward as float32 of shape \(1,\); return one number"),
        ("reward", "returns the reward -inf"),
        ("flag", "returns terminated as int32"),
        ("float index", "returns obs as float32"),
        ("state dtype", "as float32 of shape"),
        ("state keys", "build both in the same way"),
        ("stale", "differs from next_obs"),
        ("after reset", "next episode's first observation as next_obs"),
        ("no reset", "does not begin a new episode"),
        ("late", "past its time limit of 5"),
        ("impure", "is not pure"),
        ("branch", "test_declarations.py, line .* use jnp and jnp.where"),
        ("tuple", "must return pg.Step"),
    ],
)
def test_a_faulty_env_is_refused_by_its_method(fault, message):
    with pytest.raises(pg.InputError, match=rf"Count\.step.*{message}"):
        pg.make(Count(fault))


def test_a_trial_is_repeated_only_for_new_values(monkeypatch):
    pg.make(Count("endless"))
    pg.make(Count())
    with pytest.raises(pg.InputError, match=r"returns 6 in obs, but Discrete\(6\)"):
        pg.make(Count(), offset=1.0)
    monkeypatch.setattr(run, "check_play", None)
    assert jax.jit(lambda x: first_step(pg.make(Count(offset=x))).obs)(1.0) == 2
    monkeypatch.setattr(run, "check_interface", None)
    assert pg.make(Count()) == Count()


def test_a_field_may_bound_the_observations_but_not_the_actions():
    class Seen(Count):
        spec = property(lambda self: pg.Spec(pg.Box((), self.offset), pg.Discrete(2), 5))

    class Acted(Count):
        spec = property(lambda self: pg.Spec(pg.Discrete(6), pg.Box((), self.offset), 5))

    pg.make(Seen())
    with pytest.raises(pg.InputError, match=r"Acted\.spec takes the action's bounds"):
        pg.make(Acted())


def test_a_simulator_on_the_host_is_run_only_by_the_long_trial():
    draws = itertools.count()

    class Hosted(Count):
        def step(self, key, state, action):
            paid = jax.pure_callback(
                lambda _: np.float32(next(draws)), jnp.float32(0), action, vmap_method="sequential"
            )
            return super().step(key, state, action)._replace(reward=paid)

    env = pg.make(Hosted())
    assert next(draws) == 0
    with pytest.raises(pg.InputError, match="other results for the same keys"):
        run.try_at_length(run.Probe(env), 1)


def toy(base=Toy, seen=None, space=None, outcome=None):
    """A gymnax toy with another observation, observation space or result of `step_env`."""
    methods = {
        "get_obs": seen and (lambda self, state, params=None, key=None: seen(state)),
        "observation_space": space and (lambda self, params: space),
        "step_env": outcome and (lambda self, *args: outcome(*base.step_env(self, *args), *args)),
    }
    return type("Own", (base,), {name: f for name, f in methods.items() if f})()


class Doubled(purerl.GymnaxWrapper):
    def step(self, key, state, action, params):
        obs, *rest = self._env.step(key, state, action, params)
        return 2 * obs, *rest


class KeepsItself(Toy):
    def reset_env(self, key, params):
        self.noise = jax.random.normal(key)
        return super().reset_env(key, params)

    def step_env(self, key, state, action, params):
        return super().step_env(key, state, action, params.replace(reward=self.noise))


class Folds(Toy):
    def step_env(self, key, state, action, params):
        obs, state, reward, _, info = super().step_env(key, state, action, params)
        return obs, state, reward, self.is_terminated(state, params), info

    def is_terminated(self, state, params):
        return state.time >= params.max_steps_in_episode


DOOR = spaces.Dict({"door": spaces.Discrete(3)})
FAULTY = {
    r"reset_env returns obs of shape \(3, 2\).*\(2, 3\)": toy(
        seen=lambda _: jnp.zeros((3, 2)), space=spaces.Box(0, 1, (2, 3))
    ),
    r"returns 3 in obs\['door'\]": toy(seen=lambda state: {"door": state.time}, space=DOOR),
    r"\['door', 'key'\], but": toy(seen=lambda _: {"door": 0, "key": 0}, space=DOOR),
    "returns 0.5 in obs": toy(seen=lambda state: state.time / 2, space=spaces.Discrete(9)),
    "observation_space: a Box needs low <= high": toy(space=spaces.Box(1, 0, (1,))),
    r"step_env must return \(obs, state, reward": toy(outcome=lambda *x: x[:4]),
    r"state\.position as int32 .* as float32": toy(
        outcome=lambda obs, state, *x: (obs, state.replace(position=0.5), *x[:3])
    ),
    r"step_env returns reward of shape \(2,\)": toy(
        outcome=lambda obs, state, _, *x: (obs, state, jnp.ones(2), *x[:2])
    ),
    "ignores the time limit": toy(
        outcome=lambda obs, state, *_: (
            obs,
            State(0, state.position + 1),
            0.0,
            state.position > 3,
            {},
        )
    ),
    "folds the time limit": Folds(),
    r"Doubled\.step .* differs from next_obs": Doubled(Toy()),
    r"KeepsItself\.step_env .* keep whatever changes in the state": KeepsItself(),
}


@pytest.mark.parametrize("message", FAULTY)
def test_a_faulty_gymnax_environment_is_refused(message):
    with pytest.raises(pg.InputError, match=message):
        pg.make(FAULTY[message])


def test_whole_actions_and_spaces_that_read_the_parameters():
    class Orders(Echo):
        def action_space(self, params=None):
            return spaces.Box(0, 5, (1,), jnp.int32)

        def observation_space(self, params):
            return spaces.Tuple([spaces.Discrete(params.max_steps_in_episode + 1)])

        def get_obs(self, state, params=None, key=None):
            return (state.time,)

    steps = [jax.jit(first_step)(pg.make(Orders()), action) for action in (-1.0, 2.4, 2.6, 9.0)]
    assert [step.reward for step in steps] == [0, 2, 3, 5]
    assert steps[0].obs == {"0": 1}


def test_an_edited_or_newly_registered_environment_is_never_stale(monkeypatch):
    class Pays(Toy):
        bonus = np.ones(2)

        def step_env(self, *args):
            obs, state, _, *rest = super().step_env(*args)
            return obs, state, jnp.sum(self.bonus), *rest

    raw = Pays()
    before = pg.make(raw)
    assert pg.make(raw) == before
    raw.bonus = np.full(2, 4.0)
    assert (first_step(before).reward, first_step(pg.make(raw)).reward) == (2, 8)

    monkeypatch.setattr(gymnax, "registered_envs", [*gymnax.registered_envs, "Own-v0", "Baird"])
    for factory, reward in (Pays, 2), (lambda: raw, 8):
        monkeypatch.setitem(gymnax.registration._registry, "Own-v0", factory)
        assert first_step(pg.make("Own-v0")).reward == reward
    with pytest.raises(pg.InputError, match="taken by the environment baird"):
        pg.make("Baird")


def test_a_built_ins_name_and_repairs_stay_its_own():
    assert tuple(gymnax.registration._BUILTIN_ENV_IDS) == registry.GYMNAX_IDS
    for name in ("cliff_walking", "CartPole-v1", "CheetahRun"):
        with pytest.raises(pg.InputError, match="is taken"):
            pg.problem(name)(lambda: None)
    namesake = pg.make(type("Own", (Toy,), {"name": "MetaMaze-misc"})())
    assert (namesake.name, namesake.time_limit_terminates) == ("Own", False)


NAMES = [x for x in (*registry.GYMNAX_IDS, *registry.problem_names()) if x != "MNISTBandit-bsuite"]


def nudged(value, rng):
    if isinstance(value, bool):
        return not value
    return value + 1 if isinstance(value, int) else 0.01 + value * rng.uniform(0.5, 0.9)


@pytest.mark.parametrize("name", NAMES)
def test_every_route_gives_the_environment_of_a_fresh_call(name):
    plain, rng = pg.make(name), np.random.default_rng(NAMES.index(name))
    numbers = {k: x for k, x in plain.parameters().items() if isinstance(x, int | float)}
    numbers = {k: x for k, x in numbers.items() if "features" not in k}  # these go together
    for _ in range(3):
        chosen = rng.permutation(list(numbers))[: rng.integers(1, 5)].tolist()
        changes = {k: numbers[k] + 1 if "steps" in k else nudged(numbers[k], rng) for k in chosen}
        fresh, stepwise, arrays = pg.make(name, **changes), plain, {}
        for field, value in changes.items():
            stepwise = stepwise.with_params(**{field: value})
        routes = [
            stepwise,
            text.parse(text.describe(fresh, arrays), arrays.__getitem__),
            pickle.loads(pickle.dumps(fresh)),
        ]
        if name in registry.GYMNAX_IDS:
            params = plain.params.replace(**changes)
            routes += [pg.make(name, params), pg.make(plain, params), plain.replace(**changes)]
        for route in routes:
            assert route == fresh and text.describe(route) == text.describe(fresh), changes


def test_values_that_equal_a_default_survive_the_text():
    for env in (
        pg.make("CartPole-v1", masscart=5, total_mass=1.1),
        pg.make("Breakout-MinAtar", original_protocol=True, max_steps_in_episode=1000),
    ):
        assert text.parse(text.describe(env)) == env


def test_traced_parameters():
    defaults = gymnax.make("CartPole-v1")[1]

    def total(mass):
        by_keyword = pg.make("CartPole-v1", masscart=mass, max_steps_in_episode=7)
        assert by_keyword.spec.max_steps == 7
        by_params = pg.make("CartPole-v1", defaults.replace(masscart=mass))
        return by_keyword.params.total_mass, by_params.params.total_mass

    assert jax.jit(total)(5.0) == pytest.approx((5.1, 5.1))
    short = pg.make(Toy(), Params(max_steps_in_episode=2))

    @jax.jit
    def paid(env, reward):
        env = pg.make(env, reward=reward)
        assert env.spec.max_steps == 2
        return first_step(env).reward

    assert paid(short, 3.0) == 3
    with pytest.raises(pg.InputError, match="max_torque sets the action space"):
        jax.jit(lambda x: pg.make("Pendulum-v1", max_torque=x))(3.0)


@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_wrapped_environments_survive_pickling(module):
    for env in pg.make("Catch-bsuite", sticky_actions=0.1), pg.make(purerl.LogWrapper(Toy())):
        assert pickle.loads(module.dumps(env)) == env


def test_gymnax_steps_alike_in_64_bit_mode():
    for name in "Pendulum-v1", "UmbrellaChain-bsuite":
        usual = jax.jit(first_step)(pg.make(name))
        with jax.enable_x64():
            assert_identical(jax.jit(first_step)(pg.make(name)), usual)


def test_the_check_command(capsys, monkeypatch):
    assert main(["check", "four-by-three", "--steps", "1k", "--env.max-steps", "2"]) == 0
    assert "No fault in 1,024 steps, in which 512 episodes ended" in capsys.readouterr().out
    monkeypatch.setattr(gymnax, "registered_envs", [*gymnax.registered_envs, "Clock-v0"])
    monkeypatch.setitem(gymnax.registration._registry, "Clock-v0", Clock)
    assert main(["check", "Clock-v0"]) == 2
    assert "returns 2 in obs, which is outside the bounds" in capsys.readouterr().err

"""Dict observations, masks, several choices, dtypes and `info`, through whole algorithms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from inventory import Inventory, Ring, inventory_value
from speed import quickly
from toys import Toy, assert_identical, suits

import pgjax as pg
from pgjax.experience import rollout

KEY = jax.random.key(0)
NORMALISED = {"normalize_observations": True, "normalize_rewards": True}


@pytest.mark.exhaustive
def test_ppo_learns_the_inventory_and_never_overfills_it():
    best, random = inventory_value(max), inventory_value(np.mean)
    algo = pg.PPO(num_envs=16, num_steps=40, learning_rate=3e-3, gamma=1.0, **NORMALISED)
    _, log = pg.train(algo, Inventory(), KEY, 100_000, evaluations=2, episodes=2000)
    assert best - 0.15 * (best - random) < log["eval_return"][-1] < best + 0.5
    assert not log["info/overfull"].any() and not log["diverged"].any()
    assert (log["info/sold"] > 1).all()
    untrained = pg.evaluate(algo, algo.init(KEY, Inventory()), Inventory(), KEY, 2000).mean()
    assert untrained == pytest.approx(random, abs=0.5)


def test_ppo_has_no_kl_at_rate_zero_while_its_statistics_move():
    algo, env = pg.PPO(learning_rate=0.0, num_steps=20, **NORMALISED), Inventory()
    state, step = algo.init(KEY, env), quickly(pg.PPO.step)
    # Large weights make the policy sensitive to how observations are scaled.
    state = state.replace(params=jax.tree.map(lambda x: 3 * x + 0.05, state.params))
    for _ in range(3):
        before, (state, metrics) = state, step(algo, state, env)
        assert metrics["approx_kl"] < 1e-10 and metrics["clip_fraction"] == 0
        assert not np.array_equal(*(jax.tree.leaves(x.normalizer.obs)[-1] for x in (before, state)))
    assert step(algo.replace(learning_rate=0.01), state, env)[1]["approx_kl"] > 1e-4


SMALL = {"network": pg.Linear(), "learning_rate": pg.LinearSchedule(0.03, 0, 20_000)}


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("q-learning", {"epsilon": 1.0}),
        ("linear-q", {"epsilon": 1.0, "learning_rate": 0.1}),
        ("dyna-q", {"epsilon": 1.0}),
        ("adp", {"epsilon": 1.0}),
        ("expected-sarsa", {"epsilon": pg.LinearSchedule(1, 0, 15_000)}),
        ("dqn", {"epsilon": 1.0, "target_update_period": 100, **SMALL}),
        ("dqn", {"epsilon": 1.0, "target_update_period": 100, "double": False, **SMALL}),
        ("pqn", {"epsilon": 1.0, "q_lambda": 0.0, "num_envs": 4, "num_steps": 4, **SMALL}),
    ],
)
def test_value_learners_leave_barred_actions_out_of_their_targets(name, fields):
    env, algo = Ring(several=name in ("dqn", "adp")), pg.algorithm(name, gamma=0.7, **fields)
    state, log = pg.train(algo, env, KEY, 20_000, evaluations=0)
    found = algo.value(state, jax.vmap(env.observe)(jnp.arange(3)))
    np.testing.assert_allclose(found, env.q_values(0.7).max(-1), atol=0.05)
    assert np.abs(found - env.q_values(0.7, masked=False).max(-1)).min() > 0.5
    assert not log["info/barred"].any()


def taught(algo, env):
    cells = np.arange(9) % 3
    obs, action = jax.vmap(env.observe)(cells), np.ones((8, 2), int)
    earlier, later = (jax.tree.map(lambda x, at=at: x[at], obs) for at in np.s_[:-1, 1:])
    teachers = {
        "demonstrations": pg.Demonstrations(earlier, action, later, np.zeros(8), np.arange(8) == 7),
        "expert": lambda obs: jnp.ones(2, jnp.int32),
    }
    teachers["dataset"] = teachers["demonstrations"].replace(reward=np.ones(8))
    return algo.replace(**{name: teachers[name] for name in algo.fields() if name in teachers})


CLASSES = {type(pg.algorithm(name)): name for name in reversed(pg.algorithm_names())}
# These need continuous actions, or an MDP's tables.
UNSUITED = {"sac", "tqc", "redq", "droq", "crossq", "td3", "ddpg", "td3-bc", "mbpo", "self-play"}
UNSUITED |= {"exact-pg", "exact-npg", "maxent-irl"}


@pytest.mark.parametrize("name", sorted(CLASSES.values()))
@pytest.mark.exhaustive
def test_every_algorithm_keeps_to_a_mask_over_several_choices(name):
    env = Ring(several=True)
    algo = taught(pg.algorithm(name), env)
    assert suits(algo, env) == (name not in UNSUITED)
    if name in UNSUITED:
        return

    def run(key):
        state, log = pg.train(algo, env, key, 600, evaluations=0)
        cells = jnp.arange(3)
        running = rollout.begin(env, jax.random.split(key, 3), algo.initial_memory(state, 3))
        running = running.replace(obs=jax.vmap(env.observe)(cells), env_state=(cells, 0 * cells))
        return log, algo.decide(state, running, False)[0]

    log, policy = quickly(run)(KEY)
    assert not log["diverged"].any() and not np.nansum(log.get("info/barred", 0))
    assert not np.exp(policy.log_prob(jnp.array([[0, 0], [0, 1], [1, 0]]))).any()


def test_a_barred_action_is_refused_by_hand_and_ends_a_run():
    env, algo = Ring(), pg.QLearning()
    state, batch = algo.collect(algo.init(KEY, env), env)
    with pytest.raises(pg.InputError, match="mask"):
        algo.update(state, batch.replace(action=batch.obs["cell"]))

    class Careless(pg.QLearning):
        def behaviour(self, state, obs):
            return pg.Categorical(jnp.zeros((*obs["cell"].shape, 4)))

    for careless in Careless(), pg.DAgger(expert=lambda obs: jnp.int32(0), network=pg.Linear()):
        assert pg.train(careless, env, KEY, 200, evaluations=0)[1]["diverged"][-1]


def test_sticky_actions_are_refused_with_a_mask():
    class Masked(Toy):
        def get_obs(self, state, params=None, key=None):
            return {"x": jnp.ones(1), "action_mask": jnp.arange(2) == state.time % 2}

        def observation_space(self, params):
            mask = spaces.Box(0, 1, (2,), bool)
            return spaces.Dict({"x": super().observation_space(params), "action_mask": mask})

    assert pg.make(Masked()).spec.has_mask
    with pytest.raises(pg.InputError, match="sticky_actions would repeat"):
        pg.make(Masked(), sticky_actions=0.25)


def test_a_mask_for_each_choice_multiplies_out():
    seen = pg.Dict({"x": pg.Box((1,)), "action_mask": pg.Box((5,), dtype=bool)})
    spec, obs = pg.Spec(seen, pg.MultiDiscrete((2, 3)), 9), {"x": np.ones(1)}
    obs["action_mask"] = np.array([1, 1, 0, 1, 1], bool)
    actions = jnp.array([[a, b] for a in range(2) for b in range(3)])
    for algo in (pg.PPO(network=pg.Linear()), pg.DQN(network=pg.Linear())):
        policy = algo.policy(algo.init(KEY, spec), obs)
        probs = np.exp(jax.vmap(policy.log_prob)(actions))
        np.testing.assert_allclose(probs, [0, 0.25, 0.25] * 2, atol=1e-6)


class Screen(pg.Env):
    @property
    def spec(self):
        return pg.Spec(pg.Box((8, 8, 1), 0, 255, dtype=np.uint8), pg.Discrete(2), 1)

    def reset(self, key):
        return jax.random.bits(key, (8, 8, 1), jnp.uint8), jnp.int32(0)

    def step(self, key, state, action):
        obs = self.reset(key)[0]
        return pg.Step(obs, state, jnp.float32(action), obs, jnp.bool(True), jnp.bool(False))


def test_bytes_stay_bytes_in_a_batch_and_in_replay():
    algo = pg.DQN(buffer_size=100, num_envs=1, network=pg.MLP((4,)))
    state, batch = algo.collect(algo.init(KEY, Screen()), Screen())
    replay = state.replay.add_steps(batch)
    assert batch.obs.dtype == np.uint8 and sum(x.nbytes for x in replay.arrays) < 100 * 160
    assert_identical(replay.sample(KEY, 1).rows.obs, batch.obs[0])


@pytest.mark.parametrize("algo", [pg.PPO(num_steps=8), pg.DQN(), pg.QLearning()], ids=repr)
def test_a_state_from_a_spec_learns_is_saved_and_meets_its_environment_later(algo, tmp_path):
    env = Ring()
    state = algo.init(KEY, env.spec)
    assert_identical(state.params, algo.init(KEY, env).params)
    pg.save_agent(tmp_path / "agent.npz", algo, state, env.spec)
    loaded = pg.load_agent(tmp_path / "agent.npz")[1]
    assert_identical(loaded, state)
    later = jax.eval_shape(algo.step, loaded, env)[0]
    assert jax.tree.structure(later) == jax.tree.structure(algo.init(KEY, env))

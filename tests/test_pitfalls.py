"""Faults that users of other libraries have reported, each ruled out with a known answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from toys import Clock, Echo, OneState, Params, State, Toy, arrays, light, suits

import pgjax as pg
from pgjax.core.counter import Counter
from pgjax.experience.replay import Replay
from pgjax.training.train import _with_run_axis

KEY = jax.random.key(0)


class EndsAtTheLimit(OneState):
    """Raises both flags on its last step."""

    def step_env(self, key, state, action, params):
        obs, state, reward, _, info = super().step_env(key, state, action, params)
        return obs, state, reward, state.time >= 1, info


FAST_LINEAR = {"network": pg.Linear(), "optimizer": "sgd", "learning_rate": 0.3, "gamma": 0.9}
CRITICS = [
    pg.PPO(num_steps=8, **FAST_LINEAR),
    pg.A2C(**FAST_LINEAR),
    pg.DQN(learning_starts=8, target_update_period=8, **FAST_LINEAR),
    pg.QLearning(gamma=0.9),
]


@pytest.mark.parametrize("algo", CRITICS, ids=lambda algo: algo.name)
def test_a_time_limit_keeps_the_bootstrap(algo):
    state, _ = pg.train(algo, pg.make(OneState()), KEY, 20_000, evaluations=0)
    assert algo.value(state, 0) == pytest.approx(10, abs=0.01)

    # Termination wins over truncation, so a one-step episode is worth its reward.
    both = pg.Transition(*(np.full((8, 4), x) for x in (0, 0, 1.0, 0, True, True)))
    both = both.replace(action=np.arange(32).reshape(8, 4) % 2)
    if isinstance(algo, pg.DQN):
        state = state.replace(replay=algo.build_replay(state.spec))
    for _ in range(200):
        state, _ = algo.update(state, both)
    assert algo.value(state, 0) == pytest.approx(1, abs=0.01)


def test_the_adapter_lets_termination_win():
    env = pg.make(EndsAtTheLimit(), max_steps_in_episode=1)
    step = env.step(KEY, env.reset(KEY)[1], 0)
    assert (step.terminated, step.truncated) == (True, False)


def test_targets_use_the_true_successor():
    algo, env = pg.A2C(num_envs=1, num_steps=4), pg.make(Clock(), max_steps_in_episode=3)
    _, batch = algo.collect(algo.init(KEY, env), env)
    assert batch.obs.ravel().tolist() == [0, 1, 2, 0]
    assert batch.next_obs.ravel().tolist() == [1, 2, 3, 1]
    assert batch.truncated.ravel().tolist() == [False, False, True, False]


def test_advantages_equal_a_plain_loop_over_each_episode():
    algo = pg.PPO(num_envs=3, num_steps=60, gamma=0.9, gae_lambda=0.8)
    env = pg.make("CartPole-v1", max_steps_in_episode=15)
    state, batch = algo.collect(algo.init(KEY, env), env)
    assert batch.terminated.any() and batch.truncated.any()
    value, next_value = (np.asarray(algo.value(state, x)) for x in (batch.obs, batch.next_obs))
    delta = np.asarray(batch.reward + 0.9 * next_value * ~batch.terminated - value)
    done, expected = np.asarray(batch.done), np.zeros((60, 3))
    for t, n in np.ndindex(60, 3):
        for later in range(t, 60):
            expected[t, n] += (0.9 * 0.8) ** (later - t) * delta[later, n]
            if done[later, n]:
                break
    advantage = jax.jit(pg.PPO.advantages)(algo, state, batch).extras["advantage"]
    np.testing.assert_allclose(advantage, expected, atol=1e-5)


@pytest.mark.parametrize(
    "loss",
    [
        pg.ops.squared_loss,
        pg.ops.huber_loss,
        lambda value, target: pg.ops.clipped_value_loss(value, target, target + 0.1, 0.2),
    ],
)
def test_no_gradient_flows_through_a_target(loss):
    value, bootstrap, no = jnp.array([0.3, 2.0]), jnp.array([1.0, -1.0]), jnp.zeros(2, bool)
    for target in (
        lambda x: x,
        lambda x: pg.ops.td_target(1.0, x, no, 0.9),
        lambda x: pg.ops.gae(value, x, x, no, no, 0.9, 0.9),
    ):
        grads = jax.grad(lambda v, x, f=target: loss(v, f(x)).sum(), (0, 1))(value, bootstrap)
        assert np.any(grads[0]) and not np.any(grads[1])


class PaysItsPosition(Toy):
    def step_env(self, key, state, action, params):
        return self.get_obs(state), state, state.position, True, {}


def test_episodes_that_end_together_all_count():
    algo, env = pg.A2C(num_envs=8, num_steps=1), pg.make(PaysItsPosition())
    state = algo.init(KEY, env)
    positions = State(time=jnp.zeros(8, jnp.int32), position=jnp.arange(1, 9))
    _, metrics = algo.step(state.replace(running=state.running.replace(env_state=positions)), env)
    assert (metrics["episodes"], metrics["train_return"]) == (8, 4.5)


def test_a_return_is_missing_until_an_episode_ends():
    env = pg.make(OneState(), max_steps_in_episode=25)
    _, log = pg.train(pg.QLearning(), env, KEY, 50, evaluations=5)
    np.testing.assert_array_equal(log["train_return"], [np.nan, np.nan, 25, np.nan, 25])
    assert log["episodes"].tolist() == [0, 0, 1, 0, 1]


def test_memory_does_not_grow_with_the_budget():
    algo, env = pg.QLearning(), pg.make(OneState())

    def memory(steps):
        compiled = jax.jit(lambda key: pg.train(algo, env, key, steps)).lower(KEY).compile()
        sizes = compiled.memory_analysis()
        return sizes.temp_size_in_bytes + sizes.output_size_in_bytes

    assert memory(10**8) < 1.1 * memory(10**5)


@pytest.mark.parametrize(
    ("schedule", "formula"),
    [
        (pg.LinearSchedule(0.5, 0.1, 60), lambda t: 0.1 + 0.4 * np.maximum(0, 1 - t / 60)),
        (pg.ExponentialSchedule(0.5, 0.1, 60), lambda t: 0.1 + 0.4 * np.exp(-t / 60)),
        (pg.InverseSchedule(0.5, 0.1, 60, power=2), lambda t: 0.1 + 0.4 / (1 + t / 60) ** 2),
    ],
)
def test_schedules_follow_their_formula_across_calls(schedule, formula):
    algo, env = pg.QLearning(learning_rate=schedule), pg.make(OneState())
    _, log = pg.train(algo, env, KEY, 100)
    np.testing.assert_allclose(log["learning_rate"], formula(log["step"]), atol=1e-6)
    state = algo.init(KEY, env)
    for expected in log["learning_rate"]:
        state, piece = pg.train(algo, env, steps=10, state=state, evaluations=1)
        assert piece["learning_rate"] == expected


@pytest.mark.parametrize("num_envs", [1, 7])
def test_the_target_network_syncs_at_the_period_asked(num_envs):
    algo = pg.DQN(network=pg.Linear(), num_envs=num_envs, target_update_period=501)
    algo, env = algo.replace(learning_starts=1), pg.make(Clock())

    def iterate(state, _):
        later, _ = algo.step(state, env)
        return later, jnp.any(
            later.target_params["head"]["kernel"] != state.target_params["head"]["kernel"]
        )

    state, synced = jax.lax.scan(iterate, algo.init(KEY, env), length=7000 // num_envs)
    assert synced.sum() == int(state.steps) // 501


def test_five_round_trips_leave_an_agent_equal(tmp_path):
    rate = pg.LinearSchedule(1e-3 / 3, 0, 1e5)
    algo = pg.DQN(learning_rate=rate, network=pg.MLP((8,), "elu"), dueling=True, buffer_size=64)
    env = pg.make("CartPole-v1", masspole=0.2)
    loaded, state = algo, algo.init(KEY, env)
    before = arrays(state)
    for _ in range(5):
        pg.save_agent(tmp_path / "agent.npz", loaded, state, env)
        loaded, state = pg.load_agent(tmp_path / "agent.npz")
    assert loaded == algo
    assert all(map(np.array_equal, before, arrays(state), strict=True))


def test_replay_keeps_exactly_the_latest_rows():
    replay = Replay.for_steps(pg.make(OneState()).spec, 10)
    for first in range(1, 13, 3):
        zeros, ids = np.zeros(3), np.arange(first, first + 3)
        replay = replay.add(pg.Transition(zeros, zeros, ids, zeros, zeros, zeros))
        drawn = set(replay.sample(KEY, 500).rows.reward.tolist())
        assert drawn == set(range(max(1, first - 7), first + 3))


@pytest.mark.parametrize("name", pg.algorithm_names())
@pytest.mark.exhaustive
def test_normalising_equal_items_stays_finite(name):
    algo, env = pg.algorithm(name), pg.make(Toy())
    switches = {field: True for field in algo.fields() if field.startswith("normalize_")}
    if not switches or not suits(algo, env):
        pytest.skip("it normalises nothing here")
    shared = (type(algo).setup, type(algo).update)
    if any(shared == (type(x).setup, type(x).update) for x in map(pg.algorithm, earlier(name))):
        pytest.skip("a variant of an algorithm that is tested")
    algo = light(algo).replace(**switches, network=pg.MLP((4,)))
    run = jax.jit(lambda key: pg.train(algo, env, key, 1200, evaluations=0)[0])
    assert all(np.isfinite(leaf).all() for leaf in arrays(run(KEY).params))


def earlier(name):
    return [other for other in pg.algorithm_names() if other < name]


def test_normalising_one_item_is_finite_or_refused():
    with pytest.raises(pg.InputError, match="minibatch of one sample"):
        pg.PPO(num_envs=1, num_steps=4, num_minibatches=4)
    assert pg.ops.standardize(jnp.array([3.0])) == 0


def test_gaussian_scores_and_gradients_are_finite_at_the_extremes():
    grid = np.meshgrid([-50.0, 0.0, 50.0], np.linspace(-20, 5, 11), [-2.0, 2.0])
    mean, log_std, action = (jnp.asarray(x).reshape(-1, 1) for x in grid)

    def score(mean, log_std):
        policy = pg.Gaussian(mean, log_std)
        sample = pg.ops.PolicySample(None, action, jnp.zeros(len(action)), jnp.ones(len(action)))
        surrogate = pg.ops.clipped_surrogate_loss(policy, sample, pg.PPO())
        return (policy.log_prob(action) + policy.entropy() + surrogate).sum()

    assert all(
        np.isfinite(x).all() for x in arrays(jax.value_and_grad(score, (0, 1))(mean, log_std))
    )


def test_the_environment_gets_legal_actions_and_the_score_the_drawn_one():
    algo, env = pg.A2C(init_std=3.0, num_steps=50), pg.make(Echo())
    state, batch = algo.collect(algo.init(KEY, env), env)
    assert batch.action.min() < 2 and batch.action.max() > 3
    np.testing.assert_allclose(batch.reward, np.clip(batch.action[..., 0], 2, 3))
    expected = algo.policy(state, batch.obs).log_prob(batch.action)
    np.testing.assert_allclose(batch.log_prob, expected, atol=1e-5)
    assert env.step(KEY, env.reset(KEY)[1], jnp.array([jnp.nan])).reward == 2


class Counting(OneState):
    """Keeps count of every step it is given, across episodes."""

    def step(self, key, state, action, params):
        obs, later, *rest = super().step(key, state, action, params)
        return obs, later.replace(position=state.position + 1), *rest


@pytest.mark.parametrize("budget", [1, 20, 21, 1000])
def test_logged_steps_are_the_steps_taken(budget):
    algo, env = pg.QLearning(num_envs=3, num_steps=7), pg.make(COUNTING)
    state, log = pg.train(algo, env, KEY, budget)
    assert log["step"][-1] == state.running.env_state.position.sum() == -(-budget // 21) * 21


COUNTING = Counting()


@pytest.mark.parametrize("begun", [2**31 - 30, 2**32 - 30])
def test_steps_are_counted_past_32_bits(begun):
    algo, env = pg.QLearning(num_envs=3, num_steps=7), pg.make(COUNTING)
    state = algo.init(KEY, env).replace(steps=Counter.of(begun))
    state, log = pg.train(algo, env, steps=100, state=state)
    assert log["step"][-1] == int(state.steps) == begun + 105
    assert state.running.env_state.position.sum() == 105


def test_episode_totals_do_not_stall_in_float32():
    algo, env = (
        pg.QLearning(),
        pg.make(OneState(), params=Params(reward=0.1, max_steps_in_episode=1)),
    )
    _, log = pg.train(algo, env, KEY, 2**24 + 2**20, evaluations=1)
    assert log["episodes"] == 2**24 + 2**20
    assert log["train_return"] == pytest.approx(0.1, rel=1e-6)


def test_states_of_equal_shapes_keep_their_own_classes():
    """JAX's cache takes one dataclass for another when their hashes happen to collide."""
    for number in range(300):
        kind = struct.dataclass(type(f"State{number}", (), {"__annotations__": {"x": jax.Array}}))
        assert type(_with_run_axis(kind(np.float32(0)))) is kind

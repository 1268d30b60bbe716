"""Offline learners, and the data sets that they take."""

import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from toys import assert_identical

import pgjax as pg

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
SPEC = pg.Spec(pg.Box((1,)), pg.Box((1,), 0.0, 4.0), 1)


def one_step(action, reward):
    obs, ends = np.ones((len(action), 1)), np.ones(len(action), bool)
    return pg.Demonstrations(obs, action, obs, ends, ~ends, reward)


ACTIONS = RNG.uniform(0, 4, (500, 1))
HILL = one_step(ACTIONS, 5 - (ACTIONS[:, 0] - 3) ** 2)


def test_iql_learns_the_expectile_and_the_weighted_policy():
    """Two steps, so the first one's Q is its reward and γ times the second one's expectile."""
    obs, action = np.arange(2000) % 2, RNG.choice(3, 2000, p=(0.6, 0.3, 0.1))
    data = pg.Demonstrations(obs, action, 0 * obs + 1, obs == 1, obs < 0, action * (1.0 + obs))
    algo = pg.IQL(data, network=pg.Linear(), gamma=0.5, tau=0.1, inverse_temperature=0.5)
    algo = algo.replace(expectile=0.8, learning_rate=pg.LinearSchedule(0.05, 0, 3000))
    state = pg.train(algo, pg.Spec(pg.Discrete(2), pg.Discrete(3), 2), KEY, 3000)[0]
    later = stats.expectile(2 * action[1::2], 0.8)
    expected = stats.expectile(action[::2], 0.8) + 0.5 * later, later
    np.testing.assert_allclose(algo.value(state, np.arange(2)), expected, atol=0.03)
    weights = np.bincount(action[1::2]) * np.exp(0.5 * 2 * np.arange(3))
    np.testing.assert_allclose(algo.policy(state, 1).probs, weights / weights.sum(), atol=0.02)


@pytest.mark.exhaustive
def test_td3_bc_settles_between_the_datas_mean_and_the_best_action():
    """It minimises −α Q(μ) / |Q| + ((μ − a) / 2)², with Q = 5 − (μ − 3)². α = 0 is cloning."""
    algo = pg.TD3BC(HILL, learning_rate=pg.LinearSchedule(5e-3, 0, 3000), batch_size=64)
    results = pg.sweep(algo, SPEC, 3000, 1, {"value_weight": [0.0, 2.5]}, progress=False)
    for weight in 0.0, 2.5:
        action = float(algo.policy(results.agent(value_weight=weight)[1], np.ones(1)).mode()[0])
        pull = weight / (5 - (action - 3) ** 2)
        assert action == pytest.approx((3 * pull + ACTIONS.mean() / 4) / (pull + 1 / 4), abs=0.06)


def test_a_batch_by_hand_counts_as_one_step_and_its_padding_is_inert():
    algo = pg.IQL(HILL, network=pg.MLP((4,)))
    state, given = algo.init(KEY, SPEC), HILL.fields()
    batch = pg.Transition(**given).replace(valid=np.arange(500) < 20)
    spoilt = batch.replace(reward=np.where(batch.valid, batch.reward, np.nan))
    clean, dirty = (algo.update(state, x)[0] for x in (batch, spoilt))
    assert_identical(clean, dirty)
    assert int(clean.steps) == 1


def test_a_file_with_d4rls_names_is_the_same_data_set(tmp_path):
    names = "observations", "actions", "next_observations", "terminals", "timeouts", "rewards"
    np.savez(tmp_path / "d.npz", **dict(zip(names, HILL.fields().values(), strict=True)))
    assert pg.algorithm("iql", dataset=tmp_path / "d.npz").dataset == HILL
    assert len(HILL + HILL) == 1000
    with pytest.raises(pg.InputError, match=r"reward has shape \(\) in one, and nothing"):
        HILL + HILL.replace(reward=None)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (None, "needs a dataset"),
        (HILL.replace(reward=None), "lacks reward"),
        (HILL.replace(next_obs=None), "lacks next_obs"),
        (HILL.replace(reward=np.ones((500, 2))), "reward has shape"),
        (HILL.replace(obs=np.ones((500, 2))), r"obs has shape \(500, 2\)"),
        (HILL.replace(action=ACTIONS + 1), "action is .* not in"),
    ],
)
def test_a_data_set_that_does_not_fit_is_refused(dataset, message):
    for name in "iql", "td3-bc":
        with pytest.raises(pg.InputError, match=message):
            pg.train(pg.algorithm(name, dataset=dataset), SPEC, KEY, 10)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_data_set_loads_by_id_or_folder_and_runs_no_code(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = np.arange(4, dtype="f4")[:, None]
    episodes = [
        EpisodeBuffer(n, 0, None, seen + 10 * n, seen[:3], [1.0, 2.0, n], [0, 0, n], [0, 0, 1 - n])
        for n in (0, 1)
    ]
    box = gymnasium.spaces.Box(0, 20, (1,))
    minari.create_dataset_from_buffers(
        "lab/two-v0", episodes, observation_space=box, action_space=box
    )
    data = pg.IQL("minari:lab/two-v0").dataset
    assert data == pg.Demonstrations.load(tmp_path / "lab/two-v0")
    assert (
        data.obs[:, 0].tolist() == [0, 1, 2, 10, 11, 12] and (data.next_obs == data.obs + 1).all()
    )
    assert data.terminated.tolist() == [False] * 5 + [True] and data.reward[5] == 1

    path = tmp_path / "lab/two-v0/data/metadata.json"
    metadata = json.loads(path.read_text())
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(pg.InputError, match="does not state its spaces"):
        pg.IQL("minari:lab/two-v0")
    with pytest.raises(pg.InputError, match="holds no Minari data set"):
        pg.IQL("minari:lab/none-v0")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minaris_spaces_are_counted_from_zero_and_its_tuples_are_dicts(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    spaces, seen = gymnasium.spaces, (np.array([5, 6, 7]), np.array([0, 1, 0]))
    minari.create_dataset_from_buffers(
        "odd-v0",
        [EpisodeBuffer(0, 0, None, seen, np.array([-1, 1]), [0.0, 1.0], [0, 1], [0, 0])],
        observation_space=spaces.Tuple([spaces.Discrete(3, start=5), spaces.Discrete(2)]),
        action_space=spaces.Discrete(3, start=-1),
    )
    data = pg.Demonstrations.load("minari:odd-v0")
    assert data.action.tolist() == [0, 2]
    assert jax.tree.map(np.ndarray.tolist, data.next_obs) == {"0": [1, 2], "1": [1, 0]}


def test_pixels_in_bytes_do_not_pass_for_scaled_ones():
    pixels = pg.Demonstrations(np.full((2, 5, 5), 200, np.uint8), [0, 1])
    with pytest.raises(pg.InputError, match="obs is 200 at step 0"):
        pixels.check_fit(pg.Spec(pg.Box((5, 5), 0.0, 1.0), pg.Discrete(2), 9))
    with pytest.raises(pg.InputError, match="in bytes in one"):
        pixels + pixels.replace(obs=pixels.obs / 255)


class Unclipped(pg.Env):
    """One step, which pays the action as it arrives."""

    spec = SPEC

    def reset(self, key):
        return jnp.ones(1), jnp.int32(0)

    def step(self, key, state, action):
        return pg.Step(jnp.ones(1), state, action[0], jnp.ones(1), jnp.bool(True), jnp.bool(False))


def test_an_environment_of_the_users_takes_the_actions_that_are_recorded():
    algo, env = pg.A2C(init_std=3.0), Unclipped()
    data = pg.record(algo, algo.init(KEY, env), env, KEY, 30)
    assert (data.reward == data.action[:, 0]).all() and data.reward.max() == 4

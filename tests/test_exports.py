"""What leaves pgjax: policies as ONNX, and logs for Weights & Biases."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

import pgjax as pg
from pgjax.cli.main import main

ROWS = 33
PLAIN = pg.Spec(pg.Box((3,)), pg.Box((2,), -0.5, 1.0), 9)
IMAGES = pg.Spec(pg.Box((10, 10, 2), dtype=np.uint8), pg.Discrete(3), 9)
MASKED = pg.Spec(
    pg.Dict(
        {"stock": pg.Box((3,)), "day": pg.Discrete(7), "action_mask": pg.Box((4,), dtype=bool)}
    ),
    pg.Discrete(4),
    9,
)
SEVERAL = pg.Spec(pg.Box((3,)), pg.MultiDiscrete((3, 2)), 9)
BOUNDED = pg.Spec(pg.Box((2,), -4.0, 8.0), pg.Discrete(3), 9)
TABLE = pg.Spec(pg.Discrete(7), pg.Discrete(4), 9)
slow = pytest.mark.exhaustive


def observations(spec, rng):
    def drawn(space):
        if isinstance(space, pg.Discrete):
            return rng.integers(space.n, size=ROWS, dtype=np.int32)
        shape = (ROWS, *space.shape)
        if space.dtype == bool:
            return rng.permuted(np.resize([True, False], shape), axis=-1)
        return (rng.uniform(0, 255, shape) if space.is_whole else rng.normal(2, 3, shape)).astype(
            space.dtype
        )

    return jax.tree.map(drawn, pg.core.spaces.tree_of(spec.observation))


def scrambled(algo, spec, rng):
    """A state whose weights and statistics are far from those at the start."""
    state = algo.init(jax.random.key(0), spec)
    params = jax.tree.map(lambda x: x + rng.normal(0, 0.1, x.shape).astype(x.dtype), state.params)
    if not hasattr(state, "normalizer"):
        return state.replace(params=params)
    moved = jax.tree.map(lambda x: x + rng.uniform(1, 3, x.shape).astype(x.dtype), state.normalizer)
    return state.replace(params=params, normalizer=moved)


@pytest.mark.xdist_group("onnx")
@pytest.mark.parametrize(
    ("algo", "spec"),
    [
        (pg.PPO(normalize_observations=True), PLAIN),
        (pg.PPO(network=pg.CNN(layer_norm=True)), IMAGES),
        (pg.algorithm("recurrent-ppo"), MASKED),
        pytest.param(pg.algorithm("recurrent-ppo", cell="lstm"), PLAIN, marks=slow),
        pytest.param(pg.DQN(dueling=True, buffer_size=64), MASKED, marks=slow),
        pytest.param(pg.SAC(buffer_size=64), PLAIN, marks=slow),
        pytest.param(pg.TD3(buffer_size=64), PLAIN, marks=slow),
        pytest.param(pg.A2C(), SEVERAL, marks=slow),
        pytest.param(
            pg.PPO(network=pg.NatureCNN()),
            pg.Spec(pg.Box((84, 84, 4), dtype=np.uint8), pg.Discrete(3), 9),
            marks=slow,
        ),
        pytest.param(pg.QLearning(), TABLE, marks=slow),
        pytest.param(pg.algorithm("linear-q", features=pg.TileCoding()), BOUNDED, marks=slow),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_an_exported_policy_acts_as_the_agent_does(algo, spec, tmp_path):
    rng = np.random.default_rng(0)
    state = scrambled(algo, spec, rng)
    samples = not isinstance(algo, pg.SAC | pg.TD3)
    model = onnxruntime.InferenceSession(pg.export(algo, state, spec, tmp_path / "a.onnx", samples))
    assert jnp.cumsum.__module__.startswith("jax.")
    memory = theirs = algo.initial_memory(state, ROWS)
    for _ in range(4):
        obs = observations(spec, rng)
        inputs = {f"obs/{k}": x for k, x in obs.items()} if isinstance(obs, dict) else {"obs": obs}
        inputs |= {} if memory is None else {"memory": np.asarray(theirs)}
        found = dict(
            zip((x.name for x in model.get_outputs()), model.run(None, inputs), strict=True)
        )
        (policy, memory), theirs = algo.act(state, obs, memory), found.get("next_memory")
        action = jnp.clip(policy.mode(), -0.5, 1) if spec is PLAIN else policy.mode()
        expected = {"action": action} | ({} if memory is None else {"next_memory": memory})
        expected |= {name: getattr(policy, name) for name in found.keys() - expected.keys()}
        for name, value in expected.items():
            np.testing.assert_allclose(found[name], value, rtol=0, atol=1e-5, err_msg=name)
        alone = model.run(["action"], {name: x[:1] for name, x in inputs.items()})[0]
        np.testing.assert_allclose(alone, found["action"][:1], atol=1e-5, strict=True)
        assert spec is not MASKED or obs["action_mask"][range(ROWS), found["action"]].all()
    assert len(np.unique(found["action"])) > 1 or len(np.unique(found["probs"])) > ROWS


@slow
@pytest.mark.xdist_group("onnx")
def test_the_command_exports_and_replaces_only_its_own_files(tmp_path):
    pg.sweep(pg.QLearning(), "four-by-three", 100, 1, out=tmp_path)
    (tmp_path / "mine.onnx").write_text("mine")
    command = ["export", str(tmp_path), "--out"]
    assert [main([*command, str(tmp_path / x)]) for x in ("a.onnx", "a.onnx", "mine.onnx")] == [
        0,
        0,
        2,
    ]
    assert main(command[:2]) == 0 and (tmp_path / "policy.onnx").exists()


@slow
def test_each_seed_is_a_run_with_its_config_and_group(tmp_path, monkeypatch):
    from wandb.proto.wandb_internal_pb2 import Record

    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setattr("pgjax.experiments.wandb._MOST_OPEN", 1)
    with pg.WandB("lab", mode="offline", dir=tmp_path) as log:
        grid = {"gamma": [0.5, 0.9]}
        results = pg.sweep(
            pg.QLearning(), "four-by-three", 300, 2, grid, evaluations=3, callback=log
        )

    def records(path):
        """The file's header takes 7 bytes, as does each record's. These fit one block."""
        content, place = path.read_bytes(), 7
        while place < len(content):
            end = place + 7 + int.from_bytes(content[place + 4 : place + 6], "little")
            yield Record.FromString(content[place + 7 : end])
            place = end

    def values(items):
        return {x.key or x.nested_key[0]: json.loads(x.value_json) for x in items}

    groups = {}
    for path in tmp_path.glob("wandb/offline-run-*/*.wandb"):
        found = list(records(path))
        run = next(x.run for x in found if x.HasField("run"))
        config, rows = (
            values(run.config.update),
            [values(x.history.item) for x in found if x.HasField("history")],
        )
        own = results.select(gamma=config["gamma"], seed=config["seed"]).to_dataframe()
        assert [(x["_step"], x["eval_return"]) for x in rows] == list(
            zip(own["step"], own["eval_return"], strict=True)
        )
        assert (run.project, config["epsilon"]) == ("lab", 0.1)
        groups.setdefault(run.run_group, []).append(config["gamma"])
    assert sorted(groups.values()) == [[0.5, 0.5], [0.9, 0.9]]

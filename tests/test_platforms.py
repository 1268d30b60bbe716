"""The forms chosen for a CPU give the plain results, and those for accelerators lower for CUDA."""

import subprocess
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgjax as pg
from pgjax._cpu.kernels import call_fused
from pgjax.experiments import workers

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="a choice made for CPUs")


def recurrence(rows, matrix):
    return jax.lax.scan(lambda x, _: (jnp.tanh(x @ matrix),) * 2, rows, length=5)[1]


@on_cpu
@pytest.mark.parametrize(("rows", "is_kernel"), [(3, True), (20, True), (200, False)])
def test_a_fused_loop_equals_numpys_also_batched_and_differentiated(rows, is_kernel):
    rng = np.random.default_rng(rows)
    first, matrix = (np.float32(rng.normal(0, 0.2, (n, 48))) for n in (rows, 48))
    fused = jax.jit(lambda *inputs: call_fused(lambda: recurrence(*inputs)))
    assert ("xla_cpu_small_call" in fused.lower(first, matrix).as_text()) == is_kernel
    expected = first
    for _ in range(5):
        expected = np.tanh(expected @ matrix)
    np.testing.assert_allclose(fused(first, matrix)[-1], expected, atol=1e-5)
    both = jax.vmap(fused, (0, None))(np.stack([first, -first]), matrix)
    np.testing.assert_allclose(both[:, -1], [expected, -expected], atol=1e-5)
    ours, plain = (jax.grad(lambda m, f=f: f(first, m).sum())(matrix) for f in (fused, recurrence))
    np.testing.assert_allclose(ours, plain, 1e-4, 1e-3)


def test_collecting_does_not_copy_the_replay_buffer():
    algo, env = pg.DQN(network=pg.Linear()), pg.make("CartPole-v1")
    state = algo.init(jax.random.key(0), env)
    later, _ = algo.collect(state, env)
    assert later.replay.arrays is state.replay.arrays and int(later.steps) == algo.num_envs


@on_cpu
def test_a_run_left_over_shares_the_cores_with_the_first_ones(monkeypatch):
    together, train_leg = threading.Barrier(3, timeout=60), workers.train_leg

    def waiting(*arguments):
        together.wait()
        return train_leg(*arguments)

    monkeypatch.setattr(workers, "cores", lambda: 2)
    monkeypatch.setattr(workers, "train_leg", waiting)
    results = pg.sweep("lstd", "random-walk", 100, 3, evaluations=0)
    assert len(results.scores()) == 3


LOWER_FOR_CUDA = """
import jax
from test_contract import pairings

import pgjax as pg

jax.default_backend = lambda: "gpu"
image = pg.PQN(network=pg.CNN(layer_norm=True)), pg.make("Breakout-MinAtar")
keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), 3))
for algo, env in [*(pairings(name)[0] for name in pg.algorithm_names()), image]:
    train = jax.jit(jax.vmap(lambda key: pg.train(algo, env, key, 1000)[1]))
    text = jax.export.export(train, platforms=["cuda"])(keys).mlir_module()
    assert "xla_cpu_small_call" not in text and "lapack" not in text, algo.name
assert "stablehlo.convolution" in text
"""


@pytest.mark.exhaustive
def test_every_algorithm_lowers_for_cuda_in_its_accelerator_forms():
    # In a process of its own, since traces that pretend to be for a GPU would stay in the caches.
    subprocess.run([sys.executable, "-c", LOWER_FOR_CUDA], cwd=Path(__file__).parent, check=True)

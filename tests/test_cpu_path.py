"""Generated environments and networks give the same numbers with the CPU's forms and without.

`PGJAX_CASES=200 pytest tests/test_cpu_path.py` tries more of them.
"""

import os
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import pgjax as pg
from pgjax._cpu.compiling import for_the_library
from pgjax._cpu.jaxprs import as_function
from pgjax._cpu.kernels import plain

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="choices made for CPUs")

CASES = int(os.environ.get("PGJAX_CASES", 12))
KEY, SIZE = jax.random.key(0), 12
# The operands' type, and the result's if it is wider.
DTYPES = [
    *[("float32", None)] * 6,
    *(("bfloat16", None), ("bfloat16", "float32"), ("float16", "float32")),
    *(("int32", None), ("int8", "int32"), ("complex64", None)),
]


def contraction(rng, low=1, high=4):
    """Subscripts with batch, summed and free axes in any order, and the operands' shapes."""
    letters = iter("abcdefgh")
    batch, summed, left, right = (
        [next(letters) for _ in range(rng.integers(n))] for n in (2, 3, 3, 3)
    )
    sizes = dict(zip("abcdefgh", rng.integers(low, high, 8), strict=True))
    parts = [rng.permutation(x).tolist() for x in (batch + summed + left, batch + summed + right)]
    subscripts = f"{''.join(parts[0])},{''.join(parts[1])}->{''.join(batch + left + right)}"
    return subscripts, *([sizes[axis] for axis in part] for part in parts)


def product(rng):
    subscripts, left, right = contraction(rng)
    if rng.random() < 0.4:  # the form that goes row by row, and its near neighbours
        subscripts = rng.choice(["i,ij->j", "ik,ij->kj", "ki,ij->kj", "i,ji->j", "ikl,ij->klj"])
        left, right = [3] * subscripts.index(","), [3, 3]
    dtype, wider = DTYPES[rng.integers(len(DTYPES))]
    weights = rng.integers(-2, 3, right)

    def apply(x):
        # Small whole numbers are exact in every type, so that no rounding can tip a later one.
        x = jnp.round(2 * x) if dtype != "float32" else x
        x, y = jnp.resize(x, tuple(left)).astype(dtype), jnp.asarray(weights, dtype)
        return jnp.real(jnp.einsum(subscripts, x, y, preferred_element_type=wider)) / 4

    return apply


def scatter(rng):
    how = rng.choice(["set", "add", "max", "multiply"])
    shape = [(SIZE,), (3, 4), (2, 2, 3)][rng.integers(3)]
    mode, places = rng.choice(["clip", "drop"]), rng.integers(3)

    def apply(x):
        first = jnp.argmax(x) - 2  # often out of range, or negative
        index = [first, (Ellipsis, first % 3), jnp.array([0, 1]) * (1 + first % (shape[0] - 1))]
        return getattr(x.reshape(shape).at[index[places]], how)(x[0] + 0.5, mode=mode)

    return apply


def loop(rng):
    body, kind = operation(rng, 0), rng.integers(3)

    def apply(x):
        if kind == 0:
            return jax.lax.scan(lambda y, _: (body(y),) * 2, x, length=3, reverse=True)[1].sum(0)
        if kind == 1:
            return jax.lax.fori_loop(0, jnp.argmin(x) % 3, lambda _, y: body(y), x)
        return jax.lax.while_loop(
            lambda c: c[1] < 2 + c[0][0], lambda c: (body(c[0]), c[1] + 1), (x, 0)
        )[0]

    return apply


def condition(rng):
    branches = [operation(rng, 0) for _ in range(rng.integers(2, 4))]
    return lambda x: jax.lax.switch(jnp.argmax(x) % len(branches), branches, x)


def other(rng):
    return rng.choice(
        [
            jnp.cumsum,
            jnp.sort,
            lambda x: x[jnp.argmax(x) + jnp.arange(3)],
            lambda x: jax.nn.softmax(jnp.outer(x, jnp.tile(x, 5)), None).sum(0),
            lambda x: jnp.convolve(x, x[:3]),
            jax.grad(lambda x: jnp.sin(x.reshape(3, 4) @ x[:4]).sum()),
        ]
    )


def operation(rng, depth=1):
    """A random function from `[SIZE]` to `[SIZE]`."""
    kinds = [product, product, scatter, other] + [loop, condition] * depth
    inner = kinds[rng.integers(len(kinds))](rng)
    return lambda x: jnp.tanh(jnp.resize(inner(x).astype(np.float32), SIZE) + x[::-1])


class Generated(pg.Env):
    """Pays a sum of `function` of random numbers."""

    function: object

    @property
    def spec(self):
        return pg.Spec(pg.Discrete(1), pg.Discrete(2), 3)

    def reset(self, key):
        return jnp.int32(0), (jnp.int32(0), jnp.zeros(SIZE))

    def step(self, key, state, action):
        x = self.function(jax.random.uniform(key, (SIZE,), minval=-1))
        obs, time = jnp.int32(0), (state[0] + 1) % 3
        return pg.Step(obs, (time, x), x @ jnp.arange(SIZE), obs, jnp.bool(False), time == 0)


def both_ways(function):
    with plain(True):
        expected = function()
    with plain(False):
        return function(), expected


@pytest.mark.parametrize("seed", range(CASES))
@pytest.mark.exhaustive
def test_a_generated_environment(seed):
    rng = np.random.default_rng(seed)
    env = Generated(operation(rng))
    algo = pg.QLearning(num_envs=int(rng.choice([1, 3])), num_steps=4, epsilon=1.0)

    def run():
        # Training is one kernel, and `collect` has one inside an ordinary program.
        state, log = pg.train(algo, env, KEY, 24, evaluations=0)
        return state.running.env_state[1], log["train_return"], algo.collect(state, env)[1].reward

    for found, expected in zip(*both_ways(run), strict=True):
        np.testing.assert_allclose(found, expected, 1e-4, 1e-4)


class Torso(nn.Module):
    kind: int

    @nn.compact
    def __call__(self, x):
        grid = x.reshape(len(x), 2, 2)
        if self.kind == 0:
            x = nn.DenseGeneral(8, axis=1)(grid)
        elif self.kind == 1:
            weights = self.param("w", nn.initializers.normal(1), (4, 16))
            halves = x.astype(jnp.bfloat16), weights.astype(jnp.bfloat16)
            x = jnp.dot(*halves, preferred_element_type=np.float32)
        elif self.kind == 2:
            x = nn.SelfAttention(2, qkv_features=8)(grid)
        else:
            x = nn.Conv(8, (2,))(grid)
        return jnp.tanh(x.reshape(len(x), -1))


def network(rng, seed):
    if seed % 2 == 0:
        return Torso(seed // 2 % 4)
    widths = rng.choice([3, 8, 16, 64, 100], rng.integers(1, 3)).tolist()
    return pg.MLP(widths, rng.choice(["tanh", "gelu"]).item(), layer_norm=rng.random() < 0.5)


@pytest.mark.parametrize("seed", range(CASES // 3))
@pytest.mark.exhaustive
def test_a_generated_network(seed):
    rng, env = np.random.default_rng(seed), pg.make("CartPole-v1")
    algo = pg.A2C(network=network(rng, seed), num_envs=int(rng.choice([1, 4, 12])), num_steps=16)
    algo = algo.replace(optimizer="sgd", learning_rate=0.1)

    def run():
        return ravel_pytree(pg.train(algo, env, KEY, 32, evaluations=0)[0].params)[0]

    np.testing.assert_allclose(*both_ways(run), atol=2e-4)


@pytest.mark.parametrize("seed", range(2 * CASES))
def test_a_product_that_is_written_out_equals_numpys(seed):
    rng = np.random.default_rng(seed)
    while True:
        subscripts, *shapes = contraction(rng, 5, 14)
        operands = [np.float32(rng.normal(size=shape)) for shape in shapes]
        traced = jax.make_jaxpr(lambda *x, s=subscripts: jnp.einsum(s, *x))(*operands)
        if (steady := for_the_library(traced)) is not traced:
            break
    (found,) = jax.jit(jax.extend.core.jaxpr_as_fun(steady))(*operands)
    np.testing.assert_allclose(found, np.einsum(subscripts, *operands), atol=1e-4)


WIDE = """
import jax, pgjax as pg
algo = pg.A2C(network=pg.MLP((256, 256)), num_envs=64, num_steps=16)
state, _ = pg.train(algo, pg.make("garnet"), jax.random.key(0), 4096, evaluations=0)
print([jax.device_get(x).tobytes().hex() for x in jax.tree.leaves(state.params)])
"""


@pytest.mark.exhaustive
def test_a_wide_network_ends_alike_on_any_number_of_cores():
    def run(threads):
        environment = os.environ | {"PJRT_NPROC": str(threads)}
        return subprocess.check_output([sys.executable, "-c", WIDE], env=environment)

    assert hash(run(1)) == hash(run(8))


@pytest.mark.parametrize("shape", [(1024,), (9155,), (128, 64), (3, 50, 17), (700, 3), (5, 16)])
def test_sums_along_vectors_are_the_sums(shape):
    x = np.random.default_rng(0).normal(1, 1, shape).astype(np.float32)

    def sums(x):
        return x.sum(-1), x.sum(0), x.sum(), x.ravel() @ x.ravel()

    traced = jax.make_jaxpr(sums)(x)
    rewritten = for_the_library(traced)
    assert (rewritten is traced) == (x.size < 1024)
    for ours, exact in zip(as_function(rewritten)(x), sums(x.astype(float)), strict=True):
        np.testing.assert_allclose(ours, exact, 1e-5, 1e-5)


@pytest.mark.parametrize("shape", [(2**18,), (2**24,), (2, 4096), (2, 2**22)])
def test_a_very_long_sum_stays_accurate(shape):
    x = np.full(shape, 0.1, np.float32)
    rewritten = for_the_library(jax.make_jaxpr(lambda x: x.sum(-1))(x))
    (found,) = jax.jit(as_function(rewritten))(x)
    np.testing.assert_allclose(found, x.sum(-1, dtype=float), 1e-4)

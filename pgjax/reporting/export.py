"""`export`: a policy as an ONNX model, which runs without JAX."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from pgjax._cpu import jaxprs
from pgjax._cpu.kernels import plain
from pgjax.algorithms.base import Algorithm
from pgjax.core import edits, files, spaces
from pgjax.core.env import Env, as_env
from pgjax.core.errors import InputError
from pgjax.core.extras import imported
from pgjax.core.spec import Spec
from pgjax.core.state import TrainState
from pgjax.core.trees import Tree
from pgjax.ops.distributions import Gaussian

_PRODUCER = "pgjax"
_OPSET = 21
_TRIED_ROWS = 7

Named = dict[str, Tree]


@contextlib.contextmanager
def _contained() -> Iterator[None]:
    """Silence the converter, and undo the one patch of JAX that it leaves behind."""
    level, cumsum = logging.root.manager.disable, jnp.cumsum
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(level)
        jnp.cumsum = cumsum


@_contained()
def export(
    algo: Algorithm,
    state: TrainState,
    env: Env | Spec,
    path: str | Path,
    distribution: bool = False,
) -> Path:
    """Write the policy's mode as a model from "obs" `[batch, ...]` to "action" `[batch, ...]`.

    It normalises, masks, clips and rounds as in training. Each entry of a `Dict` is an input
    "obs/NAME". A recurrent policy also takes "memory", zeros at an episode's start, and gives
    "next_memory". `distribution` adds the outputs to sample from: "probs", or "mean" and "std".
    """
    onnx, converter, runtime = (
        imported(x, "onnx", "export") for x in ("onnx", "jax2onnx", "onnxruntime")
    )
    env = as_env(env)
    path, spec = Path(path).expanduser(), env.spec
    if (spec.observation, spec.action) != (state.spec.observation, state.spec.action):
        raise InputError(f"the agent was trained on other spaces: {state.spec}")
    if path.exists() and not (path.is_file() and _PRODUCER.encode() in path.read_bytes()[:16]):
        raise InputError(
            f"{path} exists and is no model of pgjax's; move it, or choose another name"
        )
    if algo.diverged(state):
        raise InputError("the agent has diverged, so it has no policy to export")
    inputs = _examples(algo, state)
    function, outputs = _traced(algo, state, env, inputs, distribution)
    shapes = [jax.ShapeDtypeStruct(("batch", *x.shape[1:]), x.dtype) for x in inputs.values()]
    names = {"input_names": list(inputs), "output_names": outputs}
    try:
        model = converter.to_onnx(function, shapes, model_name="policy", opset=_OPSET, **names)
        del model.graph.value_info[:]  # the converter gets some inner shapes wrong
        model.producer_name = _PRODUCER
        onnx.helper.set_model_props(
            model, {"observation": str(spec.observation), "action": str(spec.action)}
        )
        content = model.SerializeToString()
        found = runtime.InferenceSession(content, providers=["CPUExecutionProvider"]).run(
            None, inputs
        )
    except Exception as error:
        raise InputError(f"ONNX cannot express the policy of {algo.name}: {error}") from error
    with jax.default_matmul_precision("highest"):
        expected = function(*inputs.values())
    for name, theirs, ours in zip(outputs, found, expected, strict=True):
        # A near tie may fall either way.
        share = np.isclose(theirs, ours, 1e-3, 1e-4).mean() if theirs.shape == ours.shape else 0
        if share < (0.8 if theirs.dtype.kind == "i" else 1):
            raise InputError(
                f"the model's {name} is not that of {algo.name}, so it was not written"
            )
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.atomic(path) as file:
        file.write(content)
    return path


def _examples(algo: Algorithm, state: TrainState) -> Named:
    """Random inputs, by their names in the model."""
    random, space, inputs = np.random.default_rng(0), state.spec.observation, {}
    for name, zeros in _named("obs", spaces.zeros(space, _TRIED_ROWS)).items():
        is_whole = zeros.dtype.kind in "biu"
        drawn = random.random(zeros.shape) < 0.8 if is_whole else random.normal(size=zeros.shape)
        inputs[name] = drawn.astype(zeros.dtype)
    return inputs | _named("memory", jax.device_get(algo.initial_memory(state, _TRIED_ROWS)))


def _named(root: str, tree: Tree) -> Named:
    pairs = jax.tree.leaves_with_path(tree)
    return {
        "/".join([root, *(jax.tree_util.keystr((k,), simple=True) for k in path)]): x
        for path, x in pairs
    }


def _traced(
    algo: Algorithm, state: TrainState, env: Env, inputs: Named, distribution: bool
) -> tuple[Callable[..., list[jax.Array]], list[str]]:
    """The policy in JAX's primitives alone, for a batch of any size, and its outputs' names.

    The converter patches JAX and flax while it traces, and such traces must not reach a cache.
    """
    spec, names = state.spec, list[str]()
    structure = jax.tree.structure((spaces.zeros(spec.observation), algo.initial_memory(state, 1)))

    def act(*leaves: jax.Array) -> list[jax.Array]:
        policy, memory = algo.act(state, *jax.tree.unflatten(structure, [x[None] for x in leaves]))
        action = policy.mode()
        if isinstance(spec.action, spaces.Box):
            action = env.rounded(jnp.clip(action, *spec.action.bounds))
        outputs = {"action": action} | _named("next_memory", memory)
        if distribution and isinstance(spec.action, spaces.Box):
            inner = getattr(policy, "distribution", policy)
            if not isinstance(inner, Gaussian):
                raise InputError(f"{algo.name} has no plain Gaussian policy, so no mean and std")
            outputs |= {"mean": inner.mean, "std": jnp.broadcast_to(inner.std, action.shape)}
        elif distribution:
            outputs["probs"] = policy.probs
        names[:] = outputs
        return [x[0] for x in outputs.values()]

    with edits.current((algo,)), plain(True):
        trace = jax.make_jaxpr(act)(*(x[0] for x in inputs.values()))
    jaxpr, constants = jaxprs.with_explicit_inputs(trace)
    jaxpr = jaxprs.replaced(jaxpr, _slice_by_taking)
    constants = jax.device_get(constants)
    return jax.vmap(lambda *leaves: jaxprs.as_function(jaxpr)(*constants, *leaves)), names


def _slice_by_taking(equation: JaxprEqn) -> Callable[..., jax.Array] | None:
    """The converter gets a batch of dynamic slices wrong, such as the rows of a table."""

    def taken(table: jax.Array, *corner: jax.Array) -> jax.Array:
        for axis, (first, size) in enumerate(
            zip(corner, equation.params["slice_sizes"], strict=True)
        ):
            if size < table.shape[axis]:
                table = jnp.take(table, first + np.arange(size), axis, mode="clip")
        return table

    return taken if equation.primitive.name == "dynamic_slice" else None

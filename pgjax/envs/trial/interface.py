"""The checks that need only a trace: spaces, shapes, dtypes, the state's structure and purity."""

import hashlib

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr

from pgjax._cpu import digests, jaxprs
from pgjax._cpu.keys import FAST
from pgjax.core.env import Env, Step, is_traced
from pgjax.core.errors import InputError
from pgjax.core.keys import is_key
from pgjax.core.spaces import Box
from pgjax.core.spec import Spec
from pgjax.core.trees import Tree
from pgjax.envs.trial.blame import PURE, blamed
from pgjax.envs.trial.probe import Probe


def check_interface(probe: Probe) -> bool:
    """Raise `InputError` for a fault. Returns whether the trace shows all that it does."""
    action = _checked_spec(probe).action
    inputs = np.zeros(2, np.uint32), np.zeros(action.shape, action.dtype)
    try:
        probe = probe.fresh()
        first = _traces(probe, *inputs)
        second = _traces(probe.fresh(), *inputs)
    except InputError:
        probe.diagnose(*inputs)
        raise
    prints = [fingerprint(program) for program in first]
    for method, one, other in zip(("reset", "step"), prints, second, strict=True):
        with blamed(probe.culprit(method)):
            # Using a value that was kept from an earlier trace raises.
            jax.tree.map(jnp.copy, [x for x in other.consts if is_traced(x)])
        if one not in (None, fingerprint(other)):
            raise InputError(
                f"{probe.culprit(method)} is not pure: two calls with the same arguments differ. "
                f"It is traced once, so NumPy's random numbers and attributes freeze; {PURE}"
            )
    return None not in prints


def _checked_spec(probe: Probe) -> Spec:
    method, found = f"{type(probe.env).__name__}.spec", []
    with blamed(method, prefix=True):
        # Training reads it while the parameters are traced.
        jax.eval_shape(lambda env: found.append(env.spec), probe.env)
    (spec,) = found
    if not isinstance(spec, Spec):
        raise InputError(f"{method} must be a property that returns a pg.Spec")
    if not is_traced(probe.env) and spec.action != probe.env.spec.action:
        raise InputError(
            f"{method} takes the action's bounds from a float field, which training traces; "
            "use constants or int fields, and scale the action in step"
        )
    for role, space in *(("observation", x) for x in probe.parts.values()), ("action", spec.action):
        if isinstance(space, Box) and not space.size:
            raise InputError(f"the {role} space of {probe.env.name} is empty; give it an element")
    return spec


def _traces(probe: Probe, key: np.ndarray, action: np.ndarray) -> tuple[Jaxpr, Jaxpr]:
    def reset(env: Env, key: jax.Array) -> Tree:
        return type(probe)(env).reset(jax.random.wrap_key_data(key, impl=FAST))

    def step(env: Env, key: jax.Array, *rest: Tree) -> Step:
        return type(probe)(env).step(jax.random.wrap_key_data(key, impl=FAST), *rest)

    with blamed(probe.culprit("reset")):
        begun, (obs, state) = jax.make_jaxpr(reset, return_shape=True)(probe.env, key)
    with blamed(probe.culprit("step")):
        stepped, later = jax.make_jaxpr(step, return_shape=True)(probe.env, key, state, action)
    require_alike(
        dict(zip(probe.parts, obs, strict=True), state=state),
        dict(zip(probe.parts, later.obs, strict=True), state=later.state),
        probe.culprit("reset"),
        probe.culprit("step"),
    )
    return begun, stepped


def require_alike(first: dict[str, Tree], later: dict[str, Tree], reset: str, step: str) -> None:
    """Refuse unless a step keeps each named pytree's structure, shapes and dtypes."""
    for name, tree in first.items():
        structure, stepped = jax.tree.structure(tree), jax.tree.structure(later[name])
        if structure != stepped:  # type: ignore[operator]
            raise InputError(
                f"{reset} returns {name} as {structure}, but {step} as {stepped}; "
                "build both in the same way"
            )
        pairs = zip(jax.tree.leaves_with_path(tree), jax.tree.leaves(later[name]), strict=True)
        for (path, one), other in pairs:
            if (one.shape, one.dtype) != (other.shape, other.dtype):
                raise InputError(
                    f"{reset} returns {name}{jax.tree_util.keystr(path)} as {one.dtype} of shape "
                    f"{one.shape}, but {step} as {other.dtype} of shape {other.shape}; "
                    "give both the same dtype and shape"
                )


def _calls_host(program: Jaxpr) -> bool:
    """Whether running the traced program would run Python code, such as a simulator or a print."""
    names = (equation.primitive.name for equation in jaxprs.equations(program))
    return any("callback" in name or name.startswith("debug") for name in names)


def fingerprint(program: Jaxpr) -> str | None:
    """Equal for two traces that compute the same; None if the trace does not show everything."""
    return None if _calls_host(program) or is_traced(program.consts) else digests.digest(program)


def values_hash(tree: Tree) -> bytes:
    """Equal for two pytrees of one structure whose leaves are equal."""
    hashed = hashlib.blake2b()
    for leaf in jax.tree.leaves(tree):
        hashed.update(np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf).tobytes())
    return hashed.digest()

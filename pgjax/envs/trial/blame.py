"""Turning an exception in a user's environment into a refusal that names the method and a mend."""

import contextlib
import traceback
from collections.abc import Iterator

import jax

from pgjax.core.errors import InputError, simulators_failure

_METHODS = (
    *("reset", "step", "spec", "reset_env", "step_env", "get_obs", "observe", "default_params"),
    *("is_truncated", "is_terminated", "is_terminal", "observation_space", "action_space"),
)
_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
_TRACEABLE = (
    "it runs under jax.jit, so use jnp and jnp.where in place of NumPy and `if`. A parameter that "
    "sets a shape or a space must be static: an int field of a pg.Env, or for gymnax an attribute "
    "or a struct.field(pytree_node=False)"
)
PURE = "keep whatever changes in the state, and draw random numbers only from the key"
# A phrase in an error's text, and the mend.
_MENDS = {
    "has no attribute 'time'": "give the state a field `time` that step_env raises by 1",
    "values to unpack (expected 5": "in gymnax 1.x step_env returns (obs, state, reward, "
    "terminated, info), and step returns (obs, state, reward, terminated, truncated, info)",
    "values to unpack (expected 6": "a gymnax 1.x step returns (obs, state, reward, terminated, "
    "truncated, info)",
    "threefry": "give it jax.random.key(jax.random.bits(key)), a key of JAX's default kind",
    "vmap_method": "give jax.pure_callback vmap_method='sequential'",
    "JitTracer": _TRACEABLE,
    "cannot be a traced value": _TRACEABLE,
    "cannot assign to field": PURE,
    "to get a changed copy": PURE,
}


@contextlib.contextmanager
def blamed(method: str, prefix: bool = False) -> Iterator[None]:
    """Refuse if the block raises. `method` is blamed unless the traceback shows a deeper one.

    A refusal from inside passes as it is or, with `prefix`, after the method's name.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) and "traced value" not in str(error):
            if prefix:
                raise InputError(f"{method}: {error}") from error
            raise
        raise InputError(_explained(error, *_place(error, method))) from error


def _place(error: Exception, method: str) -> tuple[str, str]:
    """The deepest of an environment's methods in the traceback, and the user's deepest line."""
    line = ""
    for frame, number in traceback.walk_tb(error.__traceback__):
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        is_library = module.partition(".")[0] in ("jax", "jaxlib", "flax", "numpy", "contextlib")
        if is_library or module.startswith("pgjax.envs."):
            continue
        if code.co_name in _METHODS and "self" in frame.f_locals:
            method = f"{type(frame.f_locals['self']).__name__}.{code.co_name}"
        if not module.startswith(("gymnax.", "pgjax.")):
            line = f" ({code.co_filename}, line {number})"
    return method, line


def _explained(error: Exception, method: str, line: str) -> str:
    if cause := simulators_failure(error):
        return cause
    said = str(error).strip()
    if isinstance(error, NotImplementedError) and not said:
        older = ", which gymnax 0.0.x called is_terminal" * method.endswith("is_terminated")
        return f"{method} is needed but missing{line}; define it{older}"
    mends = [mend for phrase, mend in _MENDS.items() if phrase in said]
    if isinstance(error, _NEEDS_VALUES):
        mends = [_TRACEABLE]
    if isinstance(error, jax.errors.UnexpectedTracerError):
        mends = [PURE]
    mend = mends[0] if mends else "correct it there"
    first_line = said.partition("\n")[0].rstrip(".")
    return f"{method} raised {type(error).__name__}{line}: {first_line}; {mend}"

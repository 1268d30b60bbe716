"""Checking a finite MDP's arrays, and arranging them so that a step costs only its branches.

Concrete arrays are kept as NumPy float64. Of traced ones, only the shapes can be checked.
"""

import math
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from pgjax.core.env import is_traced
from pgjax.core.errors import InputError
from pgjax.core.memory import require_memory
from pgjax.ops.host import on_host

Array = np.ndarray | jax.Array
"""NumPy's where the values are known, and JAX's where they are traced."""

# Probabilities written in float32, or to six decimals, must pass.
_SUM_TOLERANCE = 1e-5
# Several float64 copies of a table exist while it is checked and sorted.
_BYTES_PER_ENTRY = 64
_AXES = ("state", "action", "successor")


def require_table(what: str, *shape: int) -> None:
    """Refuse a table that cannot be held."""
    sizes = " × ".join(f"{size:,}" for size in shape)
    remedy = "use fewer states, or fewer successors of each (FiniteMDP takes successors=)"
    require_memory(f"{what} of {sizes} entries", _BYTES_PER_ENTRY * math.prod(shape), remedy)


def _refuse(name: str, wrong: np.ndarray, values: np.ndarray, fault: str) -> None:
    """Name the first entry at fault; `fault` has a slot for its value."""
    if wrong.any():
        index = np.unravel_index(wrong.argmax(), wrong.shape)
        axes = ("state", "column", "column") if name == "features" else _AXES
        place = ", ".join(f"{axis} {i}" for axis, i in zip(axes, index, strict=False))
        raise InputError(f"{name}{f' at {place}' * bool(place)} {fault.format(values[index])}")


def numbers(name: str, value: Any, *shapes: tuple[int, ...]) -> Any:
    """A copy of `value` as an array of finite floats, in one of the shapes if any are given."""
    if is_traced(value):
        array: Any = jnp.asarray(value, float)
    else:
        if math.prod(getattr(value, "shape", ())) > 10**6:
            require_table(name, *value.shape)
        try:
            array = np.array(value, float)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be a rectangular array of numbers") from error
    if shapes and array.shape not in shapes:
        wanted = " or ".join(map(str, dict.fromkeys(shapes)))
        raise InputError(f"{name} has shape {array.shape}, but {wanted} is expected")
    if not is_traced(array):
        _refuse(name, ~np.isfinite(array), array, "is {}, but must be finite")
    return array


def distributions(name: str, rows: Any, ignored: ArrayLike = False) -> Any:
    """`rows [..., N]`, each summing to exactly 1. Rows marked `ignored` become uniform."""
    if is_traced(rows):
        return rows
    _refuse(name, rows < 0, rows, "is {}, but a probability cannot be negative")
    rows = np.where(np.asarray(ignored)[..., None], 1 / rows.shape[-1], rows)
    sums = np.asarray(rows.sum(-1))
    _refuse(name, np.abs(sums - 1) > _SUM_TOLERANCE, sums, "sums to {:.8g}, not to 1")
    # Leaving exact rows alone makes a second pass change nothing.
    return rows / np.where(np.abs(sums - 1) > 1e-13, sums, 1)[..., None]


def indices(name: str, array: Any, count: int) -> Any:
    """`array` as int32, checked to hold only 0 … count − 1."""
    if not is_traced(array):
        wrong = (array < 0) | (array >= count) | (array != np.round(array))
        _refuse(name, wrong, array, f"is {{:g}}, but must be a whole number from 0 to {count - 1}")
    return array.astype(np.int32)


def branches(
    transitions: ArrayLike, rewards: ArrayLike, successors: Any, terminal: Any
) -> dict[str, Any]:
    """The tables `[S, A, K]` of each action's K branches, and `terminal [S]`."""
    probs = numbers("transitions", transitions)
    is_square = probs.ndim == 3 and probs.shape[0] == probs.shape[2]
    if probs.ndim != 3 or 0 in probs.shape or (successors is None and not is_square):
        raise InputError(
            f"transitions has shape {probs.shape}, but must be [states, actions, states]"
        )
    states = len(probs)
    if successors is None:
        successors = np.broadcast_to(np.arange(states, dtype=np.int32), probs.shape)
    else:
        successors = indices("successors", numbers("successors", successors, probs.shape), states)
    rewards = numbers("rewards", rewards, probs.shape[:2], probs.shape)
    terminal = np.zeros(states) if terminal is None else terminal
    terminal = indices("terminal", numbers("terminal", terminal, (states,)), 2).astype(bool)

    structure: ModuleType = jnp if is_traced((probs, successors, terminal)) else np
    xp: ModuleType = jnp if is_traced(rewards) else structure
    over = terminal[:, None, None]
    if structure is np:
        probs = distributions("transitions", probs, terminal[:, None])
    probs = structure.where(over, np.arange(probs.shape[2]) == 0, probs)
    successors = structure.where(over, np.arange(states, dtype=np.int32)[:, None, None], successors)
    rewards = xp.where(over, 0.0, xp.broadcast_to(xp.atleast_3d(rewards), probs.shape))

    if structure is np:
        order = np.argsort(probs == 0, -1, stable=True)[..., : (probs > 0).sum(-1).max()]
        probs = np.take_along_axis(probs, order, -1)
        # Padding repeats the first branch, so that rounding can never draw an impossible one.
        order = np.where(probs > 0, order, order[..., :1])
        successors = np.take_along_axis(successors, order, -1)
        rewards = xp.take_along_axis(rewards, order, -1)
    return {
        "successors": successors,
        "probabilities": probs,
        "payoffs": rewards,
        "thresholds": probs.cumsum(-1),
        "terminal": terminal,
    }


def alias_table(start: Array) -> tuple[Array, Array]:
    """Walker's alias method: pick one of N slots, then its first state with chance `shares`.

    Returns `states [N, 2]` and `shares [N]`. N counts the possible states, where that is known.
    """
    support = np.arange(len(start)) if is_traced(start) else np.flatnonzero(start)

    def fill(start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares = start[support] * len(support)
        states = np.stack([support, support], -1).astype(np.int32)
        short, spare = list(np.flatnonzero(shares < 1)), list(np.flatnonzero(shares >= 1))
        while short and spare:
            slot, donor = short.pop(), spare[-1]
            states[slot, 1] = support[donor]
            shares[donor] -= 1 - shares[slot]
            if shares[donor] < 1:
                short.append(spare.pop())
        return states, shares

    return on_host(fill, (np.zeros((len(support), 2), np.int32), np.zeros(len(support))), start)

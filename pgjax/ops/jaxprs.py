"""What a traced program reveals before it is compiled: its size, and the inputs it ignores."""

import functools
import hashlib
import math
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

from pgjax.core.memory import tree_bytes


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation, those inside loops, branches and calls included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def multiplications(equation: Any) -> int:
    """The multiply-adds in a matrix product."""
    (contracted, _), _ = equation.params["dimension_numbers"]
    depth = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
    return depth * equation.outvars[0].aval.size


def largest_value_bytes(jaxpr: Any) -> int:
    """The size of the largest array that the program computes."""
    values = (var.aval for equation in equations(jaxpr) for var in equation.outvars)
    return max((tree_bytes(value) for value in values if hasattr(value, "shape")), default=0)


def prune(jaxpr: Any, wanted: list[bool]) -> tuple[Any, list[bool]]:
    """The part of the program that the wanted outputs need, and which inputs that part reads."""
    return partial_eval.dce_jaxpr(jaxpr, wanted)


def with_explicit_inputs(closed: Any) -> tuple[Any, list[Any]]:
    """A traced function of no arguments, as a program of the values that it really reads."""
    jaxpr = jax.make_jaxpr(functools.partial(jax.core.eval_jaxpr, closed.jaxpr))(
        closed.consts
    ).jaxpr
    jaxpr, read = prune(jaxpr, [True] * len(jaxpr.outvars))
    return jaxpr, [value for value, used in zip(closed.consts, read, strict=True) if used]


def digest(jaxpr: Any, consts: Any) -> str:
    """A hash that is equal for programs that compute the same thing in the same way."""
    hashed = hashlib.sha256(re.sub(r"0x[0-9a-f]+| at \S+:\d+", "", str(jaxpr)).encode())
    nested = [p for e in equations(jaxpr) for p in e.params.values() if hasattr(p, "consts")]
    for const in (*consts, *(const for closed in nested for const in closed.consts)):
        hashed.update(np.asarray(const).tobytes() if const.dtype.kind in "biuf" else b"")
    return hashed.hexdigest()[:16]

"""A hash of a traced program, which is the same in every process for the same computation."""

import hashlib
import re
from collections.abc import Sequence

from jax.extend import core

from pgjax._cpu.jaxprs import equations
from pgjax.core import edits, sources

# Names, and rules for transformations that have been applied already.
_IGNORED = frozenset(
    ("name", "jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "rule", "in_tree", "out_tree")
)
_ADDRESS = re.compile(r"0x[0-9a-f]+")


def digest(*programs: object) -> str:
    """A hash of the operations, constants and Python callbacks of these jaxprs."""
    return _hash(_Hasher().param(programs))


def callbacks(jaxpr: core.Jaxpr) -> list[object]:
    """The Python functions whose results the program uses."""
    return [e.params["callback"] for e in equations(jaxpr) if e.outvars and "callback" in e.params]


def callback_fingerprint(callback: object) -> str:
    """A trace does not enter a callback, so it is known by its Python code."""
    return sources.fingerprint(callback, ours=True)


def _hash(content: str | bytes) -> str:
    content = content.encode() if isinstance(content, str) else content
    return hashlib.sha256(content).hexdigest()[:16]


class _Hasher:
    def __init__(self) -> None:
        self._known: dict[int, str] = {}

    def param(self, value: object) -> str:
        if isinstance(value, core.Jaxpr):
            if id(value) not in self._known:
                self._known[id(value)] = _hash(self._text(value)) + "".join(
                    map(_constant, value.consts)
                )
            return self._known[id(value)]
        if isinstance(value, tuple | list):
            return f"({','.join(map(self.param, value))})"
        return _ADDRESS.sub("", str(value))

    def _text(self, jaxpr: core.Jaxpr) -> str:
        numbers: dict[core.Var, int] = {}

        def defined(variables: Sequence[core.Var]) -> str:
            for variable in variables:
                numbers[variable] = len(numbers)
            return ",".join(
                f"{getattr(x.aval, 'dtype', None)}{getattr(x.aval, 'shape', '')}" for x in variables
            )

        def used(atoms: Sequence[core.Var | core.Literal]) -> str:
            return ",".join(
                _constant(x.val) if isinstance(x, core.Literal) else str(numbers[x]) for x in atoms
            )

        lines = [defined([*jaxpr.constvars, *jaxpr.invars])]
        for equation in jaxpr.eqns:
            if not equation.outvars:  # such as jax.debug.print
                continue
            params = [
                edits.fingerprint(x, callback_fingerprint) if name == "callback" else self.param(x)
                for name, x in sorted(equation.params.items())
                if name not in _IGNORED
            ]
            inputs = used(equation.invars)
            lines.append(f"{equation.primitive.name}{params}{inputs}>{defined(equation.outvars)}")
        return "\n".join([*lines, used(jaxpr.outvars)])


def _constant(value: object) -> str:
    return _hash(sources.array_bytes(value))

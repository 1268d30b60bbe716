"""Settings as text, such as `MLP(hidden=(64, 64))`: in flags, presets and stored results.

Reading never runs the text. It accepts literals and calls of registered constructors only.
"""

import ast
import dataclasses
import functools
import hashlib
import itertools
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from pgjax.core import checks, constructors
from pgjax.core.constructors import constructible as constructible
from pgjax.core.errors import InputError, once_each, quoted

MAX_DEPTH = 32

_MAX_LENGTH = 10_000_000
_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf"), "nan": float("nan")}
_STRINGS = re.compile(r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?""", re.DOTALL)
_STRINGS_OR_NO_BREAK = re.compile(_STRINGS.pattern + "|\xa0", re.DOTALL)
_OPENS_LIKE_PYTHON = re.compile(r"[\w.]*+\(|[\[{]")


def needs_user_code(description: str) -> bool:
    """Whether the description names something that pgjax does not define."""
    return "user." in description or "opaque(" in description


def arguments(instance: Any) -> dict[str, Any]:
    """A dataclass's constructor arguments, less the two that flax adds to modules."""
    skipped = ("parent", "name") if hasattr(instance, "scope") else ()
    names = [x.name for x in dataclasses.fields(instance) if x.init and x.name not in skipped]
    return {name: getattr(instance, name) for name in names}


def describe(value: object, arrays: dict[str, np.ndarray] | None = None) -> str:
    """Write a value as text that `parse` reads. Arrays go into `arrays`, under a content hash."""

    def call(name: str, values: Mapping[str, object]) -> str:
        return f"{name}({', '.join(f'{k}={describe(v, arrays)}' for k, v in values.items())})"

    if isinstance(value, jax.core.Tracer):
        return "opaque('traced')"
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value)
        if array.ndim == 0:
            return repr(array.item())
        digest = hashlib.sha256(repr((array.shape, array.dtype.str)).encode() + array.tobytes())
        if arrays is not None:
            arrays[digest.hexdigest()[:16]] = array
        return f"array('{digest.hexdigest()[:16]}')"
    if isinstance(value, np.dtype):
        return repr(value.name)
    if value is None or isinstance(value, bool | int | float | str):
        return repr(value)
    if type(value) is tuple or type(value) is list:
        items = [describe(item, arrays) for item in value]
        return f"({', '.join(items)}{',' * (len(items) == 1)})"
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return (
            "{" + ", ".join(f"{k!r}: {describe(v, arrays)}" for k, v in sorted(value.items())) + "}"
        )
    if hasattr(value, "as_call"):
        return call(*value.as_call())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return call(constructors.name_of(type(value)), arguments(value))
    if callable(value) and constructors.is_registered(value):
        return f"function({constructors.name_of(value)!r})"
    return f"opaque({getattr(value, '__qualname__', type(value).__name__)!r})"


def brief(value: object) -> str:
    """A description for people, which leaves out the arguments that have their default value."""
    if callable(value) and hasattr(value, "__qualname__"):
        return value.__qualname__.replace(".<locals>", "")
    if not dataclasses.is_dataclass(value) or hasattr(value, "as_call"):
        return describe(value)
    shown = (
        f"{name}={brief(given)}"
        for name, given in arguments(value).items()
        if not hasattr(type(value), name) or describe(given) != describe(getattr(type(value), name))
    )
    return f"{type(value).__name__}({', '.join(shown)})"


@functools.lru_cache(4096)
def essence(description: str) -> str:
    """Equal for descriptions that differ only in the order of arguments, or in default ones.

    A later release, whose classes have more fields, knows an earlier one's settings by it.
    """
    tree = _expression(description)
    if tree is None:
        return description
    for call in reversed([node for node in ast.walk(tree) if isinstance(node, ast.Call)]):
        try:
            owner = constructors.named(ast.unparse(call.func))
        except InputError:
            owner = object
        call.keywords = [
            x
            for x in sorted(call.keywords, key=lambda x: x.arg or "")
            if not hasattr(owner, x.arg or "")
            or ast.unparse(x.value) != essence(describe(getattr(owner, x.arg or "")))
        ]
    return ast.unparse(tree)


def check_depth(code: str) -> None:
    """Refuse text, less its strings, that nests so deeply that reading it would be slow or fail."""
    brackets = (1 if x in "([{" else -1 for x in re.findall(r"[][(){}]", code))
    is_deep = max(itertools.accumulate(brackets), default=0) > MAX_DEPTH
    if is_deep or re.search(rf"(?:\.[^.,=\n]*+){{{MAX_DEPTH}}}", code):
        raise InputError(f"brackets and dotted names may nest at most {MAX_DEPTH} deep")


def parse(source: str, arrays: Callable[[str], np.ndarray] | None = None) -> Any:
    """Read a number (`3e-4`, `100k`), `true`, `none`, a tuple (`64,64`) or a call.

    Any other text, such as a word or a path, stands for itself.
    """
    source = source.strip()
    if len(source) > _MAX_LENGTH:
        raise InputError(f"{quoted(source)} is too long for a setting")
    if (number := checks.number_in(source, grouped=False)) is not None:
        return number
    if source.isidentifier():
        return _WORDS.get(source.lower(), source)
    code = _STRINGS.sub("''", source)
    if not re.search(r"[(\[{,']", code):
        return source
    check_depth(code)
    if "\xa0" in code:  # no-break spaces, as text pasted from a page has
        source = _STRINGS_OR_NO_BREAK.sub(lambda found: found[0].strip("\xa0") or " ", source)
    tree = None if "#" in code else _expression(source)  # Python would drop what follows a #
    if isinstance(tree, ast.Call | ast.Dict | ast.Tuple | ast.List | ast.Constant):
        return _Reader(source, arrays).value(tree)
    if tree is None and _OPENS_LIKE_PYTHON.match(source):
        raise InputError(f"cannot read {quoted(source)}; write calls and lists as in Python")
    return source


def parsed(value: object) -> Any:
    """A value from a TOML file: text is read, and arrays become tuples."""
    if isinstance(value, list):
        return tuple(map(parsed, value))
    if isinstance(value, dict):
        return {key: parsed(item) for key, item in value.items()}
    return parse(value) if isinstance(value, str) else value


def _expression(source: str) -> ast.expr | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source, mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None


class _Reader:
    def __init__(self, source: str, arrays: Callable[[str], np.ndarray] | None) -> None:
        self._lines, self._arrays = source.encode().splitlines(), arrays

    def _spelling(self, node: ast.expr) -> str:
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return self._lines[node.lineno - 1][node.col_offset : end].decode()

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=float()):
                return checks.decimal(self._spelling(node))
            case ast.Constant(value=None | int() | str() as value):
                return value
            case ast.Name():
                word = self._spelling(node)
                return _WORDS.get(word.lower(), word)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant() | ast.Name() as operand):
                number = self.value(operand)
                if isinstance(number, int | float) and not isinstance(number, bool):
                    return -number
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return tuple(map(self.value, items))
            case ast.Dict(keys=keys, values=items):
                names = [self.value(x) for x in keys if isinstance(x, ast.Constant | ast.Name)]
                if len(names) == len(items):
                    return once_each("key", zip(names, map(self.value, items), strict=True))
            case ast.Call():
                return self._call(node)
        raise InputError(
            f"cannot read {quoted(self._spelling(node))}: only plain values are allowed"
        )

    def _call(self, node: ast.Call) -> object:
        name = self._spelling(node.func)
        match name, node.args, node.keywords:
            case "array", [ast.Constant(value=str(key))], [] if self._arrays:
                return self._arrays(key)
            case "function", [ast.Constant(value=str(function))], []:
                return constructors.named(function)
            case "opaque", [ast.Constant(value=str(code))], []:
                raise InputError(f"{code} is your own code, which text cannot hold")
        constructor = constructors.named(name)
        positional = list(map(self.value, node.args))
        named = once_each("argument", ((x.arg or "**", self.value(x.value)) for x in node.keywords))
        try:
            return constructor(*positional, **named)
        except InputError:
            raise
        except Exception as error:  # the text may hand any value to any constructor
            raise InputError(f"cannot build {quoted(self._spelling(node))}: {error}") from error

"""Settings as text, such as `MLP(hidden=(64, 64))`: in flags, presets and stored results.

Reading never runs the text. It accepts literals and calls of registered constructors only.
"""

import ast
import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from pgjax.core.checks import number_in
from pgjax.core.errors import InputError, lookup

T = TypeVar("T", bound=Callable[..., Any])

_CONSTRUCTORS: dict[str, Callable[..., Any]] = {}
_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf"), "nan": float("nan")}


def constructible(constructor: T) -> T:
    """Allow text to name this class or function."""
    _CONSTRUCTORS[_name(constructor)] = constructor
    return constructor


def _name(constructor: Any) -> str:
    # A prefix keeps a user's class from shadowing ours, and marks the text as needing their code.
    is_ours = constructor.__module__.startswith("pgjax.")
    return constructor.__name__ if is_ours else f"user.{constructor.__name__}"


def needs_user_code(description: str) -> bool:
    """Whether the description names something that pgjax does not define."""
    return "user." in description or "opaque(" in description


def arguments(instance: Any) -> dict[str, Any]:
    """A dataclass's constructor arguments, less the two that flax adds to modules."""
    skipped = ("parent", "name") if hasattr(instance, "scope") else ()
    names = [field.name for field in dataclasses.fields(instance) if field.name not in skipped]
    return {name: getattr(instance, name) for name in names}


def describe(value: Any, arrays: dict[str, np.ndarray] | None = None) -> str:
    """Write a value as text that `parse` reads. Arrays go into `arrays`, under a content hash."""

    def call(name: str, values: Mapping[str, Any]) -> str:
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
    if value is None or isinstance(value, bool | int | float | str):
        return repr(value)
    if type(value) in (tuple, list):
        items = [describe(item, arrays) for item in value]
        return f"({', '.join(items)}{',' * (len(items) == 1)})"
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return (
            "{" + ", ".join(f"{k!r}: {describe(v, arrays)}" for k, v in sorted(value.items())) + "}"
        )
    if hasattr(value, "as_call"):
        return call(*value.as_call())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return call(_name(type(value)), arguments(value))
    if callable(value) and hasattr(value, "__name__") and value in _CONSTRUCTORS.values():
        return f"function({_name(value)!r})"
    return f"opaque({getattr(value, '__qualname__', type(value).__name__)!r})"


def brief(value: Any) -> str:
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


def parse(source: str, arrays: Callable[[str], np.ndarray] | None = None) -> Any:
    """Read a number (`3e-4`, `100k`), `true`, `none`, a tuple (`64,64`), a call or a bare word."""
    source = source.strip()
    number = None if "," in source else number_in(source)
    if number is not None:
        return number
    try:
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError) as error:
        if "(" in source:
            raise InputError(f"cannot read {source!r}; write calls as in Python") from error
        return source
    if not isinstance(tree, ast.Call | ast.Dict | ast.Tuple | ast.List | ast.Constant | ast.Name):
        return source
    return _evaluate(tree, arrays)


def parsed(value: Any) -> Any:
    """A value from a TOML file: text is read, and arrays become tuples."""
    if isinstance(value, list):
        return tuple(map(parsed, value))
    return parse(value) if isinstance(value, str) else value


def _constructor(name: str) -> Callable[..., Any]:
    if name.startswith("user.") and name not in _CONSTRUCTORS:
        raise InputError(
            f"{name.removeprefix('user.')} is your own code, which has not been imported "
            "(the command line has --import)"
        )
    return _CONSTRUCTORS[lookup("name", name, _CONSTRUCTORS)]


def _evaluate(node: ast.expr, arrays: Callable[[str], np.ndarray] | None) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=word):
            return _WORDS.get(word.lower(), word)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            if isinstance(value := _evaluate(operand, arrays), int | float):
                return -value
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(_evaluate(item, arrays) for item in items)
        case ast.Dict(keys=keys, values=items) if all(isinstance(k, ast.Constant) for k in keys):
            pairs: Any = zip(keys, items, strict=True)
            return {key.value: _evaluate(item, arrays) for key, item in pairs}
        case ast.Call(func=ast.Name(id="array"), args=[ast.Constant(value=str(key))]) if arrays:
            return arrays(key)
        case ast.Call(func=ast.Name(id="function"), args=[ast.Constant(value=name)]):
            return _constructor(str(name))
        case ast.Call(func=ast.Name(id="opaque"), args=[ast.Constant(value=str(name))]):
            raise InputError(f"{name} is your own code, which text cannot hold")
        case ast.Call(func=callee, args=args, keywords=keywords):
            constructor = _constructor(ast.unparse(callee))
            positional = [_evaluate(arg, arrays) for arg in args]
            named = {str(keyword.arg): _evaluate(keyword.value, arrays) for keyword in keywords}
            try:
                return constructor(*positional, **named)
            except TypeError as error:
                raise InputError(f"cannot build {ast.unparse(node)}: {error}") from error
    raise InputError(f"cannot read {ast.unparse(node)!r}: only plain values are allowed")

"""A fingerprint of Python code and of all that it can read: globals, closures and attributes.

It is the same in another process, and ignores comments and line numbers. The code of installed
libraries counts by its name alone, and so does pgjax's unless its files are asked for.
"""

import argparse
import collections
import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
import importlib
import importlib.util
import numbers
import os
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pgjax.core.keys import is_key

_MAX_VALUES = 1_000_000
_PLAIN = (type(None), str, bytes, bytearray, range, numbers.Number, enum.Enum, os.PathLike)
# Where JAX's and Python's own wrappers keep what they wrap.
_WRAPPED = (
    *("__wrapped__", "__func__", "__self__", "fget", "func", "args", "keywords"),
    *("fun", "jvp", "fwd", "bwd", "callback_func"),
)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)


def fingerprint(value: Any, ours: bool = False) -> str:
    """A hash of `value` and of what it refers to. `ours` adds pgjax's files that it calls."""
    return _Reading(value, ours).digest


def users_fingerprint(value: Any) -> str | None:
    """The same, or None if none of it is the user's code."""
    reading = _Reading(value, ours=False)
    return reading.digest if reading.found_code else None


@functools.cache
def package_digest(layer: str = "") -> str:
    """A hash of the source files of pgjax, or of one of its layers."""
    paths = sorted((Path(__file__).parents[1] / layer).rglob("*.py"))
    texts = (path.read_text("utf-8") for path in paths)
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:16]


def array_bytes(value: Any) -> bytes:
    """An array's type, shape and content."""
    if is_key(value):
        with jax.ensure_compile_time_eval():
            value = jax.random.key_data(value)
    array = np.asarray(value)
    content = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    return f"{array.dtype}{array.shape}".encode() + content


@functools.cache
def is_installed(file: str) -> bool:
    """Whether a source file belongs to Python or to an installed package."""
    parts = set(file.split(os.sep))
    in_python = file.startswith(sysconfig.get_path("stdlib") + os.sep)
    return in_python or not parts.isdisjoint(("site-packages", "dist-packages"))


def is_users_module(name: str) -> bool:
    """Whether the module of this name is the user's own, as scripts and notebooks are."""
    top = str(name).partition(".")[0]
    if top == "pgjax" or top in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(name) or sys.modules.get(top), "__file__", None)
    return top == "__main__" or not (file and is_installed(file))


class _Reading:
    """One pass over everything that can be reached from a value, in a fixed order."""

    def __init__(self, root: Any, ours: bool) -> None:
        self.found_code = False
        self._ours = ours
        hashed, pending = hashlib.sha256(), collections.deque([root])
        places: dict[int, tuple[int, Any]] = {}  # holding each value keeps its id its own
        for _ in range(_MAX_VALUES):
            if not pending:
                break
            value = pending.popleft()
            if isinstance(value, _PLAIN):
                hashed.update(f"{value!r};".encode())
            elif isinstance(value, jax.core.Tracer):
                hashed.update(b"traced;")
            elif isinstance(value, np.ndarray | np.generic | jax.Array):
                is_gone = isinstance(value, jax.Array) and not is_key(value) and value.is_deleted()
                hashed.update(b"deleted;" if is_gone else array_bytes(value))
            elif id(value) in places:
                hashed.update(f"#{places[id(value)][0]};".encode())
            else:
                # Whether two equal tuples are one object is the interpreter's whim.
                if type(value) is not tuple:
                    places[id(value)] = len(places), value
                parts = list(self._parts(value))
                hashed.update(f"{type(value).__name__}:{len(parts)};".encode())
                pending.extend(parts)
        self.digest = hashed.hexdigest()[:16]

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, types.ModuleType):
            return _items(_public(value)) if is_users_module(value.__name__) else [value.__name__]
        if isinstance(value, set | frozenset):
            return sorted(fingerprint(item, self._ours) for item in value)
        own_type = [type(value)] if is_users_module(type(value).__module__) else []
        if isinstance(value, tuple | list | collections.deque):
            return [*own_type, *value]
        if isinstance(value, dict | types.MappingProxyType):
            return [*own_type, *_items(value)]
        return [type(value), *self._attributes(value)]

    def _attributes(self, value: Any) -> Iterator[Any]:
        package = str(type(value).__module__).partition(".")[0]
        is_wrapper = package in ("jax", "jaxlib") or package in sys.stdlib_module_names
        if is_wrapper and not isinstance(value, _NAMESPACES):
            name = getattr(value, "__name__", None)
            yield str(value) if isinstance(value, np.dtype) else name
            yield from (getattr(value, name, None) for name in _WRAPPED)
        elif isinstance(value, np.dtype | np.ufunc):
            yield str(value)
        elif dataclasses.is_dataclass(value) and hasattr(value, "scope"):  # a flax module
            fields = (field.name for field in dataclasses.fields(value) if field.name != "parent")
            yield from _items({name: vars(value).get(name) for name in fields})
        else:
            slots = (
                name
                for base in type(value).__mro__
                for name, member in vars(base).items()
                if isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
            )
            yield from _items({name: getattr(value, name, None) for name in slots})
            yield from _items(getattr(value, "__dict__", {}))

    def _class(self, cls: type) -> Iterator[Any]:
        if not is_users_module(cls.__module__):
            yield cls.__qualname__
            return
        self.found_code = True
        yield cls.__bases__
        yield from _items(
            {
                name: member
                for name, member in sorted(vars(cls).items())
                if isinstance(member, types.FunctionType) or not name.startswith("__")
            }
        )

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        cells = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                cells.append(cell.cell_contents)
        module = str(function.__globals__.get("__name__"))
        if not is_users_module(module):
            if self._ours and module.startswith("pgjax."):
                yield package_digest(module.split(".")[1])
            yield from (function.__code__.co_qualname, *cells)
            return
        self.found_code = True
        text, names, imports = _code(function.__code__)
        yield from (text, function.__defaults__, function.__kwdefaults__, vars(function))
        named = [function.__globals__[name] for name in names if name in function.__globals__]
        for value in (*cells, *named, *filter(None, map(_users_import, imports))):
            yield from self._named_in(value, names, set())

    def _named_in(self, value: Any, names: tuple[str, ...], seen: set[str]) -> Iterator[Any]:
        """The value or, of a module, only the attributes that the code mentions."""
        if not isinstance(value, types.ModuleType):
            yield value
        elif not is_users_module(value.__name__):
            yield value.__name__
        elif value.__name__ not in seen:
            seen.add(value.__name__)
            for name in names:
                if hasattr(value, name):
                    yield from self._named_in(getattr(value, name), names, seen)


def _items(mapping: Any) -> list[Any]:
    return [part for item in list(mapping.items()) for part in item]


def _public(module: types.ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}


def _users_import(name: str) -> types.ModuleType | None:
    """The module that a function imports when it runs, if that is the user's."""
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(name.partition(".")[0])
        if spec and spec.has_location and not is_installed(str(spec.origin)):
            return importlib.import_module(name) if is_users_module(name) else None
    return None


@functools.lru_cache(maxsize=4096)
def _code(code: types.CodeType) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """The instructions as text, the names that they read, and the modules that they import."""
    text, names, imports = [], dict[str, None](), list[str]()
    for instruction in dis.get_instructions(code):
        argument = instruction.argval
        if isinstance(argument, types.CodeType):
            argument, inner_names, inner_imports = _code(argument)
            names |= dict.fromkeys(inner_names)
            imports += inner_imports
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        elif instruction.opcode in dis.hasname:
            names[argument] = None
            imports += [argument] * (instruction.opname == "IMPORT_NAME")
        text.append(f"{instruction.opname} {argument!r}")
    return "\n".join(text), tuple(names), tuple(imports)

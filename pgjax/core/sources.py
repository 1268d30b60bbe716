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
import inspect
import marshal
import numbers
import os
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pgjax.core import contents
from pgjax.core.errors import InputError
from pgjax.core.keys import is_key

_MAX_OBJECTS = 5_000_000
# A long list of these is hashed in one go.
_SCALARS, _LONG = {type(None), bool, int, float, str}, 1000
_PLAIN = (type(None), str, bytes, bytearray, range, numbers.Number, enum.Enum, os.PathLike)
# Where JAX's and Python's own wrappers keep what they wrap.
_WRAPPED = (
    *("__wrapped__", "__func__", "__self__", "fget", "func", "args", "keywords"),
    *("fun", "jvp", "fwd", "bwd", "callback_func"),
)
_CONTAINERS = (tuple, list, collections.deque, set, frozenset, dict, types.MappingProxyType)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
# Python's modules whose objects are the process's machinery, and differ in the next process.
_MACHINERY = frozenset(
    (
        *("os", "posix", "nt", "sys", "subprocess", "tempfile", "logging", "warnings", "weakref"),
        *("thread", "threading", "concurrent", "multiprocessing", "asyncio", "contextvars"),
        *("socket", "ssl", "select", "selectors", "http", "urllib", "xmlrpc", "weakrefset"),
        *("typing", "abc", "importlib", "frozen_importlib", "frozen_importlib_external"),
        *("unittest", "contextlib", "ctypes"),
    )
)


def fingerprint(value: object, ours: bool = False) -> str:
    """A hash of `value` and of what it refers to. `ours` adds pgjax's files that it calls."""
    return _Reading(value, ours).digest


def users_fingerprint(value: object) -> str | None:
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

    def __init__(self, root: object, ours: bool, within: tuple[int, ...] = ()) -> None:
        self.found_code = False
        self._ours, self._within = ours, within  # the ids of the sets that hold `root`
        hashed, pending = hashlib.sha256(), collections.deque([root])
        places: dict[int, tuple[int, object]] = {}  # holding each value keeps its id its own
        objects = 0
        while pending:
            value = pending.popleft()
            if isinstance(value, _PLAIN):
                hashed.update(f"{_plain_text(value)};".encode())
            elif isinstance(value, jax.core.Tracer):
                hashed.update(b"traced;")
            elif isinstance(value, np.ndarray | np.generic | jax.Array) and _is_numbers(value):
                is_gone = isinstance(value, jax.Array) and not is_key(value) and value.is_deleted()
                hashed.update(b"deleted;" if is_gone else array_bytes(value))
            elif id(value) in places:
                hashed.update(f"#{places[id(value)][0]};".encode())
            else:
                if (objects := objects + 1) > _MAX_OBJECTS:
                    raise InputError(
                        f"your code can reach over {_MAX_OBJECTS:,} Python objects, too many to "
                        "tell later whether one has changed; keep its data in NumPy arrays"
                    )
                # Whether two equal tuples are one object is the interpreter's whim.
                if type(value) is not tuple:
                    places[id(value)] = len(places), value
                parts = list(self._parts(value))
                hashed.update(f"{type(value).__name__}:{len(parts)};".encode())
                pending.extend(parts)
        self.digest = hashed.hexdigest()[:16]

    def _parts(self, value: object) -> Iterable[object]:
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, types.ModuleType):
            return _items(_public(value)) if is_users_module(value.__name__) else [value.__name__]
        if isinstance(value, np.ndarray | np.generic):
            array = np.asarray(value)
            values = array.tolist() if array.dtype.hasobject else array
            return [str(array.dtype), array.shape, values, getattr(value, "mask", None)]
        if not isinstance(value, _CONTAINERS):
            return [type(value), *self._attributes(value)]
        own_type = [type(value)] if is_users_module(type(value).__module__) else []
        # A container of another class may have attributes as well, or a default for missing keys.
        extras = _items(vars(value)) if type(value).__dictoffset__ else []
        if isinstance(value, collections.defaultdict):
            extras.append(value.default_factory)
        return [*own_type, *self._members(value), *extras]

    def _members(self, container: Iterable[object]) -> list[object]:
        if isinstance(container, set | frozenset):
            if id(container) in self._within:
                return []
            within = *self._within, id(container)
            readings = [_Reading(item, self._ours, within) for item in container]
            self.found_code |= any(reading.found_code for reading in readings)
            return [*sorted(reading.digest for reading in readings)]
        members = _items(container) if isinstance(container, Mapping) else list(container)
        if len(members) > _LONG and _SCALARS.issuperset(map(type, members)):
            # Later versions of the format also record which equal values are one object.
            return [hashlib.sha256(marshal.dumps(members, 2)).digest()]
        return members

    def _attributes(self, value: object) -> Iterator[object]:
        package = str(type(value).__module__).partition(".")[0]
        is_jax = package in ("jax", "jaxlib")
        if (is_jax or package in sys.stdlib_module_names) and not isinstance(value, _NAMESPACES):
            # An object that makes up attributes, as a mock does, would lead on for ever.
            wrapper = None if package == "unittest" else value
            known = [getattr(wrapper, name, None) for name in ("__name__", *_WRAPPED)]
            yield from known
            is_code = any(part is not None for part in known) and not inspect.isgenerator(value)
            if is_code or inspect.isdatadescriptor(value) or _is_shared_generator(value):
                return
            if is_jax:  # such as a sparse array
                yield from (leaf for leaf in jax.tree.leaves(value) if leaf is not value)
            elif package.lstrip("_") not in _MACHINERY:
                yield from (*_own_attributes(value), *contents.of_native(value))
            elif package == "ctypes":  # its arrays are data, but its libraries hold addresses
                yield from contents.of_native(value)
        elif isinstance(value, np.dtype | np.ufunc):
            yield str(value)
        elif dataclasses.is_dataclass(value) and hasattr(value, "scope"):  # a flax module
            fields = (field.name for field in dataclasses.fields(value) if field.name != "parent")
            yield from _items({name: vars(value).get(name) for name in fields})
        elif (table := contents.of_pandas(value)) is not None:
            yield from table
        elif not _is_shared_generator(value):
            yield from (*_own_attributes(value), *contents.of_native(value))

    def _class(self, cls: type) -> Iterator[object]:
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
                if name != "__annotate_func__"  # it can reach the class's line number
            }
        )

    def _function(self, function: types.FunctionType) -> Iterator[object]:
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
        text, names, imports = read_code(function.__code__)
        yield from (text, function.__defaults__, function.__kwdefaults__, vars(function))
        named = [function.__globals__[name] for name in names if name in function.__globals__]
        for value in (*cells, *named, *filter(None, map(_users_import, imports))):
            yield from self._named_in(value, names, set())

    def _named_in(self, value: object, names: tuple[str, ...], seen: set[str]) -> Iterator[object]:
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


def _plain_text(value: object) -> str:
    is_huge = type(value) is int and value.bit_length() > 2000  # `repr` may refuse it
    return f"{value:x}" if is_huge else repr(value)


def _is_numbers(array: np.ndarray | np.generic | jax.Array) -> bool:
    """Whether an array's bytes say all about it."""
    return isinstance(array, jax.Array) or not (array.dtype.hasobject or hasattr(array, "mask"))


def _is_shared_generator(value: object) -> bool:
    """Whether it is behind `random.random` or `np.random.random`: each process seeds its own."""
    shared = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))
    return any(value is getattr(sys.modules.get(module), name, None) for module, name in shared)


def _own_attributes(value: object) -> list[object]:
    slots = (
        name
        for base in type(value).__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
    )
    in_slots = _items({name: getattr(value, name, None) for name in slots})
    return in_slots + _items(getattr(value, "__dict__", {}))


def _items[Name](mapping: Mapping[Name, object]) -> list[object]:
    return [part for item in list(mapping.items()) for part in item]


def _public(module: types.ModuleType) -> dict[str, object]:
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}


def _users_import(name: str) -> types.ModuleType | None:
    """The module that a function imports when it runs, if that is the user's."""
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(name.partition(".")[0])
        if spec and spec.has_location and not is_installed(str(spec.origin)):
            return importlib.import_module(name) if is_users_module(name) else None
    return None


@functools.lru_cache(maxsize=4096)
def read_code(code: types.CodeType) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """The instructions as text, the names that they read, and the modules that they import."""
    text, names, imports = [], dict[str, None](), list[str]()
    for instruction in dis.get_instructions(code):
        argument = instruction.argval
        if isinstance(argument, types.CodeType):
            argument, inner_names, inner_imports = read_code(argument)
            names |= dict.fromkeys(inner_names)
            imports += inner_imports
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        elif instruction.opcode in dis.hasname:
            names[argument] = None
            imports += [argument] * (instruction.opname == "IMPORT_NAME")
        text.append(f"{instruction.opname} {argument!r}")
    return "\n".join(text), tuple(names), tuple(imports)

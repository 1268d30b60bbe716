"""Noticing that code was edited in a running process, so that its old traces are not used.

JAX keeps a function's trace for as long as the function lives, even if a global or a helper that
it reads has been replaced since, as happens whenever a notebook's cell is run again.
"""

import contextlib
import contextvars
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax

from pgjax.core import sources

_REMEMBERED = 1024

_latest: dict[object, str | None] = {}
"""The fingerprint that each class and static value had when it was last used."""
_before_running: dict[str, str] = {}
_in_use = contextvars.ContextVar[frozenset[object]]("in_use", default=frozenset())
_package: dict[str, "_Snapshot"] = {}
_exported: dict[types.ModuleType, dict[str, object]] = {}

_trace_number = jax.make_user_context(0)
_numbers = itertools.count(1)


def traced_anew() -> contextlib.AbstractContextManager[None]:
    """A context in which no earlier trace is used, of any function."""
    return _trace_number(next(_numbers))


def statics(tree: object) -> list[object]:
    """The classes and static values of a pytree: what its traces depend on besides its leaves."""
    found: list[object] = []
    pending: list[Any] = [jax.tree.structure(tree)]  # JAX's stubs lack its methods
    while pending:
        structure = pending.pop()
        pending += structure.children()
        found += _members(structure.node_data() or ())
    return found


def _members(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        if type(value) is tuple or type(value) is list:
            yield from _members(value)
        elif not isinstance(value, str | int | float | None):
            yield value


def fingerprint(
    value: object, read: Callable[[object], str | None] = sources.users_fingerprint
) -> str | None:
    """`read(value)`, less the changes that the code has made to itself by running."""
    found = read(value)
    return found and _before_running.get(found, found)


def code_of(tree: object) -> str | None:
    """The fingerprint of the user's code in a pytree, or None if it has none."""
    others = (x for x in jax.tree.leaves(tree) if not isinstance(x, jax.typing.ArrayLike))  # type: ignore[arg-type]
    return "".join(filter(None, map(fingerprint, (*statics(tree), *others)))) or None


@contextlib.contextmanager
def running(
    values: Iterable[object], read: Callable[[object], str | None] = sources.users_fingerprint
) -> Iterator[None]:
    """What the code changes in this context, such as a count of its calls, is not an edit."""
    known = [(value, found) for value in values if (found := fingerprint(value, read))]
    try:
        yield
    finally:
        for value, before in known:
            if (after := read(value)) and after != before:
                _before_running[after] = before
        for oldest in list(_before_running)[:-_REMEMBERED]:
            del _before_running[oldest]


@contextlib.contextmanager
def current(tree: object, *functions: object) -> Iterator[None]:
    """A context for tracing or running `tree` and `functions` as their code now stands."""
    values = dict.fromkeys(filter(_is_hashable, (*statics(tree), *filter(None, functions))))
    now = {x: found for x in values if x not in _in_use.get() and (found := fingerprint(x))}
    edited = any(_latest.get(value, found) != found for value, found in now.items())
    if (not _in_use.get() and _package_was_edited()) | edited or len(_latest) > _REMEMBERED:
        jax.clear_caches()
        _latest.clear()
    _latest.update(now)
    token = _in_use.set(_in_use.get().union(values))
    try:
        with running(now):
            yield
    finally:
        _in_use.reset(token)


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _has_new_patch(package: types.ModuleType) -> bool:
    """A package gains its modules' members as they are first used, and only others are edits."""
    now = {name: x for name, x in vars(package).items() if not name.startswith("_")}
    before, _exported[package] = _exported.get(package, now), now
    return any(
        name in before or not _is_ours(package, name, x)
        for name, x in now.items()
        if before.get(name, package) is not x
    ) or bool(before.keys() - now.keys())


def _is_ours(package: types.ModuleType, name: str, value: object) -> bool:
    modules = (x for key, x in list(sys.modules.items()) if key.startswith("pgjax."))
    return isinstance(value, types.ModuleType) or any(
        vars(x).get(name) is value for x in modules if x is not package
    )


class _Snapshot(NamedTuple):
    """What a module and its classes held when they were last looked at."""

    namespaces: list[Mapping[str, object]]
    members: list[object]
    functions: list[types.FunctionType]
    codes: list[object]

    @classmethod
    def of(cls, module: types.ModuleType) -> "_Snapshot":
        own = (x for x in vars(module).values() if isinstance(x, type))
        namespaces = [vars(module), *(vars(x) for x in own if x.__module__ == module.__name__)]
        members = _values(namespaces)
        functions = [x for x in members if type(x) is types.FunctionType]
        return cls(namespaces, members, functions, list(map(_code_of, functions)))

    def is_current(self) -> bool:
        """Every sweep asks this of every module, so it runs no Python for each member."""
        codes = list(map(_code_of, self.functions))
        return _same(self.members, _values(self.namespaces)) and _same(self.codes, codes)

    def essentials(self) -> list[object]:
        # Python adds dicts and lists, for warnings and for pickling.
        skipped = dict | list | types.FunctionType
        return [x for x in self.members if not isinstance(x, skipped)] + self.codes


_code_of = operator.attrgetter("__code__")


def _values(namespaces: list[Mapping[str, object]]) -> list[object]:
    return list(itertools.chain.from_iterable([x.values() for x in namespaces]))


def _same(some: list[object], others: list[object]) -> bool:
    return len(some) == len(others) and all(map(operator.is_, some, others, strict=True))


def _package_was_edited() -> bool:
    """Whether one of pgjax's own functions or constants has been patched or reloaded."""
    edited = False
    for name in [name for name in list(sys.modules) if name[:6] in ("pgjax", "pgjax.")]:
        module, before = sys.modules[name], _package.get(name)
        if before and before.namespaces[0] is vars(module) and before.is_current():
            continue
        if getattr(module.__spec__, "_initializing", False):
            continue
        now = _package[name] = _Snapshot.of(module)
        if hasattr(module, "__path__"):
            edited |= _has_new_patch(module)
        elif before:
            edited |= not _same(before.essentials(), now.essentials())
    return edited

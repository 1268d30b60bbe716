"""Reading what a user typed for a field, in a flag, a file or a grid, by the field's type."""

import dataclasses
import functools
import inspect
import re
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pgjax.core import checks, text
from pgjax.core.config import Config
from pgjax.core.env import Env
from pgjax.core.errors import InputError, match, quoted

ENV = "env."

_QUOTES_STRINGS = re.compile(r"""\s*[(\[]?\s*['"].*['"]\s*,?\s*[)\]]?\s*""", re.DOTALL)
_CHECKS: dict[object, checks.Check] = {
    int: checks.whole(-checks.MAX_SIZE),
    float: checks.real,
    bool: checks.boolean,
}


class Field(NamedTuple):
    """A field's dotted name as its owner spells it, and what is known of its type."""

    path: str
    exists: bool = False
    value: object = None
    hint: object = None

    @property
    def is_nested(self) -> bool:
        """Whether it has fields of its own."""
        return dataclasses.is_dataclass(self.value)

    @property
    def kind(self) -> object:
        """The one type that it holds, or None. Without a hint, that is the type of its value."""
        if self.hint is None:
            is_rows = isinstance(self.value, tuple) and set(map(type, self.value)) == {str}
            return str if is_rows else type(self.value)
        kinds = _alternatives(self.hint) - {types.NoneType}
        return kinds.pop() if len(kinds) == 1 else None

    def read(self, typed: object) -> Any:
        """The value that a flag's word or a TOML value stands for."""
        if self.kind is str:
            return self._text(typed)
        is_count = self.kind is int or checks.counts_steps(self.path)
        number = checks.number_in(typed) if is_count and isinstance(typed, str) else None
        value = text.parsed(typed) if number is None else number
        if is_count:
            checks.refuse_dotted(self.path, value)
        is_optional = typing.get_origin(self.hint) in (types.UnionType, typing.Union)
        if is_optional and self.kind in _CHECKS and not isinstance(value, Config | None):
            return _CHECKS[self.kind](self.path, value)  # its owner checks no such field
        return value

    def _text(self, typed: object) -> object:
        if isinstance(typed, list) and self.hint is None:
            return tuple(typed)
        if not isinstance(typed, str):
            if self.hint is not None:
                raise InputError(f"{self.path} must be text in quotes, not {quoted(typed)}")
            return typed
        is_none = typed.lower() == "none" and types.NoneType in _alternatives(self.hint)
        return text.parse(typed) if is_none or _QUOTES_STRINGS.fullmatch(typed) else typed


def find(owner: object, path: str) -> Field:
    """The field at a dotted path. A name that the owner lacks is left for `replace` to judge."""
    field, names = Field("", True, owner), []
    for typed in path.split("."):
        values, hints = _fields_of(field.value)
        name = match("field", typed, values)
        names.append(typed.strip().replace("-", "_") if name is None else name)
        field = Field("") if name is None else Field("", True, values[name], hints.get(name))
    return field._replace(path=".".join(names))


def find_in(algo: object, env: Env | None, path: str) -> Field:
    """An algorithm's field or, after `env.`, an environment's parameter."""
    head, dot, rest = path.partition(".")
    if dot and match("field", head, ["env", *_fields_of(algo)[0]]) == "env":
        field = find(env, rest)
        return field._replace(path=ENV + field.path)
    return find(algo, path)


def is_inside(path: str, outer: str) -> bool:
    """Whether the path leads to a part of the field `outer`."""
    return path.startswith(outer + ".")


def _fields_of(owner: object) -> tuple[Mapping[str, object], Mapping[str, object]]:
    if not dataclasses.is_dataclass(owner) or isinstance(owner, type):
        return {}, {}
    values = owner.parameters() if isinstance(owner, Env) else text.arguments(owner)
    hints = _hints(type(owner))
    return values, {
        name: hints.get(name) for name in values if getattr(owner, name, hints) is values[name]
    }


@functools.lru_cache(maxsize=256)
def _hints(cls: type) -> dict[str, object]:
    try:
        return typing.get_type_hints(cls, include_extras=True)
    except NameError:  # flax's own hints name types that it does not import
        own = map(inspect.get_annotations, reversed(cls.__mro__))
        return {
            name: Any if isinstance(x, str) else x for hints in own for name, x in hints.items()
        }


def _alternatives(hint: object) -> set[object]:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, typing.TypeAliasType):
        return _alternatives(hint.__value__)
    if origin is Annotated:
        return _alternatives(parts[0])
    if origin is typing.Literal:
        return set(map(type, parts))
    if origin in (types.UnionType, typing.Union):
        return set().union(*map(_alternatives, parts))
    return {hint}

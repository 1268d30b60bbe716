"""Flags that name the fields of an algorithm or an environment."""

import argparse
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from pgjax.core import fields
from pgjax.core.errors import InputError, quoted
from pgjax.core.fields import Field
from pgjax.envs.make import untried

Finder = Callable[[str], Field]

_UNTYPED: Finder = functools.partial(fields.find, None)


def field_words(flags: Sequence[str], find: Finder = _UNTYPED) -> dict[str, list[str]]:
    """`--gamma 0.9 0.99 --dueling --no-double` as the words given for each field."""
    typed: list[tuple[str, list[str]]] = []
    for flag in flags:
        if flag.startswith("--"):
            name, equals, word = flag[2:].partition("=")
            typed.append((name, [word] if equals else []))
        elif not typed:
            raise InputError(f"unexpected {quoted(flag)}; fields are flags, as in --gamma 0.99")
        else:
            typed[-1][1].append(flag)
    words: dict[str, list[str]] = {}
    for name, given in typed:
        field = find(name)
        if not field.exists and name[:3].lower() in ("no-", "no_"):
            if given:
                raise InputError(f"--{name} takes no value, but has {quoted(given[0])}")
            field, switch = find(name[3:]), "false"
        else:
            switch = "true"
        if field.path in words:
            flag = field.path.replace("_", "-")
            raise InputError(f"--{flag} is given twice; list its values once")
        if not given and field.kind is str:
            raise InputError(f"--{name} needs a value")
        words[field.path] = given or [switch]
    return words


def field_values(flags: Sequence[str], find: Finder = _UNTYPED) -> dict[str, list[Any]]:
    """Each field's values, read by the type that `find` gives it."""
    words = field_words(flags, find)
    return {path: list(map(find(path).read, given)) for path, given in words.items()}


def environment_changes(options: argparse.Namespace) -> dict[str, Any]:
    """The values of `--env.NAME`, for a command that takes no other field."""
    plain, changes = None, {}
    if options.flags:
        with contextlib.suppress(InputError):  # it may need the options
            plain = untried(options.env)
    find = functools.partial(fields.find_in, None, plain)
    for flag, values in field_values(options.flags, find).items():
        if not flag.startswith(fields.ENV) or len(values) > 1:
            raise InputError(
                f"unexpected --{flag}; {options.command} takes --env.NAME with one value"
            )
        changes[flag.removeprefix(fields.ENV)] = values[0]
    return changes

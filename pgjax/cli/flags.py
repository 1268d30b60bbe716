"""Flags that name an algorithm's fields."""

from collections.abc import Sequence
from typing import Any

from pgjax.core import text
from pgjax.core.errors import InputError


def field_values(flags: Sequence[str]) -> dict[str, list[Any]]:
    """`--gamma 0.9 0.99 --dueling --no-double` as each field's values."""
    words: dict[str, list[str]] = {}
    current = None
    for flag in flags:
        if flag.startswith("--"):
            name, equals, _ = flag[2:].lower().replace("-", "_").partition("=")
            negated = name.startswith("no_")
            name = name.removeprefix("no_")
            if name in words:
                raise InputError(f"--{name.replace('_', '-')} is given twice; list its values once")
            words[name] = ["false"] if negated else [flag.partition("=")[2]] if equals else []
            current = words[name]
        elif current is None:
            raise InputError(f"unexpected {flag!r}; fields are flags, as in --gamma 0.99")
        else:
            current.append(flag)
    return {name: [text.parse(word) for word in given or ["true"]] for name, given in words.items()}

"""The classes and functions that setting text may name, and the names that it gives them.

Ours go by their own name. A user's is `user.MODULE.NAME`, or `user.NAME` where that is unique.
"""

import keyword
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pgjax.core.errors import InputError, lookup, quoted

_USER = "user."
_CONSTRUCTORS: dict[str, Callable[..., Any]] = {}


def constructible[T: Callable[..., Any]](constructor: T) -> T:
    """Allow text to name this class or function."""
    _CONSTRUCTORS[_full_name(constructor)] = constructor
    return constructor


def is_registered(value: object) -> bool:
    """Whether text can name this very object."""
    return any(value is constructor for constructor in _CONSTRUCTORS.values())


def name_of(constructor: Callable[..., Any]) -> str:
    """The name that text gives a class or a function."""
    full, short = _full_name(constructor), _USER + constructor.__name__
    # A script's classes have another module once the script is imported, so they get none.
    is_unique_in_script = constructor.__module__ == "__main__" and set(_namesakes(short)) <= {full}
    return short if is_unique_in_script else full


def named(name: str) -> Callable[..., Any]:
    """The class or function that text means by this name."""
    if not name.startswith(_USER):
        if name not in _CONSTRUCTORS:
            getattr(sys.modules["pgjax"], name, None)  # the package loads its names on first use
        return _CONSTRUCTORS[lookup("name", name, _CONSTRUCTORS)]
    script = Path(getattr(sys.modules["__main__"], "__file__", None) or "__main__").stem
    in_script = name.replace(f"{_USER}{_identifier(script)}.", f"{_USER}__main__.", 1)
    found = [full for full in (name, in_script) if full in _CONSTRUCTORS][:1] or _namesakes(name)
    if len(found) > 1:
        raise InputError(f"{name} could be {' or '.join(found)}; name one, or import only one")
    if not found:
        raise InputError(
            f"{quoted(name.removeprefix(_USER))} is your own code, which has not been imported "
            "(the command line has --import)"
        )
    return _CONSTRUCTORS[found[0]]


def _namesakes(short: str) -> list[str]:
    users = (full for full in _CONSTRUCTORS if full.startswith(_USER))
    return [full for full in users if _USER + full.rpartition(".")[2] == short]


def _full_name(constructor: Callable[..., Any]) -> str:
    # The prefix keeps a user's class from shadowing ours, and marks the text as needing their code.
    if constructor.__module__.startswith("pgjax."):
        return constructor.__name__
    path = f"{constructor.__module__}.{constructor.__qualname__}".replace(".<locals>", "")
    return _USER + ".".join(map(_identifier, path.split(".")))


def _identifier(word: str) -> str:
    word = re.sub(r"\W", "_", word)
    return word if word.isidentifier() and not keyword.iskeyword(word) else f"_{word}"

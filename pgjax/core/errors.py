"""The error raised for bad input, and forgiving lookup of names."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The caller's input is wrong. The command line prints it without a traceback."""


def lookup(kind: str, name: object, known: Iterable[str]) -> str:
    """Return the member of `known` that `name` means, ignoring case and `-` against `_`."""
    names = list(known)
    if name in names:
        return str(name)
    by_spelling = {_plain(candidate): candidate for candidate in names}
    wanted = _plain(str(name))
    if wanted in by_spelling:
        return by_spelling[wanted]
    nearest = difflib.get_close_matches(wanted, by_spelling, n=1, cutoff=0.6)
    nearest = nearest or [spelling for spelling in by_spelling if wanted and wanted in spelling]
    if nearest:
        hint = f"did you mean {by_spelling[nearest[0]]!r}?"
    else:
        hint = f"choose from {', '.join(names)}" if names else "there are none"
    raise InputError(f"unknown {kind} {name!r}; {hint}")


def _plain(name: str) -> str:
    return name.strip().lower().replace("_", "-")

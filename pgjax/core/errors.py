"""The errors for bad input and for failed runs, and forgiving lookup of names."""

import difflib
from collections.abc import Iterable, Mapping

_MAX_MESSAGE = 1800
_MAX_QUOTED = 120


class InputError(ValueError):
    """The caller's input is wrong. The command line prints it without a traceback."""

    def __str__(self) -> str:
        return _shortened(super().__str__(), _MAX_MESSAGE)


class RunError(RuntimeError):
    """Code inside a run, such as a simulator, raised an exception, hung or died."""


def simulators_failure(error: BaseException) -> str | None:
    """What a `RunError` said, if JAX has wrapped one that was raised inside a program."""
    _, found, cause = last_line(error).partition("RunError: ")
    return cause if found else None


def last_line(error: BaseException) -> str:
    """The cause, where JAX has put a traceback before it."""
    return str(error).strip().rpartition("\n")[2]


def quoted(value: object) -> str:
    """A value's `repr`, short enough for a message."""
    try:
        return _shortened(repr(value), _MAX_QUOTED)
    except ValueError, RecursionError:  # thousands of digits, or of levels
        return f"a huge {type(value).__name__}"


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]} … {text[-limit // 2 :]}"


def match(kind: str, name: object, known: Iterable[str]) -> str | None:
    """The member of `known` that is `name` or, failing that, differs in case and `-` for `_`."""
    names = list(known)
    if not isinstance(name, str):
        return None
    if name in names:
        return names[names.index(name)]
    for spelling in (_dashed, _plain):
        wanted = spelling(name)
        found = list(dict.fromkeys(x for x in names if spelling(x) == wanted))
        if len(found) > 1:
            raise InputError(f"{kind} {quoted(name)} could be {' or '.join(found)}; spell it so")
        if found:
            return found[0]
    return None


def lookup(kind: str, name: object, known: Iterable[str]) -> str:
    """As `match`, but an unknown name is refused with the nearest known one."""
    names = list(known)
    if (found := match(kind, name, names)) is not None:
        return found
    by_spelling = {_plain(candidate): candidate for candidate in names}
    wanted = _plain(name[:_MAX_QUOTED] if isinstance(name, str) else quoted(name))
    nearest = difflib.get_close_matches(wanted, by_spelling, n=1, cutoff=0.6)
    nearest = nearest or [spelling for spelling in by_spelling if wanted and wanted in spelling]
    if nearest:
        hint = f"did you mean {by_spelling[nearest[0]]!r}?"
    else:
        hint = f"choose from {', '.join(names)}" if names else "there are none"
    raise InputError(f"unknown {kind} {quoted(name)}; {hint}")


def once_each[T](kind: str, pairs: Iterable[tuple[str, T]]) -> dict[str, T]:
    """The pairs as a dict. A name that comes twice is refused, as one value would be lost."""
    values: dict[str, T] = {}
    for name, value in pairs:
        if name in values:
            raise InputError(f"{kind} {quoted(name)} is given twice; keep one")
        values[name] = value
    return values


def by_name[T](kind: str, values: Mapping[str, T], known: Iterable[str]) -> dict[str, T]:
    """The values under the members of `known` that their keys mean."""
    names = list(known)
    return once_each(kind, ((lookup(kind, key, names), value) for key, value in values.items()))


def _dashed(name: str) -> str:
    return name.strip().replace("_", "-")


def _plain(name: str) -> str:
    return _dashed(name).lower()

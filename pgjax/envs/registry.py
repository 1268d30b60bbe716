"""Names for problems that are built by a function, as `make` and the command line use them."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from pgjax.core.env import Env
from pgjax.core.errors import lookup

Builder = TypeVar("Builder", bound=Callable[..., Env])

_PROBLEMS: dict[str, Callable[..., Env]] = {}


def problem(name: str) -> Callable[[Builder], Builder]:
    """Name a function that builds an environment. Its arguments all need defaults.

    They become the options of `make(name, ...)`. A `FiniteMDP` remembers them, so they are also
    its `env.OPTION` grid axes; any other `Env` offers its own fields.
    """

    def register(builder: Builder) -> Builder:
        _PROBLEMS[name] = builder
        return builder

    return register


def problem_names() -> list[str]:
    """Every registered name."""
    return sorted(_PROBLEMS)


def build(name: str, /, **changes: Any) -> Env:
    """The problem of this name, with these options changed. Every problem has `max_steps`."""
    builder = _PROBLEMS[lookup("problem", name, _PROBLEMS)]
    options = {p.name: p.default for p in inspect.signature(builder).parameters.values()}
    changes = {lookup(f"{name} option", k, [*options, "max_steps"]): v for k, v in changes.items()}
    limit = {key: changes.pop(key) for key in set(changes) - set(options)}
    env = builder(**options | changes)
    env = env.named(name, options | changes) if hasattr(env, "named") else env
    return env.with_params(**limit) if limit else env

"""gymnax objects are mutable and nest: looking inside, copying, naming and pickling them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnax import registration
from gymnax.wrappers.purerl import StickyActionWrapper

_BUILT_IN_IDS = {cls: name for name, cls in registration._builtins.items()}


def is_environment(value: object) -> bool:
    """Whether the value has gymnax's interface."""
    needed = "step", "reset", "default_params"
    # Looking at the class first keeps a faulty `default_params` from being run here.
    return not isinstance(value, type) and all(
        hasattr(type(value), name) or hasattr(value, name) for name in needed
    )


def is_ours(code: object) -> bool:
    """Whether a class or a function is gymnax's or pgjax's."""
    return str(getattr(code, "__module__", "")).startswith(("gymnax.", "pgjax."))


def attributes(env: object) -> dict[str, Any]:
    return getattr(env, "__dict__", {})


def layers(env: object) -> list[Any]:
    """The wrappers from the outside in, and last the environment that they wrap."""
    inner = attributes(env).get("_env")
    return [env] if inner is None else [env, *layers(inner)]


def ancestor_id(env: object) -> str | None:
    """The id of the built-in that the innermost environment is, or is a subclass of."""
    known = (_BUILT_IN_IDS[cls] for cls in type(layers(env)[-1]).__mro__ if cls in _BUILT_IN_IDS)
    return next(known, None)


def built_in_id(env: object) -> str | None:
    """The id of the built-in that the innermost environment is."""
    return ancestor_id(env) if is_ours(type(layers(env)[-1])) else None


def is_bare_built_in(env: object) -> bool:
    """Whether it is one of gymnax's own, with no wrapper but the one for sticky actions."""
    return bool(built_in_id(env)) and all(type(x) is StickyActionWrapper for x in layers(env)[:-1])


def name_of(env: object) -> str:
    """Its own name, unless that is a built-in's, whose results and presets are not its own."""
    name = str(getattr(env, "name", type(env).__name__))
    is_namesake = name in _BUILT_IN_IDS.values() and name != built_in_id(env)
    return type(layers(env)[-1]).__name__ if is_namesake else name


def culprit(env: object, method: str) -> str:
    """The user's methods behind `reset` or `step`, for a message."""
    own = [
        f"{type(layer).__name__}.{name}"
        for layer in layers(env)
        for name in (method, f"{method}_env")
        if hasattr(type(layer), name) and not is_ours(getattr(type(layer), name))
    ]
    return " or ".join(own) or f"{type(env).__name__}.{method}"


def copied(env: object, class_for: Callable[[object], type] = type) -> Any:
    """A copy that later changes to `env` do not reach, and that JAX has never traced."""

    def copy(value: object) -> object:
        if isinstance(value, np.ndarray):
            return value.copy()
        return copied(value, class_for) if value is not env and is_environment(value) else value

    if not hasattr(env, "__dict__"):
        return env
    return _assembled(class_for(env), {name: copy(value) for name, value in vars(env).items()})


class Picklable:
    """Unpickles as the object itself. A wrapper's `__getattr__` sends `pickle` into a loop."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        if not is_environment(self.value) or not hasattr(type(self.value), "__getattr__"):
            return _same, (self.value,)
        fields = {name: Picklable(value) for name, value in vars(self.value).items()}
        return _assembled, (type(self.value), fields)


def _same(value: object) -> object:
    return value


def _assembled(cls: type, fields: dict[str, object]) -> object:
    env: object = object.__new__(cls)
    vars(env).update(fields)
    return env

"""`Recipe`: all that it takes to build one more copy of a simulator, in any process."""

import copy
import dataclasses
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from pgjax.envs.simulators import atari


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Two are equal if they have one creator, and arguments of the same values."""

    name: str
    creator: Callable[..., Any] = dataclasses.field(hash=False)
    digest: str
    """A hash of the fields below."""
    spec: EnvSpec | None = dataclasses.field(compare=False)
    """What the id stood for, if one was given."""
    arguments: dict[str, Any] = dataclasses.field(compare=False)
    """The constructor's, as far as the user set them."""
    options: dict[str, Any] = dataclasses.field(compare=False)
    """Those of `make`'s own that the user set."""
    reached: object = dataclasses.field(compare=False, default=None)
    """The entry point of an id that the creator makes, so that its code counts too."""

    @property
    def suite(self) -> str | None:
        """Atari or MuJoCo, if it is one of their ids."""
        module = getattr(self.creator, "__module__", "") if self.spec else ""
        suites = {"ale_py.": "Atari", "gymnasium.envs.mujoco.": "MuJoCo"}
        return next((name for prefix, name in suites.items() if module.startswith(prefix)), None)

    @property
    def is_gymnasiums(self) -> bool:
        """Whether Gymnasium or the ALE ships it, so that it needs little trial."""
        module = getattr(self.creator, "__module__", "") if self.spec else ""
        return module.startswith(("gymnasium.envs.", "ale_py."))

    def takes(self, argument: str) -> bool:
        """Whether the creator names this argument."""
        return argument in signature_of(self.creator)

    def build(self, renders: bool = False) -> Any:
        """A new simulator, which shares no argument with another."""
        arguments, limit = copy.deepcopy(self.arguments), self.options.get("max_steps")
        if limit and self.takes("max_steps"):
            arguments["max_steps"] = limit
        modes = getattr(self.creator, "metadata", {}).get("render_modes", ())
        if renders and (self.takes("render_mode") or ("rgb_array" in modes and self.spec)):
            arguments["render_mode"] = "rgb_array"
        _keep_mujoco_from_writing_logs()
        if self.spec is None:
            return self.creator(**arguments)
        spec = dataclasses.replace(self.spec, order_enforce=False, disable_env_checker=True)
        if self.suite == "Atari":
            return atari.preprocessed(spec, arguments)
        return gymnasium.make(spec, limit, **arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        # A creator may make any id that this process has registered.
        known = {} if self.is_gymnasiums else dict(gymnasium.registry)
        return _received, (vars(self), {name: _loaded(spec) for name, spec in known.items()})


def _received(fields: dict[str, Any], registry: dict[str, EnvSpec]) -> Recipe:
    gymnasium.registry.update(registry)
    return Recipe(**fields)


def _loaded(spec: EnvSpec) -> EnvSpec:
    """The spec with its entry point in place of that one's name, if its module is imported."""
    name = spec.entry_point
    module, _, attribute = name.partition(":") if isinstance(name, str) else ("", "", "")
    is_loaded = hasattr(sys.modules.get(module), attribute)
    return with_creator(spec) if is_loaded else spec


def with_creator(spec: EnvSpec) -> EnvSpec:
    """A copy of the spec whose entry point is imported."""
    entry = spec.entry_point
    creator: Any = load_env_creator(entry) if isinstance(entry, str) else entry
    return dataclasses.replace(spec, entry_point=creator)


def signature_of(creator: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The arguments that it takes by name. `**kwargs` goes by that spelling."""
    function = creator.__init__ if isinstance(creator, type) else creator  # type: ignore[misc]
    parameters = list(inspect.signature(function).parameters.values())[isinstance(creator, type) :]
    return {
        "**kwargs" if x.kind is x.VAR_KEYWORD else x.name: x
        for x in parameters
        if x.kind not in (x.VAR_POSITIONAL, x.POSITIONAL_ONLY)
    }


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and last the simulator."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def _keep_mujoco_from_writing_logs() -> None:
    """MuJoCo would leave MUJOCO_LOG.TXT in the working directory, and repeat itself."""
    mujoco = sys.modules.get("mujoco")
    if mujoco and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_warn)


def _warn(message: str) -> None:
    kind = DeprecationWarning if "deprecated" in message else RuntimeWarning
    warnings.warn(f"MuJoCo: {message}", kind, stacklevel=1)

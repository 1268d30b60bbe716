"""Names for problems that are built by a function, as `make` and the command line use them."""

import inspect
from collections.abc import Callable, Iterable

from pgjax.core.env import Env
from pgjax.core.errors import InputError, lookup
from pgjax.envs.playground import TASKS

_PROBLEMS: dict[str, Callable[..., Env]] = {}
# Listed here because importing gymnax takes seconds.
GYMNAX_IDS = tuple(
    """
    CartPole-v1 Pendulum-v1 Acrobot-v1 MountainCar-v0 MountainCarContinuous-v0 Snake-misc
    Asterix-MinAtar Breakout-MinAtar Freeway-MinAtar Seaquest-MinAtar SpaceInvaders-MinAtar
    Catch-bsuite DeepSea-bsuite MemoryChain-bsuite UmbrellaChain-bsuite DiscountingChain-bsuite
    MNISTBandit-bsuite SimpleBandit-bsuite FourRooms-misc MetaMaze-misc PointRobot-misc
    BernoulliBandit-misc GaussianBandit-misc Reacher-misc Swimmer-misc Pong-misc FrozenLake-misc
    """.split()  # noqa: SIM905
)
CRAFTAX_IDS = tuple(
    f"Craftax-{game}{view}-v1" for game in ("", "Classic-") for view in ("Symbolic", "Pixels")
)


def problem[Builder: Callable[..., Env]](name: str) -> Callable[[Builder], Builder]:
    """Name a function that builds an environment. Its arguments all need defaults.

    They become the options of `make(name, ...)`. A `FiniteMDP` remembers them, so they are also
    its `env.OPTION` grid axes; any other `Env` offers its own fields.
    """

    def register(builder: Builder) -> Builder:
        if not builder.__module__.startswith("pgjax."):
            ours = [
                key for key, known in _PROBLEMS.items() if known.__module__.startswith("pgjax.")
            ]
            require_free(name, [*ours, *GYMNAX_IDS, *TASKS, *CRAFTAX_IDS], "pg.problem")
        for option in inspect.signature(builder).parameters.values():
            if option.default is option.empty:
                raise InputError(f"the problem {name} needs a default for its option {option.name}")
        _PROBLEMS[name] = builder
        return builder

    return register


def require_free(name: str, taken: Iterable[str], registrar: str) -> None:
    """Refuse a name that `make` could not tell from one that is taken."""
    for other in taken:
        if name.strip().lower().replace("_", "-") == other.lower().replace("_", "-"):
            raise InputError(
                f"the name {name!r}, given to {registrar}, is taken by the environment {other}; "
                "choose another"
            )


def problem_names() -> list[str]:
    """Every registered name."""
    return sorted(_PROBLEMS)


def build(name: str, /, **changes: object) -> Env:
    """The problem of this name, with these options changed. Every problem has `max_steps`."""
    builder = _PROBLEMS[lookup("problem", name, _PROBLEMS)]
    options = {p.name: p.default for p in inspect.signature(builder).parameters.values()}
    changes = {lookup(f"{name} option", k, [*options, "max_steps"]): v for k, v in changes.items()}
    limit = {key: changes.pop(key) for key in set(changes) - set(options)}
    env = builder(**options | changes)
    if not isinstance(env, Env):
        kind = type(env).__name__
        raise InputError(f"the problem {name} returns a {kind}; return pg.make(...) or a pg.Env")
    env = env.named(name, options | changes) if hasattr(env, "named") else env
    return env.with_params(**limit) if limit else env

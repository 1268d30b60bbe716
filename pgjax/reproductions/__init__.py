"""Published experiments, each a module whose `run()` returns an `Outcome`."""

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType

from pgjax.core.errors import lookup
from pgjax.reporting.outputs import OutputFolder, rendered
from pgjax.reproductions.kit import Outcome

# These take long on a CPU or need an extra, so `all` leaves them out.
BY_NAME_ONLY = ("cleanrl-mujoco", "craftax", "minatar-ac-lambda", "minatar-pqn")


def names() -> list[str]:
    """Every reproduction."""
    modules = (found.name for found in pkgutil.iter_modules(__path__))
    return [name.replace("_", "-") for name in modules if name != "kit"]


def title(name: str) -> str:
    """What a reproduction is of."""
    return str(module(name).__doc__).splitlines()[0]


def reproduce(name: str, out: str | Path | None = None) -> Outcome:
    """Run one reproduction. With `out`, its figure is saved there as `NAME.png`."""
    name = lookup("reproduction", name, names())
    if out is not None:
        OutputFolder(Path(out)).require_free([f"{name}.png"])  # before the slow part
        Path(out).mkdir(parents=True, exist_ok=True)
    outcome = module(name).run()
    if out is not None:
        OutputFolder(Path(out)).write({f"{name}.png": rendered(outcome.figure, "png")})
    return outcome


def module(name: str) -> ModuleType:
    """The module of a reproduction."""
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}")

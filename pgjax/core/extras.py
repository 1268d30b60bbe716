"""Importing what only an extra installs."""

import importlib
from types import ModuleType

from pgjax.core.errors import InputError

_HINTS = {
    "box2d": ", with swig on the PATH",
    "craftax": " or, as that builds pygame from source, pip install --no-deps craftax imageio",
}


def imported(module: str, extra: str, needer: str) -> ModuleType:
    """The module, or else a refusal with the line that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{needer} needs the {extra} extra ({error}); in pgjax's folder, run "
            f"pip install '.[{extra}]'{_HINTS.get(extra, '')}"
        ) from error

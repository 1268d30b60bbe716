"""The algorithms. Importing the package loads every family, which registers their names."""

import importlib
import pkgutil

from pgjax.algorithms import registry

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
registry.reserve_names()

"""Exact answers for finite MDPs.

The public names are listed in `__init__.pyi`, one `from .module import name as name` each.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

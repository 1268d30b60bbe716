"""A factory with its variables as they are now. Lambdas from a loop would all build the last."""

import contextlib
from collections.abc import Callable
from types import CellType, FunctionType

from pgjax.core.sources import is_users_module, read_code

_REMEMBERED = 256
_known: dict[tuple[object, ...], tuple[FunctionType, object]] = {}
"""Each copy, and the values whose ids are in its key. One copy means one compilation."""


def frozen(creator: Callable[..., object]) -> Callable[..., object]:
    """A function of the user's that no later assignment to a name it reads can change."""
    if not isinstance(creator, FunctionType) or not is_users_module(creator.__module__):
        return creator
    wanted = {"__name__", "__package__", "__builtins__", *read_code(creator.__code__)[1]}
    names = {name: value for name, value in creator.__globals__.items() if name in wanted}
    cells, values = list(creator.__closure__ or ()), list(names.values())
    for place, cell in enumerate(cells):
        with contextlib.suppress(ValueError):  # not yet assigned
            values.append(cell.cell_contents)
            cells[place] = CellType(values[-1])
    key = creator, *map(id, values)
    if key not in _known:
        copy = FunctionType(
            creator.__code__,
            names,
            None,
            creator.__defaults__,
            tuple(cells),
            creator.__kwdefaults__,
        )
        copy.__dict__.update(vars(creator))
        copy.__name__, copy.__qualname__ = creator.__name__, creator.__qualname__
        _known[key] = copy, values
        if len(_known) > _REMEMBERED:
            del _known[next(iter(_known))]
    return _known[key][0]

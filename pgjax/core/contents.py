"""The data in objects that keep it out of their attributes, as those written in C do."""

import contextlib
import copyreg
import hashlib
import re
import sys
import types
import warnings
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from typing import Any

import numpy as np

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
# In a buffer's format, once its field names are gone. Addresses differ from process to process.
_FIELD_NAME, _POINTER = re.compile(r":[^:]*:"), re.compile(r"[&PzOX]|Z(?![fdg])")


def of_pandas(value: object) -> list[object] | None:
    """A table's labels and values, without the caches that using it fills. None if it is none."""
    if (pd := sys.modules.get("pandas")) is None:
        return None
    if isinstance(value, pd.DataFrame):
        return [value.attrs, value.index, value.columns, *(x.array for _, x in value.items())]
    if isinstance(value, pd.Series):
        return [value.attrs, value.index, value.name, value.array]
    if isinstance(value, pd.Categorical):
        return [value.categories, value.ordered, value.codes]
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        is_numpy = isinstance(value, pd.arrays.NumpyExtensionArray)
        is_numpy |= isinstance(value.dtype, np.dtype)
        names = tuple(getattr(value, "names", ()))
        return [names, str(value.dtype), np.asarray(value, None if is_numpy else object)]
    return None


def of_native(value: object) -> list[object]:
    """What an object written in C shows as a buffer or to `pickle`; nothing for any other."""
    if not any(map(_is_native, type(value).__mro__[:-1])):
        return []
    if isinstance(value, KeysView | ValuesView | ItemsView):
        return [list(value)]
    if isinstance(value, types.GeneratorType):
        frame = value.gi_frame
        return [value.__qualname__, frame and (frame.f_lasti, dict(frame.f_locals))]
    for read in (_buffer, _pickled):
        # Locks, open files and the like refuse both, each with an error of its own choice.
        with contextlib.suppress(Exception):
            return read(value)
    return []


def _is_native(cls: type) -> bool:
    if cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return True
    return isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)


def _buffer(value: Any) -> list[object]:
    with memoryview(value) as view:
        if _POINTER.search(_FIELD_NAME.sub("", view.format)):
            return []
        content = view if view.c_contiguous else view.tobytes()
        return [view.format, view.shape, hashlib.sha256(content).digest()]


def _pickled(value: object) -> list[object]:
    """The arguments, state and items from which `pickle` would rebuild it."""
    reduce = copyreg.dispatch_table.get(type(value))
    with warnings.catch_warnings(action="ignore"):
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return [recipe]
    return [*recipe[1:3], *(list(x) for x in recipe[3:5] if isinstance(x, Iterator))]

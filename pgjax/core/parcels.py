"""Sending the user's code to another process, as it stands in this one."""

import contextlib
import pickle
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import cloudpickle

from pgjax.core.errors import InputError

_registering = threading.Lock()


class Parcel(NamedTuple):
    """A pickled value."""

    content: bytes
    fingerprint: str | None
    """Set if the receiver imports the user's modules itself, and so may find other code."""

    @classmethod
    def of(cls, value: object) -> "Parcel":
        """The user's modules go along unless they hold what cannot, such as a C library."""
        from pgjax.core import edits  # it loads JAX, which a receiver may do without

        # An object that refuses to be pickled raises an error of its own choice.
        with contextlib.suppress(Exception), _users_modules_by_value():
            return cls(cloudpickle.dumps(value), None)
        try:
            return cls(cloudpickle.dumps(value), edits.code_of(value))
        except Exception as error:
            raise InputError(f"cannot be sent to another process: {error}") from error

    def opened(self) -> Any:
        """The value."""
        value = pickle.loads(self.content)
        if self.fingerprint:
            from pgjax.core import edits

            if edits.code_of(value) != self.fingerprint:
                raise InputError(
                    "a module of yours is not in its file as it is in memory, and cannot be sent "
                    "to another process; restart Python, and pass changed values as arguments"
                )
        return value


@contextlib.contextmanager
def _users_modules_by_value() -> Iterator[None]:
    from pgjax.core.sources import is_users_module

    with _registering, contextlib.ExitStack() as stack:
        listed = cloudpickle.list_registry_pickle_by_value()
        for name, module in list(sys.modules.items()):
            is_file = getattr(module, "__file__", None) and name == module.__name__ != "__main__"
            if is_file and is_users_module(name) and name not in listed:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield

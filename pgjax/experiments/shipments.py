"""Programs on their way to another process, which traces them again and checks the result."""

import functools
from typing import Any, NamedTuple

import jax

from pgjax.core import sources
from pgjax.core.errors import InputError
from pgjax.core.parcels import Parcel
from pgjax.experiments.plan import Group, Plan
from pgjax.training.program import Program, configured
from pgjax.training.programs import program_for


class Shipment(NamedTuple):
    """What a worker builds a group's program from."""

    name: str
    parts: Parcel
    settings: tuple[tuple[str, Any], ...]
    backend: str
    code: tuple[tuple[str, str], ...]
    package: str

    @classmethod
    def of(cls, group: Group, plan: Plan) -> "Shipment":
        program, (algo, env) = group.program, (group.example.algo, group.example.env)
        try:
            parts = Parcel.of((algo, env, plan.logging))
        except InputError as error:
            raise InputError(f"{algo.name} on {env.name} {error}") from error
        settings, code = tuple(program.settings.items()), tuple(program.code.items())
        return cls(env.name, parts, settings, jax.default_backend(), code, sources.package_digest())

    def program(self) -> Program:
        """The program, in the process that has received the shipment."""
        return _program(self)


# Keyed by the bytes, since every unpickled copy of a function or environment is a new one.
@functools.lru_cache(maxsize=64)
def _program(shipment: Shipment) -> Program:
    if shipment.package != sources.package_digest():
        raise InputError("a worker has another pgjax than the sweep; install the same on all")
    with configured(dict(shipment.settings)):
        algo, env, logging = shipment.parts.opened()
        program = program_for(algo, env, logging, retrace=True)
        # Each backend has its own trace, and a callback's fingerprint is that of one process.
        is_comparable = shipment.backend == jax.default_backend() and not program.callbacks
        if is_comparable and program.code != dict(shipment.code):
            raise InputError(
                "a worker would run other code than the sweep; give it the same packages and data "
                "files, and restart it"
            )
    return program

"""Training chunks on the workers of a Dask cluster."""

import contextlib
import functools
import pickle
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING

import jax
import psutil

from pgjax.core import sources
from pgjax.core.errors import InputError
from pgjax.core.files import Arrays
from pgjax.core.memory import free_bytes
from pgjax.experiments.jobs import Inputs, Job, train_leg
from pgjax.experiments.manifest import describe_machine
from pgjax.experiments.plan import Group, Plan
from pgjax.training.program import Program, configured
from pgjax.training.programs import program_for

if TYPE_CHECKING:
    from distributed import Client, Worker

_PATIENCE_SECONDS = 5.0


class Cluster:
    """Dask's workers. States travel through the client, so no disk needs to be shared."""

    def __init__(self, plan: Plan, client: "Client", vectorize: bool | None) -> None:
        self._client, self._checked, self._is_waiting = client, time.monotonic(), False
        self._recipes = {id(group): _recipe(group, plan) for group in plan.groups}
        while not (threads := client.nthreads()):
            self.poll()
            time.sleep(0.1)
        reports = client.run(_report, workers=list(threads))
        self.count = sum(threads.values())
        self.memory = min(report["memory"] // threads[name] for name, report in reports.items())
        self.machines = [report["machine"] for report in reports.values()]
        on_cpu = all(report["on_cpu"] for report in reports.values())
        self.vectorize = not on_cpu if vectorize is None else vectorize
        if max(group.program.bytes_per_run for group in plan.groups) > self.memory:
            raise InputError("a run needs more memory than the smallest worker has for each thread")
        self._executor = client.get_executor(pure=False)

    def poll(self) -> None:
        """Say so, once, when there has been no worker for a while."""
        if time.monotonic() > self._checked + _PATIENCE_SECONDS:
            was_waiting, self._is_waiting = self._is_waiting, not self._client.nthreads()
            self._checked = time.monotonic()
            if self._is_waiting and not was_waiting:
                address = self._client.scheduler.address
                print(f"pgjax: waiting for a Dask worker to join {address}", file=sys.stderr)

    def expect(self, jobs: Sequence[Job]) -> None:
        """Dask balances its own workers."""

    def submit(
        self, job: Job, inputs: Inputs, saved: Arrays | None, seconds: float
    ) -> Future[Arrays | None]:
        """Start training a job for about `seconds`. Dask repeats the leg if its worker dies."""
        recipe = self._recipes[id(job.group)]
        return self._executor.submit(_remote_leg, recipe, inputs, saved, seconds, self.vectorize)

    def stop(self) -> None:
        """Give up the legs in progress; their checkpoints are already stored."""
        self._executor.shutdown(wait=False)


def _recipe(group: Group, plan: Plan) -> bytes:
    """What a worker builds the program from. The user's modules go along, as it may lack them."""
    import cloudpickle

    program, setting = group.program, group.example
    own = {
        module
        for name, module in list(sys.modules.items())
        if getattr(module, "__file__", None) and name == module.__name__ != "__main__"
        if sources.is_users_module(name) and name not in cloudpickle.list_registry_pickle_by_value()
    }
    identity = program.settings, jax.default_backend(), program.code, sources.package_digest()
    try:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        parts = cloudpickle.dumps((setting.algo, setting.env, plan.logging))
    except (pickle.PicklingError, TypeError, RecursionError) as error:
        raise InputError(
            f"{setting.algo.name} on {setting.env.name} cannot be sent to Dask's workers: {error}"
        ) from error
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
    return pickle.dumps((identity, parts))


def _report(dask_worker: "Worker") -> dict[str, object]:
    on_cpu, memory = jax.local_devices()[0].platform == "cpu", free_bytes()
    if on_cpu and (limit := dask_worker.memory_manager.memory_limit):
        # Dask pauses a worker at 80% of its limit.
        memory = min(memory, int(0.8 * limit) - psutil.Process().memory_info().rss)
    return {"machine": describe_machine(), "memory": memory, "on_cpu": on_cpu}


@functools.lru_cache(maxsize=64)
def _remote_program(recipe: bytes) -> Program:
    # Keyed by the bytes, since every unpickled copy of a function or environment is a new one.
    (settings, backend, code, package), parts = pickle.loads(recipe)
    if package != sources.package_digest():
        raise InputError("a Dask worker has another pgjax than the client; install the same on all")
    with configured(settings):
        algo, env, logging = pickle.loads(parts)
        program = program_for(algo, env, logging, retrace=True)
        # Each backend has its own trace, and a callback's fingerprint is that of one process.
        if backend == jax.default_backend() and not program.callbacks and program.code != code:
            raise InputError(
                "a Dask worker would run other code than the client; give it the same packages "
                "and data files, and restart it"
            )
    return program


def _remote_leg(
    recipe: bytes, inputs: Inputs, saved: Arrays | None, seconds: float, vectorize: bool
) -> Arrays:
    device = jax.local_devices()[0]
    return train_leg(_remote_program(recipe), inputs, saved, seconds, device, vectorize)


@contextlib.contextmanager
def connected(client: "Client | str | None") -> Iterator["Client | None"]:
    """The Dask client given or, for a scheduler's address, a new one that is closed afterwards."""
    if not isinstance(client, str):
        yield client
        return
    try:
        import distributed
    except ImportError as error:
        raise InputError("a cluster needs the dask extra: pip install '.[dask]'") from error
    try:
        own = distributed.Client(client, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {client}: {error}") from error
    with own:
        yield own

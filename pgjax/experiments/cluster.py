"""Training chunks on the workers of a Dask cluster."""

import contextlib
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import jax
import psutil

from pgjax.core.errors import InputError
from pgjax.core.extras import imported
from pgjax.core.files import Arrays
from pgjax.core.memory import free_bytes
from pgjax.experiments.jobs import Inputs, Job, train_leg
from pgjax.experiments.manifest import describe_machine
from pgjax.experiments.plan import Plan
from pgjax.experiments.processes import Trainer, has_simulator
from pgjax.experiments.shipments import Shipment

if TYPE_CHECKING:
    from distributed import Client, Worker

_PATIENCE_SECONDS = 5.0

_children: dict[str, list[Trainer]] = {}
"""On a worker, each running sweep's idle child processes."""


class Cluster:
    """Dask's workers. States travel through the client, so no disk needs to be shared."""

    def __init__(self, plan: Plan, client: "Client", vectorize: bool | None) -> None:
        self._client, self._checked, self._is_waiting = client, time.monotonic(), False
        self._shipments = {group: Shipment.of(group, plan) for group in plan.groups}
        self._sweep, self._has_children = uuid.uuid4().hex, False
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
        leg = self._shipments[job.group], inputs, saved, seconds, self.vectorize
        if not has_simulator(job.group):
            return self._executor.submit(_remote_leg, *leg)
        self._has_children = True
        return self._executor.submit(_leg_in_child, self._sweep, *leg)

    def stop(self) -> None:
        """Give up the legs in progress; their checkpoints are already stored."""
        self._executor.shutdown(wait=False)
        if self._has_children:
            self._client.run(_close_children, self._sweep, on_error="ignore")


def _report(dask_worker: "Worker") -> dict[str, object]:
    on_cpu, memory = jax.local_devices()[0].platform == "cpu", free_bytes()
    if on_cpu and (limit := dask_worker.memory_manager.memory_limit):
        # Dask pauses a worker at 80% of its limit.
        memory = min(memory, int(0.8 * limit) - psutil.Process().memory_info().rss)
    return {"machine": describe_machine(), "memory": memory, "on_cpu": on_cpu}


def _remote_leg(
    shipment: Shipment, inputs: Inputs, saved: Arrays | None, seconds: float, vectorize: bool
) -> Arrays:
    device = jax.local_devices()[0]
    return train_leg(shipment.program(), inputs, saved, seconds, device, vectorize)


def _leg_in_child(sweep: str, shipment: Shipment, *leg: Any) -> Arrays:
    """A simulator would hold the worker's interpreter, and take the worker with it if it died."""
    idle = _children.setdefault(sweep, [])
    try:
        child = idle.pop()
    except IndexError:
        child = Trainer(threads=1)
    try:
        return child.train(shipment, *leg, place=0, must_stop=lambda *_: sweep not in _children)
    finally:
        idle.append(child) if sweep in _children else child.close()


def _close_children(sweep: str) -> None:
    for child in _children.pop(sweep, []):
        child.close()


@contextlib.contextmanager
def connected(client: "Client | str | None") -> Iterator["Client | None"]:
    """The Dask client given or, for a scheduler's address, a new one that is closed afterwards."""
    if not isinstance(client, str):
        yield client
        return
    distributed = imported("distributed", "dask", "a cluster")
    try:
        own = distributed.Client(client, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {client}: {error}") from error
    with own:
        yield own

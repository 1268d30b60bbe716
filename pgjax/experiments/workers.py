"""Where chunks are trained: threads on this machine, or the workers of a Dask cluster."""

import contextlib
import functools
import os
import pickle
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import psutil

from pgjax.core.errors import InputError
from pgjax.core.files import Arrays
from pgjax.core.memory import free_bytes
from pgjax.experiments.jobs import Inputs, Job, train_leg
from pgjax.experiments.plan import Plan
from pgjax.experiments.store import describe_machine
from pgjax.training.program import Program, program_for


def _cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


class Threads:
    """A thread for each accelerator or, on a CPU, for each core."""

    def __init__(self, plan: Plan, devices: Sequence[Any] | None, vectorize: bool | None) -> None:
        devices = list(devices or jax.local_devices())
        for group in plan.groups:
            group.program.require_memory(devices[0])
        on_cpu = devices[0].platform == "cpu"
        self.vectorize = not on_cpu if vectorize is None else vectorize
        self.count, self.memory = len(devices), free_bytes(devices[0])
        self._can_share = False
        if on_cpu:
            fitting = self.memory // max(group.program.bytes_per_run for group in plan.groups)
            self.count = max(1, min(max(self.count, _cores()), fitting))
            self._can_share = fitting >= 2 * self.count and len(devices) == 1
            self.memory //= self.count
        self.machines: list[dict[str, Any]] = []
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for slot in range(self.count):
            self._idle.put(devices[slot % len(devices)])
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(2 * self.count, thread_name_prefix="pgjax")
        self._compilers = ThreadPoolExecutor(max(1, _cores() // 2), "pgjax-compile")
        self._spare = threading.Semaphore(0)
        self._first = devices[0]

    def expect(self, jobs: Sequence[Job]) -> None:
        """Keep every core busy: compile later programs early, and start the odd jobs at once.

        The jobs that do not divide among the cores share them with the first ones.
        """
        if self._can_share and len(jobs) > self.count and len(jobs) % self.count:
            self._spare.release(len(jobs) % self.count)
        for program, width in list(dict.fromkeys((x.group.program, x.width) for x in jobs))[1:]:
            # A failure is raised again when a job needs the program.
            self._compilers.submit(program.compiled, width, self._first, self.vectorize)

    def submit(self, job: Job, inputs: Inputs, saved: Arrays | None, seconds: float) -> Future[Any]:
        """Start training a job for about `seconds`."""

        def leg() -> Arrays | None:
            with self._device() as device:
                if self._stop.is_set():
                    return None
                where = device, self.vectorize
                with jax.enable_x64(job.group.program.x64):
                    return train_leg(
                        job.group.program, inputs, saved, seconds, *where, job, self._stop
                    )

        return self._pool.submit(leg)

    @contextlib.contextmanager
    def _device(self) -> Iterator[Any]:
        if self._spare.acquire(blocking=False):
            yield self._first
            return
        device = self._idle.get()
        try:
            yield device
        finally:
            self._idle.put(device)

    def stop(self) -> None:
        """End every leg after its present slice, and wait for that."""
        self._stop.set()
        self._compilers.shutdown(cancel_futures=True)
        self._pool.shutdown()


class Cluster:
    """Dask's workers. States travel through the client, so no disk needs to be shared."""

    def __init__(self, plan: Plan, client: Any, vectorize: bool | None) -> None:
        import cloudpickle

        client.wait_for_workers(1)
        reports = list(client.run(_report).values())
        self.count = sum(client.nthreads().values())
        self.memory = min(report["memory"] for report in reports)
        self.machines = [report["machine"] for report in reports]
        self.vectorize = not reports[0]["on_cpu"] if vectorize is None else vectorize
        if max(group.program.bytes_per_run for group in plan.groups) > self.memory:
            raise InputError("a run needs more memory than the smallest worker has free")
        self._recipes = {
            id(group): cloudpickle.dumps((group.example.algo, group.example.env, plan.logging))
            for group in plan.groups
        }
        self._executor = client.get_executor(pure=False)

    def expect(self, jobs: Sequence[Job]) -> None:
        """Dask balances its own workers."""

    def submit(self, job: Job, inputs: Inputs, saved: Arrays | None, seconds: float) -> Future[Any]:
        """Start training a job for about `seconds`. Dask repeats the leg if its worker dies."""
        recipe = self._recipes[id(job.group)]
        return self._executor.submit(_remote_leg, recipe, inputs, saved, seconds, self.vectorize)

    def stop(self) -> None:
        """Give up the legs in progress; their checkpoints are already stored."""
        self._executor.shutdown(wait=False)


def _report() -> dict[str, Any]:
    on_cpu = jax.local_devices()[0].platform == "cpu"
    return {"machine": describe_machine(), "memory": free_bytes(), "on_cpu": on_cpu}


@functools.lru_cache(maxsize=64)
def _remote_program(recipe: bytes) -> Program:
    # Keyed by the bytes, since every unpickled copy of a function or environment is a new one.
    return program_for(*pickle.loads(recipe))


def _remote_leg(
    recipe: bytes, inputs: Inputs, saved: Arrays | None, seconds: float, vectorize: bool
) -> Arrays:
    device = jax.local_devices()[0]
    return train_leg(_remote_program(recipe), inputs, saved, seconds, device, vectorize)


@contextlib.contextmanager
def connected(client: Any) -> Iterator[Any]:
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

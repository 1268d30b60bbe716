"""Training chunks in threads on this machine."""

import contextlib
import os
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import psutil

from pgjax.core.files import Arrays
from pgjax.core.memory import default_devices, free_bytes
from pgjax.experiments.jobs import Inputs, Job, train_leg
from pgjax.experiments.plan import Plan
from pgjax.training.chunk import Chunk


def cores() -> int:
    """The number that this process may run on."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


class Threads:
    """A thread for each accelerator or, on a CPU, for each core."""

    def __init__(self, plan: Plan, devices: Sequence[Any] | None, vectorize: bool | None) -> None:
        devices = list(devices or default_devices())
        for group in plan.groups:
            group.program.require_memory(devices[0])
        on_cpu = devices[0].platform == "cpu"
        self.vectorize = not on_cpu if vectorize is None else vectorize
        self.count, self.memory = len(devices), free_bytes(devices[0])
        self._can_share = False
        if on_cpu:
            fitting = self.memory // max(group.program.bytes_per_run for group in plan.groups)
            self.count = max(1, min(max(self.count, cores()), fitting))
            self._can_share = fitting >= 2 * self.count and len(devices) == 1
            self.memory //= self.count
        self.machines: list[dict[str, object]] = []
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for slot in range(self.count):
            self._idle.put(devices[slot % len(devices)])
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(2 * self.count, thread_name_prefix="pgjax")
        self._compilers = ThreadPoolExecutor(max(1, cores() // 2), "pgjax-compile")
        self._spare = threading.Semaphore(0)
        self._devices = devices[: self.count]

    def poll(self) -> None:
        """Threads are always there."""

    def expect(self, jobs: Sequence[Job]) -> None:
        """Keep every core busy: compile later programs early, and start the odd jobs at once.

        The jobs that do not divide among the cores share them with the first ones.
        """
        if self._can_share and len(jobs) > self.count and len(jobs) % self.count:
            self._spare.release(len(jobs) % self.count)
        for program, width in list(dict.fromkeys((x.group.program, x.width) for x in jobs))[1:]:
            # A failure is raised again when a job needs the program.
            for device in self._devices:
                self._compilers.submit(program.compiled, width, device, self.vectorize)

    def submit(
        self, job: Job, inputs: Inputs, saved: Arrays | None, seconds: float
    ) -> Future[Arrays | None]:
        """Start training a job for about `seconds`."""

        def must_stop(chunk: Chunk) -> bool:
            job.reached, job.rows = chunk.reached, list(chunk.rows)
            return self._stop.is_set()

        def leg() -> Arrays | None:
            with self._device() as device:
                if self._stop.is_set():
                    return None
                where = device, self.vectorize
                return train_leg(job.group.program, inputs, saved, seconds, *where, must_stop)

        return self._pool.submit(leg)

    @contextlib.contextmanager
    def _device(self) -> Iterator[Any]:
        if self._spare.acquire(blocking=False):
            yield self._devices[0]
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

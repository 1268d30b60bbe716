"""The sweep's main thread: it hands out jobs, stores what comes back, and reports."""

import concurrent.futures
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pgjax.core.errors import RunError, last_line, simulators_failure
from pgjax.core.files import Arrays
from pgjax.core.memory import is_out_of_memory
from pgjax.experiments import continuing, jobs
from pgjax.experiments.continuing import Origin
from pgjax.experiments.jobs import Job, Workers
from pgjax.experiments.plan import Group, Plan, Run
from pgjax.experiments.progress import Show
from pgjax.experiments.store import Store, chunk_name

Callback = Callable[[dict[str, Any]], None]

_POLL_SECONDS = 0.2
_FAILURES_SHOWN = 5


class Work(NamedTuple):
    """What is left of a sweep."""

    jobs: list[Job]
    origins: dict[Run, Origin]
    obstacles: list[str]
    """A line on each task that cannot go on from its shorter runs."""

    @property
    def steps(self) -> int:
        return sum((job.group.steps - job.continues) * len(job.runs) for job in self.jobs)


def remaining_work(
    plan: Plan, runs: Sequence[Run], store: Store, workers: Workers, repair: bool = True
) -> Work:
    """The jobs for those of `runs` that are not stored yet, the half-done ones first."""
    verify = set(runs if repair else ())
    done = {run for _, stored, _ in store.sound_logs("curves", verify) for run in stored}
    pending = dict.fromkeys(run for run in runs if run not in done)
    resumed = []
    for name, stored, _ in store.sound_logs("checkpoints", verify):
        if all(run in pending for run in stored):
            resumed.append(Job(plan.group_of(stored[0][0]), stored, len(stored), True))
            for run in stored:
                del pending[run]
        elif repair and done.issuperset(stored):
            store.discard_checkpoint(name)

    origins, obstacles = continuing.origins(plan, list(pending), store)
    fresh: list[Job] = []
    sizes = Counter(plan.group_of(setting) for setting, _ in runs)
    by_group: dict[Group, dict[tuple[int, ...], list[Run]]] = defaultdict(dict)
    for run in pending:
        had = origins[run].marks if run in origins else (0,)
        by_group[plan.group_of(run[0])].setdefault(had, []).append(run)
    for group in plan.groups:
        own = by_group[group]
        again = [job for job in resumed if job.group is group]
        # Sized from the whole group, so that a resumed sweep finds its programs in the cache.
        count = max(1, sizes[group])
        width = jobs.chunk_width(
            group.program, count, workers.count, workers.vectorize, workers.memory
        )
        left = max(map(len, own.values()), default=1)
        width = max([width, *(job.width for job in again)]) if again else min(width, left)
        for job in again:
            job.width = width
        for had, alike in own.items():
            fresh += jobs.cut(group, alike, width, had[-1])
    return Work(resumed + fresh, origins, obstacles)


class Driver:
    """Runs jobs to their end. If anything stops it, it first stores how far each one has got."""

    def __init__(
        self,
        plan: Plan,
        store: Store,
        workers: Workers,
        checkpoint_seconds: float,
        callback: Callback | None,
    ) -> None:
        self._plan, self._store, self._workers = plan, store, workers
        self._seconds, self._callback = checkpoint_seconds, callback
        self._active: dict[concurrent.futures.Future[Arrays | None], Job] = {}
        self._waiting: deque[Job] = deque()
        self._origins: dict[Run, Origin] = {}
        self._failures: dict[Run, RunError] = {}
        self._widest: dict[Group, int] = {}
        self._finished_steps = self._finished_runs = 0

    def run(self, work: Work, show: Show) -> None:
        """Train the jobs. Runs that raise are named in a `RunError`, once the rest are stored."""
        if expect := getattr(self._callback, "expect", None):
            expect(self._plan)
        self._waiting += work.jobs
        self._origins = work.origins
        self._workers.expect([job for job in work.jobs if job.continues < job.group.steps])
        try:
            self._fill()
            while self._active:
                returned, _ = concurrent.futures.wait(
                    self._active, _POLL_SECONDS, "FIRST_COMPLETED"
                )
                for future in returned:
                    self._receive(future)
                self._fill()
                for job in self._active.values():
                    self._report(job)
                live = sum(
                    max(0, job.reached - job.continues) * len(job.runs)
                    for job in self._active.values()
                )
                show(self._finished_steps + live, self._finished_runs)
                self._workers.poll()
        finally:
            self._workers.stop()
            self._callback = None
            for future, job in self._active.items():
                if future.done() and not future.cancelled() and not future.exception():
                    self._keep(job, future.result())
        # A run cut into another chunk than before has left its old checkpoint behind.
        self._store.discard_finished_checkpoints()
        if self._failures:
            raise RunError(self._failure_message()) from next(iter(self._failures.values()))

    def _fill(self) -> None:
        # One job in reserve for each worker hides the time spent storing; more would cost memory.
        while self._waiting and len(self._active) < 2 * self._workers.count:
            job = self._waiting.popleft()
            if job.has_checkpoint:
                job.saved = self._store.read("checkpoints", chunk_name(job.runs))
                job.reached, job.reported = int(job.saved["reached"][0]), job.saved["log"].shape[1]
            elif job.continues and job.saved is None:
                where = job.runs, job.group.program, self._plan.logging.marks(job.group.steps)
                job.saved = continuing.checkpoint(self._origins, *where)
            if job.continues == job.group.steps:  # the same runs, under another name
                self._keep(job, job.saved)
                job.saved = None
            elif job.width > self._widest.get(job.group, job.width):
                self._waiting.extendleft(job.split(self._widest[job.group]))
            else:
                self._submit(job)

    def _submit(self, job: Job) -> None:
        inputs = job.inputs(self._plan.logging.marks(job.group.steps))
        if job.saved is None:
            each = [self._plan.learned(*run) for run in job.runs]
            inputs.learned = {name: np.stack([x[name] for x in each]) for name in each[0]}
        self._active[self._workers.submit(job, inputs, job.saved, self._seconds)] = job

    def _receive(self, future: concurrent.futures.Future[Arrays | None]) -> None:
        job = self._active.pop(future)
        try:
            arrays = future.result()
        except RunError as error:
            return self._fail(job, error)
        job.saved = None if arrays is None or self._is_finished(job, arrays) else arrays
        if job.saved is not None:  # it trains on while its checkpoint is written
            self._submit(job)
        return self._keep(job, arrays)

    def _is_finished(self, job: Job, arrays: Arrays) -> bool:
        return arrays["log"].shape[1] == len(self._plan.logging.marks(job.group.steps))

    def _fail(self, job: Job, error: RunError) -> None:
        """Try a chunk's runs in halves if memory ran out, or else one by one; or record the one."""
        if is_out_of_memory(error) and job.width > 1:
            half = min(-(-job.width // 2), self._widest.get(job.group, job.width))
            self._widest[job.group] = half
            self._waiting.extendleft(job.split(half))
        elif len(job.runs) > 1:
            self._waiting.extendleft(job.split(1))
        else:
            log = jobs.failed_log(job.group.program, self._plan.logging.marks(job.group.steps))
            self._store.save_failure(job.runs[0], log, str(error))
            self._failures[job.runs[0]] = error
        job.saved = None

    def _failure_message(self) -> str:
        lines = []
        for (setting, seed), error in sorted(self._failures.items())[:_FAILURES_SHOWN]:
            record = self._plan.records[setting]
            cause = simulators_failure(error) or last_line(error)
            point = "".join(f", {axis}={value}" for axis, value in record["point"].items())
            lines.append(f"  {record['algorithm']} on {record['env']}{point}, seed {seed}: {cause}")
        kept = "Give the sweep a folder to keep the others."
        if not self._store.is_temporary:
            kept = f"The others are in {self._store.path}, where these count as diverged."
        count = f"{len(self._failures):,} of the runs raised an error:"
        return "\n".join([count, *lines, kept])

    def _keep(self, job: Job, arrays: Arrays | None) -> None:
        """Store a leg's outcome."""
        if arrays is None:
            return
        finished = self._is_finished(job, arrays)
        if finished and not self._plan.keep_replay:
            arrays = {k: x for k, x in arrays.items() if not k.startswith(job.group.buffers)}
        if finished or not self._store.is_temporary:
            self._store.save(job.runs, arrays, finished)
        job.reached = int(arrays["reached"][0])
        job.rows = jobs.rows_of(arrays["log"]) if self._callback else []
        self._report(job)
        if finished:
            self._finished_steps += (job.group.steps - job.continues) * len(job.runs)
            self._finished_runs += len(job.runs)
            job.rows = []

    def _report(self, job: Job) -> None:
        if self._callback is None:
            return
        for row in job.rows[job.reported :]:
            job.reported += 1
            for place, (setting, seed) in enumerate(job.runs):
                record = self._plan.records[setting]
                labels = {"algorithm": record["algorithm"], "env": record["env"], "seed": seed}
                values = {name: column[place].item() for name, column in row.items()}
                where = {"setting": setting, "point": record["point"], "row": job.reported - 1}
                self._callback(values | labels | where)

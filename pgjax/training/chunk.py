"""Driving a chunk of runs from the host, in slices short enough to report on and to interrupt."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

import jax
import numpy as np

from pgjax.core.counter import Counter
from pgjax.core.deferred import thread_pools
from pgjax.core.state import TrainState
from pgjax.training.loop import Totals
from pgjax.training.program import Compiled, Leaves, Program

Log = dict[str, np.ndarray]

_SLICE_SECONDS = 0.5
_FIRST_SLICE_STEPS = 2048


def one_thread_for_each_solve() -> AbstractContextManager[object]:
    """A context for training. LAPACK's own threads would spin on the cores of other runs."""
    return thread_pools().limit(limits=1, user_api="blas")


@dataclasses.dataclass
class Chunk:
    """Runs part-way through training. How the work is sliced never changes a result."""

    states: TrainState
    totals: Totals
    rows: list[Log] = dataclasses.field(default_factory=list)
    reached: int = 0
    """The steps of the budget that every run has taken."""
    row_sums: list[np.ndarray] = dataclasses.field(default_factory=list)
    """Each row's `totals.sums`, with which a longer run merges rows."""

    @classmethod
    def of(cls, program: Program, states: TrainState) -> "Chunk":
        """A chunk at the start of its budget."""
        return cls(states, empty_totals(program, states.surplus.size))

    def log(self) -> Log:
        """The rows so far, each metric as `[runs, rows]`."""
        return {name: np.stack([row[name] for row in self.rows], 1) for name in self.rows[0]}

    def run(
        self,
        program: Program,
        compiled: Compiled,
        leaves: Leaves,
        marks: Sequence[int],
        begun: np.ndarray,
    ) -> Iterator[None]:
        """Train to each of `marks`, counted from step `begun [runs]`; yield after each slice."""
        steps = np.asarray(self.states.steps)
        while len(self.rows) < len(marks):
            mark, speed = marks[len(self.rows)], program.steps_per_second
            pace = 1 + int(speed * _SLICE_SECONDS) if speed else _FIRST_SLICE_STEPS
            target, clock = min(mark, self.reached + pace), time.perf_counter()
            self.states, self.totals = compiled.advance(
                leaves, self.states, self.totals, Counter.of(begun + target)
            )
            # Queued before anything is awaited, so that the device goes straight on.
            row = compiled.measure(leaves, self.states, self.totals) if target == mark else None
            before, steps = steps, np.asarray(self.states.steps)
            if taken := (steps - before).max():
                program.steps_per_second = taken / (time.perf_counter() - clock)
            self.reached = min(mark, int((steps - begun).min()))
            if row is not None:
                self.rows.append({"step": steps} | {name: np.array(x) for name, x in row.items()})
                self.row_sums.append(np.array(self.totals.sums))
                self.totals = empty_totals(program, len(steps))
            yield


def empty_totals(program: Program, runs: int) -> Totals:
    """The totals with which each run begins a segment."""
    return jax.tree.map(lambda zeros: np.zeros((runs, *zeros.shape), zeros.dtype), program.totals)

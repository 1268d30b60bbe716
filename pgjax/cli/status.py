"""`pgjax status`."""

import argparse
import datetime
import time

from pgjax.cli.tables import print_frame
from pgjax.experiments import status
from pgjax.experiments.store import Store
from pgjax.tuning.journal import FOLDER


def run(options: argparse.Namespace) -> None:
    store = Store(options.folder)
    searches = [Store(x.parent) for x in sorted(store.path.glob(f"{FOLDER}/*/*/experiment.json"))]
    is_busy = False
    for place in [store, *searches]:
        for shard, pulse in status.pulses(place).items():
            what = (
                "A search"
                if place is not store
                else "The sweep"
                if shard.endswith("-of-1")
                else shard
            )
            print(f"{what} {_said(pulse)}")
            is_busy |= pulse.is_alive
    if searches and not is_busy:
        print("A search is unfinished, and is not training now. The same command resumes it.")
    if searches and not store.has_manifest:
        return
    table = status.versions(store)
    current = table[table["current"]]
    if not (left := (current["runs"] - current["finished"]).sum()):
        print(f"All {current['runs'].sum():,} runs have finished.")
    elif not is_busy:
        print(f"Nothing is running, and {left:,} runs are left. The same command resumes.")
    print_frame("Versions", table.assign(current=table["current"].map({True: "yes", False: "no"})))
    for message in dict.fromkeys(store.failures()):
        print(f"A run raised: {message}")


def _said(pulse: status.Pulse) -> str:
    share = pulse.steps / max(pulse.total_steps, 1)
    done = f"{share:.0%} of its steps and {pulse.runs} of {pulse.total_runs} runs"
    where = f"process {pulse.pid} on {pulse.host}"
    if not pulse.is_alive:
        return (
            f"is dead: {where} was last seen {_span(time.time() - pulse.time)} ago, after {done}."
        )
    if not pulse.steps:
        return (
            f"is running as {where}, and has been compiling for {_span(time.time() - pulse.began)}."
        )
    left = (pulse.time - pulse.began) * (pulse.total_steps / pulse.steps - 1)
    return f"is running as {where}: {done} are done, and about {_span(left)} is left."


def _span(seconds: float) -> str:
    return str(datetime.timedelta(seconds=max(0, round(seconds))))

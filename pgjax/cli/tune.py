"""`pgjax tune`."""

import argparse
from pathlib import Path
from typing import Any

from pgjax.analysis.tables import cell
from pgjax.cli.running import given, results_folder, show
from pgjax.cli.tables import print_frame
from pgjax.cli.train import from_flags
from pgjax.core.errors import InputError
from pgjax.experiments.experiment_file import read_searches
from pgjax.experiments.grid import Task, Uniform
from pgjax.experiments.labels import short_count
from pgjax.experiments.sweep import load
from pgjax.tuning.tune import tune

_OPTIONS = (
    *("seeds", "budget", "strategy", "choose_by", "batch", "search_seed", "episodes", "greedy"),
    *("checkpoint_seconds", "client"),
)


def run(options: argparse.Namespace) -> None:
    searches = _searches(options)
    with results_folder(options.out, f"tune-{Path(options.algorithm).stem}") as out:
        for arguments in searches:
            tuned = tune(**arguments | given(options, *_OPTIONS), out=out)
            name = f"{arguments['algo'][0].name} on {', '.join(tuned.algorithms)}"
            print(f"{name}: {len(tuned.trials)} settings in {short_count(tuned.steps)} steps")
            if tuned.schedule is not None:
                print_frame("The schedule found, from each share of the steps on", tuned.schedule)
                continue
            table = tuned.importances()
            table.insert(1, "best", [cell(tuned.trials[axis][0]) for axis in table["axis"]])
            print_frame("The best setting, and how much each axis mattered", table)
    show(load(out), out, "on fresh seeds")


def _searches(options: argparse.Namespace) -> list[dict[str, Any]]:
    if options.algorithm.lower().endswith(".toml"):
        if extra := [*options.envs, *options.flags, *(["--steps"] if options.steps else [])]:
            raise InputError(f"with a file, {extra[0]} belongs in the file")
        return read_searches(options.algorithm)
    if not options.envs:
        raise InputError("tune needs an algorithm and its environments, or an experiment.toml")
    tasks = []
    for env in options.envs:
        arguments = from_flags(options, env)
        is_drawn = any(isinstance(axis, Uniform) for axis in arguments["grid"].values())
        tasks.append(Task(**arguments, samples=1 if is_drawn else None))
    return [{"algo": tasks}]

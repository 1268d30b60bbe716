"""`pgjax train`."""

import argparse
from typing import Any

from pgjax.algorithms.registry import algorithm_names
from pgjax.cli.flags import field_values
from pgjax.cli.running import given, run_sweep
from pgjax.core.errors import lookup
from pgjax.envs.make import make
from pgjax.experiments.grid import Uniform
from pgjax.experiments.presets import preset, preset_steps

_OPTIONS = ("seeds", "steps", "evaluations", "episodes", "greedy", "samples", "search_seed")
_RUNNING = ("out", "dry_run", "checkpoint_seconds", "scheduler", "shard", "tensorboard")


def run(options: argparse.Namespace) -> None:
    name = lookup("algorithm", options.algorithm, algorithm_names())
    fixed, grid = {}, dict[str, Any]()
    for field, values in field_values(options.flags).items():
        if len(values) > 1 or isinstance(values[0], Uniform):
            grid[field] = values if len(values) > 1 else values[0]
        else:
            fixed[field] = values[0]
    of_env = {field[4:]: fixed.pop(field) for field in list(fixed) if field.startswith("env.")}
    env = make(options.env, **of_env)
    algo = preset(name, env, options.steps)
    for field in (*fixed, *grid):  # a misspelt option is more likely than a misspelt field
        lookup("flag", field.partition(".")[0], [*algo.fields(), "env", *_OPTIONS, *_RUNNING])
    # A grid's first point stands in for its axes while the fixed fields are checked together.
    first = {k: v[0] for k, v in grid.items() if isinstance(v, list) and "." not in k}
    algo = algo.replace(**first, **fixed)
    arguments = {"algo": algo, "env": env, "grid": grid, "steps": preset_steps(name, env)}
    run_sweep(options, f"{name}-{env.name}", arguments | given(options, *_OPTIONS))

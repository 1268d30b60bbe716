"""`pgjax train`."""

import argparse
import functools
from typing import Any

from pgjax.algorithms.base import algorithm
from pgjax.algorithms.registry import algorithm_names
from pgjax.cli.flags import field_values
from pgjax.cli.running import given, run_sweep
from pgjax.core import fields
from pgjax.core.errors import lookup
from pgjax.experiments.grid import Uniform, default_env, keep_parts, make_with
from pgjax.experiments.presets import preset, preset_steps

_OPTIONS = ("seeds", "steps", "evaluations", "episodes", "greedy", "samples", "search_seed")


def run(options: argparse.Namespace) -> None:
    arguments = from_flags(options, options.env) | given(options, *_OPTIONS)
    arguments |= {} if options.ablate is None else {"ablate": options.ablate}
    run_sweep(options, f"{arguments['algo'].name}-{arguments['env'].name}", arguments)


def from_flags(options: argparse.Namespace, env_name: str) -> dict[str, Any]:
    """The algorithm, environment, grid and steps that the flags make of the preset."""
    name = lookup("algorithm", options.algorithm, algorithm_names())
    fixed, grid = {}, dict[str, Any]()
    names_env = any(flag.lower().startswith(("--env.", "--no-env.")) for flag in options.flags)
    plain_env = default_env(env_name) if names_env else None
    find = functools.partial(fields.find_in, algorithm(name), plain_env)
    for field, values in field_values(options.flags, find).items():
        if len(values) > 1 or isinstance(values[0], Uniform):
            grid[field] = values if len(values) > 1 else values[0]
        else:
            fixed[field] = values[0]
    of_env = {field[4:]: fixed.pop(field) for field in list(fixed) if field.startswith("env.")}
    env = make_with(env_name, of_env)
    algo = preset(name, env, options.steps)
    for field in (*fixed, *grid):  # a misspelt option is more likely than a misspelt field
        lookup("flag", field.partition(".")[0], [*algo.fields(), "env", *options.own_flags])
    grid |= keep_parts(fixed, grid)
    fixed = {field: value for field, value in fixed.items() if field not in grid}
    # A grid's first point stands in for its axes while the fixed fields are checked together.
    first = {k: v[0] for k, v in grid.items() if isinstance(v, list) and "." not in k}
    algo = algo.replace(**first, **fixed)
    return {
        "algo": algo,
        "env": env,
        "grid": grid,
        "steps": options.steps or preset_steps(name, env),
    }

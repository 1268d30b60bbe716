"""`pgjax check`."""

import argparse

from pgjax.cli.flags import field_values
from pgjax.core import checks
from pgjax.core.errors import InputError
from pgjax.envs.make import probe_for, untried
from pgjax.envs.trial.run import try_at_length


def run(options: argparse.Namespace) -> None:
    steps = checks.optional(checks.budget)("steps", options.steps)
    changes = {}
    for flag, values in field_values(options.flags).items():
        if not flag.startswith("env.") or len(values) > 1:
            raise InputError(f"unexpected --{flag}; check takes --env.NAME with one value")
        changes[flag.removeprefix("env.")] = values[0]
    env = untried(options.env, **changes)
    tried, spec = try_at_length(probe_for(env), steps), env.spec
    print(
        f"{env.name}: observations {spec.observation}, actions {spec.action}, at most "
        f"{spec.max_steps:,} steps an episode\n"
        f"No fault in {tried.steps:,} steps, in which {tried.episodes:,} episodes ended."
    )

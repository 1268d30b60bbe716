"""`pgjax check`."""

import argparse
import contextlib
import functools

from pgjax.cli.flags import field_values
from pgjax.core import checks, fields
from pgjax.core.errors import InputError
from pgjax.envs.make import probe_for, untried
from pgjax.envs.trial.run import try_at_length

_STEPS_ON_HOST = 20_000


def run(options: argparse.Namespace) -> None:
    steps = checks.optional(checks.budget)("steps", options.steps)
    plain, changes = None, {}
    if options.flags:
        with contextlib.suppress(InputError):  # it may need the options
            plain = untried(options.env)
    find = functools.partial(fields.find_in, None, plain)
    for flag, values in field_values(options.flags, find).items():
        if not flag.startswith(fields.ENV) or len(values) > 1:
            raise InputError(f"unexpected --{flag}; check takes --env.NAME with one value")
        changes[flag.removeprefix(fields.ENV)] = values[0]
    env = untried(options.env, **changes)
    if env.protocol().get("resumes_exactly") is False:
        raise InputError(f"{env.name} does not repeat itself for a seed")
    steps = steps or (_STEPS_ON_HOST if env.on_host else None)
    tried, spec = try_at_length(probe_for(env), steps), env.spec
    print(
        f"{env.name}: observations {spec.observation}, actions {spec.action}, at most "
        f"{spec.max_steps:,} steps an episode\n"
        f"No fault in {tried.steps:,} steps, in which {tried.episodes:,} episodes ended."
    )

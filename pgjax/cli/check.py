"""`pgjax check`."""

import argparse

from pgjax.cli.flags import environment_changes
from pgjax.core import checks
from pgjax.core.errors import InputError
from pgjax.envs.make import probe_for, untried
from pgjax.envs.trial.run import try_at_length

_STEPS_ON_HOST = 20_000


def run(options: argparse.Namespace) -> None:
    steps = checks.optional(checks.budget)("steps", options.steps)
    env = untried(options.env, **environment_changes(options))
    if env.protocol().get("resumes_exactly") is False:
        raise InputError(f"{env.name} does not repeat itself for a seed")
    steps = steps or (_STEPS_ON_HOST if env.on_host else None)
    tried, spec = try_at_length(probe_for(env), steps), env.spec
    print(
        f"{env.name}: observations {spec.observation}, actions {spec.action}, at most "
        f"{spec.max_steps:,} steps an episode\n"
        f"No fault in {tried.steps:,} steps, in which {tried.episodes:,} episodes ended."
    )

"""`pgjax watch`."""

import argparse

from pgjax.cli.agents import chosen_agent, written
from pgjax.cli.running import given
from pgjax.reporting.watch import watch


def run(options: argparse.Namespace) -> None:
    (name, agent), how = chosen_agent(options), given(options, "frames", "greedy")
    out, total = written(options, "agent.gif", lambda path: watch(*agent, path, **how))
    print(f"{name} earned {total:g}: {out}")

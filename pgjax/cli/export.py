"""`pgjax export`."""

import argparse

from pgjax.cli.agents import chosen_agent, written
from pgjax.reporting.export import export


def run(options: argparse.Namespace) -> None:
    name, agent = chosen_agent(options)
    out, _ = written(options, "policy.onnx", lambda path: export(*agent, path))
    print(f"{name}: {out}")

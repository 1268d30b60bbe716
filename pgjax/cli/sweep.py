"""`pgjax sweep`."""

import argparse
from pathlib import Path

from pgjax.cli.running import given, run_sweep
from pgjax.experiments.experiment_file import read_experiment


def run(options: argparse.Namespace) -> None:
    arguments = read_experiment(options.file) | given(options, "seeds")
    run_sweep(options, Path(options.file).stem, arguments)

"""`pgjax rescore`."""

import argparse
from pathlib import Path

from pgjax.cli.report import viewed
from pgjax.cli.running import given, results_folder, show
from pgjax.experiments.sweep import load


def run(options: argparse.Namespace) -> None:
    results = viewed(load(options.folder), options)
    out = Path(options.out) if options.out else results.path / "rescored"
    with results_folder(out) as out:
        fresh = results.rescore(**given(options, "seeds", "client"), metrics=None, out=out)
    show(fresh, out, "on fresh seeds")

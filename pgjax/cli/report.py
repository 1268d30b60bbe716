"""`pgjax report`."""

import argparse

from pgjax.experiments.sweep import load
from pgjax.reporting.report import report


def run(options: argparse.Namespace) -> None:
    print(f"Report: {report(load(options.folder), options.out)}")

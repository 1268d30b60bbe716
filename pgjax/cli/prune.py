"""`pgjax prune`."""

import argparse

from pgjax.cli.tables import print_frame
from pgjax.experiments import status
from pgjax.experiments.store import Store


def run(options: argparse.Namespace) -> None:
    table = status.prune(options.folder) if options.yes else status.versions(Store(options.folder))
    table = table[~table["current"]].drop(columns="current")
    if table.empty:
        print("The folder holds no older version.")
    else:
        print_frame("Deleted" if options.yes else "With --yes, these would be deleted", table)

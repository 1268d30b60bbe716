"""`pgjax reproduce`."""

import argparse
import time
from pathlib import Path

import matplotlib.pyplot as plt

from pgjax import reproductions
from pgjax.cli.tables import print_table
from pgjax.core.errors import lookup
from pgjax.reporting.outputs import OutputFolder
from pgjax.reproductions.kit import Claim, Verdict


def _rows(claim: Claim) -> list[tuple[str, str, str, str, str]]:
    """The claim's row, and one for each of its controls."""
    is_hollow = claim.verdict is Verdict.HOLDS and not claim.holds
    verdict = "FAILS: a control does not fail" if is_hollow else claim.verdict
    return [(claim.text, claim.expected, claim.source or "", claim.ours, verdict)] + [
        (f"  control: {x.label}", "", "", x.ours, "fails, as it must" if x.fails else "NO FAILURE")
        for x in claim.controls
    ]


def run(options: argparse.Namespace) -> int:
    known = reproductions.names()
    if not options.names:
        print_table("Reproductions", ("name", "of"), [(x, reproductions.title(x)) for x in known])
        return 0
    chosen = [lookup("reproduction", name, [*known, "all"]) for name in options.names]
    if "all" in chosen:
        chosen = [x for x in known if x in chosen or x not in reproductions.BY_NAME_ONLY]
    out, failed = Path(options.out or "runs/reproductions"), []
    OutputFolder(out).require_free(f"{name}.png" for name in chosen)
    for name in chosen:
        begun = time.perf_counter()
        outcome = reproductions.reproduce(name, out)
        plt.close(outcome.figure)
        rows = [row for claim in outcome.claims for row in _rows(claim)]
        title = f"{name} ({time.perf_counter() - begun:.0f} s): {reproductions.title(name)}"
        print_table(title, ("claim", "expected", "source", "ours [95% interval]", "verdict"), rows)
        failed += [] if outcome.holds else [name]
    print(f"Figures: {out}")
    print(f"Claims fail in: {', '.join(failed)}" if failed else "Every claim holds.")
    return 1 if failed else 0

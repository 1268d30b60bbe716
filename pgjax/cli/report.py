"""`pgjax report`."""

import argparse

from pgjax.core.errors import InputError, once_each, quoted
from pgjax.experiments.results import Results
from pgjax.experiments.sweep import load


def run(options: argparse.Namespace) -> None:
    from pgjax.reporting.report import report

    results = viewed(load(*options.folders, version=options.version), options)
    if options.name:
        results = results.rename(once_each("name", map(tuple, options.name)))  # type: ignore[arg-type]
    print(f"Report: {report(results, options.out, _bounds(options.bounds), options.baseline)}")


def viewed(results: Results, options: argparse.Namespace) -> Results:
    """The results with the command's ablations and way of choosing."""
    results = results if options.ablate is None else results.ablate(*options.ablate)
    return results.choose_by(options.choose_by) if options.choose_by else results


def _bounds(typed: list[list[str]] | None) -> dict[str, list[str]] | list[str] | None:
    if not typed or (len(typed) == 1 and len(typed[0]) == 2):
        return typed[0] if typed else None
    if wrong := [words for words in typed if len(words) != 3]:
        raise InputError(f"--bounds takes LOW HIGH once, or ENV LOW HIGH, not {quoted(wrong[0])}")
    return once_each("bound of", ((env, ends) for env, *ends in typed))

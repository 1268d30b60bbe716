"""`pgjax list`."""

import argparse
import inspect
import re
import textwrap

from pgjax.algorithms.base import Algorithm, algorithm
from pgjax.algorithms.registry import algorithm_names
from pgjax.cli.tables import print_table
from pgjax.core import text
from pgjax.core.errors import lookup, match
from pgjax.core.spaces import kind_of
from pgjax.envs.make import environment_names, make
from pgjax.experiments import presets


def run(options: argparse.Namespace) -> None:
    if options.name is None:
        return _everything()
    known = algorithm_names() + environment_names()
    # Other suites' ids have a prefix or a version.
    is_foreign = not match("name", options.name, known) and re.search(r":|-v\d+$", options.name)
    name = options.name if is_foreign else lookup("name", options.name, known)
    if name not in algorithm_names():
        return _environment(name)
    algo = presets.preset(name, options.env) if options.env else algorithm(name)
    print_fields(algo)
    if options.env:
        env = make(options.env)
        print(f"\nSteps: {presets.preset_steps(name, env):,}")
        print(f"Settings: {presets.provenance(algo, env)}")
    return None


def print_fields(algo: Algorithm) -> None:
    """Print an algorithm's description, and each field with its value and its help."""
    print(inspect.getdoc(type(algo)), end="\n\n")
    print(f"Fields of {algo.name}. New values of those marked * need no new compilation.\n")
    for field, help_text in algo.field_help().items():
        mark = " *" if field in algo.swept_fields else ""
        print(f"  {_flag(field)} {text.brief(getattr(algo, field))}{mark}")
        if help_text:
            print(textwrap.fill(help_text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6))


def _flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def _everything() -> None:
    rows = []
    for name in algorithm_names():
        algo = algorithm(name)
        kinds = map(kind_of, (algo.observation_spaces, algo.action_spaces))
        rows.append((name, *kinds, ", ".join(presets.tables(name))))
    print_table("Algorithms", ("name", "observations", "actions", "presets"), rows)
    print_table("Environments", ("id",), [(name,) for name in environment_names()])
    print("Also: Gymnasium's ids, such as Hopper-v4, and jumanji:ID, xminigrid:ID and pgx:ID.")
    print("`pgjax list NAME` shows an algorithm's fields or an environment's parameters.")


def _environment(name: str) -> None:
    env = make(name)
    spec = env.spec
    print(
        f"{name}: observations {spec.observation}, actions {spec.action}, {spec.max_steps} steps\n"
    )
    rows = [(_flag(f"env.{field}"), text.brief(value)) for field, value in env.parameters().items()]
    print_table("Parameters", ("flag", "value"), rows)

"""What `pgjax watch` and `pgjax export` share: choosing a stored agent, and a file to write."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

from pgjax.algorithms.base import Algorithm
from pgjax.cli.flags import field_words
from pgjax.cli.running import given
from pgjax.core import checks
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.state import TrainState
from pgjax.experiments.sweep import load
from pgjax.reporting.outputs import OutputFolder


def chosen_agent(options: argparse.Namespace) -> tuple[str, tuple[Algorithm, TrainState, Env]]:
    """The best setting that the flags allow: its name, and its algorithm, state and environment."""
    results = load(options.folder)
    labels = {}
    for axis, words in field_words(options.flags).items():
        if len(words) > 1:
            raise InputError(f"{options.command} takes one agent, so give {axis} one value")
        labels[axis] = words[0]
    labels |= given(options, "algorithm") | ({"env_name": options.env} if options.env else {})
    ranked = results.ranking()
    matching = ranked.index[ranked.index.isin(results.find(**labels))]
    if not len(matching):
        raise InputError(f"no such run in {options.folder} has finished")
    envs = ranked.loc[matching, "env"].unique()
    if len(envs) > 1:
        raise InputError(f"choose an environment with --env: {', '.join(envs)}")
    setting = matching[0]
    seed = None if options.seed is None else checks.count("seed", options.seed)
    algo, state = results.agent(seed, setting=setting)
    return f"{results.name(setting)} on {envs[0]}", (algo, state, results.configuration(setting)[1])


def written[T](
    options: argparse.Namespace, name: str, write: Callable[[Path], T]
) -> tuple[Path, T]:
    """Write to `--out`, or else into the results' folder under this name or a free one like it."""
    if options.out:
        return Path(options.out), write(Path(options.out))
    folder = OutputFolder(Path(options.folder))
    out = folder.path / folder.free_name(*name.split("."))
    with tempfile.TemporaryDirectory() as scratch:
        outcome = write(Path(scratch, out.name))
        folder.write({out.name: Path(scratch, out.name).read_bytes()})
    return out, outcome

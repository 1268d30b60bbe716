"""`pgjax watch`."""

import argparse
import tempfile
from pathlib import Path

from pgjax.cli.flags import field_words
from pgjax.cli.running import given
from pgjax.core import checks
from pgjax.core.errors import InputError
from pgjax.experiments.sweep import load
from pgjax.reporting.outputs import OutputFolder
from pgjax.reporting.watch import watch


def run(options: argparse.Namespace) -> None:
    results = load(options.folder)
    labels = {}
    for axis, words in field_words(options.flags).items():
        if len(words) > 1:
            raise InputError(f"watch shows one agent, so give {axis} one value")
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
    env, how = results.configuration(setting)[1], given(options, "frames", "greedy")
    if options.out:
        out = Path(options.out)
        total = watch(algo, state, env, out, **how)
    else:
        folder = OutputFolder(Path(options.folder))
        out = folder.path / folder.free_name("agent", "gif")
        with tempfile.TemporaryDirectory() as scratch:
            total = watch(algo, state, env, Path(scratch, out.name), **how)
            folder.write({out.name: Path(scratch, out.name).read_bytes()})
    print(f"{results.name(setting)} on {envs[0]} earned {total:g}: {out}")

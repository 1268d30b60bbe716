"""`pgjax rate`."""

import argparse
from pathlib import Path

from pgjax.cli.flags import environment_changes
from pgjax.cli.running import given
from pgjax.cli.tables import print_frame
from pgjax.core.errors import InputError, once_each
from pgjax.envs.make import make
from pgjax.experiments.sweep import load
from pgjax.training.ratings import round_robin


def run(options: argparse.Namespace) -> None:
    env = make(options.env, **environment_changes(options))
    players = once_each("player", (x for word in options.players for x in _players(word, env.name)))
    ratings = round_robin(env, players, **given(options, "games", "opening"))
    print_frame(f"Games, each begun with {ratings.opening} random moves", ratings.pairs)
    table = ratings.table.round({"elo": 0, "elo_low": 0, "elo_high": 0})
    print_frame("Ratings, with 95% intervals", table.rename_axis("player").reset_index())


def _players(word: str, game: str) -> list[tuple[str, object]]:
    """A folder stands for the first run of each method's best setting on the game."""
    if not Path(word).is_dir():
        return [(word, word)]
    results = load(word)
    settings = [x for x in results.winners() if results.settings[x]["env"] == game]
    if not settings:
        raise InputError(f"{word} has no finished run on {game}")
    return [(f"{word}: {results.name(x)}", results.agent(setting=x)) for x in settings]

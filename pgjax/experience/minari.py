"""Reading a Minari data set that is on the disk already."""

import functools
import operator
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from pgjax.core.errors import InputError
from pgjax.core.extras import imported
from pgjax.core.trees import Tree

PREFIX = "minari:"


def read_minari(source: str) -> dict[str, Tree]:
    """The fields of `Demonstrations`, from a data set's folder or from `minari:` and its id."""
    storages = imported("minari.dataset.minari_storage", "minari", "a Minari data set")
    folder = Path(source).expanduser()
    if source.startswith(PREFIX):
        roots = imported("minari.storage.datasets_root_dir", "minari", source)
        folder = Path(roots.get_dataset_path(source.removeprefix(PREFIX)))
    data = folder / "data"
    if not (data / "metadata.json").is_file():
        raise InputError(f"{folder} holds no Minari data set, as it has no data/metadata.json")
    try:
        # Without these Minari builds the environment that the file names, which runs its code.
        if {"observation_space", "action_space"} - storages.MinariStorage.read_raw_metadata(
            data
        ).keys():
            raise ValueError("its metadata.json does not state its spaces")
        storage = storages.MinariStorage.read(data)
        spaces = storage.observation_space, storage.action_space
        episodes = [_steps(x, *spaces) for x in storage.get_episodes(range(storage.total_episodes))]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *episodes)
    except (OSError, KeyError, ValueError, TypeError, ImportError) as error:
        raise InputError(f"cannot read the Minari data set {folder}: {error}") from error


def _steps(episode: Tree, seen_in: Tree, acted_in: Tree) -> dict[str, Tree]:
    """Its arrays, as a simulator from `make` gives and takes them."""
    seen = _parts(episode["observations"], seen_in)
    obs = seen[()] if () in seen else unflatten_dict(seen)
    acted = _parts(episode["actions"], acted_in)
    return {
        "obs": jax.tree.map(lambda x: x[:-1], obs),
        "next_obs": jax.tree.map(lambda x: x[1:], obs),
        "action": acted[()]
        if () in acted
        else np.hstack([x.reshape(len(x), -1) for x in acted.values()]),
        "reward": episode["rewards"],
        "terminated": episode["terminations"],
        "truncated": episode["truncations"],
    }


def _parts(rows: Tree, space: Tree) -> dict[tuple[str, ...], np.ndarray]:
    """Each array by its path, with discrete ones counted from 0."""
    from pgjax.envs.simulators.parts import parts_of  # Gymnasium is slow to import

    found = {}
    for part in parts_of(space):
        array = np.asarray(functools.reduce(operator.getitem, part.path, rows))
        first = np.resize(part.low, part.shape) if part.kind == "discrete" else None
        found[tuple(map(str, part.path))] = array if first is None else array - first
    return found

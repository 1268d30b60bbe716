"""Reading a Minari data set that is on the disk already."""

from pathlib import Path

import jax
import numpy as np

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
        episodes = list(map(_steps, storage.get_episodes(range(storage.total_episodes))))
        return jax.tree.map(lambda *parts: np.concatenate(parts), *episodes)
    except (OSError, KeyError, ValueError, TypeError, ImportError) as error:
        raise InputError(f"cannot read the Minari data set {folder}: {error}") from error


def _steps(episode: Tree) -> dict[str, Tree]:
    seen = episode["observations"]
    return {
        "obs": jax.tree.map(lambda x: x[:-1], seen),
        "next_obs": jax.tree.map(lambda x: x[1:], seen),
        "action": episode["actions"],
        "reward": episode["rewards"],
        "terminated": episode["terminations"],
        "truncated": episode["truncations"],
    }

"""Reading the settings and the states of format 1 as today's."""

import re
from collections.abc import Mapping

import numpy as np

from pgjax.core.env import Env
from pgjax.core.files import Arrays
from pgjax.core.spaces import Box, Dict
from pgjax.core.trees import Tree
from pgjax.experience.replay import Replay
from pgjax.storage.paths import named_leaves

# GAIL had no absorbing state and no field for one.
_GAIL_REWARD = re.compile(r"\breward='(positive|negative|logit)', (?=batch_size=)")

_OWNER = r"^(state(?:/inner)*)/"
# An array takes the first of these names that today's state has.
_RENAMED = {
    "obs_moments/": "normalizer/obs/",
    "reward_scale/": "normalizer/reward/",
    "visits$": "visits/counts",
    "extra$": "largest_reward",
    "extra/0$": "episode",
    "extra/1$": "last_visit",
    "extra/": "history/",
}
_RECURRENT_HEAD = re.compile(r"/(actor|critic)/head/(head/|log_std$)")
_REPLAY_ORDER = ("obs", "next_obs", "action", "reward", "terminated", "truncated")


def upgraded_settings(text: str) -> str:
    """An algorithm's text."""
    return _GAIL_REWARD.sub(r"\g<0>absorbing=False, ", text)


def upgraded_env(env: Env) -> Env:
    """A gymnax environment as it was seen then, when every observation was one float32 array."""
    seen = env.spec.observation
    is_richer = isinstance(seen, Dict) or (isinstance(seen, Box) and seen.dtype != np.float32)
    return env.with_params(flat_observations=True) if is_richer and hasattr(env, "source") else env


def is_format_1(arrays: Mapping[str, object]) -> bool:
    """Whether a state's arrays are of that format."""
    return "state/pending" not in arrays


def upgraded_state(
    stored: Mapping[str, np.ndarray], like: Tree, leading: tuple[int, ...]
) -> Arrays:
    """The arrays under the names, and in the shapes, of the state `like`."""
    expected = named_leaves(like)
    arrays = {_renamed(name, expected): np.asarray(x) for name, x in stored.items()}
    for name, replay in named_leaves(like, Replay).items():
        if isinstance(replay, Replay) and f"{name}/rows" in arrays:
            parts = _repacked(arrays.pop(f"{name}/rows"), replay)
            arrays |= {f"{name}/arrays/{place}": part for place, part in enumerate(parts)}
    for name, leaf in expected.items():
        owner, shape = name.rpartition("/")[0], leading + leaf.shape
        if name.endswith("/system") and f"{owner}/matrix" in arrays:
            matrix, vector = arrays.pop(f"{owner}/matrix"), arrays.pop(f"{owner}/vector")
            arrays[name] = np.concatenate([matrix, vector[..., None]], -1)
        elif (
            name.endswith("/running/memory")
            and name in arrays
            and arrays[name].ndim == len(shape) + 1
        ):
            arrays[name] = arrays[name].reshape(*arrays[name].shape[:-2], -1)
        elif name.endswith(("/pending", "/excess")) or "/running/memory" in name:
            arrays.setdefault(name, np.zeros(shape, leaf.dtype))
    return arrays


def _renamed(name: str, expected: Mapping[str, object]) -> str:
    names = [re.sub(_OWNER + old, rf"\1/{new}", name) for old, new in _RENAMED.items()]
    names.append(_RECURRENT_HEAD.sub(r"/\1/\2", name))
    return name if name in expected else next((new for new in names if new in expected), name)


def _repacked(rows: np.ndarray, replay: Replay) -> list[np.ndarray]:
    """Every element took a uint32 word, but for the bits of a binary observation."""
    columns, start, words = replay.layout.structure.unflatten(replay.layout.columns), 0, {}
    for field in _REPLAY_ORDER:
        column = getattr(columns, field)
        own, start = rows[..., start : start + column.width], start + column.width
        if column.form == "numbers":
            own = own.view(np.float32) if column.dtype == np.float32 else own.astype(np.float32)
        words[field] = own
    ordered = list(zip(replay.layout.columns, (words[x] for x in vars(columns)), strict=False))
    return [
        np.concatenate(
            [rows[..., :0].view(dtype), *(x for c, x in ordered if c.array == array)], -1
        )
        for array, dtype in enumerate((np.float32, np.uint32))
    ]

"""Atari's standard preprocessing (Mnih et al. 2015), under the protocol of Machado et al. 2018."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec

_STACKED, _SKIPPED, _MOST_FRAMES, _MOST_NOOPS = 4, 4, 108_000, 30
FIXED = {"frameskip": _SKIPPED, "obs_type": "grayscale", "max_num_frames_per_episode": _MOST_FRAMES}
"""The defaults that hold whatever the id says."""


def settings(spec: EnvSpec, arguments: dict[str, Any]) -> dict[str, Any]:
    """The ALE's arguments, and `noop_max`. Random starts stand in where actions do not stick."""
    chosen = spec.kwargs | FIXED | arguments
    return {"noop_max": 0 if chosen.get("repeat_action_probability", 1) else _MOST_NOOPS} | chosen


def preprocessed(spec: EnvSpec, arguments: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    """The game with its last four frames as `[84, 84, 4]`, or with another `obs_type` as it is."""
    chosen = settings(spec, arguments)
    noops, skipped = chosen.pop("noop_max"), chosen["frameskip"]
    if not isinstance(skipped, int) or skipped < 1:
        raise ValueError(f"frameskip must be a whole number from 1, not {skipped!r}")
    is_screen = chosen["obs_type"] == "grayscale"
    chosen["frameskip"] = 1 if is_screen else skipped
    env = gymnasium.make(spec, -1, **chosen)
    if is_screen:
        env = wrappers.AtariPreprocessing(env, noop_max=noops, frame_skip=skipped)
        env = wrappers.FrameStackObservation(env, _STACKED)
        space = gymnasium.spaces.Box(0, 255, (84, 84, _STACKED), np.uint8)
        env = wrappers.TransformObservation(env, lambda frames: np.stack(frames, -1), space)
    elif "noop_max" in arguments:
        raise ValueError("noop_max is part of the screen's preprocessing")
    return wrappers.TimeLimit(env, -(-chosen["max_num_frames_per_episode"] // skipped))

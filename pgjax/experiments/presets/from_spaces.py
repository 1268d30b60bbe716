"""Settings for an environment that has no preset, chosen from its spaces alone.

`benchmarks/default_settings.py` checks that they learn. Rates are constant, as the budget is open.
"""

from typing import Any

import numpy as np

from pgjax.algorithms.base import Algorithm
from pgjax.algorithms.registry import algorithm, algorithm_names
from pgjax.core.spec import Box, Spec
from pgjax.networks.torsos import CNN, MLP

_SMALLEST_IMAGE = 5
# Larger images are halved by strided convolutions, so that the dense layer stays small.
_LARGEST_SIDE = 16

# The algorithms' own defaults are their papers', many of which suit millions of steps.
_ALWAYS: dict[str, dict[str, Any]] = {
    "ppo": {"learning_rate": 1e-3, "num_envs": 8, "num_steps": 64, "normalize_rewards": True},
    "recurrent-ppo": {"learning_rate": 1e-3, "normalize_rewards": True},
    "a2c": {"normalize_rewards": True},
    "npg": {"normalize_rewards": True},
    "dqn": {"n_step": 3, "num_envs": 16, "network": MLP(activation="relu", layer_norm=True)},
    "pqn": {"normalize_rewards": True},
    "sac": {"n_step": 3, "init_temperature": 0.2},
    "td3": {"n_step": 3},
}


def from_spaces(plain: Algorithm, spec: Spec) -> Algorithm:
    """`plain` with settings that suit these spaces. Defaults that a user's class sets are kept."""
    ours = next(cls for cls in type(plain).__mro__ if cls.__module__.startswith("pgjax."))
    inherited, own = ours.defaults(), plain.defaults()  # type: ignore[attr-defined]
    chosen = _by_family(plain)
    fields = plain.fields() | chosen
    if isinstance(spec.observation, Box):
        chosen |= _for_observations(spec.observation, fields)
    if isinstance(spec.action, Box) and "clip_eps" in fields:
        chosen["entropy_coef"] = 0.0  # a Gaussian's entropy has no ceiling
    if isinstance(fields.get("learner"), Algorithm):
        chosen["learner"] = from_spaces(fields["learner"], spec)
    kept = {field for field, value in inherited.items() if own.get(field) is value}
    return plain.replace(**{field: value for field, value in chosen.items() if field in kept})


def _by_family(plain: Algorithm) -> dict[str, Any]:
    for cls in type(plain).__mro__:
        for name in _ALWAYS.keys() & algorithm_names():
            if type(algorithm(name)) is cls:
                return dict(_ALWAYS[name])
    return {}


def _for_observations(space: Box, fields: dict[str, Any]) -> dict[str, Any]:
    network = fields.get("network")
    if not isinstance(network, MLP):
        return {}  # a linear learner's features are the user's to choose
    if len(space.shape) not in (2, 3) or min(space.shape[:2]) < _SMALLEST_IMAGE:
        return {"normalize_observations": not space.binary}
    chosen: dict[str, Any] = {"normalize_observations": bool(np.abs(space.bounds).max() > 1)}
    if "learner" not in fields:  # GAIL's own network sees one flat vector
        chosen["network"] = _convolution(space.shape[:2], network.layer_norm)
    return chosen


def _convolution(sides: tuple[int, ...], layer_norm: bool) -> CNN:
    halvings = 0
    while max(sides) > _LARGEST_SIDE and min(sides) >= _SMALLEST_IMAGE:
        sides, halvings = tuple((side - 1) // 2 for side in sides), halvings + 1
    channels = (16, *[32] * (halvings - 1))
    return CNN(channels, (64,), stride=2 if halvings else 1, layer_norm=layer_norm)

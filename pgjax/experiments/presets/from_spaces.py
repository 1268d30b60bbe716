"""Settings for an environment that has no preset, chosen from its spaces alone.

`benchmarks/default_settings.py` checks that they learn. Rates are constant, as the budget is open.
"""

from typing import Any, cast

import jax
import numpy as np

from pgjax.algorithms.base import Algorithm, algorithm
from pgjax.algorithms.registry import registered
from pgjax.core.spaces import Box, tree_of
from pgjax.core.spec import Spec
from pgjax.core.text import describe
from pgjax.networks.torsos import CNN, MLP
from pgjax.networks.value_heads import CategoricalHead
from pgjax.ops.guided import GumbelSearch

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
    "alphazero": {"search": GumbelSearch(value_scale=0.02)},
}
# Scaled rewards keep returns of any size inside one support.
_ALWAYS |= dict.fromkeys(
    ("c51", "rainbow"),
    _ALWAYS["dqn"] | {"normalize_rewards": True, "head": CategoricalHead(-20, 20)},
)


def unedited(algo: Algorithm, values: dict[str, Any]) -> dict[str, Any]:
    """Those `values` whose field has the default that pgjax gave it. A user's own is kept."""
    ours = next(cls for cls in type(algo).__mro__ if cls.__module__.startswith("pgjax."))
    usual = cast(type[Algorithm], registered(algo.presets)[0] if algo.presets else ours).defaults()
    same = {k for k, x in algo.fields().items() if k in usual and describe(usual[k]) == describe(x)}
    return {field: value for field, value in values.items() if field in same}


def from_spaces(plain: Algorithm, spec: Spec) -> Algorithm:
    """`plain` with settings that suit these spaces. Defaults that a user's class sets are kept."""
    chosen = _by_family(algorithm(plain.presets) if plain.presets else plain)
    fields = plain.fields() | chosen
    if not spec.is_tabular:
        chosen |= _for_observations(spec, fields)
    if isinstance(spec.action, Box) and "clip_eps" in fields:
        chosen["entropy_coef"] = 0.0  # a Gaussian's entropy has no ceiling
    if isinstance(fields.get("learner"), Algorithm):
        chosen["learner"] = from_spaces(fields["learner"], spec)
    return plain.replace(**unedited(plain, chosen))


def _by_family(plain: Algorithm) -> dict[str, Any]:
    families = {registered(name)[0]: values for name, values in _ALWAYS.items()}
    return dict(next((families[cls] for cls in type(plain).__mro__ if cls in families), {}))


def _for_observations(spec: Spec, fields: dict[str, Any]) -> dict[str, Any]:
    network = fields.get("network")
    if not isinstance(network, MLP):
        return {}  # a linear learner's features are the user's to choose
    parts = [
        x for x in jax.tree.leaves(spec.unmasked(tree_of(spec.observation))) if isinstance(x, Box)
    ]
    grids = [part for part in parts if len(part.shape) in (2, 3)]
    if not grids or any(min(grid.shape[:2]) < _SMALLEST_IMAGE for grid in grids):
        return {"normalize_observations": not all(x.binary or x.dtype == bool for x in parts)}
    # A network scales images of bytes itself.
    unscaled = (part for part in parts if part not in grids or part.dtype != np.uint8)
    chosen: dict[str, Any] = {
        "normalize_observations": any(np.abs(x.bounds).max() > 1 for x in unscaled)
    }
    if "learner" not in fields:  # GAIL's own network sees one flat vector
        sides = min((x.shape[:2] for x in grids), key=min)
        for name in "network", "critic_network":
            if isinstance(fields.get(name), MLP):
                chosen[name] = _convolution(sides, fields[name])
    return chosen


def _convolution(sides: tuple[int, ...], like: MLP) -> CNN:
    halvings = 0
    while max(sides) > _LARGEST_SIDE and min(sides) >= _SMALLEST_IMAGE:
        sides, halvings = tuple((side - 1) // 2 for side in sides), halvings + 1
    channels = (16, *[32] * (halvings - 1))
    kept = {
        x: getattr(like, x)
        for x in ("layer_norm", "weight_init", "dropout", "batch_norm", "bfloat16")
    }
    return CNN(channels, (64,), stride=2 if halvings else 1, **kept)

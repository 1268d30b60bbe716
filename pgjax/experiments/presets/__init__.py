"""Tuned settings, stored as data: a TOML file for each algorithm, a table for each environment.

Values are numbers or the text form of a setting. `steps` is the budget they were tuned for.
"""

import tomllib
from importlib import resources
from typing import Any

from pgjax.algorithms.base import Algorithm
from pgjax.algorithms.registry import algorithm, algorithm_names
from pgjax.core import checks, text
from pgjax.core.env import Env
from pgjax.core.errors import lookup
from pgjax.core.schedules import Schedule
from pgjax.envs.make import make

DEFAULT_STEPS = 100_000


def tables(name: str) -> dict[str, dict[str, Any]]:
    """An algorithm's presets, by the environment's name."""
    file = resources.files(__name__) / f"{lookup('algorithm', name, algorithm_names())}.toml"
    return tomllib.loads(file.read_text("utf-8")) if file.is_file() else {}


def preset(name: str, env: Env | str, steps: int | str | None = None) -> Algorithm:
    """The algorithm with its tuned settings for this environment, or else with its defaults.

    Schedules that span the preset's own budget are stretched to span `steps`, if that is given.
    """
    fields = tables(name).get(make(env).name, {})
    tuned_for = fields.pop("steps", None)
    budget = tuned_for if steps is None else checks.budget("steps", steps)

    def stretched(value: Any) -> Any:
        if isinstance(value, Schedule):
            return value.replace(steps=budget) if value.steps == tuned_for else value
        if isinstance(value, Algorithm):
            return value.replace(**{name: stretched(x) for name, x in value.fields().items()})
        return value

    return algorithm(name, **{field: stretched(text.parsed(x)) for field, x in fields.items()})


def preset_steps(name: str, env: Env | str) -> int:
    """The budget for which the preset was tuned, or 100,000 if there is no preset."""
    return tables(name).get(make(env).name, {}).get("steps", DEFAULT_STEPS)

"""The check of a wrapper's field `learner`."""

from pgjax.algorithms.base import RolloutAlgorithm, algorithm
from pgjax.core.errors import InputError


def check_learner(name: str, value: object) -> RolloutAlgorithm:
    """For `Annotated[pg.RolloutAlgorithm, pg.check_learner]`: such an algorithm, or its name."""
    value = algorithm(value) if isinstance(value, str) else value
    if not isinstance(value, RolloutAlgorithm) or value.steps_per_iteration() is None:
        raise InputError(f"{name} must be an algorithm that collects rollouts, such as ppo or sac")
    return value

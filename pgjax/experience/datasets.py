"""Fixed data sets for offline learning: recorded steps, with their rewards and successors."""

from typing import NamedTuple

import jax.numpy as jnp

from pgjax.core import transition
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spec import Spec
from pgjax.core.transition import Transition
from pgjax.experience.demonstrations import Demonstrations

_NEEDED = ("reward", "next_obs", "terminated")


def check_dataset(name: str, dataset: Demonstrations | None, spec: Spec) -> None:
    """Raise `InputError` unless the algorithm of this name has whole transitions that fit."""
    if dataset is None:
        raise InputError(
            f"{name} needs a dataset: from pgjax.record, an .npz file or a Minari data set"
        )
    if missing := [field for field in _NEEDED if getattr(dataset, field) is None]:
        raise InputError(f"{name} learns from transitions, but its dataset lacks {missing[0]}")
    if jnp.shape(dataset.reward)[1:] not in ((), (1,)):
        raise InputError(f"the dataset's reward has shape {jnp.shape(dataset.reward)}, not [steps]")
    dataset.check_fit(spec)


def sample_dataset(dataset: Demonstrations, key: Key, count: int, spec: Spec) -> Transition:
    """`count` transitions, drawn with replacement."""
    return dataset.sample_steps(key, count, spec)


class Recorded(NamedTuple):
    """An offline learner's batch, which counts as one step whatever its size."""

    steps: Transition
    """`[B]`, in no order."""


def conform_recorded(batch: object, spec: Spec) -> Recorded:
    """A `Transition` as `Recorded`, checked, with blank padding."""
    steps = transition.conform(batch.steps if isinstance(batch, Recorded) else batch, spec)
    return Recorded(transition.inert(steps, spec).flatten())

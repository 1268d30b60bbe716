"""Measuring a gradient estimator: its variance and, on a finite MDP, its bias."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from pgjax._cpu.kernels import on_cpu
from pgjax._cpu.keys import run_key
from pgjax.algorithms.base import Algorithm
from pgjax.core import checks, edits
from pgjax.core.deferred import stats
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key, kind_of_key
from pgjax.core.memory import require_memory
from pgjax.core.state import TrainState
from pgjax.core.transition import Transition
from pgjax.envs.finite import FiniteMDP
from pgjax.exact.gradients import policy_gradient
from pgjax.experience.collectors import play_agent
from pgjax.ops.scores import over_weights

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Estimator = Callable[[Any, Any, Transition], Any]
"""`(algo, state, episodes) -> ∇J`, shaped as the actor's parameters."""

_STEPS_AT_ONCE = 2**18


class Measured(NamedTuple):
    """A statistic and its standard error."""

    value: float
    error: float

    @classmethod
    def mean_of(cls, values: np.ndarray) -> "Measured":
        return cls(float(values.mean()), float(stats.sem(values)))

    def __str__(self) -> str:
        return f"{self.value:.4g} ± {self.error:.2g}"


@dataclasses.dataclass(frozen=True, repr=False)
class GradientDiagnostics:
    """Independent `estimates [samples, D]` and, on a finite MDP, the `exact [D]` gradient.

    Coordinates are in the order of `jax.flatten_util.ravel_pytree`. Statistics that need the
    exact gradient are None without it.
    """

    estimates: np.ndarray
    exact: np.ndarray | None = None
    truncated: float = 0.0
    """The share of episodes that met the time limit, which the exact gradient ignores."""

    @functools.cached_property
    def mean(self) -> np.ndarray:
        """The mean estimate, `[D]`."""
        return self.estimates.mean(0)

    @functools.cached_property
    def standard_error(self) -> np.ndarray:
        """The mean's standard error, `[D]`."""
        return self.estimates.std(0, ddof=1) / math.sqrt(len(self.estimates))

    @property
    def variance(self) -> Measured:
        """E‖g − Eg‖², the sum of the coordinates' variances."""
        count = len(self.estimates)
        return Measured.mean_of(((self.estimates - self.mean) ** 2).sum(1) * count / (count - 1))

    @property
    def bias(self) -> Measured | None:
        """‖mean − exact‖. Its error is the length that sampling alone would give."""
        if self.exact is None:
            return None
        return Measured(_length(self.mean - self.exact), _length(self.standard_error))

    @property
    def angle(self) -> Measured | None:
        """Degrees from the mean to the exact gradient. Its error is what sampling alone gives."""
        if self.exact is None:
            return None
        along = (self.estimates @ _unit(self.mean)).var(ddof=1) / len(self.estimates)
        across = math.sqrt(max(_length(self.standard_error) ** 2 - along, 0))
        error = math.degrees(math.atan2(across, _length(self.mean)))
        is_lost = _length(self.mean) < 2 * math.sqrt(along)  # even its sign is in doubt
        return Measured(float(_degrees(self.mean, self.exact)), 90.0 if is_lost else error)

    @property
    def single_angle(self) -> Measured | None:
        """The mean of the degrees from one estimate to the exact gradient."""
        if self.exact is None:
            return None
        return Measured.mean_of(_degrees(self.estimates, self.exact))

    @property
    def p_value(self) -> float | None:
        """The chance that an unbiased estimator's worst coordinate is this many errors off."""
        if self.exact is None:
            return None
        # A coordinate that is seldom touched shows too little spread: allow for one more draw.
        count, size = self.estimates.shape
        errors = np.hypot(self.standard_error, np.abs(self.estimates).max() / count)
        worst = np.max(np.abs(self.mean - self.exact) / np.maximum(errors, 1e-30))
        return float(np.minimum(1, 2 * size * stats.t.sf(worst, count - 1)))

    def plot(self) -> "Figure":
        """A matplotlib figure: the mean by coordinate, and the cloud of single estimates."""
        from pgjax.analysis.gradients_plot import plot_diagnostics

        return plot_diagnostics(self)

    def __repr__(self) -> str:
        count, size = self.estimates.shape
        rows = {"estimates": f"{count:,} of {size:,} parameters", "variance": f"{self.variance}"}
        if self.exact is not None:
            rows |= {
                "exact length": f"{_length(self.exact):.4g}",
                "bias": f"{self.bias} (p = {self.p_value:.2g})",
                "angle": f"{self.angle} degrees",
                "single angle": f"{self.single_angle} degrees",
            }
        rows |= {"truncated": f"{self.truncated:.1%} of episodes"} if self.truncated else {}
        return "\n".join(f"{name:<14}{text}" for name, text in rows.items())


def _length(vector: np.ndarray) -> float:
    return float(np.linalg.norm(vector))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)


def _degrees(vectors: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The angles to `other`; a zero vector stands at 90 degrees."""
    return np.degrees(np.arccos(np.clip(_unit(vectors) @ _unit(other), -1, 1)))


def gradient_diagnostics(
    algo: Algorithm,
    state: TrainState,
    env: Env,
    key: Key,
    samples: int = 1000,
    *,
    episodes: int = 1,
    estimator: Estimator | None = None,
    objective: str | None = None,
    gamma: float | None = None,
) -> GradientDiagnostics:
    """Draw `samples` gradient estimates with the parameters frozen, each from `episodes` episodes.

    `estimator(algo, state, batch)` is `algo.gradient` by default. Its batch is a `Transition`
    `[max_steps, episodes]`, in which `valid` is false after an episode's end. `objective` and
    `gamma` choose the exact gradient to compare with, and are the algorithm's own by default.
    """
    samples, episodes = checks.whole(2)("samples", samples), checks.size("episodes", episodes)
    algo.check_env(env)
    if estimator is None and type(algo).gradient is Algorithm.gradient:
        raise InputError(f"{algo.name} estimates no policy gradient; give an estimator")
    estimator = checks.function("estimator", estimator or type(algo).gradient)  # type: ignore
    size = ravel_pytree(over_weights(algo.policy, state)[1])[0].size
    require_memory(
        f"{samples:,} estimates of {size:,} numbers", 24 * samples * size, "lower samples"
    )
    exact = None
    if isinstance(env, FiniteMDP) and not algo.remembers:
        objective = objective or algo.maximizes
        gamma = getattr(algo, "gamma", 1.0) if gamma is None else gamma
        gradient = policy_gradient(env, algo.policy, state, gamma, objective)
        exact = np.asarray(ravel_pytree(gradient)[0], float)
    with edits.current((algo, env), estimator):
        estimates, truncated = _draw(
            algo, state, env, run_key(key, kind_of_key(state.key)), samples, episodes, estimator
        )
    return GradientDiagnostics(np.asarray(estimates, float), exact, float(truncated))


@functools.partial(jax.jit, static_argnums=(4, 5, 6))
def _draw(
    algo: Algorithm,
    state: TrainState,
    env: Env,
    key: Key,
    samples: int,
    count: int,
    estimator: Estimator,
) -> tuple[jax.Array, jax.Array]:
    expected = ravel_pytree(over_weights(algo.policy, state)[1])[0].size

    def draw(key: Key) -> tuple[jax.Array, jax.Array]:
        batch = play_agent(algo, state, env, key, count, explore=True, record=True).batch
        estimate = ravel_pytree(estimator(algo, state, batch))[0]
        if estimate.size != expected:
            raise InputError(
                f"the estimator gave {estimate.size} numbers, but the policy has {expected}"
            )
        return estimate, batch.truncated.sum() / count

    # As in a sweep, only accelerators gain from vmap; a CPU just takes longer to compile it.
    width = max(_STEPS_AT_ONCE // (env.spec.max_steps * count), 1)
    batch_size = None if on_cpu() else width
    estimates, truncated = jax.lax.map(draw, jax.random.split(key, samples), batch_size=batch_size)
    return estimates, truncated.mean()

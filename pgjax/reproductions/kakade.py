"""Kakade 2001: the plain gradient stalls on a plateau that the natural gradient avoids.

Both follow the exact gradient flow of the average reward, in float64.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy import integrate

import pgjax as pg
from pgjax.reproductions import kit

START = np.log([0.8 / 0.2, 0.1 / 0.9])


def policy(theta: jax.Array, obs: jax.Array) -> pg.Categorical:
    """The chance of staying in state s is sigmoid(θ_s)."""
    return pg.Categorical(jnp.outer(theta[obs], jnp.array([1, 0])))


def flow(gradient: Callable[..., jax.Array], **options: float) -> tuple[np.ndarray, np.ndarray]:
    """The times and the average rewards, until the reward is 1.9."""
    arguments = pg.make("kakade-two-state"), policy
    slope = jax.jit(lambda x: gradient(*arguments, x, objective="average_reward", **options))
    reward = jax.jit(lambda x: pg.exact.policy_objective(*arguments, x, objective="average_reward"))

    def shortfall(time: float, theta: np.ndarray) -> float:
        return 1.9 - float(reward(theta))

    shortfall.terminal = True  # type: ignore[attr-defined]
    path = integrate.solve_ivp(
        lambda _, theta: slope(theta),
        (0, 1e8),
        START,
        "LSODA",
        events=shortfall,
        rtol=1e-9,
        atol=1e-9,
    )
    return path.t, np.array([reward(theta) for theta in path.y.T])


def run() -> kit.Outcome:
    with jax.enable_x64():
        plain, natural = (
            flow(pg.exact.policy_gradient),
            flow(pg.exact.natural_gradient, damping=1e-3),
        )
    slow, fast = plain[0][-1], natural[0][-1]
    claims = [
        kit.near(
            "Plain gradient's reward at time 10,000",
            1,
            np.interp(1e4, *plain),
            0.01,
            source=kit.PUBLISHED,
            controls={"natural gradient": np.interp(1e4, *natural)},
        ),
        kit.near(
            "Its time to a reward of 1.9",
            2.68e6,
            slow,
            3e4,
            source=kit.COMPUTED,
            controls={"natural gradient": fast},
        ),
        kit.near(
            "The natural gradient's",
            2.40,
            fast,
            0.01,
            source=kit.COMPUTED,
            controls={"plain gradient": slow},
        ),
        kit.above(
            "Their ratio", 1e5, slow / fast, "(the paper says about 1e7)", source=kit.COMPUTED
        ),
    ]
    figure, (ax,) = kit.figure(
        {"xlabel": "Time", "ylabel": "Average reward", "xscale": "log", "xlim": (1e-2, 1e7)}
    )
    for label, (times, rewards) in (("Plain gradient", plain), ("Natural gradient", natural)):
        kit.lines(ax, times, [label], [rewards])
    return kit.Outcome(claims, figure)

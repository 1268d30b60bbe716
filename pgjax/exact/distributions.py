"""The distribution of a policy's return."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pgjax.core import checks
from pgjax.core.deferred import ndimage
from pgjax.core.errors import InputError
from pgjax.core.memory import HOST, require_memory
from pgjax.envs.finite import FiniteMDP
from pgjax.exact.chains import Tables, as_probs, iterate

_TOLERANCE = 1e-12
_NEGLIGIBLE = 1e-7
_COPIES = 8


class ReturnDistribution(NamedTuple):
    """The chance `probs [..., K]` of each return in `support [K]`."""

    support: np.ndarray
    probs: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        """`[...]`."""
        return self.probs @ self.support

    def quantiles(self, fractions: ArrayLike) -> np.ndarray:
        """`[..., N]`: the least returns that at least these shares `[N]` do not exceed."""
        below = self.probs.cumsum(-1)[..., None, :-1] < np.asarray(fractions)[:, None] - _TOLERANCE
        return self.support[below.sum(-1)]


def return_distribution(
    mdp: FiniteMDP,
    probs: ArrayLike,
    gamma: float,
    low: float | None = None,
    high: float | None = None,
    atoms: int = 1001,
    max_iterations: int = 100_000,
) -> ReturnDistribution:
    """Z(s, a) = r + γ Z(s′, a′), as `[S, A, atoms]` on even steps from `low` to `high`.

    A return between two atoms is shared by them, so this is C51's fixed point. It is exact if all
    returns lie on atoms, and otherwise has the exact mean and a Cramér distance of at most
    √(spacing / (1 − √γ)) (Rowland et al. 2018). By default the ends hold every return, and
    others that do not are refused. The time limit is no part of the task. It cannot be traced.

    >>> coin = pg.FiniteMDP([[[0, 0.25, 0.75]]] * 3, [[[0, 0, 1]]] * 3, terminal=[0, 1, 1])
    >>> pg.exact.return_distribution(coin, [0, 0, 0], 1.0, 0, 1, atoms=2).probs[0, 0].tolist()
    [0.25, 0.75]
    """
    tables, gamma = Tables.of(mdp), checks.fraction("gamma", gamma)
    policy, atoms = np.asarray(as_probs(tables, probs)), checks.whole(2)("atoms", atoms)
    noise = mdp.reward_noise or 0.0
    support = np.linspace(*_ends(tables, gamma, noise, low, high), atoms)
    size = tables.successors.size * atoms
    require_memory("a return distribution", 8 * _COPIES * size, "lower atoms", HOST)

    # Where each atom of each successor lands, as a place among all the pairs' atoms.
    goes_on = ~tables.terminal[tables.successors] & ~tables.terminal[:, None, None]
    payoffs = np.where(tables.terminal[:, None, None], 0, tables.payoffs)
    landed = payoffs[..., None] + gamma * goes_on[..., None] * support
    spacing = support[1] - support[0]
    place = np.clip((landed - support[0]) / spacing, 0, atoms - 1)
    below = np.minimum(place.astype(int), atoms - 2)
    upper, chances = place - below, tables.probabilities[..., None]
    below += atoms * np.arange(policy.size).reshape(*policy.shape, 1, 1)

    def masses(now: np.ndarray) -> np.ndarray:
        return chances * np.einsum("sa,sak->sk", policy, now)[tables.successors]

    def backup(now: np.ndarray) -> tuple[np.ndarray, bool]:
        mass = masses(now)
        new = np.bincount(below.ravel(), (mass * (1 - upper)).ravel(), now.size)
        new += np.bincount(below.ravel() + 1, (mass * upper).ravel(), now.size)
        later = new.reshape(now.shape)
        if noise:
            alive = ~tables.terminal
            later[alive] = ndimage.gaussian_filter1d(later[alive], noise / spacing, truncate=8)
        return later, np.abs(later - now).max() < _TOLERANCE

    start = np.zeros((*policy.shape, atoms))
    start[..., np.abs(support).argmin()] = 1
    found = iterate("return_distribution", backup, start, max_iterations)[0]
    cut = masses(found) * np.abs(landed - np.clip(landed, support[0], support[-1]))
    if cut[~tables.terminal].sum((-2, -1)).max() > _NEGLIGIBLE * (support[-1] - support[0]):
        raise InputError(f"the returns overflow the support from {support[0]:g} to {support[-1]:g}")
    return ReturnDistribution(support, found)


def _ends(
    mdp: Tables, gamma: float, noise: float, low: float | None, high: float | None
) -> tuple[float, float]:
    if low is None or high is None:
        if gamma == 1:
            raise InputError("at gamma=1 nothing bounds the returns; give low and high")
        margin = 8 * noise / np.sqrt(1 - gamma**2)
        low = min(mdp.payoffs.min(), 0) / (1 - gamma) - margin if low is None else low
        high = max(mdp.payoffs.max(), 0) / (1 - gamma) + margin if high is None else high
        high += low == high
    if not checks.finite("low", low) < checks.finite("high", high):
        raise InputError(f"the support needs low < high, not {low} and {high}")
    return low, high

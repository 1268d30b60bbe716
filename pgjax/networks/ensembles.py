"""Several action-value networks, and how their estimates become one."""

import functools
from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.core import checks
from pgjax.core.checks import Count, OptionalPositive, OptionalSize, Size
from pgjax.core.config import Config
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.trees import Obs, Params, Scalar, Tree
from pgjax.networks.continuous import StateActionNetwork
from pgjax.networks.heads import QNetwork
from pgjax.networks.modules import has_training_mode, in_training
from pgjax.networks.value_heads import CategoricalHead, Estimate, Head, ScalarHead
from pgjax.ops.optimizers import PRIOR
from pgjax.ops.return_distributions import Returns
from pgjax.ops.shuffle import best_first

Member = StateActionNetwork | QNetwork
Pair = tuple[Obs, jax.Array]
"""Observations, as a network takes them, and actions."""

# More are stacked, so that compiling takes no longer for their number.
_MOST_APART = 2


class Ensemble(NamedTuple):
    """`count` networks like `member`.

    The parameters of one or two are a list. Those of more are stacked along a first axis.
    """

    member: Member
    """One of them."""
    count: int  # type: ignore[assignment]
    """Their number."""
    prior_scale: Scalar | None = None
    """Each adds so many times the outputs of a random network of its own, which never learns."""

    def init(self, key: Key) -> Params:
        """Fresh parameters, which support training mode."""

        def fresh(key: Key) -> Params:
            if self.prior_scale is None:
                return self.member.init(key, True)
            own, prior = _listed(
                jax.vmap(lambda x: self.member.init(x, True))(jax.random.split(key))
            )
            return own | {PRIOR: prior}

        return _listed(jax.vmap(fresh)(jax.random.split(key, self.count)))

    def __call__(
        self,
        params: Params,
        obs: Obs,
        action: jax.Array | None,
        key: Key | None = None,
        training: bool = False,
    ) -> Estimate:
        """The estimates `[count, ...]` for these actions or, given None, for every discrete one.

        The key draws an implicit head's τ and, in `training` mode, the units to drop.
        """
        fractions = self.member.head.fractions(None if key is None else jax.random.fold_in(key, 0))

        def outputs(params: Params, number: jax.Array) -> jax.Array:
            own = in_training(params, _members_key(key, number)) if training else params
            found = self.member.outputs(own, obs, action, fractions)
            if self.prior_scale is None:
                return found
            prior = jax.lax.stop_gradient(params[PRIOR])
            return found + self.prior_scale * self.member.outputs(prior, obs, action, fractions)

        return Estimate(self.member.head, _stacked(_each(outputs, params)), fractions)

    def update_statistics(self, params: Params, obs: Obs, action: jax.Array, key: Key) -> Params:
        """As `Network.update_statistics`."""

        def updated(params: Params, number: jax.Array) -> Params:
            return self.member.update_statistics(params, obs, action, _members_key(key, number))

        return _each(updated, params) if has_training_mode(params) else params


def _members_key(key: Key | None, number: jax.Array) -> Key:
    assert key is not None, "training mode needs a key"
    return jax.random.fold_in(key, 1 + number)


def _each(function: Callable[[Params, jax.Array], Tree], params: Params) -> Tree:
    if isinstance(params, list):
        return [function(x, jnp.int32(number)) for number, x in enumerate(params)]
    return jax.vmap(function)(params, jnp.arange(len(jax.tree.leaves(params)[0])))


def _stacked(members: Tree) -> Tree:
    is_listed = isinstance(members, list)
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *members) if is_listed else members


def _listed(stacked: Params) -> Params:
    """The parameters as a list, if they are those of few enough members."""
    leaves, structure = jax.tree.flatten(stacked)
    if len(leaves[0]) > _MOST_APART:
        return stacked
    return [jax.tree.unflatten(structure, x) for x in zip(*map(jnp.unstack, leaves), strict=True)]


def _chosen(params: Params, numbers: jax.Array) -> Params:
    return _listed(jax.tree.map(lambda x: x[numbers], _stacked(params)))


class Critics(Config):
    """An actor-critic's ensemble. The defaults are the clipped pair of Fujimoto et al. 2018."""

    count: Size = 2
    """The number of critics."""
    head: Head = ScalarHead()
    """How each describes the return."""
    target: Annotated[str, checks.one_of("min", "mean")] = "min"
    """A target takes the critic with the "min" value, or the "mean", which pools their returns."""
    actor: Annotated[str, checks.one_of("min", "mean", "first")] = "min"
    """The actor climbs their "min", their "mean" or the "first"."""
    subset: OptionalSize = None
    """If set, a target asks only so many critics, drawn anew for each batch (REDQ)."""
    dropped: Count = 0
    """For each critic, a "mean" target drops so many of the largest quantiles (TQC)."""
    keep_dropout: bool = False
    """Whether they stay in training mode in targets and in the actor's loss (DroQ)."""
    prior_scale: OptionalPositive = None
    """The weight of a fixed random network in each one's outputs (Osband et al. 2018)."""

    def validate(self) -> None:
        if (self.subset or 0) > self.count:
            raise InputError(f"subset is {self.subset}, but there are {self.count} critics")
        if self.dropped and (self.target != "mean" or isinstance(self.head, CategoricalHead)):
            raise InputError("dropped needs a head of quantiles, and the target 'mean'")
        if self.dropped >= min(self.head.size, getattr(self.head, "samples", self.head.size)):
            raise InputError(f"dropped={self.dropped} would leave none of the head's quantiles")

    def ensemble(self, member: Member) -> Ensemble:
        """The networks."""
        return Ensemble(member, self.count, self.prior_scale)

    def init(self, member: Member, key: Key) -> Params:
        """Fresh parameters."""
        params = self.ensemble(member).init(key)
        if self.keep_dropout and not has_training_mode(params):
            raise InputError("keep_dropout needs a critic_network with dropout")
        return params

    def for_actor(self, member: Member, params: Params, pair: Pair, key: Key) -> jax.Array:
        """The value that the actor climbs."""
        if self.actor == "first":
            params = params[:1] if isinstance(params, list) else _chosen(params, jnp.arange(1))
        values = list(self.ensemble(member)(params, *pair, key, self.keep_dropout).mean)
        if self.actor == "mean":
            return functools.reduce(jnp.add, values) / len(values)
        return functools.reduce(jnp.minimum, values)

    def for_target(
        self, member: Member, slow: Params, pair: tuple[Obs, jax.Array | None], key: Key
    ) -> Returns:
        """The return that a target bootstraps from."""
        subset_key, key = jax.random.split(key)
        slow = slow if self.subset is None else _chosen(slow, self._subset(subset_key))
        return self._reduced(self.ensemble(member)(slow, *pair, key, self.keep_dropout))

    def along(
        self, member: Member, params: Params, slow: Params, pairs: tuple[Pair, Pair], key: Key
    ) -> tuple[Estimate, Returns, Params]:
        """For a loss: the estimates at (s, a), the return from (s′, a′), and new batch statistics.

        If `slow` is None both pairs go through the critics as one batch, so that batch
        normalisation treats them alike (CrossQ; Bhatt et al. 2024).
        """
        ensemble, (key, target_key) = self.ensemble(member), jax.random.split(key)
        obs, action = _stacked(list(pairs)) if slow is None else pairs[0]
        found = ensemble(params, obs, action, key, training=True)
        observed = ensemble.update_statistics(params, obs, action, key)
        if slow is not None:
            return found, self.for_target(member, slow, pairs[1], target_key), observed
        now, later = jnp.unstack(found.outputs, axis=1)
        later = later if self.subset is None else later[self._subset(target_key)]
        return found.replace(outputs=now), self._reduced(found.replace(outputs=later)), observed

    def _subset(self, key: Key) -> jax.Array:
        return best_first(jax.random.uniform(key, (self.count,)))[: self.subset]

    def _reduced(self, estimates: Estimate) -> Returns:
        if self.target == "min":
            return estimates.returns.lowest()
        pooled, count = estimates.returns.pooled(), len(estimates.outputs)
        return pooled.without_top(self.dropped * count) if self.dropped else pooled


CriticsChoice = Annotated[Critics, checks.instance(Critics, {})]
"""`Critics(...)`. Its fields are reached as `critics.count` and so on."""

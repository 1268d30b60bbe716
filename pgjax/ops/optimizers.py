"""One gradient step, with a named optimiser or the user's own from optax."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from pgjax.core.counter import Counter
from pgjax.core.errors import InputError, lookup
from pgjax.core.schedules import Scheduled
from pgjax.core.schedules import value_at as value_at
from pgjax.core.trees import Params, Scalar, Tree

STATISTICS = "not-trained"
"""The entry of a network's parameters that holds what no optimiser may change."""
PRIOR = "fixed-prior"
"""The entry that holds another network, which never learns and is never in training mode."""
_FIXED = {jax.tree_util.DictKey(STATISTICS), jax.tree_util.DictKey(PRIOR)}


def _radam(rate: jax.Array) -> optax.GradientTransformation:
    """`optax.radam`, less the root of a negative number that makes its first slopes NaN."""
    first, second = 0.9, 0.999
    adam, longest = optax.scale_by_adam(first, second), 2 / (1 - second) - 1

    def update(slope: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        adapted: Tree
        adapted, state = adam.update(slope, state)
        left = second**state.count
        length = longest - 2 * state.count * left / (1 - left)
        square = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
        momentum = optax.tree.bias_correction(state.mu, first, state.count)
        return jnp.where(length >= 5, jnp.sqrt(jnp.abs(square)) * adapted, momentum), state

    rectified = optax.GradientTransformation(adam.init, update)
    return optax.chain(rectified, optax.scale_by_learning_rate(rate))


_NAMED: dict[str, Callable[..., optax.GradientTransformation]] = {
    "adam": optax.adam,
    "adamw": functools.partial(optax.adamw, weight_decay=0.01),
    "light-adam": functools.partial(optax.adam, b1=0.5),
    "radam": _radam,
    "rmsprop": functools.partial(optax.rmsprop, decay=0.99, eps=1e-5, eps_in_sqrt=False),
    "sgd": optax.sgd,
}
# Its square, times Adam's 1 − β₂, is still a normal float32.
_LEAST_SLOPE = 1e-16

type Choice = str | Callable[..., optax.GradientTransformation] | optax.GradientTransformation
Loss = Callable[[Params], jax.Array]


def is_finished(choice: object) -> bool:
    """Whether the choice is an optimiser already, with a learning rate of its own."""
    return not isinstance(choice, type) and hasattr(choice, "init") and hasattr(choice, "update")


def _check(name: str, value: object) -> object:
    return value if callable(value) or is_finished(value) else lookup(name, value, _NAMED)


OptimizerChoice = Annotated[Choice, _check]
"""A name, a function of the learning rate such as `optax.lion`, or a finished optax optimiser.

The names are adam, radam, rmsprop, sgd, adamw (a decay of 0.01) and light-adam (β₁ = 0.5).
"""


class _Trainable(Protocol):
    @property
    def params(self) -> Params: ...
    @property
    def opt_state(self) -> optax.OptState: ...
    @property
    def steps_learned(self) -> Counter: ...
    def replace(self, **changes: object) -> Self: ...


class Optimizer(NamedTuple):
    """Clips the gradient's global norm, then takes a step at the rate that is due.

    >>> optimizer, params = pg.ops.Optimizer("sgd", 0.5, rates={"b": 0.25}), {"a": 1.0, "b": 1.0}
    >>> params, _ = optimizer.step(params, optimizer.init(params), {"a": 1.0, "b": 1.0})
    >>> float(params["a"]), float(params["b"])
    (0.5, 0.75)
    """

    choice: Choice
    """A name, a function of the learning rate, or a finished optax optimiser."""
    learning_rate: Scheduled
    """A number or a schedule."""
    max_grad_norm: Scalar | None = None
    """A longer gradient is scaled down to this length."""
    rates: Mapping[str, Scheduled | None] = {}
    """The rates of those entries of the parameters that have their own. None is no exception."""
    apart: bool = False
    """Whether each entry of the parameters is clipped alone, and may take a step alone."""

    def init(self, params: Params) -> optax.OptState:
        """The optimiser's first state."""
        if not self._has_groups:
            return self._at(None).init(params)
        return {name: self._at(None, name).init(part) for name, part in params.items()}

    def apply_gradients[State: _Trainable](
        self, state: State, grads: Params, loss: Loss | None = None
    ) -> State:
        """The train state after a `step` of its `params` and `opt_state`."""
        params, opt_state = self.step(
            state.params, state.opt_state, grads, loss, state.steps_learned
        )
        return state.replace(params=params, opt_state=opt_state)

    def step(
        self,
        params: Params,
        opt_state: optax.OptState,
        grads: Params,
        loss: Loss | None = None,
        steps: Counter | None = None,
    ) -> tuple[Params, optax.OptState]:
        """The parameters and the optimiser's state after descending along `grads`.

        `loss` is the function that `grads` came from, for optimisers that ask for it. `steps` is
        the time at which to read a schedule.
        """
        if steps is None and any(map(callable, (self.learning_rate, *self.rates.values()))):
            raise InputError("a scheduled rate needs steps, such as state.steps_learned")
        if not self._has_groups:
            return self._at(steps).step(params, opt_state, grads, loss)
        limit, before = self.max_grad_norm, {name: params[name] for name in grads}
        if limit is not None and not self.apart:
            grads, limit = _clipped(_differentiable(grads), limit), None
        params, states = dict(params), dict(opt_state)  # type: ignore[arg-type]
        for name, slope in grads.items():
            own = loss and functools.partial(_loss_of_entry, loss, before, name)
            single = self._at(steps, name)._replace(max_grad_norm=limit)
            params[name], states[name] = single.step(params[name], states[name], slope, own)
        return params, states

    @property
    def _has_groups(self) -> bool:
        return self.apart or any(rate is not None for rate in self.rates.values())

    def _at(self, steps: Counter | None, group: str = "") -> "_Single":
        rate = self.rates.get(group)
        rate = self.learning_rate if rate is None else rate
        return _Single(self.choice, value_at(rate, steps or Counter.of(0)), self.max_grad_norm)


def polyak_update(slow: Params, params: Params, share: Scalar) -> Params:
    """slow ← (1 − share) · slow + share · params."""
    return optax.incremental_update(params, slow, share)


def bounded_step(trace: jax.Array, error: jax.Array, rate: Scalar, caution: Scalar) -> jax.Array:
    """α δ z / max(1, α κ max(|δ|, 1) ‖z‖₁), a step that will not overshoot its target.

    This is ObGD (Elsayed et al. 2024), for a flat `trace` z, a TD `error` δ and κ = `caution`.
    """
    reach = rate * caution * jnp.maximum(jnp.abs(error), 1) * jnp.abs(trace).sum()
    return rate / jnp.maximum(reach, 1) * error * trace


def global_norm(grads: Params) -> jax.Array:
    """The length of a gradient, taken as one vector."""
    flat = _differentiable(ravel_pytree(grads)[0])
    return jnp.sqrt(jnp.vdot(flat, flat, precision="highest"))  # faster on a CPU than a sum


def _loss_of_entry(loss: Loss, params: Params, name: str, part: Params) -> jax.Array:
    return loss(params | {name: part})


def _clipped(grads: Params, limit: Scalar) -> Params:
    return optax.clip_by_global_norm(limit).update(grads, optax.EmptyState())[0]


@jax.custom_jvp
def _differentiable(grads: Params) -> Params:
    """`grads`. If they are differentiated, zeros become tiny, as a root has no slope at zero."""
    return grads


@_differentiable.defjvp
def _differentiable_jvp(primals: Sequence[Params], tangents: Sequence[Params]) -> Tree:
    def nudged(slope: jax.Array) -> jax.Array:
        return slope + jnp.where(jnp.abs(slope) < _LEAST_SLOPE, 2 * _LEAST_SLOPE, 0).astype(
            slope.dtype
        )

    return jax.tree.map(nudged, primals[0]), tangents[0]


class _Single(NamedTuple):
    """One optimiser at one rate.

    The named ones treat every element alike, so they run on one flat vector, which is faster. The
    user's own get the tree, which masks and matrix methods need.
    """

    choice: Choice
    rate: jax.Array
    max_grad_norm: Scalar | None

    def init(self, params: Params) -> optax.OptState:
        return self._transform().init(self._ravel(params)[0])

    def step(
        self, params: Params, opt_state: optax.OptState, grads: Params, loss: Loss | None
    ) -> tuple[Params, optax.OptState]:
        slope, unravel = self._ravel(grads)
        slope = _differentiable(slope)
        if self.max_grad_norm is not None:
            slope = _clipped(slope, self.max_grad_norm)
        if isinstance(self.choice, str):
            updates, opt_state = self._transform().update(slope, opt_state, self._ravel(params)[0])
        else:
            extras = {"value": loss(params), "grad": grads, "value_fn": loss} if loss else {}
            updates, opt_state = self._own_step(params, opt_state, slope, extras)

        def unless_fixed(path: Tree, old: jax.Array, new: jax.Array) -> jax.Array:
            return new if _FIXED.isdisjoint(path) else old

        moved = optax.apply_updates(params, unravel(updates))
        return jax.tree.map_with_path(unless_fixed, params, moved), opt_state

    def _own_step(
        self, params: Params, opt_state: optax.OptState, slope: Params, extras: dict[str, Tree]
    ) -> tuple[Params, optax.OptState]:
        transform = self._transform()
        if not is_finished(self.choice):
            opt_state = self._with_present_rate(params, opt_state)
        takes_extras = isinstance(transform, optax.GradientTransformationExtraArgs)
        try:
            return transform.update(slope, opt_state, params, **extras if takes_extras else {})
        except TypeError as error:
            if "required keyword" not in str(error):
                raise
            offered = ", ".join(extras) or "none"
            raise InputError(
                f"optimizer needs extra arguments ({error}), and this algorithm gives {offered}"
            ) from error

    def _with_present_rate(self, params: Params, opt_state: optax.OptState) -> optax.OptState:
        """`optax.inject_hyperparams` keeps the rate in the state, where it would never change."""

        def is_injected(node: object) -> bool:
            return hasattr(node, "hyperparams")

        def renewed(node: Tree, now: Tree, other: Tree) -> Tree:
            if not is_injected(node):
                return node
            values = jax.tree.map(
                lambda kept, x, y: jnp.where(x != y, x, kept),  # only what follows from the rate
                *(part.hyperparams for part in (node, now, other)),
            )
            inner = jax.tree.map(
                renewed, *(part.inner_state for part in (node, now, other)), is_leaf=is_injected
            )
            return node._replace(hyperparams=values, inner_state=inner)

        if not any(map(is_injected, jax.tree.leaves(opt_state, is_leaf=is_injected))):
            return opt_state
        other = self._replace(rate=2 * self.rate + 1).init(params)
        return jax.tree.map(renewed, opt_state, self.init(params), other, is_leaf=is_injected)

    def _ravel(self, tree: Params) -> tuple[Params, Callable[[Params], Params]]:
        return ravel_pytree(tree) if isinstance(self.choice, str) else (tree, lambda same: same)

    def _transform(self) -> optax.GradientTransformation:
        build: Tree = _NAMED[self.choice] if isinstance(self.choice, str) else self.choice
        transform = build if is_finished(build) else build(self.rate)
        if not is_finished(transform):
            raise InputError(f"optimizer(learning_rate) must give an optimiser, not {transform!r}")
        return transform

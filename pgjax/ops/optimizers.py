"""One gradient step, with a named optimiser or the user's own from optax."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from pgjax.core.errors import InputError, lookup

_NAMED: dict[str, Callable[..., optax.GradientTransformation]] = {
    "adam": optax.adam,
    "radam": optax.radam,
    "rmsprop": functools.partial(optax.rmsprop, decay=0.99, eps=1e-5, eps_in_sqrt=False),
    "sgd": optax.sgd,
}

Loss = Callable[[Any], jax.Array]
"""The loss of the parameters, for optimisers that ask for its value or search along a line."""


def is_finished(choice: Any) -> bool:
    """Whether the choice is an optimiser already, with a learning rate of its own."""
    return not isinstance(choice, type) and hasattr(choice, "init") and hasattr(choice, "update")


def _check(name: str, value: Any) -> Any:
    return value if callable(value) or is_finished(value) else lookup(name, value, _NAMED)


OptimizerChoice = Annotated[Any, _check]
"""A name, a function of the learning rate such as `optax.adamw`, or a finished optax optimiser."""


class Optimizer(NamedTuple):
    """Clips the gradient's global norm, then takes a step.

    The named optimisers treat every element alike, so they run on one flat vector, which is
    faster. The user's own get the tree, which masks and matrix methods need.
    """

    choice: Any
    learning_rate: Any
    max_grad_norm: Any = None

    def init(self, params: Any) -> Any:
        """The optimiser's first state."""
        return self._transform().init(self._ravel(params)[0])

    def step(
        self, params: Any, opt_state: Any, grads: Any, loss: Loss | None = None
    ) -> tuple[Any, Any]:
        """Descend along `grads`; return the new parameters and optimiser state."""
        slope, unravel = self._ravel(grads)
        if self.max_grad_norm is not None:
            clip = optax.clip_by_global_norm(self.max_grad_norm)
            slope, _ = clip.update(slope, optax.EmptyState())
        if isinstance(self.choice, str):
            updates, opt_state = self._transform().update(slope, opt_state, self._ravel(params)[0])
        else:
            extras = {"value": loss(params), "grad": grads, "value_fn": loss} if loss else {}
            updates, opt_state = self._own_step(params, opt_state, slope, extras)
        return optax.apply_updates(params, unravel(updates)), opt_state

    def _own_step(self, params: Any, opt_state: Any, slope: Any, extras: dict[str, Any]) -> Any:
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

    def _with_present_rate(self, params: Any, opt_state: Any) -> Any:
        """`optax.inject_hyperparams` keeps the rate in the state, where it would never change."""

        def is_injected(node: Any) -> bool:
            return hasattr(node, "hyperparams")

        def renewed(node: Any, now: Any, other: Any) -> Any:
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
        other = self._replace(learning_rate=2 * self.learning_rate + 1).init(params)
        return jax.tree.map(renewed, opt_state, self.init(params), other, is_leaf=is_injected)

    def _ravel(self, tree: Any) -> tuple[Any, Callable[[Any], Any]]:
        return ravel_pytree(tree) if isinstance(self.choice, str) else (tree, lambda same: same)

    def _transform(self) -> Any:
        if is_finished(self.choice):
            return self.choice
        build = _NAMED[self.choice] if isinstance(self.choice, str) else self.choice
        transform = build(self.learning_rate)
        if not is_finished(transform):
            raise InputError(f"optimizer(learning_rate) must give an optimiser, not {transform!r}")
        return transform

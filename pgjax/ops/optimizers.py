"""One gradient step, with a named optimiser or the user's own from optax."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import optax
from jax.flatten_util import ravel_pytree

from pgjax.core.errors import lookup

_NAMED: dict[str, Callable[..., optax.GradientTransformation]] = {
    "adam": optax.adam,
    "radam": optax.radam,
    "rmsprop": functools.partial(optax.rmsprop, decay=0.99, eps=1e-5, eps_in_sqrt=False),
    "sgd": optax.sgd,
}


def _check(name: str, value: Any) -> Any:
    is_own = callable(value) or isinstance(value, optax.GradientTransformation)
    return value if is_own else lookup(name, value, _NAMED)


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

    def step(self, params: Any, opt_state: Any, grads: Any) -> tuple[Any, Any]:
        """Descend along `grads`; return the new parameters and optimiser state."""
        grads, unravel = self._ravel(grads)
        if self.max_grad_norm is not None:
            clip = optax.clip_by_global_norm(self.max_grad_norm)
            grads, _ = clip.update(grads, optax.EmptyState())
        updates, opt_state = self._transform().update(grads, opt_state, self._ravel(params)[0])
        return optax.apply_updates(params, unravel(updates)), opt_state

    def _ravel(self, tree: Any) -> tuple[Any, Callable[[Any], Any]]:
        return ravel_pytree(tree) if isinstance(self.choice, str) else (tree, lambda same: same)

    def _transform(self) -> optax.GradientTransformation:
        if isinstance(self.choice, optax.GradientTransformation):
            return self.choice
        build = _NAMED[self.choice] if isinstance(self.choice, str) else self.choice
        return build(self.learning_rate)

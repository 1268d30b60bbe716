"""The one protocol through which every feed-forward torso is called, and its adapters.

A torso's variables are a dict. "torso" holds its parameters. One that behaves otherwise in training
also has "not-trained", for such things as batch statistics, and is in training wherever
`in_training` has added a "key".
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp

from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spaces import Space
from pgjax.core.trees import Obs, Params, Tree
from pgjax.networks.features import feature_map
from pgjax.networks.torsos import Linear
from pgjax.ops.optimizers import PRIOR, STATISTICS

KEY = "key"

# The arguments by which linen modules are told their mode, and each one's value in training.
_MODE_FLAGS = dict.fromkeys(("train", "training", "is_training"), True)
_MODE_FLAGS |= dict.fromkeys(("deterministic", "use_running_average"), False)
_NEEDS_TRAINING = flax.errors.InvalidRngError, flax.errors.ModifyScopeVariableError


class Module(Protocol):
    """Maps observations `[B, ...]` to features `[B, ...]`."""

    def init(self, key: Key, obs: Obs) -> Params:
        """Fresh variables."""

    def apply(self, variables: Params, obs: Obs) -> tuple[jax.Array, Tree]:
        """The features, and the statistics after seeing them in training."""


def is_nnx_factory(torso: object) -> bool:
    """Whether `torso(rngs=...)` builds an NNX module, as its class does."""
    is_plain = callable(torso) and not isinstance(torso, nn.Module)
    return is_plain and _takes(torso, "rngs")


def _takes(build: Any, argument: str) -> bool:
    # NNX's metaclass hides the signature of a class.
    function = build.__init__ if inspect.isclass(build) else build
    return argument in inspect.signature(function).parameters


def module_for(torso: Any, space: Space) -> Module:
    """The adapter for a torso."""
    if isinstance(torso, Linear):
        return _Features(feature_map(space, torso.features, torso.bias))
    return _Linen(torso, space) if isinstance(torso, nn.Module) else _NNX(torso, space)


def in_training(params: Params, key: Key) -> Params:
    """`params`, marked so that their networks drop units at random and use the batch's statistics.

    The key is not used up. Networks without such layers are left as they are.
    """
    if not has_training_mode(params):
        return params
    if isinstance(params, dict) and PRIOR in params:
        learning = {name: x for name, x in params.items() if name != PRIOR}
        return params | in_training(learning, key)
    marked = params
    if isinstance(params, dict) and STATISTICS in params:
        marked = params | {KEY: jax.random.fold_in(key, 1)}
    parts, structure = jax.tree.flatten(marked, is_leaf=lambda part: part is not marked)
    keys = (jax.random.fold_in(key, 2 + place) for place in range(len(parts)))
    return jax.tree.unflatten(structure, map(in_training, parts, keys, strict=True))


def has_training_mode(params: Params) -> bool:
    """Whether any network among `params` has dropout, batch statistics or the like."""
    if isinstance(params, dict):
        return STATISTICS in params or any(map(has_training_mode, params.values()))
    return isinstance(params, list | tuple) and any(map(has_training_mode, params))


def _with_statistics(params: Params, statistics: Tree, is_random: bool) -> Params:
    leaves = jax.tree.leaves(statistics)
    if not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in leaves):
        raise InputError("network keeps a variable that is not a float; store it as float32")
    return {"torso": params} | ({STATISTICS: statistics} if leaves or is_random else {})


class _Features(NamedTuple):
    features: Callable[[Obs], jax.Array]

    def init(self, key: Key, obs: Obs) -> Params:
        return {"torso": {}}

    def apply(self, variables: Params, obs: Obs) -> tuple[jax.Array, Tree]:
        return jax.vmap(self.features)(obs), {}


class _Linen(NamedTuple):
    module: nn.Module
    space: Space

    def init(self, key: Key, obs: Obs) -> Params:
        variables = dict(self._in_mode(False, self.module.init, key, obs))
        params = variables.pop("params", {})
        if type(self.module).__module__.startswith("pgjax."):
            return _with_statistics(params, variables, bool(getattr(self.module, "dropout", 0)))

        def runs_without_key(training: bool) -> bool:
            def run(variables: Params) -> Tree:
                mutable = list(variables.keys() - {"params"}) if training else False
                return self._in_mode(training, self.module.apply, variables, obs, mutable=mutable)

            try:
                jax.eval_shape(run, variables | {"params": params})
            except _NEEDS_TRAINING:
                return False
            return True

        if not runs_without_key(training=False):
            raise InputError(
                "network draws random numbers or changes its variables even when it acts; give its "
                "__call__ an argument train, and do that only if it is true"
            )
        return _with_statistics(params, variables, not runs_without_key(training=True))

    def apply(self, variables: Params, obs: Obs) -> tuple[jax.Array, Tree]:
        statistics = jax.lax.stop_gradient(variables.get(STATISTICS, {}))
        own = {"params": variables["torso"], **statistics}
        if KEY not in variables:
            return self._in_mode(False, self.module.apply, own, obs), statistics
        # Every stream of random numbers falls back on this one.
        how = {"rngs": {"params": variables[KEY]}, "mutable": list(statistics)}
        return self._in_mode(True, self.module.apply, own, obs, **how)

    def _in_mode(
        self, training: bool, method: Callable[..., Tree], first: Tree, obs: Obs, **how: Tree
    ) -> Tree:
        arguments = inspect.signature(self.module.__call__).parameters
        flags = {
            name: training == value for name, value in _MODE_FLAGS.items() if name in arguments
        }

        def tell(call: Callable[..., Tree], given: Tree, named: Tree, context: Tree) -> Tree:
            """Give the mode to a layer that has been left without one, as in `nn.Sequential`."""
            if context.method_name == "__call__" and len(given) == 1:
                for kind, name in (
                    (nn.Dropout, "deterministic"),
                    (nn.BatchNorm, "use_running_average"),
                ):
                    if isinstance(context.module, kind) and getattr(context.module, name) is None:
                        named = {name: not training} | named
            return call(*given, **named)

        with nn.intercept_methods(tell):
            return method(first, self.space.encode(obs), **flags, **how)


class _NNX(NamedTuple):
    build: Callable[..., Any]
    space: Space

    def _built(self, key: Key) -> Any:
        from flax import nnx  # slow to import

        wanted = {"space": self.space} if _takes(self.build, "space") else {}
        module = self.build(rngs=nnx.Rngs(key), **wanted)
        if not isinstance(module, nnx.Module):
            raise InputError(f"network(rngs=...) must give an nnx.Module, not {module!r}")
        return module

    def init(self, key: Key, obs: Obs) -> Params:
        _, params, streams, others = _split(self._built(key))
        return _with_statistics(_arrays(params), _arrays(others), bool(jax.tree.leaves(streams)))

    def apply(self, variables: Params, obs: Obs) -> tuple[jax.Array, Tree]:
        from flax import nnx

        # Building it anew gives its random streams this key. The weights that it draws go unused.
        module = self._built(variables.get(KEY, jax.random.key(0)))
        (module.train if KEY in variables else module.eval)()
        graph, params, streams, others = _split(module)
        statistics = jax.lax.stop_gradient(variables.get(STATISTICS, {}))
        module = nnx.merge(
            graph, _filled(params, variables["torso"]), streams, _filled(others, statistics)
        )
        arguments = inspect.signature(module.__call__).parameters
        flags = {k: (KEY in variables) == x for k, x in _MODE_FLAGS.items() if k in arguments}
        features = module(self.space.encode(obs), **flags)
        return features, _arrays(_split(module)[3])


def _split(module: Tree) -> list[Tree]:
    """An NNX module's graph, parameters, random streams and other variables."""
    from flax import nnx

    return list(nnx.split(module, nnx.Param, nnx.RngState, ...))


def _names(state: Tree) -> list[str]:
    paths = (path for path, _ in jax.tree.leaves_with_path(state))
    names = (jax.tree_util.keystr(path, simple=True, separator=".") for path in paths)
    return [name.removesuffix(".value") for name in names]


def _arrays(state: Tree) -> dict[str, jax.Array]:
    """An NNX state as a plain dict, with names such as `layers.0.kernel`."""
    return dict(zip(_names(state), jax.tree.leaves(state), strict=True))


def _filled(state: Tree, arrays: dict[str, jax.Array]) -> Tree:
    return jax.tree.unflatten(jax.tree.structure(state), [arrays[name] for name in _names(state)])

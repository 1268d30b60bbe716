"""`DynamicsModel`: an ensemble that predicts a step, alone or as a rough simulator's correction."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from pgjax.core.checks import OptionalFunction, Size
from pgjax.core.config import Config
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.schedules import Rate
from pgjax.core.spaces import Box, Dict, MultiDiscrete, tree_of, zeros
from pgjax.core.spec import MASK, Spec
from pgjax.core.state import Metrics, mean_or_nan
from pgjax.core.transition import Transition
from pgjax.core.trees import Obs, Params, Scalar, Tree, where_rows
from pgjax.envs.rough import FLAG, RoughSimulator, scalars, simulated
from pgjax.networks.modules import in_training
from pgjax.networks.network import Network, Torso
from pgjax.networks.predictions import Amount, Choices, prediction_for
from pgjax.networks.recurrent import Cell
from pgjax.networks.torsos import CNN, MLP
from pgjax.ops.normalize import Moments
from pgjax.ops.optimizers import Optimizer, OptimizerChoice

Named = dict[str, jax.Array]
"""The arrays `[B, ...]` of some steps, under names such as `action` and `next_obs/stock`."""
Statistics = dict[str, Moments]
"""For each of those names, the moments of its departures from the guess."""

_NEXT_MASK = f"next_obs/{MASK}"


class Imagined(NamedTuple):
    """What a model draws for `[B]` observations and actions."""

    next_obs: Obs
    reward: jax.Array
    terminated: jax.Array
    disagreement: jax.Array
    """The members' standard deviation about the successor, in those of the data's targets."""


class DynamicsModel(Config):
    """A probabilistic ensemble (Chua et al. 2018). Each member has two networks, for

        p(terminated, s′ | s, a)   and   p(r, mask′ | s, a, terminated, s′),

    so that a drawn reward and mask belong to the drawn successor. Numbers are Gaussians over their
    standardised difference from a guess, and indices and flags are categorical. The guess is the
    `simulator`'s step, or else that nothing changes. One network's elements are independent.

    What follows a termination is not read, unless `reward` or `termination` is given, as they
    take it. A termination then follows from s′.
    """

    network: Torso = MLP(activation="silu")
    """Each network's torso. It takes one vector or, if it is a `CNN`, a dict with the images."""
    members: Size = 5
    """The ensemble's size. Members differ in their first weights and their minibatches."""
    simulator: OptionalFunction = None
    """A `RoughSimulator`, or `f(obs, action)` giving `next_obs` or `(next_obs, reward)`."""
    reward: OptionalFunction = None
    """`f(obs, action, next_obs)`, if the reward is known."""
    termination: OptionalFunction = None
    """`f(obs, action, next_obs)`, if it is known when the task ends."""
    learning_rate: Rate = 3e-3
    """The optimiser's step size."""
    optimizer: OptimizerChoice = "adamw"
    """A name such as adam or rmsprop; a function of the rate; or an optax optimiser."""
    batch_size: Size = 64
    """Transitions for each member in each gradient step."""

    def validate(self) -> None:
        if isinstance(self.network, Cell):
            raise InputError(
                f"a model predicts from one observation, so its network cannot be a "
                f"{type(self.network).__name__}"
            )

    def check(self, spec: Spec) -> None:
        """Raise `InputError` unless the model, and the functions in it, suit these spaces."""
        if getattr(spec.observation, "stacked", False):
            raise InputError("a model cannot predict stacked frames, which must shift as one")
        if isinstance(self.simulator, RoughSimulator):
            rough = self.simulator.env.spec
            if (mine := f"{rough.observation} and {rough.action}") != (
                real := f"{spec.observation} and {spec.action}"
            ):
                raise InputError(f"the simulator has {mine}, but the environment has {real}")
        _one_step.eval_shape(self, spec)

    def init(self, spec: Spec, key: Key) -> tuple[Params, Statistics]:
        """Fresh parameters, stacked along a first axis for the members, and empty statistics."""
        networks = self._networks(spec)

        def member(key: Key) -> Params:
            keys = jax.random.split(key, len(networks))
            return {k: x.init(keys[i], True) for i, (k, x) in enumerate(networks.items())}

        sizes = {name: math.prod(x.space.shape) for name, x in self._parts(spec).items()}
        statistics = {name: Moments.empty((size,)) for name, size in sizes.items()}
        return jax.vmap(member)(jax.random.split(key, self.members)), statistics

    def observe(self, spec: Spec, statistics: Statistics, steps: Transition) -> Statistics:
        """The statistics after `steps [B]`."""
        values, guesses, counted = self._examples(spec, steps)
        return {
            name: statistics[name].update(
                part.departure(values[name], guesses[name]), counted[name]
            )
            for name, part in self._parts(spec).items()
        }

    def losses(
        self, spec: Spec, params: Params, statistics: Statistics, steps: Transition
    ) -> tuple[jax.Array, jax.Array]:
        """For one member's `params`: the loss to descend and −log p, as means over `steps [B]`."""
        (values, guesses, counted), parts = self._examples(spec, steps), self._parts(spec)
        total = jnp.zeros(2, np.float32)
        for stage in params:
            for name, found in self._predict(spec, stage, params, statistics, values, guesses):
                each = parts[name].losses(found, values[name], guesses[name], statistics[name])
                total += jnp.where(counted[name], jnp.stack(each), 0).sum(-1)
        loss, surprise = total / jnp.maximum(steps.count, 1)
        return loss, surprise

    def build_optimizer(self, rate: Tree = 0.0) -> Optimizer:
        """The optimiser at this step size."""
        return Optimizer(self.optimizer, rate)

    def gradient_step(
        self,
        spec: Spec,
        params: Params,
        opt_state: optax.OptState,
        statistics: Statistics,
        draw: Callable[[Key, int], Transition],
        key: Key,
        rate: Scalar,
    ) -> tuple[Params, optax.OptState, jax.Array]:
        """Every member takes a step on its own share of `draw(key, count)`. Also gives −log p."""
        keys = jax.random.split(key, 1 + self.members)
        shares = jax.tree.map(
            lambda x: x.reshape(self.members, self.batch_size, *x.shape[1:]),
            draw(keys[0], self.members * self.batch_size),
        )

        def losses(params: Params, steps: Transition, key: Key) -> tuple[jax.Array, jax.Array]:
            return self.losses(spec, in_training(params, key), statistics, steps)

        def loss(params: Params) -> tuple[jax.Array, jax.Array]:
            each, surprise = jax.vmap(losses)(params, shares, keys[1:])
            return each.sum(), surprise.mean()

        def observed(params: Params, steps: Transition, key: Key) -> Params:
            values, guesses, _ = self._examples(spec, steps)
            return {
                stage: network.update_statistics(
                    params[stage], self._inputs(spec, stage, statistics, values, guesses), key
                )
                for stage, network in self._networks(spec).items()
            }

        grads, surprise = jax.grad(loss, has_aux=True)(params)
        params, opt_state = self.build_optimizer(rate).step(
            params, opt_state, grads, lambda params: loss(params)[0]
        )
        return jax.vmap(observed)(params, shares, keys[1:]), opt_state, surprise

    def errors(
        self, spec: Spec, params: Params, statistics: Statistics, steps: Transition
    ) -> Metrics:
        """How far the members' mean is from `steps [B]`, or a known function is from them.

        That is the root mean square for numbers, and the share of wrong ones for indices and flags.
        """
        (values, guesses, counted), parts = self._examples(spec, steps), self._parts(spec)
        errors = {}
        for stage in params:
            for name, found in self._predict_all(spec, stage, params, statistics, values, guesses):
                part, rows = parts[name], counted[name]
                each = part.squared_error(
                    part.expected(found).mean(0), values[name], guesses[name], statistics[name]
                )
                mean = mean_or_nan(jnp.where(rows, each, 0).sum(), rows.sum())
                errors[name] = jnp.sqrt(mean) if isinstance(part, Amount) else mean
        known = self._known(spec, steps.obs, spec.action.clip(steps.action), steps.next_obs)
        for name, given in known.items():
            each = (given.astype(jnp.float32) - getattr(steps, name)) ** 2
            mean = each.mean(where=steps.valid)
            errors[name] = jnp.sqrt(mean) if name == "reward" else mean
        return jax.lax.stop_gradient(errors)

    def sample(
        self,
        spec: Spec,
        params: Params,
        statistics: Statistics,
        key: Key,
        obs: Obs,
        action: jax.Array,
    ) -> Imagined:
        """A step from each of `[B]` observations, by a member that is drawn for each."""
        action, parts = spec.action.clip(action), self._parts(spec)
        values, guesses = self._before(spec, obs, action)
        keys = jax.random.split(key, 1 + len(parts))
        member = jax.random.randint(keys[0], (len(action),), 0, self.members)
        variances = []
        for stage in self._stages(spec):
            for name, found in self._predict_all(spec, stage, params, statistics, values, guesses):
                part, own_key = parts[name], keys[1 + list(parts).index(name)]
                if stage == "successor":
                    variances.append(part.expected(found).var(0).sum(-1))
                found = jax.tree.map(lambda x: x[member, jnp.arange(len(member))], found)
                values[name] = part.sample(found, own_key, guesses[name], statistics[name])
                if name == _NEXT_MASK:
                    values[name] = _with_an_action(spec, values[name], found.probs[..., 1])
        next_obs = unflatten_dict(values, sep="/")["next_obs"]
        values |= self._known(spec, obs, action, next_obs)
        size = sum(math.prod(parts[name].space.shape) for name in self._stages(spec)["successor"])
        disagreement = jnp.sqrt(jax.lax.stop_gradient(jnp.stack(variances).sum(0) / size))
        return Imagined(next_obs, values["reward"], values["terminated"], disagreement)

    def _known(self, spec: Spec, *steps: Tree) -> dict[str, jax.Array]:
        """What the user's functions give for observations, actions and successors `[B]`."""
        parts, fields = self._parts(spec), {"reward": "reward", "terminated": "termination"}
        return {
            name: scalars(f"the model's {field}", jax.vmap(known)(*steps), parts[name].space)
            for name, field in fields.items()
            if (known := getattr(self, field))
        }

    @property
    def _reads_endings(self) -> bool:
        return self.reward is not None or self.termination is not None

    def _parts(self, spec: Spec) -> dict[str, Amount | Choices]:
        """Every array that a network takes or gives."""
        seen = tree_of(spec.observation)
        if spec.has_mask:  # it holds flags, whatever its dtype
            seen |= {MASK: Box(spec.mask_shape, binary=True, dtype=seen[MASK].dtype)}
        spaces = {"obs": seen, "action": spec.action, "next_obs": seen}
        spaces |= {"reward": Box(()), "terminated": FLAG}
        spaces |= {"rough": seen} if self.simulator else {}
        return {name: prediction_for(x) for name, x in flatten_dict(spaces, sep="/").items()}

    def _stages(self, spec: Spec) -> dict[str, list[str]]:
        """What each of a member's networks predicts, in the order of drawing."""
        first = [x for x in self._parts(spec) if x.startswith("next_obs") and x != _NEXT_MASK]
        second = ["reward"] * (self.reward is None) + [_NEXT_MASK] * spec.has_mask
        if self.termination is None:
            (second if self._reads_endings else first).append("terminated")
        return {"successor": first} | ({"outcome": second} if second else {})

    def _given(self, spec: Spec, stage: str) -> dict[str, tuple[int, ...]]:
        """The inputs of one of the networks, with their shapes."""
        later = self._stages(spec)["successor"] if stage == "outcome" else []
        return {
            name: part.space.shape
            if isinstance(part.space, Box) and name != "action" and not name.endswith(MASK)
            else (part.space.width,)
            for name, part in self._parts(spec).items()
            if name.partition("/")[0] in ("obs", "action", "rough") or name in later
        }

    def _networks(self, spec: Spec) -> dict[str, Network]:
        parts, networks = self._parts(spec), {}
        for stage, names in self._stages(spec).items():
            shapes = self._given(spec, stage).values()
            space = (
                Dict({str(i): Box(shape) for i, shape in enumerate(shapes)})
                if isinstance(self.network, CNN)
                else Box((sum(map(math.prod, shapes)),))
            )
            networks[stage] = Network(self.network, space, sum(parts[x].outputs for x in names))
        return networks

    def _inputs(
        self, spec: Spec, stage: str, statistics: Statistics, values: Named, guesses: Named
    ) -> Obs:
        parts, shapes, inputs = self._parts(spec), self._given(spec, stage), []
        for name in shapes:
            x = parts[name].features(values[name], guesses[name], statistics[name])
            is_masked = name.startswith("next_obs") and not self._reads_endings
            inputs.append(where_rows(~values["terminated"], x) if is_masked else x)
        if not isinstance(self.network, CNN):
            return jnp.concatenate(inputs, -1)
        return {str(i): inputs[i].reshape(-1, *shape) for i, shape in enumerate(shapes.values())}

    def _predict(
        self,
        spec: Spec,
        stage: str,
        params: Params,
        statistics: Statistics,
        values: Named,
        guesses: Named,
    ) -> list[tuple[str, Tree]]:
        """One member's distribution for each array of a stage."""
        parts, names = self._parts(spec), self._stages(spec)[stage]
        inputs = self._inputs(spec, stage, statistics, values, guesses)
        outputs = self._networks(spec)[stage](params[stage], inputs)
        pieces = jnp.split(outputs, np.cumsum([parts[x].outputs for x in names])[:-1], -1)
        return [
            (name, parts[name].distribution(piece, guesses[name], statistics[name]))
            for name, piece in zip(names, pieces, strict=True)
        ]

    def _predict_all(
        self, spec: Spec, stage: str, params: Params, *known: Tree
    ) -> list[tuple[str, Tree]]:
        """As `_predict`, with a first axis for the members."""
        found = jax.vmap(lambda own: dict(self._predict(spec, stage, own, *known)))(params)
        return list(found.items())

    def _before(self, spec: Spec, obs: Obs, action: jax.Array) -> tuple[Named, Named]:
        """The values that are known before a step, and a guess at every array."""
        values, count = {"obs": obs, "action": action}, len(action)
        guesses = jax.tree.map(jnp.zeros_like, values)
        guesses |= {"next_obs": obs, "reward": zeros(Box(()), count)}
        guesses |= {"terminated": zeros(FLAG, count)}
        if self.simulator is not None:
            guesses |= simulated(self.simulator, spec, obs, action) | {"rough": obs}
            values["rough"] = guesses["next_obs"]
        return flatten_dict(values, sep="/"), flatten_dict(guesses, sep="/")

    def _examples(self, spec: Spec, steps: Transition) -> tuple[Named, Named, Named]:
        """The values, the guesses, and the rows that count. A truncation is a step like any."""
        valid = steps.with_valid().valid
        goes_on = valid & ~steps.terminated
        is_read = valid if self._reads_endings else goes_on
        obs, action, reward = where_rows(valid, (steps.obs, steps.action, steps.reward))
        values, guesses = self._before(spec, obs, spec.action.clip(action))
        after = {"reward": reward, "terminated": steps.terminated & valid}
        values |= flatten_dict(after | {"next_obs": where_rows(is_read, steps.next_obs)}, sep="/")
        counted = {name: is_read if name.startswith("next_obs") else valid for name in values}
        return values, guesses, counted | {_NEXT_MASK: goes_on}


@functools.partial(jax.jit, static_argnames="spec")
def _one_step(model: DynamicsModel, spec: Spec) -> Imagined:
    """Tracing this calls every function of the user's, and checks what it gives."""
    init_key, key = jax.random.split(jax.random.key(0))
    obs, action = zeros(spec.observation, 1), zeros(spec.action, 1)
    return model.sample(spec, *model.init(spec, init_key), key, obs, action)


def _with_an_action(spec: Spec, mask: jax.Array, chances: jax.Array) -> jax.Array:
    """The masks `[B, ...]`, with the likeliest option allowed for a choice that has none."""
    arrays = mask.reshape(chances.shape) != 0, chances
    action = spec.action
    is_split = isinstance(action, MultiDiscrete) and spec.masks_each_choice
    groups = (action.split(x) if is_split else [x] for x in arrays)  # type: ignore[union-attr]
    mended = [
        flags | (~flags.any(-1, keepdims=True) & (odds == odds.max(-1, keepdims=True)))
        for flags, odds in zip(*groups, strict=True)
    ]
    return jnp.concatenate(mended, -1).reshape(mask.shape).astype(mask.dtype)

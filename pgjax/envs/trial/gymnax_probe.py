"""The probe for gymnax's interface."""

import contextlib
from typing import Any, Self

import jax
import numpy as np
from gymnax.environments.environment import EnvParams

from pgjax.core.env import Env, Step
from pgjax.core.errors import InputError
from pgjax.core.keys import THREEFRY, Key
from pgjax.core.spaces import Leaf
from pgjax.core.trees import Tree
from pgjax.envs import gymnax_objects as objects
from pgjax.envs import gymnax_params, gymnax_spaces
from pgjax.envs.gymnax_params import LIMIT
from pgjax.envs.trial.interface import require_alike
from pgjax.envs.trial.probe import Probe


class GymnaxProbe(Probe):
    """Sees observations and flags before the adapter converts them."""

    must_end = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.may_end_at_limit = env.time_limit_terminates or env.legacy is not None
        owners = [x for x in type(env.params).__mro__ if LIMIT in vars(x)]
        self.has_unchosen_limit = owners == [EnvParams] and env.declared.max_steps == 1

    @property
    def parts(self) -> dict[str, Leaf]:
        return {gymnax_spaces.label(path): space for path, space in self.env.declared.parts}

    @property
    def limit_mend(self) -> str:
        return f"raise state.time by 1 at every step, and truncate when it reaches params.{LIMIT}"

    def culprit(self, method: str) -> str:
        return objects.culprit(self.env.env, method)

    def fresh(self) -> Self:
        return type(self)(self.env.rebuilt(env=objects.copied(self.env.env)))

    def reset(self, key: Key) -> tuple[list[jax.Array], Tree]:
        return self.env.raw_reset(key)

    def step(self, key: Key, state: Tree, action: jax.Array) -> Step:
        return self.env.raw_step(key, state, action)

    def with_limit(self, limit: int) -> Env | None:
        methods = [
            getattr(type(layer), name, None)
            for layer in objects.layers(self.env.env)
            for name in ("step", "is_truncated")
        ]
        params = self.env.params
        if self.env.legacy and self.env.legacy.overtime:
            return None
        # Only gymnax's own clock is sure to read the parameter.
        if not all(
            map(objects.is_ours, filter(None, methods))
        ) or LIMIT not in gymnax_params.fields(params):
            return None
        lowered = gymnax_params.replaced(params, {LIMIT: 0 * getattr(params, LIMIT) + limit})
        is_leaf = len({jax.tree.structure(lowered), jax.tree.structure(params)}) == 1
        return self.env.rebuilt(params=lowered) if is_leaf else None

    def diagnose(self, key: np.ndarray, action: np.ndarray) -> None:
        """gymnax's `step` chooses between what `reset_env` and `step_env` give, or fails in JAX."""
        inner = objects.copied(objects.layers(self.env.env)[-1])
        owner, outcomes = type(inner).__name__, []

        def both(key: Key, action: Tree, params: Tree) -> None:
            key = jax.random.wrap_key_data(key, impl=THREEFRY)
            outcomes.append(jax.eval_shape(inner.reset_env, key, params))
            if isinstance(outcomes[0], tuple) and len(outcomes[0]) == 2:
                outcomes.append(jax.eval_shape(inner.step_env, key, outcomes[0][1], action, params))

        with contextlib.suppress(Exception):
            jax.eval_shape(both, key, self.env.legal(action), self.env.params)
        forms = {"reset_env": "obs, state", "step_env": "obs, state, reward, terminated, info"}
        for outcome, (method, form) in zip(outcomes, forms.items(), strict=False):
            if not isinstance(outcome, tuple | list) or len(outcome) != form.count(",") + 1:
                raise InputError(f"{owner}.{method} must return ({form}), as in gymnax 1.x")
        if len(outcomes) == 2:
            first, later = ({"obs": x[0], "state": x[1]} for x in outcomes)
            require_alike(first, later, f"{owner}.reset_env", f"{owner}.step_env")
            if any(flag.shape for flag in jax.tree.leaves(outcomes[1][3])):
                raise InputError(f"{owner}.step_env must return terminated as one bool")
            if not isinstance(outcomes[1][4], dict):
                raise InputError(f"{owner}.step_env must return info as a dict, such as {{}}")

"""`FiniteMDP`: an environment given by tables, which `pgjax.exact` can solve."""

import numbers
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core import checks
from pgjax.core.checks import Size
from pgjax.core.config import Config, Leaves
from pgjax.core.env import Env, Step, is_traced
from pgjax.core.errors import InputError, lookup
from pgjax.core.keys import Key
from pgjax.core.spaces import Box, Discrete
from pgjax.core.spec import Spec
from pgjax.envs import registry, tables, toy_text
from pgjax.envs.layout import Layout
from pgjax.ops.rows import row


class Position(NamedTuple):
    """A finite MDP's state, and the steps taken in the episode."""

    index: jax.Array  # type: ignore[assignment]
    time: jax.Array


class FiniteMDP(Env):
    """A Markov decision process with S states and A actions.

    Args:
        transitions: P[S, A, S].
        rewards: R[S, A], or R[S, A, S] if they depend on the successor.
        start: the first state's distribution `[S]`; by default uniform over non-terminal states.
        terminal: a mask `[S]`. Entering such a state ends the episode; its own rows are ignored.
        features: `[S, ...]`. The observation is the state's row of it, or else the state's index.
        max_steps: episodes are truncated at this length.
        successors: `[S, A, K]`, for problems too large for a dense P. The last axis of
            `transitions` and `rewards` then runs over these K successors.
        reward_noise: the standard deviation of Gaussian noise on every reward.
        name, layout, options: what results call it, where its states lie on a grid, and the
            options of the named problem that it is.

    Only the possible branches are stored, as `successors`, `probabilities` and `payoffs`, each
    `[S, A, K]`. They are NumPy arrays in float64, which JAX rounds when it traces them.
    """

    successors: Leaves
    probabilities: Leaves
    payoffs: Leaves
    thresholds: Leaves
    terminal: Leaves
    start: Leaves
    start_slots: Leaves
    features: Leaves
    reward_noise: Annotated[Any, checks.optional(checks.non_negative)]
    max_steps: Size
    label: str
    layout: Layout | None
    # Numbers are leaves, so that two instances of one problem share a compiled program.
    numeric_options: Leaves
    other_options: Any

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        start: Any = None,
        terminal: Any = None,
        features: Any = None,
        max_steps: int = 1000,
        *,
        successors: Any = None,
        reward_noise: float | None = None,
        name: str = "FiniteMDP",
        layout: Layout | None = None,
        options: Any = (),
    ) -> None:
        stored = tables.branches(transitions, rewards, successors, terminal)
        alive = ~stored["terminal"]
        if not is_traced(alive) and not alive.any():
            raise InputError("every state is terminal, so there is nothing to decide")
        start = alive / alive.sum() if start is None else start
        start = tables.distributions("start", tables.numbers("start", start, alive.shape))
        if features is not None:
            features = tables.numbers("features", features)
            if features.shape[:1] != alive.shape or not features.size:
                raise InputError(
                    f"features has shape {features.shape}, but needs a row for each of the "
                    f"{len(alive)} states"
                )
            features = features[:, None] if features.ndim == 1 else features
        options = dict(options)
        numeric = {name: value for name, value in options.items() if _is_numeric(value)}
        Config.__init__(
            self,
            **stored,
            start=start,
            start_slots=tables.alias_table(start),
            features=features,
            reward_noise=reward_noise,
            max_steps=max_steps,
            label=name,
            layout=layout,
            numeric_options=numeric,
            other_options=[[k, _plain(v)] for k, v in sorted(options.items()) if k not in numeric],
        )

    @classmethod
    def from_gymnasium(cls, env: object) -> Self:
        """The MDP in a Gymnasium toy-text table, with its state numbers and its time limit."""
        return cls(**toy_text.arguments(env))

    @property
    def name(self) -> str:
        return self.label

    @property
    def num_states(self) -> int:
        return self.successors.shape[0]

    @property
    def num_actions(self) -> int:
        return self.successors.shape[1]

    @property
    def spec(self) -> Spec:
        seen = Discrete(self.num_states) if self.features is None else Box(self.features.shape[1:])
        return Spec(seen, Discrete(self.num_actions), self.max_steps)

    @property
    def transitions(self) -> Any:
        """The dense P[S, A, S], differentiable if traced. A terminal state leads to itself."""
        shape = self.num_states, self.num_actions, self.num_states
        tables.require_table("the dense transition table", *shape)
        index = (*np.indices(self.successors.shape, sparse=True)[:2], self.successors)
        if is_traced((self.successors, self.probabilities)):
            return jnp.zeros(shape, self.probabilities.dtype).at[index].add(self.probabilities)
        dense = np.zeros(shape)
        np.add.at(dense, index, self.probabilities)
        return dense

    @property
    def rewards(self) -> Any:
        """The expected rewards R[S, A], which are zero in terminal states."""
        return (self.probabilities * self.payoffs).sum(-1)

    @property
    def observations(self) -> Any:
        """Every state's observation, `[S, ...]`: `algo.policy(state, mdp.observations).probs`."""
        return (
            np.arange(self.num_states, dtype=np.int32) if self.features is None else self.features
        )

    def observe(self, index: jax.Array) -> jax.Array:
        """The observation in a state."""
        return index if self.features is None else row(self.features, index).astype(np.float32)

    def state_at(self, index: jax.Array) -> Position:
        """The state of this number, at the start of an episode."""
        return Position(index, jnp.zeros_like(index))

    def reset(self, key: Key) -> tuple[jax.Array, Position]:
        first = self._first_state(jax.random.bits(key, (2,), np.uint32))
        return self.observe(first), self.state_at(first)

    def step(self, key: Key, state: Position, action: jax.Array) -> Step:
        # One draw serves the branch, the reward's noise and the next episode's start.
        words = jax.random.bits(key, (4,), np.uint32)
        action = Discrete(self.num_actions).clip(jnp.reshape(action, ()))
        width, branch = self.successors.shape[2], jnp.int32(0)
        if width > 1:
            passed = _unit(words[2]) >= row(self.thresholds, state.index, action)
            branch = jnp.minimum(passed.sum(dtype=np.int32), width - 1)
        successor = row(self.successors, state.index, action, branch)
        reward = row(self.payoffs, state.index, action, branch).astype(np.float32)
        if self.reward_noise is not None:
            noise = 2**0.5 * jax.lax.erf_inv(2 * _unit(words[3]) - 1)
            reward += jnp.asarray(self.reward_noise, np.float32) * noise
        terminated = row(self.terminal, successor)
        truncated = (state.time + 1 >= self.max_steps) & ~terminated
        done = terminated | truncated
        index = jnp.where(done, self._first_state(words), successor)
        state = Position(index, jnp.where(done, 0, state.time + 1))
        return Step(
            self.observe(index), state, reward, self.observe(successor), terminated, truncated
        )

    def _first_state(self, words: jax.Array) -> jax.Array:
        states, shares = self.start_slots
        if len(shares) == 1:
            return jnp.asarray(states)[0, 0]
        slot = (words[0] % np.uint32(len(shares))).astype(np.int32)
        return row(states, slot, _unit(words[1]) >= row(shares, slot))

    def as_call(self) -> tuple[str, dict[str, Any]]:
        """The call that builds this MDP."""
        kept = (
            "successors",
            "start",
            "terminal",
            "features",
            "max_steps",
            "reward_noise",
            "layout",
        )
        return "FiniteMDP", {
            "transitions": self.probabilities,
            "rewards": self.payoffs,
            **{name: getattr(self, name) for name in kept},
            "name": self.label,
            "options": tuple(sorted(self._options().items())),
        }

    def _options(self) -> dict[str, Any]:
        return self.numeric_options | dict(self.other_options)

    def named(self, name: str, options: Mapping[str, Any]) -> Self:
        """This MDP, marked as the named problem with these options."""
        return self.replace(name=name, options=options)

    def is_version_of(self, problem: "FiniteMDP") -> bool:
        """Whether this is the named problem, perhaps changed, and not a namesake of it."""
        same_frame = self.layout == problem.layout and (
            (self.spec.observation, self.spec.action, self.num_states)
            == (problem.spec.observation, problem.spec.action, problem.num_states)
        )
        return self.name == problem.name and (bool(self._options()) or same_frame)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some of the constructor's arguments changed."""
        arguments = self.as_call()[1]
        changes = {lookup("FiniteMDP argument", k, arguments): v for k, v in changes.items()}
        if set(changes) - {"max_steps"}:
            arguments["options"] = ()  # building from them again would undo these changes
        is_dense = "transitions" in changes or np.ndim(changes.get("rewards", 0)) == 3
        if is_dense and "successors" not in changes:
            arguments |= {"transitions": self.transitions, "successors": None}
            arguments["rewards"] = self.rewards
        return type(self)(**arguments | changes)

    def parameters(self) -> dict[str, Any]:
        return (self._options() or {"reward_noise": self.reward_noise}) | {
            "max_steps": self.max_steps
        }

    def with_params(self, **changes: Any) -> "FiniteMDP":
        options = self._options()
        if not options or set(changes) <= {"max_steps"} - set(options):
            return self.replace(**changes)
        changes = {
            lookup(f"{self.name} option", k, self.parameters()): v for k, v in changes.items()
        }
        fresh: Any = registry.build(self.label, **options | changes)
        if "max_steps" in changes or fresh.max_steps == self.max_steps:
            return fresh
        # The limit may follow from the options. It is kept only if the user had set it.
        was_set = registry.build(self.label, **options).spec.max_steps != self.max_steps
        return fresh.replace(max_steps=self.max_steps) if was_set else fresh


def _unit(word: jax.Array) -> jax.Array:
    """A uniform number strictly between 0 and 1."""
    return ((word >> 9).astype(np.float32) + 0.5) * 2.0**-23


def _is_numeric(value: object) -> bool:
    return isinstance(value, numbers.Real | np.ndarray | jax.Array) and not isinstance(value, bool)


def _plain(value: object) -> object:
    return [list(item) for item in value.items()] if isinstance(value, Mapping) else value

"""The games of Pgx (Koyamada et al. 2023)."""

import functools
import io
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from pgjax.core.env import Env
from pgjax.core.errors import lookup
from pgjax.core.extras import imported
from pgjax.core.keys import Key
from pgjax.core.spaces import Box, Dict, Discrete
from pgjax.core.spec import MASK, Spec
from pgjax.core.trees import Obs, Tree
from pgjax.envs.games.rules import Game, Move
from pgjax.envs.games.versus import Versus
from pgjax.envs.suites.base import Outcome, Suite, SuiteState

# The most moves that Pgx's rules allow. Backgammon and 2048 have no bound, and get a distant one.
MOVES = {
    "animal_shogi": 256,
    "backgammon": 4096,
    "chess": 512,
    "connect_four": 42,
    "gardner_chess": 256,
    "go_9x9": 162,
    "go_19x19": 722,
    "hex": 122,
    "kuhn_poker": 3,
    "leduc_holdem": 8,
    "othello": 122,
    "shogi": 512,
    "tic_tac_toe": 9,
}
_ALONE = {"2048": 20_000}
_CARDS = "kuhn_poker", "leduc_holdem"
_DEALT = (*_CARDS, "backgammon")
_PICTURE_WIDTH = 400


class PgxGame(Game):
    """One of Pgx's games for two. Its observation's entry `board` is Pgx's observation."""

    task: str
    """Pgx's id."""

    @property
    def perfect_information(self) -> bool:  # type: ignore[override]
        return self.task not in _CARDS

    @property
    def name(self) -> str:
        return f"pgx:{self.task}"

    @property
    def spec(self) -> Spec:
        return _spec(self.task, MOVES[self.task])

    def begin(self, key: Key) -> Tree:
        # Elsewhere the key only decides which number Pgx gives the first player.
        with jax.enable_x64(False):
            return _load(self.task).init(key if self.task in _DEALT else jax.random.key(0))

    def observe(self, position: Tree) -> Obs:
        return _observation(position)

    def move(self, key: Key, position: Tree, action: jax.Array) -> Move:
        later, mover = _stepped(self.task, key, position, action), position.current_player
        return Move(later, later.rewards[mover], later.terminated, later.current_player == mover)

    def picture(self, position: Tree) -> np.ndarray:
        return _picture(position)

    def parameters(self) -> dict[str, Any]:
        return {}


class PgxPuzzle(Suite):
    """One of Pgx's games for one."""

    package: ClassVar[str] = "pgx"

    @property
    def spec(self) -> Spec:
        return _spec(self.task, self.parameters()["max_steps"])

    def defaults_of_task(self) -> dict[str, Any]:
        return {"max_steps": _ALONE[self.task]}

    def begin(self, key: Key) -> tuple[Obs, Tree]:
        state = _load(self.task).init(key)
        return _observation(state), state

    def advance(self, key: Key, state: SuiteState, action: jax.Array) -> Outcome:
        later = _stepped(self.task, key, state.inner, action)
        ends = later.terminated, later.truncated
        return Outcome(_observation(later), later, later.rewards[0], *ends, {})

    def scene(self, state: SuiteState) -> Tree:
        return state.inner

    def pictures(self, scenes: list[Tree], actions: np.ndarray) -> list[np.ndarray]:
        return list(map(_picture, scenes))


def adapt(name: str, /, **changes: object) -> Env:
    """The environment of an id such as `pgx:tic_tac_toe`."""
    task = lookup("Pgx game", name.partition(":")[2], [*MOVES, *_ALONE])
    return (PgxPuzzle(task) if task in _ALONE else Versus(PgxGame(task))).with_params(**changes)


@functools.cache
def _load(task: str) -> Any:
    with jax.ensure_compile_time_eval(), jax.enable_x64(False):
        return imported("pgx", "games", f"pgx:{task}").make(task)


@functools.lru_cache(maxsize=64)
def _spec(task: str, max_steps: int) -> Spec:
    with jax.enable_x64(False):
        first = _observation(jax.eval_shape(_load(task).init, jax.random.key(0)))
    seen = Dict({name: Box(x.shape, dtype=x.dtype) for name, x in first.items()})
    return Spec(seen, Discrete(first[MASK].size), max_steps)


def _observation(state: Tree) -> Obs:
    return {"board": state.observation, MASK: state.legal_action_mask}


def _stepped(task: str, key: Key, state: Tree, action: jax.Array) -> Tree:
    with jax.enable_x64(False):
        later = _load(task).step(state, action, key)
    return jax.tree.map(lambda new, old: new.astype(old.dtype), later, state)


def _picture(state: Tree) -> np.ndarray:
    drawing = jax.tree.map(jnp.asarray, state).to_svg()
    png = imported("resvg_py", "games", "drawing a game").svg_to_bytes(
        drawing, width=_PICTURE_WIDTH, background="white"
    )
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))

"""Opponents: whoever makes the other player's moves."""

import os
from typing import Annotated, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.core import checks, constructors
from pgjax.core.checks import Function, NonNegative, Size
from pgjax.core.config import Config, Leaves
from pgjax.core.env import is_traced
from pgjax.core.errors import InputError, match, quoted
from pgjax.core.keys import Key
from pgjax.core.methods import check_spaces
from pgjax.core.state import Running, TrainState
from pgjax.core.trees import Obs, Tree
from pgjax.envs.games import solving
from pgjax.envs.games.rules import Board, Game, Turns, require_perfect_information, seen
from pgjax.envs.planning import tree_search
from pgjax.ops.distributions import EpsilonGreedy, over_actions
from pgjax.ops.uct import fingerprint


class Opponent(Config):
    """A way of playing. Subclass it for your own, or give a function `(key, obs) -> action`."""

    plays_in_turn: ClassVar[bool] = False
    """Whether a CPU should go through a batch of games one by one, as suits a long search."""

    def for_game(self, game: Game) -> Self:
        """The opponent, ready to play this game, or else `InputError`."""
        return self

    def initial_memory(self) -> Tree:
        """What it carries from move to move, at the start of a game."""
        return None

    def move(self, key: Key, game: Game, board: Board, memory: Tree) -> tuple[jax.Array, Tree]:
        """Its action on this board, and its next memory."""
        raise NotImplementedError


def _best(key: Key, game: Game, values: jax.Array) -> jax.Array:
    return over_actions(EpsilonGreedy(values), game.spec).sample(key)


def random_move(key: Key, game: Game, obs: Obs) -> jax.Array:
    """Each legal move is as likely."""
    return _best(key, game, game.spec.masked(jnp.zeros(game.spec.num_actions), obs))


class RandomPlay(Opponent):
    """Each legal move is as likely. Its name is "random"."""

    def move(self, key: Key, game: Game, board: Board, memory: Tree) -> tuple[jax.Array, Tree]:
        return random_move(key, game, seen(game, board)), None


class TreeSearch(Opponent):
    """Plain UCT, with mean values and random play to the game's end. Its name is "search:N"."""

    plays_in_turn = True

    simulations: Size = 100
    """Simulations for each move."""
    ucb: NonNegative = 0.75
    """As for `mcts`."""

    def for_game(self, game: Game) -> Self:
        require_perfect_information(game, "tree search")
        return self

    def move(self, key: Key, game: Game, board: Board, memory: Tree) -> tuple[jax.Array, Tree]:
        search_key, choice_key = jax.random.split(key)
        rules = self.simulations, game.spec.max_steps, 1.0, self.ucb, jnp.inf
        values = tree_search(Turns(game), board, seen(game, board), search_key, *rules)
        return _best(choice_key, game, values), None


class PerfectPlay(Opponent):
    """Each move of the best minimax value is as likely. Its name is "perfect"."""

    table: Leaves = None
    """The positions' sorted hashes, and their best moves. `for_game` fills it."""

    def for_game(self, game: Game) -> Self:
        if self.table is not None and is_traced(self.table) and not jax.tree.leaves(game):
            return self
        solution = solving.solve(game)
        with jax.ensure_compile_time_eval():
            high, low = map(np.asarray, _hashes(solution.boards))
        order, q_values = np.argsort(high), solution.q_values
        best = np.isclose(q_values, q_values.max(-1, keepdims=True), 1e-6, 1e-6)
        return self.replace(table=(high[order], low[order], best[order]))

    def move(self, key: Key, game: Game, board: Board, memory: Tree) -> tuple[jax.Array, Tree]:
        (highs, lows, best), (high, low) = map(jnp.asarray, self.table), fingerprint(board, 0)
        # A few positions may share the first half of their hash.
        near = jnp.searchsorted(highs, high) + jnp.arange(8)
        is_it = (highs[near] == high) & (lows[near] == low)
        action = _best(key, game, best[near[is_it.argmax()]].astype(np.float32))
        return jnp.where(is_it.any(), action, -1), None  # no move, which `Versus` will notice

    def as_call(self) -> tuple[str, dict[str, Any]]:
        """The table follows from the game, so it is not stored."""
        return type(self).__name__, {}


_hashes = jax.jit(jax.vmap(lambda board: fingerprint(board, 0)))


class Scripted(Opponent):
    """A function of the user's."""

    function: Function
    """From a key and one observation to an action."""

    def move(self, key: Key, game: Game, board: Board, memory: Tree) -> tuple[jax.Array, Tree]:
        action, space = jnp.asarray(self.function(key, seen(game, board))), game.spec.action
        if action.shape != space.shape or action.dtype.kind not in "iu":
            raise InputError(f"the opponent must give one of {space}, not {jax.typeof(action)}")
        return action.astype(space.dtype), None


class LiveAgent(Config):
    """An algorithm with its train state."""

    algo: Any
    state: Leaves


class Trained(Opponent):
    """An agent, which plays as it does in an evaluation."""

    agent: Any
    """A `pg.Expert`, or anything else with an `algo` and its `state`."""
    greedy: bool = False
    """Whether it takes its policy's mode."""
    explores: bool = False
    """Whether it acts as in training."""

    def for_game(self, game: Game) -> Self:
        agent = self.agent
        check_spaces(agent.state.spec, Turns(game))
        if not isinstance(agent, LiveAgent) or is_traced((agent, game)):
            return self
        return self.replace(agent=_expert().for_game(agent.algo, agent.state, game))

    def initial_memory(self) -> Tree:
        return self.agent.algo.initial_memory(self.agent.state, 1)

    def move(self, key: Key, game: Game, board: Board, memory: Tree) -> tuple[jax.Array, Tree]:
        search_key, choice_key = jax.random.split(key)
        obs, boards = jax.tree.map(lambda x: x[None], (seen(game, board), board))
        running = Running(obs, boards, jnp.zeros(1), boards.moves // 2, memory)
        state = self.agent.algo.facing(self.agent.state.replace(key=search_key), Turns(game))
        policy, memory = self.agent.algo.decide(state, running, self.explores)
        return (policy.mode() if self.greedy else policy.sample(choice_key))[0], memory


def _expert() -> Any:
    """`pg.Expert`, the form of an agent that results can store. It is of a later layer."""
    return constructors.named("Expert")


_NAMED = {"random": RandomPlay, "perfect": PerfectPlay, "search": TreeSearch}


def as_opponent(name: str, value: object) -> Opponent:
    """The opponent that a name, a function, an agent or the path of one stands for."""
    if isinstance(value, Opponent):
        return value
    if isinstance(value, str):
        kind, colon, count = value.strip().partition(":")
        known = match(name, kind, _NAMED)
        if known == "search" and colon:
            return TreeSearch(checks.size("the number of simulations", count))
        if known and not colon:
            return _NAMED[known]()
    if isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isfile(value)):
        value = _expert().read(value)
    if isinstance(value, _expert()):
        value = value.algo, value.state
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], TrainState):
        return Trained(LiveAgent(*value))
    if callable(value):
        return Scripted(value)
    raise InputError(
        f"{name} must be random, perfect, search:N, the file of a saved agent, (algo, state), "
        f"a function (key, obs) -> action or a pg.Opponent, not {quoted(value)}"
    )


OpponentChoice = Annotated[Opponent, as_opponent]

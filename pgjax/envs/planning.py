"""Searching through an environment's own simulator, for one player or for two."""

import jax
import jax.numpy as jnp

from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.trees import Obs, Scalar, Tree
from pgjax.envs.games.rules import SIGN, Board, Turns, require_perfect_information
from pgjax.envs.learned import Imagining, LearnedEnv
from pgjax.ops.uct import uct_search


def check_simulator(name: str, env: Env) -> None:
    """Refuse an environment in whose state a planner would see what no player can."""
    if env.state_holds_noise:
        raise InputError(
            f"the state of {env.name} holds its random numbers, so {name} would see the "
            "future; use mcts-learned, or a pg.Env that draws from step's key"
        )
    if isinstance(model := env.for_planning(), Turns):
        require_perfect_information(model.game, name)


def model_for(own: Env, env: Env) -> Env:
    """What to search while playing `env`: that, unless the planner was given a learned model."""
    return (
        own
        if isinstance(own, LearnedEnv) and not isinstance(env, LearnedEnv)
        else env.for_planning()
    )


def root_of(model: Env, env_state: Tree, obs: Obs) -> Tree:
    """The state of `model`, from `model_for`, that goes with a state of either."""
    if isinstance(model, LearnedEnv) and not isinstance(env_state, Imagining):
        return model.state_at(obs)
    is_match = isinstance(model, Turns) and not isinstance(env_state, Board)
    return env_state.board if is_match else env_state


def turn_sign(model: Env, info: dict[str, Tree]) -> Scalar:
    """−1 where a step's `info`, or a batch's `extras`, say that the other player moves; else 1."""
    return info[SIGN] if isinstance(model, Turns) else 1.0


def tree_search(
    model: Env, root: Tree, obs: Obs, key: Key, simulations: int, depth: int, *rules: Scalar
) -> jax.Array:
    """Q `[A]` by `ops.uct_search`, whose γ, `ucb` and `max_backup_visits` are the `rules`.

    In a game the values are those of the player to move, and the other one minimises them.
    """
    spec, root, is_game = model.spec, root_of(model, root, obs), isinstance(model, Turns)
    if is_game:
        model, depth = model.for_one_episode(), min(depth, spec.max_steps)

    def allowed(obs: Obs) -> jax.Array | None:
        return spec.allowed(obs) if spec.has_mask else None

    def sign(state: Tree) -> jax.Array:
        return state.sign * root.sign if is_game else jnp.float32(1)

    def simulate(key: Key, state: Tree, number: jax.Array) -> Tree:
        step = model.step(key, state, spec.choices.member(number))
        done = step.terminated | step.truncated
        return step.state, sign(state) * step.reward, done, allowed(step.obs)

    sizes = spec.num_actions, simulations, depth
    return uct_search(simulate, root, allowed(obs), key, *sizes, *rules, sign=sign)  # type: ignore

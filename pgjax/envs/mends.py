"""Repairs to the gymnax 1.1 environments that give wrong results."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnax.environments.bsuite import bandit, mnist
from gymnax.environments.classic_control import cartpole, continuous_mountain_car
from gymnax.environments.minatar import asterix
from gymnax.environments.misc import pong, reacher, rooms

from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.envs.gymnax_objects import ancestor_id, copied, layers

type Outcome[State] = tuple[jax.Array, State, jax.Array, jax.Array, dict[str, jax.Array]]
"""The observation, the state, the reward, whether the episode is over, and the info."""

# Parameters that the environment accepts and never reads.
UNREAD_PARAMS: dict[str | None, tuple[str, ...]] = {
    "Acrobot-v1": ("link_length_2",),
    "Asterix-MinAtar": ("shot_cool_down",),
    "Seaquest-MinAtar": ("ramp_interval", "enemy_move_interval"),
}

# The agent sees the clock, so the horizon is part of the task and nothing follows it.
FINITE_HORIZON = (
    "BernoulliBandit-misc",
    "DiscountingChain-bsuite",
    "GaussianBandit-misc",
    "MetaMaze-misc",
    "PointRobot-misc",
)

# Their observations hold only 0 and 1, which their spaces do not say.
BINARY = tuple(
    f"{game}-MinAtar" for game in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")
)

# Their observations leave the bounds that their spaces declare.
WRONG_BOUNDS = ("GaussianBandit-misc", "MemoryChain-bsuite", "MetaMaze-misc")


def derived_params(env: object, params: object) -> dict[str, float]:
    """The values of the parameters that follow from others."""
    if ancestor_id(env) != "CartPole-v1" or not isinstance(params, cartpole.EnvParams):
        return {}
    return {
        "total_mass": params.masscart + params.masspole,
        "polemass_length": params.masspole * params.length,
    }


class _MountainCarContinuous(continuous_mountain_car.ContinuousMountainCar):
    """The car stops at the left wall; gymnax stops it at the goal instead."""

    def step_env(
        self,
        key: Key,
        state: continuous_mountain_car.EnvState,
        action: jax.Array,
        params: continuous_mountain_car.EnvParams,
    ) -> Outcome[continuous_mountain_car.EnvState]:
        force = jnp.reshape(action, ())
        push = params.power * force - params.gravity * jnp.cos(3 * state.position)
        velocity = jnp.clip(state.velocity + push, -params.max_speed, params.max_speed)
        position = jnp.clip(state.position + velocity, params.min_position, params.max_position)
        velocity = jnp.where(position <= params.min_position, jnp.maximum(velocity, 0), velocity)
        state = state.replace(position=position, velocity=velocity, time=state.time + 1)
        arrived = self.is_terminated(state, params)
        return self.get_obs(state), state, 100.0 * arrived - 0.1 * force**2, arrived, {}


class _Asterix(asterix.MinAsterix):
    """New entities take a free row; gymnax sometimes overwrites a live one."""

    def step_env(
        self, key: Key, state: asterix.EnvState, action: jax.Array, params: asterix.EnvParams
    ) -> Outcome[asterix.EnvState]:
        draws = jax.random.uniform(key, (10,))
        free = state.entities[:, 4] == 0
        row = jnp.argmax(jnp.where(free, draws[:8], -1))
        rightwards, gold = draws[8] < 1 / 2, draws[9] < 1 / 3
        entity = jnp.array([jnp.where(rightwards, 0, 9), row + 1, rightwards, gold, 1])
        due = state.spawn_timer == 0
        filled = due & free & (jnp.arange(8) == row)
        state = state.replace(
            entities=jnp.where(filled[:, None], entity, state.entities),
            spawn_timer=jnp.where(due, state.spawn_speed, state.spawn_timer),
        )
        state, reward, hit = asterix.step_entities(
            asterix.step_agent(state, self.action_set[action])
        )
        state = asterix.step_timers(state, params).replace(time=state.time + 1, terminal=hit)
        return self.get_obs(state), state, reward, hit, {}


class _Pong(pong.Pong):
    """The ball bounces at row 0; in gymnax it leaves the field."""

    def step_env(
        self, key: Key, state: pong.EnvState, action: jax.Array, params: pong.EnvParams
    ) -> Outcome[pong.EnvState]:
        position, velocity = state.ball_position, state.ball_velocity
        # Moving the ball's mirror image is the same as moving the ball and then reflecting it.
        mirror = jnp.array([jnp.where(position[0] + velocity[0] < 0, -1, 1), 1])
        state = state.replace(ball_position=position * mirror, ball_velocity=velocity * mirror)
        _, state, *outcome = super().step_env(key, state, action, params)
        state = state.replace(last_ball_position=position)
        return self.get_obs(state), state, *outcome


class _SimpleBandit(bandit.SimpleBandit):
    """The arms stay in place; gymnax reshuffles them after each pull, so nothing can be learnt."""

    def reset_env(self, key: Key, params: bandit.EnvParams) -> tuple[jax.Array, bandit.EnvState]:
        with jax.ensure_compile_time_eval():
            return super().reset_env(jax.random.key(0), params)


class _MNISTBandit(mnist.MNISTBandit):
    """Pixels run from 0 to 1; gymnax reads the bright ones as negative."""

    def reset_env(self, key: Key, params: mnist.EnvParams) -> tuple[jax.Array, mnist.EnvState]:
        obs, state = super().reset_env(key, params)
        return jnp.where(obs < 0, obs + 256 / 255, obs), state


class _FourRooms(rooms.FourRooms):
    """The image shows the agent where it is; gymnax swaps its row and column."""

    def get_obs(
        self, state: rooms.EnvState, params: rooms.EnvParams | None = None, key: Key | None = None
    ) -> jax.Array:
        if self.use_visual_obs:
            state = state.replace(pos=state.pos[::-1])
        return super().get_obs(state, params, key)


_MENDED = {
    mended.__base__: mended
    for mended in (_MountainCarContinuous, _Asterix, _Pong, _SimpleBandit, _MNISTBandit, _FourRooms)
}


def mend(env: object) -> Any:
    """A copy of the environment, repaired inside any wrappers."""
    inner = layers(env)[-1]
    if type(inner) is reacher.Reacher and inner.num_joints != 2:
        raise InputError("gymnax's Reacher works only with num_joints=2")
    return copied(env, lambda layer: _MENDED.get(type(layer), type(layer)))

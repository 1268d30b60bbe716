"""PPO with a memory."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from pgjax.algorithms.actor_critic.gae import Samples
from pgjax.algorithms.actor_critic.ppo import PPO
from pgjax.core.checks import Size
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spec import Box, Spec, batch_shape
from pgjax.core.state import Metrics
from pgjax.core.transition import Transition, flattened
from pgjax.networks.heads import Network, PolicyNetwork
from pgjax.networks.recurrent import GRU
from pgjax.networks.torsos import MLP, Torso
from pgjax.ops.distributions import Categorical, Gaussian

_PARTS = ("actor", "critic")


class RecurrentCategorical(Categorical):
    memory: Any = None


class RecurrentGaussian(Gaussian):
    memory: Any = None


class Sequences(struct.PyTreeNode):
    """Each environment's rollout, kept in order: leading axes `[envs, time]`."""

    samples: Samples
    done: jax.Array
    memory: jax.Array
    """`[envs, 2, memory_size]`, before the first step."""


class RecurrentPPO(PPO, name="recurrent-ppo"):
    """PPO whose actor and critic each have a GRU of `memory_size` units after `network`.

    The loss is PPO's. A minibatch holds whole rollouts of num_envs / num_minibatches environments,
    replayed from the memory that they began with, so gradients reach back at most `num_steps`
    steps. The memory `[..., 2, memory_size]` is zero at the start of each episode.
    """

    network: Torso = MLP((64,))
    memory_size: Size = 32
    num_envs: Size = 16
    num_steps: Size = 32

    def validate(self) -> None:
        super().validate()
        self._check_split(self.num_envs, "num_envs")

    def gradient(self, state: Any, episodes: Transition) -> Any:
        raise InputError(f"{self.name} has no gradient method; give an estimator")

    def core(self, spec: Spec) -> GRU:
        """The torso and the GRU."""
        return GRU(self.network, spec.observation, self.memory_size)

    def actor(self, spec: Spec) -> PolicyNetwork:
        """The policy as a function of the actor's memory."""
        remembered = dataclasses.replace(spec, observation=Box((self.memory_size,)))
        return PolicyNetwork(MLP(()), remembered, self.std, self.init_std)

    def critic(self, spec: Spec, outputs: int = 1) -> Network:
        """The value as a function of the critic's memory."""
        return Network(MLP(()), Box((self.memory_size,)), outputs)

    def _value(self, params: Any, spec: Spec, obs: jax.Array) -> jax.Array:
        return self.critic(spec)(params["critic"]["head"], obs)[..., 0]

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        core = self.core(state.spec)
        heads: list[Any] = [self.actor(state.spec), self.critic(state.spec)]
        params = {
            name: {"core": core.init(keys[0]), "head": head.init(keys[1])}
            for name, head, keys in zip(_PARTS, heads, jax.random.split(key, (2, 2)), strict=True)
        }
        return self.with_params(state, params)

    def policy(self, state: Any, obs: Any, memory: Any = None) -> Any:
        """The distribution at `obs`. Its `.memory` goes into the next call; None starts afresh."""
        shape = (*batch_shape("obs", obs, state.spec.observation), len(_PARTS), self.memory_size)
        memory = jnp.zeros(shape, jnp.float32) if memory is None else jnp.asarray(memory)
        if memory.shape != shape:
            raise InputError(f"memory has shape {memory.shape}, but {shape} is expected")
        obs, core = self.normalized(state, obs), self.core(state.spec)
        new = [core(state.params[x]["core"], obs, memory[..., i, :]) for i, x in enumerate(_PARTS)]
        policy = self.actor(state.spec)(state.params["actor"]["head"], new[0])
        kind = RecurrentCategorical if isinstance(policy, Categorical) else RecurrentGaussian
        return kind(**vars(policy), memory=jnp.stack(new, -2))

    def value(self, state: Any, obs: Any, memory: Any = None) -> jax.Array:
        """The value of `obs`, given the same memory as `policy`."""
        return self._value(
            state.params, state.spec, self.policy(state, obs, memory).memory[..., 1, :]
        )

    def initial_memory(self, state: Any, count: int) -> jax.Array:
        return jnp.zeros((count, len(_PARTS), self.memory_size), jnp.float32)

    def act(self, state: Any, obs: Any, memory: Any, explore: bool = False) -> tuple[Any, Any]:
        policy = self.policy(state, obs, memory)
        return policy, policy.memory

    def check_batch(self, state: Any, batch: Any) -> Transition:
        batch = super().check_batch(state, batch)
        shape = (*batch.reward.shape, len(_PARTS), self.memory_size)
        if batch.memory is not None and jnp.shape(batch.memory) != shape:
            raise InputError(f"batch.memory has shape {batch.memory.shape}, not {shape}")
        return batch

    def _unrolled(self, params: Any, spec: Spec, obs: Any, done: Any, memory: Any) -> list[Any]:
        """The actor's and the critic's memories `[time, envs, memory_size]`."""
        unroll = self.core(spec).unroll
        return [unroll(params[x]["core"], obs, done, memory[:, i]) for i, x in enumerate(_PARTS)]

    def samples(self, state: Any, batch: Transition) -> Any:
        """The batch as `Sequences`. One that has no `memory` is taken to begin its episodes."""
        params, spec, count = state.params, state.spec, batch.reward.shape[1]
        first = self.initial_memory(state, count) if batch.memory is None else batch.memory[0]
        ends = batch.terminated | batch.cut
        actor, critic = self._unrolled(params, spec, batch.obs, ends, first)
        # The successor is valued with its own episode's memory, also where that episode is cut.
        later = self.core(spec)(params["critic"]["core"], batch.next_obs, critic)
        if batch.log_prob is None:
            policy = self.actor(spec)(params["actor"]["head"], actor)
            batch = batch.replace(log_prob=policy.log_prob(batch.action))
        samples = self.advantages(batch, *(self._value(params, spec, x) for x in (critic, later)))
        return Sequences(_transposed(samples), ends.T, first)

    def objective(self, params: Any, spec: Spec, samples: Any) -> tuple[jax.Array, Metrics]:
        steps, done = _transposed((samples.samples, samples.done))
        memories = self._unrolled(params, spec, steps.policy.obs, done, samples.memory)
        steps, (actor, critic) = flattened((steps, memories))
        policy = self.actor(spec)(params["actor"]["head"], actor)
        return self.combined_loss(policy, self._value(params, spec, critic), steps)


def _transposed(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)

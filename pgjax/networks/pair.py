"""An actor and a critic, which may share their torso and may have a memory."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spaces import batch_shape
from pgjax.core.trees import Obs, Params, Tree
from pgjax.networks.heads import Policy, PolicyNetwork, has_action_features
from pgjax.networks.network import AnyTorso, Memory, Network
from pgjax.networks.recurrent import Unrolled
from pgjax.ops.distributions import WithMemory
from pgjax.ops.normalize import Normalizer

_passes = contextvars.ContextVar[dict[Tree, Tree] | None]("passes", default=None)


@contextlib.contextmanager
def one_pass() -> Iterator[None]:
    """A context in which a policy and a value of the same inputs share their torsos' work."""
    token = _passes.set({})
    try:
        yield
    finally:
        _passes.reset(token)


class ActorCritic(NamedTuple):
    """The networks behind `params["actor"]` and `params["critic"]`.

    A shared torso belongs to the actor's parameters. The memory `[..., M]` holds the actor's and
    then the critic's.
    """

    actor: PolicyNetwork
    """The policy."""
    critic_torso: AnyTorso | None
    """The critic's own torso, or None for a head on the actor's."""

    @property
    def critic(self) -> Network:
        """The state value."""
        torso = self.actor.torso if self.critic_torso is None else self.critic_torso
        return Network(torso, self.actor.spec.observation, 1)

    @property
    def _torsos(self) -> dict[str, Network]:
        own = {} if self.critic_torso is None else {"critic": self.critic}
        return {"actor": self.actor.network, **own}

    def initial_memory(self, *batch: int) -> jax.Array | None:
        """Zeros `[*batch, M]`, or None if neither torso has a memory."""
        size = sum(network.memory_size for network in self._torsos.values())
        return jnp.zeros((*batch, size), jnp.float32) if size else None

    def init(self, key: Key, training_mode: bool = False) -> Params:
        """Fresh parameters. `training_mode` is as for `Network.init`."""
        actor_key, critic_key = jax.random.split(key)
        actor = self.actor.init(actor_key, training_mode)
        if self.critic_torso is not None:
            return {"actor": actor, "critic": self.critic.init(critic_key, training_mode)}
        width = self.actor.network.width(actor)
        return {"actor": actor, "critic": self.critic.init_head(critic_key, width)}

    def policy(
        self, params: Params, normalizer: Normalizer, obs: Obs, memory: Memory = None
    ) -> Policy | WithMemory:
        """The distribution at `obs`. With a recurrent torso it has the next `.memory` too."""
        if has_action_features(self.actor.torso):
            policy = self.actor(params["actor"], normalizer.observations(obs))
        else:
            features = self._features("actor", params, normalizer, obs, memory)[0]
            out = self.actor.network.head(params["actor"], features)
            policy = self.actor.distribution(params["actor"], out, obs)
        recurrent = [name for name, network in self._torsos.items() if network.memory_size]
        later = [self._features(name, params, normalizer, obs, memory)[1] for name in recurrent]
        return WithMemory(policy, jnp.concatenate(later, -1)) if later else policy

    def value(
        self, params: Params, normalizer: Normalizer, obs: Obs, memory: Memory = None
    ) -> jax.Array:
        """V(obs)."""
        owner = "actor" if self.critic_torso is None else "critic"
        features = self._features(owner, params, normalizer, obs, memory)[0]
        return self.critic.head(params["critic"], features)[..., 0]

    def update_statistics(
        self, params: Params, obs: Obs, key: Key, valid: jax.Array | None = None
    ) -> Params:
        """As `Network.update_statistics`, for normalised observations."""
        return params | {
            name: network.update_statistics(params[name], obs, key, valid)
            for name, network in self._torsos.items()
        }

    def _features(
        self, name: str, params: Params, normalizer: Normalizer, obs: Obs, memory: Memory
    ) -> tuple[jax.Array, Tree]:
        network, inputs = (
            self._torsos[name],
            jax.tree.leaves((params[name], normalizer, obs, memory)),
        )
        passes, call = _passes.get(), (network, *map(id, inputs))
        if passes is not None and call in passes:
            return passes[call][0]
        own = self._own_memory(name, obs, memory)
        found = network.features(params[name], normalizer.observations(obs), own)
        if passes is not None:
            passes[call] = found, inputs  # holding the inputs keeps their ids their own
        return found

    def _own_memory(self, name: str, obs: Obs, memory: Memory) -> Memory:
        if not (size := self._torsos[name].memory_size):
            return None
        start = 0 if name == "actor" else self.actor.network.memory_size
        if isinstance(memory, Unrolled):
            return memory._replace(first=memory.first[:, start : start + size])
        blank = self.initial_memory(*batch_shape("obs", obs, self.actor.spec.observation))
        assert blank is not None
        memory = blank if memory is None else jnp.asarray(memory)
        if memory.shape != blank.shape:
            raise InputError(f"memory has shape {memory.shape}, but {blank.shape} is expected")
        return memory[..., start : start + size]

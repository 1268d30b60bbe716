"""What the gradient-free methods share: they propose parameter vectors and get returns back."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from pgjax.algorithms.base import Algorithm
from pgjax.algorithms.collecting import counted
from pgjax.core.checks import Positive, Size
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.keys import Key
from pgjax.core.spec import Spec
from pgjax.experience.population import Population, try_out
from pgjax.networks.heads import PolicyNetwork
from pgjax.networks.torsos import Linear, Torso
from pgjax.ops.distributions import Distribution


class PolicySearch(Algorithm):
    """Maximises the undiscounted return. A subclass writes `propose` and `update`.

    `state.params` is the present policy, and a batch is a `Population`. Gaussian policies keep
    the standard deviation `init_std`. No return is remembered from one iteration to the next, so
    a lucky one cannot keep a policy in place. A return of NaN counts as the worst.
    """

    network: Torso = Linear()
    init_std: Positive = 0.1
    num_episodes: Size = 2

    def propose(self, state: Any, key: Key) -> jax.Array:
        """The flat parameter vectors to try next, `[P, D]`."""
        raise NotImplementedError

    def actor(self, spec: Spec) -> PolicyNetwork:
        """The policy as a function of its parameters and observations."""
        return PolicyNetwork(self.network, spec, "fixed", self.init_std)

    def setup(self, state: Any, key: Key, env: Env) -> Any:
        return state.replace(params=self.actor(state.spec).init(key))

    def policy(self, state: Any, obs: Any) -> Distribution:
        return self.actor(state.spec)(state.params, obs)

    def flat(self, state: Any) -> jax.Array:
        """The present policy's parameters, `[D]`."""
        return ravel_pytree(state.params)[0]

    def adopt(self, state: Any, flat: jax.Array) -> Any:
        """The state with the policy whose parameters are `flat [D]`."""
        return state.replace(params=ravel_pytree(state.params)[1](flat))

    def around(self, centre: jax.Array, std: Any, key: Key, count: int) -> jax.Array:
        """`count` normal draws about `centre`, as `[count, D]`."""
        return centre + std * jax.random.normal(key, (count, centre.shape[-1]), centre.dtype)

    def fixed_size(self, state: Any) -> int | None:
        """The number of candidates that a batch must hold, or None if any will do."""
        return None

    def collect(self, state: Any, env: Env) -> tuple[Any, Population]:
        state, key = state.next_key()
        propose_key, play_key = jax.random.split(key)
        actor, unravel = self.actor(state.spec), ravel_pytree(state.params)[1]
        population, episodes = try_out(
            self.meets(state, env),
            lambda candidate, obs: actor(unravel(candidate), obs),
            self.propose(state, propose_key),
            play_key,
            self.num_episodes,
        )
        return counted(state, episodes), population

    def check_batch(self, state: Any, batch: Any) -> Population:
        if not isinstance(batch, Population):
            raise InputError(f"batch must be a pgjax.Population, not {type(batch).__name__}")
        candidates, returns = (
            jnp.asarray(x, jnp.float32) for x in (batch.candidates, batch.returns)
        )
        size, count = self.flat(state).size, self.fixed_size(state)
        if returns.ndim != 1 or candidates.shape != (count or max(len(returns), 1), size):
            raise InputError(
                f"batch.candidates has shape {candidates.shape} and batch.returns {returns.shape}, "
                f"but ({count or 'P'}, {size}) and ({count or 'P'},) are expected"
            )
        return Population(candidates, jnp.where(jnp.isnan(returns), -jnp.inf, returns))


def best_first(returns: jax.Array) -> jax.Array:
    """The indices by falling return, with ties in their order.

    It compares all pairs, since a sort would keep the program from being one kernel.
    """
    index = jnp.arange(len(returns))
    mine = returns[:, None]
    ranks = ((returns > mine) | ((returns == mine) & (index < index[:, None]))).sum(1)
    return jnp.argmax(ranks == index[:, None], 1)

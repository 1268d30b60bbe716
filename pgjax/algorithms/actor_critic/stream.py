"""Deep actor-critic learning from one step at a time."""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

import pgjax as pg
from pgjax import experience, networks, ops
from pgjax.types import (
    Deviation,
    Fraction,
    Key,
    Metrics,
    NonNegative,
    Obs,
    OptionalRate,
    OptionalTorso,
    Params,
    Positive,
    Rate,
    Size,
    Torso,
)


class StreamState(pg.TrainState):
    params: Params
    """The entries "actor" and "critic"."""
    normalizer: ops.Normalizer
    traces: dict[str, jax.Array]
    """The eligibility traces of both, flat: `[envs, parameters]`."""


class StreamAC(pg.RolloutAlgorithm[StreamState], name="stream-ac"):
    """Stream AC(λ) (Elsayed et al. 2024): no replay, no batches and no slow copies.

        δ = r + γ V(s′) − V(s)
        z_V ← γλ z_V + ∇V(s),   z_π ← γλ z_π + ∇[log π(a|s) + c sign(δ) H(π(·|s))]
        w += α δ z / max(1, α κ max(|δ|, 1) ‖z‖₁),   for each of the two

    That bound takes the place of an optimiser. The networks start sparse and have layer
    normalisation, and inputs and rewards are scaled.
    """

    network: Torso = pg.MLP((128, 128), "leaky_relu", layer_norm=True, weight_init="sparse")
    """The torso of the policy, and of the critic unless that has its own."""
    critic_network: OptionalTorso = None
    """The critic's torso, if it differs from `network`."""
    std: Deviation = "state"
    """A Gaussian policy's deviation is "learned", "fixed", or a function of the "state"."""
    init_std: Positive = 0.7
    """That deviation at the start, in half-widths of the action's box."""
    learning_rate: Rate = 1.0
    """α, the largest step size. The bound mostly sets a far smaller one."""
    critic_learning_rate: OptionalRate = None
    """The critic's α, if it differs from `learning_rate`."""
    actor_caution: Positive = 3.0
    """The actor's κ. A larger one gives shorter steps."""
    critic_caution: Positive = 2.0
    """The critic's κ."""
    gamma: Fraction = 0.99
    """The discount γ."""
    td_lambda: Fraction = 0.8
    """λ, for both traces."""
    entropy_coef: NonNegative = 0.01
    """c, the weight of the policy's entropy."""
    normalize_observations: bool = True
    """Whether to standardise observations by their running statistics, unless discrete."""
    normalize_rewards: bool = True
    """Whether to divide rewards by the running spread of their discounted sum."""
    num_envs: Size = 1
    """Environments that run side by side. Their steps are learned from in turn."""
    num_steps: Size = 1
    """Steps of each environment between two updates."""

    def actor(self, spec: pg.Spec) -> networks.PolicyNetwork:
        return networks.PolicyNetwork(self.network, spec, self.std, self.init_std)

    def critic(self, spec: pg.Spec) -> networks.Network:
        return networks.Network(self.critic_network or self.network, spec.observation)

    def setup(self, state: pg.TrainState, key: Key, env: pg.Env) -> StreamState:
        spec, (actor_key, critic_key) = state.spec, jax.random.split(key)
        params = {
            "actor": self.actor(spec).init(actor_key),
            "critic": self.critic(spec).init(critic_key),
        }
        scales_inputs = self.normalize_observations and not spec.is_tabular
        normalizer = ops.Normalizer.empty(
            spec, scales_inputs, self.normalize_rewards, self.num_envs
        )
        traces = {
            name: jnp.zeros((self.num_envs, ravel_pytree(part)[0].size), jnp.float32)
            for name, part in params.items()
        }
        return StreamState.extend(state, params=params, normalizer=normalizer, traces=traces)

    @pg.compiled_query
    def policy(self, state: StreamState, obs: Obs) -> networks.Policy:
        return self.actor(state.spec)(state.params["actor"], state.normalizer.observations(obs))

    @pg.compiled_query
    def value(self, state: StreamState, obs: Obs) -> jax.Array:
        obs = state.normalizer.observations(obs)
        return self.critic(state.spec)(state.params["critic"], obs)[..., 0]

    def learn(
        self, state: StreamState, step: pg.Transition, env: jax.Array
    ) -> tuple[StreamState, Metrics]:
        """Learn from one step of the environment with this number."""
        later = self.value(state, step.next_obs)
        target = ops.td_target(step.reward, later, step.terminated, self.gamma, hold=False)
        error = target - self.value(state, step.obs)

        def outputs(params: Params) -> jax.Array:
            learner = state.replace(params=params)
            policy = self.policy(learner, step.obs)
            bonus = self.entropy_coef * jnp.sign(error) * policy.entropy()
            return policy.log_prob(step.action) + bonus + self.value(learner, step.obs)

        slopes, params, traces = jax.grad(outputs)(state.params), {}, {}
        own_rate = self.critic_learning_rate
        for name, scheduled, caution in (
            ("actor", self.learning_rate, self.actor_caution),
            ("critic", self.learning_rate if own_rate is None else own_rate, self.critic_caution),
        ):
            rate = ops.value_at(scheduled, state.steps_learned)
            slope, unravel = ravel_pytree(slopes[name])
            trace = self.gamma * self.td_lambda * ops.row(state.traces[name], env) + slope
            change = unravel(ops.bounded_step(trace, error, rate, caution))
            params[name] = jax.tree.map(jnp.add, state.params[name], change)
            traces[name] = ops.with_row(state.traces[name], env, jnp.where(step.done, 0, trace))
        return state.replace(params=params, traces=traces), {"td_error": error}

    @pg.compiled_update
    def update(self, state: StreamState, batch: pg.Transition) -> tuple[StreamState, Metrics]:
        normalizer = state.normalizer.update(batch, self.gamma)
        new, metrics = experience.scan_in_order(
            self.learn,
            state.replace(traces=ops.traces_for(state.traces, batch)),
            batch.replace(reward=normalizer.rewards(batch.reward)),
            jnp.arange(batch.reward.shape[1]),
        )
        traces = ops.traces_after(state.traces, new.traces)
        return new.replace(normalizer=normalizer, traces=traces), metrics

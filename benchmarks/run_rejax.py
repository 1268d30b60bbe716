"""Time one workload with Rejax, in the peer's environment: `run_rejax.py NAME [WAY]`.

It runs as its README says, unless a way is given. Replay is then drawn with replacement, and the
seeds go through one "vmap", or through "threads", one for each core.
"""

import json
import os
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import rejax
from common import peak_megabytes, timed
from rejax.buffers import ReplayBuffer
from rejax.evaluate import evaluate
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy
from workloads import WORKLOADS


class ConvolutionalQ(DiscreteQNetwork):
    """The network of `pg.CNN(layer_norm=True)` in flax's own layers."""

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        x = self.activation(nn.LayerNorm()(nn.Conv(16, (3, 3), padding="VALID")(obs)))
        x = x.reshape(len(x), -1)
        for width in self.hidden_layer_sizes:
            x = self.activation(nn.LayerNorm()(nn.Dense(width)(x)))
        return nn.Dense(self.action_dim)(x)


def sample_with_replacement(buffer: ReplayBuffer, num: int, rng: jax.Array) -> Any:
    rows = jax.random.randint(rng, (num,), 0, buffer.num_entries)
    return jax.tree.map(lambda x: x[rows], buffer.data)


def score(algo: Any, state: Any, key: jax.Array, episodes: int = 16) -> jax.Array:
    where = algo.env, algo.env_params, episodes, algo.env_params.max_steps_in_episode
    return evaluate(algo.make_act(state), key, *where)[1].mean()


def main(name: str, way: str | None = None) -> None:
    if way:
        ReplayBuffer.sample = sample_with_replacement
    workload = WORKLOADS[name]
    settings = dict(workload.rejax)
    q_layers = settings.pop("q_layers", None)  # Rejax's DQN has no setting for them
    algo = rejax.get_algo(workload.algorithm).create(
        env=workload.env,
        total_timesteps=workload.steps,
        eval_freq=workload.steps,
        skip_initial_evaluation=True,
        **settings,
    )
    algo = algo.replace(eval_callback=lambda *_: ())
    if workload.convolution:
        agent = EpsilonGreedyPolicy(ConvolutionalQ)((128,), nn.relu, algo.agent.action_dim)
        algo = algo.replace(agent=agent)
    if q_layers:
        algo = algo.replace(agent=algo.agent.clone(hidden_layer_sizes=q_layers))
    keys = jax.random.split(jax.random.PRNGKey(0), workload.seeds)

    def start(key: jax.Array) -> Any:
        state = algo.init_state(key)
        if workload.algorithm == "ppo":
            # pgjax starts the policy's last layer at a hundredth of the usual scale.
            head = state.actor_ts.params["params"]["action_logits"]
            head["kernel"] *= 0.01
        return state

    if workload.interface in ("step", "update"):
        step = jax.jit(algo.train_iteration)
        # The first step changes the state's types, so the second compiles again.
        _, compiling = timed(lambda: jax.block_until_ready(step(step(jax.jit(start)(keys[0])))))

        def train(keys: jax.Array) -> Any:
            state = jax.jit(start)(keys[0])
            for _ in range(workload.steps // (algo.num_envs * getattr(algo, "num_steps", 1))):
                state = step(state)
            return state
    elif way == "threads":
        one_seed = jax.jit(lambda key: algo.train(train_state=start(key))[0])
        compiled, compiling = timed(lambda: one_seed.lower(keys[0]).compile())

        def train(keys: jax.Array) -> Any:
            with ThreadPoolExecutor(os.process_cpu_count()) as pool:
                states = list(pool.map(lambda key: jax.block_until_ready(compiled(key)), keys))
            return jax.tree.map(lambda *x: jnp.stack(x), *states)
    else:
        every_seed = jax.jit(jax.vmap(lambda key: algo.train(train_state=start(key))[0]))
        train, compiling = timed(lambda: every_seed.lower(keys).compile())

    states, seconds = timed(lambda: jax.block_until_ready(train(keys)))
    result = {
        "compile": compiling,
        "run": seconds,
        "ended": time.time(),
        "steps": int(states.global_step.sum()),
        "megabytes": peak_megabytes(),
    }
    if not states.global_step.shape:
        states = jax.tree.map(lambda x: x[None], states)
    returns = jax.jit(jax.vmap(lambda state, key: score(algo, state, key)))(states, keys)
    print(json.dumps(result | {"returns": returns.tolist()}))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])

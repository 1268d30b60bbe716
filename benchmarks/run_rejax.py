"""Time one workload with Rejax, as its README says to run it. Runs in the peer's environment."""

import json
import resource
import sys
import time
import warnings

import flax.linen as nn
import jax
import rejax
from rejax.evaluate import evaluate
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy
from workloads import MAIN_JOB, WORKLOADS


class ConvolutionalQ(DiscreteQNetwork):
    """The network of `pg.CNN(layer_norm=True)` in flax's own layers."""

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        x = self.activation(nn.LayerNorm()(nn.Conv(16, (3, 3), padding="VALID")(obs)))
        x = x.reshape(len(x), -1)
        for width in self.hidden_layer_sizes:
            x = self.activation(nn.LayerNorm()(nn.Dense(width)(x)))
        return nn.Dense(self.action_dim)(x)


def main(name: str) -> None:
    workload = WORKLOADS.get(name, MAIN_JOB)
    algo = rejax.get_algo(workload.algorithm).create(
        env=workload.env,
        total_timesteps=workload.steps,
        eval_freq=workload.steps,
        skip_initial_evaluation=True,
        **workload.rejax,
    )
    algo = algo.replace(eval_callback=lambda *_: ())
    if workload.convolution:
        agent = EpsilonGreedyPolicy(ConvolutionalQ)((128,), nn.relu, algo.agent.action_dim)
        algo = algo.replace(agent=agent)
    keys = jax.random.split(jax.random.PRNGKey(0), workload.seeds)

    def train_one(key: jax.Array) -> object:
        state = algo.init_state(key)
        if workload.algorithm == "ppo" and name in WORKLOADS:
            # pgjax starts the policy's last layer at a hundredth of the usual scale.
            head = state.actor_ts.params["params"]["action_logits"]
            head["kernel"] *= 0.01
        return algo.train(train_state=state)

    begun = time.perf_counter()
    train = jax.jit(jax.vmap(train_one)).lower(keys).compile()
    compiled = time.perf_counter()
    states, _ = jax.block_until_ready(train(keys))
    result = {
        "compile": compiled - begun,
        "run": time.perf_counter() - compiled,
        "ended": time.time(),
        "steps": int(states.global_step.sum()),
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }

    def score(state: object, key: jax.Array) -> jax.Array:
        limit = algo.env_params.max_steps_in_episode
        return evaluate(algo.make_act(state), key, algo.env, algo.env_params, 16, limit)[1].mean()

    print(json.dumps(result | {"returns": jax.jit(jax.vmap(score))(states, keys).tolist()}))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1])

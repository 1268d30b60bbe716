"""PPO's, SAC's and DQN's whole objectives, against float64 NumPy written from the papers.

With SGD, `update` must move the parameters as descent along finite differences of the NumPy
objective does. As controls, the same objective with one term made wrong must not match.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import pgjax as pg

RATE, GAMMA = 0.05, 0.9
SHARED = {"network": pg.MLP((3,)), "optimizer": "sgd", "learning_rate": RATE, "gamma": GAMMA}
CENTRE, RADIUS = 1.0, 2.0
CHOICES, LEVERS = pg.Discrete(3), pg.Box((2,), CENTRE - RADIUS, CENTRE + RADIUS)


def idle_env(actions):
    """Only its spaces matter: the batches are made up."""

    class Idle(pg.Env):
        @property
        def spec(self):
            return pg.Spec(pg.Box((2,)), actions, 10)

        def reset(self, key):
            return jnp.zeros(2), jnp.zeros(2)

        def step(self, key, state, action):
            return pg.Step(state, state, jnp.float32(0), state, jnp.bool(False), jnp.bool(False))

    return Idle()


def scrambled(params, rng):
    return jax.tree.map(lambda x: jnp.float32(rng.normal(0, 0.6, x.shape)), params)


def made_up_batch(actions, rng):
    """`[6, 2]` steps, with terminations and truncations in the middle."""
    shape = 6, 2
    ending = np.array([[0, 0], [1, 0], [0, 2], [2, 0], [0, 1], [0, 0]])
    obs, last_obs = np.float32(rng.normal(size=(7, 2, 2))), rng.normal(size=(*shape, 2))
    return pg.Transition(
        obs=obs[:-1],
        action=rng.integers(3, size=shape)
        if actions is CHOICES
        else np.float32(CENTRE + RADIUS * rng.uniform(-1, 1, (*shape, 2))),
        reward=np.float32(rng.normal(0, 1.5, shape)),
        next_obs=np.float32(np.where(ending[..., None], last_obs, obs[1:])),
        terminated=ending == 1,
        truncated=ending == 2,
    )


def in_float64(tree):
    return jax.tree.map(lambda x: np.asarray(x, np.float64), tree)


def flat(tree):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(in_float64(tree))])


def network(params, x):
    (layer,), head = params["torso"].values(), params["head"]
    return np.tanh(x @ layer["kernel"] + layer["bias"]) @ head["kernel"] + head["bias"]


def chosen(values, action):
    return np.take_along_axis(values, action[..., None], -1)[..., 0]


def descended(loss, params):
    """One step of SGD along central differences."""
    leaves, structure = jax.tree.flatten(params)
    splits, x = np.cumsum([np.size(leaf) for leaf in leaves])[:-1], flat(params)

    def tree(x):
        parts = zip(np.split(x, splits), leaves, strict=True)
        return structure.unflatten([part.reshape(np.shape(leaf)) for part, leaf in parts])

    slopes = [(loss(tree(x + h)) - loss(tree(x - h))) / 2e-6 for h in 1e-6 * np.eye(len(x))]
    return tree(x - RATE * np.array(slopes))


def mismatch(before, ours, theirs):
    """The worst distance between two changes of one network, as a share of the second's size."""
    return max(
        np.linalg.norm(flat(x) - flat(y)) / np.linalg.norm(flat(y) - flat(start))
        for start, x, y in zip(before, ours, theirs, strict=True)
    )


def gaussian_or_softmax(actor, batch):
    """log π(a|s) and the entropy. The Gaussian starts at half of the box's half-width."""
    out = network(actor, batch.obs)
    if "log_std" not in actor:
        probs = special.softmax(out, -1)
        return np.log(chosen(probs, batch.action)), special.entr(probs).sum(-1)
    mean, std = CENTRE + RADIUS * out, 0.5 * RADIUS * np.exp(actor["log_std"])
    entropy = np.log(std * np.sqrt(2 * np.pi * np.e)).sum()
    return stats.norm.logpdf(batch.action, mean, std).sum(-1), entropy


def ppo(params, batch, value_clip, wrong=None):
    """Three epochs on equation 9 of Schulman et al. 2017, with GAE as a sum of TD errors."""
    old, later = (network(params["critic"], x)[..., 0] for x in (batch.obs, batch.next_obs))
    done = batch.terminated | batch.truncated
    stops = done if wrong == "no bootstrap at a time limit" else batch.terminated
    delta, advantage = batch.reward + GAMMA * ~stops * later - old, np.zeros_like(old)
    for t, env in np.ndindex(old.shape):
        for ahead in range(len(old) - t):
            advantage[t, env] += (GAMMA * 0.8) ** ahead * delta[t + ahead, env]
            if done[t + ahead, env] and wrong != "sums cross episodes":
                break
    target = old + advantage
    if wrong != "raw advantages":
        advantage = (advantage - advantage.mean()) / advantage.std()

    def loss(params):
        log_prob, entropy = gaussian_or_softmax(params["actor"], batch)
        ratio = np.exp(log_prob - batch.log_prob)
        clipped = ratio if wrong == "no clipping" else np.clip(ratio, 0.8, 1.2)
        value = network(params["critic"], batch.obs)[..., 0]
        error = (value - target) ** 2
        if value_clip:
            held = np.clip(value, old - value_clip, old + value_clip)
            error = np.maximum(error, (held - target) ** 2)
        bonus = 0 if wrong == "no entropy" else 0.1 * entropy
        gain = np.minimum(ratio * advantage, clipped * advantage)
        return np.mean(-gain + 0.7 * error / 2 - bonus)

    for _ in range(3):
        params = descended(loss, params)
    return params


@pytest.mark.parametrize(("actions", "value_clip"), [(CHOICES, None), (LEVERS, 0.03)])
def test_ppo(actions, value_clip):
    algo = pg.PPO(gae_lambda=0.8, entropy_coef=0.1, value_coef=0.7, value_clip=value_clip, **SHARED)
    algo = algo.replace(num_envs=2, num_steps=6, num_epochs=3, num_minibatches=1)
    algo, rng = algo.replace(max_grad_norm=None), np.random.default_rng(0)
    state = algo.init(jax.random.key(0), idle_env(actions))
    state, batch = state.replace(params=scrambled(state.params, rng)), made_up_batch(actions, rng)
    before = in_float64(state.params)
    if actions is LEVERS:  # actions far in the tails would blow the ratio up within one epoch
        batch = batch.replace(action=algo.policy(state, batch.obs).sample(jax.random.key(1)))
    # An older policy acted, so ratios start on both sides of the clipping range.
    log_prob = gaussian_or_softmax(before["actor"], batch)[0] + rng.normal(0, 0.3, (6, 2))
    batch = batch.replace(log_prob=np.float32(log_prob))
    after = algo.update(state, batch)[0].params

    def distance(expected):
        return mismatch(*([x["actor"], x["critic"]] for x in (before, after, expected)))

    assert distance(ppo(before, batch, value_clip)) < 1e-3
    assert distance(ppo(before, batch, None if value_clip else 0.03)) > 0.02
    for wrong in (
        "no clipping",
        "no entropy",
        "raw advantages",
        "sums cross episodes",
        "no bootstrap at a time limit",
    ):
        assert distance(ppo(before, batch, value_clip, wrong)) > 0.02, wrong


def dqn(params, target_params, step, double, dueling, loss, wrong=None):
    """Mnih et al. 2015, with van Hasselt et al.'s target and Wang et al.'s head."""

    def q(params, obs):
        out = network(params, obs)
        if not dueling:
            return out
        centre = np.max if wrong == "advantages less their maximum" else np.mean
        return out[..., :1] + out[..., 1:] - centre(out[..., 1:], -1, keepdims=True)

    slow = params if wrong == "no target network" else target_params
    best = q(params if double else slow, step.next_obs).argmax(-1)
    stops = step.terminated | (step.truncated & (wrong == "no bootstrap at a time limit"))
    target = step.reward + GAMMA * ~stops * chosen(q(slow, step.next_obs), best)

    def objective(params):
        error = chosen(q(params, step.obs), step.action) - target
        return np.mean(special.huber(1, error) if loss == "huber" else error**2 / 2)

    return descended(objective, params)


@pytest.mark.parametrize(
    ("double", "dueling", "loss"), [(False, False, "squared"), (True, True, "huber")]
)
def test_dqn(double, dueling, loss):
    algo = pg.DQN(double=double, dueling=dueling, loss=loss, **SHARED)
    algo = algo.replace(num_envs=1, buffer_size=8, batch_size=4, learning_starts=0)
    state, rng = algo.init(jax.random.key(0), idle_env(CHOICES)), np.random.default_rng(0)
    params = scrambled(state.params, rng)
    # The two networks rank the actions in opposite orders, so the double form matters.
    target_params = params | {"head": jax.tree.map(lambda x: -0.8 * x, params["head"])}
    state, batch = (
        state.replace(params=params, target_params=target_params),
        made_up_batch(CHOICES, rng),
    )
    # Each step goes into an empty buffer, so it is known what replay draws.
    steps = [
        jax.tree.map(lambda x, t=t, env=env: x[t, env][None, None], batch)
        for t, env in np.ndindex(6, 2)
    ]
    after = [algo.update(state, step)[0].params for step in steps]

    def distance(**changes):
        settings = {"double": double, "dueling": dueling, "loss": loss} | changes
        expected = [dqn(*in_float64((params, target_params)), x, **settings) for x in steps]
        return mismatch([params] * len(steps), after, expected)

    assert distance() < 1e-3
    assert distance(double=not double) > 0.02
    assert distance(loss="huber" if loss == "squared" else "squared") > 0.02
    if loss == "squared":  # beyond an error of 1, Huber's slope hides a wrong target
        assert distance(wrong="no target network") > 0.02
        assert distance(wrong="no bootstrap at a time limit") > 0.02
    if dueling:
        assert distance(wrong="advantages less their maximum") > 0.02


def sac(params, slow_critics, batch, wrong=None):
    """Algorithm 1 of Haarnoja et al. 2018, with quadrature for the means over the policy's noise.

    Actions are mapped to [−1, 1]. As in most code, the temperature's loss has log α for α.
    """
    points = np.linspace(-4.5, 4.5, 31)  # an even grid copes with the kink of the minimum
    weights = stats.norm.pdf(points)
    noise = np.array(list(itertools.product(points, points)))[:, None, None]
    weights = np.outer(weights, weights).ravel() / weights.sum() ** 2
    alpha = np.exp(params["log_temperature"])

    def q(critic, obs, action):
        obs = np.broadcast_to(obs, action.shape)
        return network(critic, np.concatenate([obs, action], -1))[..., 0]

    def expected(actor, critics, obs):
        """The means of min Q(s, a) and of log π(a|s)."""
        mean, log_std = np.split(network(actor, obs), 2, -1)
        u = mean + np.exp(log_std) * noise
        log_prob = -(noise**2) / 2 - log_std - np.log(2 * np.pi) / 2
        if wrong != "no Jacobian":
            log_prob = log_prob + 2 * (np.logaddexp(u, -u) - np.log(2))  # −log(1 − tanh² u)
        lower = np.maximum if wrong == "the larger critic" else np.minimum
        value = lower(*(q(critic, obs, np.tanh(u)) for critic in critics))
        return np.tensordot(weights, value, 1), np.tensordot(weights, log_prob.sum(-1), 1)

    judges = params["critics"] if wrong == "no target network" else slow_critics
    value, log_prob = expected(params["actor"], judges, batch.next_obs)
    soft_value = value - alpha * log_prob * (wrong != "no entropy in the target")
    stops = batch.terminated | (batch.truncated & (wrong == "no bootstrap at a time limit"))
    target, taken = batch.reward + GAMMA * ~stops * soft_value, (batch.action - CENTRE) / RADIUS
    critics = descended(
        lambda critics: sum(np.mean((q(x, batch.obs, taken) - target) ** 2) / 2 for x in critics),
        params["critics"],
    )

    def actor_loss(actor):
        value, log_prob = expected(actor, critics, batch.obs)
        return np.mean(alpha * log_prob * (wrong != "no entropy in the actor's loss") - value)

    wanted = -0.7 * (1 if wrong == "target entropy for one element" else 2)
    surplus = expected(params["actor"], critics, batch.obs)[1].mean() + wanted
    return {
        "critics": critics,
        "actor": descended(actor_loss, params["actor"]),
        "log_temperature": descended(lambda x: -x * surplus, params["log_temperature"]),
    }


@pytest.mark.parametrize("learn_temperature", [True, False])
def test_sac(learn_temperature):
    # So large a batch averages replay's draws and the policy's noise to well under 1%.
    algo = pg.SAC(batch_size=2**19, buffer_size=16, num_envs=2, learning_starts=0, **SHARED)
    algo = algo.replace(init_temperature=0.4, target_entropy=-0.7, tau=0.3)
    algo, rng = algo.replace(learn_temperature=learn_temperature), np.random.default_rng(0)
    state, batch = algo.init(jax.random.key(0), idle_env(LEVERS)), made_up_batch(LEVERS, rng)
    networks = scrambled({name: state.params[name] for name in ("actor", "critics")}, rng)
    state = state.replace(
        params=state.params | networks, target_params=scrambled(state.target_params, rng)
    )
    before, slow = in_float64((state.params, state.target_params["critics"]))
    after = algo.update(state, batch)[0]
    learned = ["actor", "critics", *["log_temperature"] * learn_temperature]

    def distance(wrong=None):
        trees = before, after.params, sac(before, slow, batch, wrong)
        return mismatch(*([tree[name] for name in learned] for tree in trees))

    assert before["log_temperature"] == pytest.approx(np.log(0.4))
    assert (after.params["log_temperature"] != before["log_temperature"]) == learn_temperature
    assert distance() < 0.015
    # Each control is slow, so the two cases share them out.
    for wrong in {
        True: ("target entropy for one element", "no Jacobian", "no entropy in the target"),
        False: (
            "no entropy in the actor's loss",
            "the larger critic",
            "no target network",
            "no bootstrap at a time limit",
        ),
    }[learn_temperature]:
        assert distance(wrong) > 0.05, wrong
    followed = 0.7 * flat(slow) + 0.3 * flat(after.params["critics"])
    np.testing.assert_allclose(flat(after.target_params), followed, atol=1e-6)

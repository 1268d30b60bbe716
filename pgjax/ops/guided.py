"""Tree searches that a policy and a value guide, on mctx."""

import functools
from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import mctx

from pgjax.core import checks
from pgjax.core.checks import Fraction, NonNegative, Positive, Size
from pgjax.core.config import Config
from pgjax.core.keys import Key
from pgjax.core.trees import Tree

BARRED = -1e9
"""The logit of a barred action. mctx would turn −inf into NaN."""


class Node(NamedTuple):
    """`[N]` places in as many trees, with the guesses about them."""

    state: Tree
    logits: jax.Array
    """log p `[N, A]`, which is `BARRED` for actions that may not be taken."""
    value: jax.Array


Expand = Callable[[Key, Tree, jax.Array], tuple[Node, jax.Array, jax.Array]]
"""From states and actions `[N]` to the nodes, rewards and discounts that they lead to."""


class Searched(NamedTuple):
    """What the searches from `[N]` roots found."""

    action: jax.Array
    """The number `[N]` of the action that each one chose."""
    weights: jax.Array
    """The improved policy π `[N, A]`."""
    value: jax.Array
    """Σ π Q at the root, `[N]`."""


class GuidedSearch(Config):
    """A tree search that adds one node in each simulation. It keeps one outcome of each action."""

    def __call__(
        self, key: Key, root: Node, expand: Expand, simulations: int, explore: bool
    ) -> Searched:
        """Search from `root`. Without `explore` there is no noise, and the best action is taken."""

        def recurrent(_: None, key: Key, action: jax.Array, state: Tree) -> Tree:
            node, reward, discount = expand(key, state, action)
            guesses = {"prior_logits": node.logits, "value": node.value}
            return mctx.RecurrentFnOutput(reward=reward, discount=discount, **guesses), node.state

        first = mctx.RootFnOutput(prior_logits=root.logits, value=root.value, embedding=root.state)
        with jax.enable_x64(False):
            found = self.policy(explore)(
                None, key, first, recurrent, simulations, root.logits <= BARRED
            )
        summary, weights = found.search_tree.summary(), found.action_weights
        q_values = jnp.where(summary.visit_counts > 0, summary.qvalues, summary.value[:, None])
        return Searched(found.action, weights, (weights * q_values).sum(-1))

    def policy(self, explore: bool) -> Callable[..., mctx.PolicyOutput]:
        """One of mctx's policies, with its options."""
        raise NotImplementedError


class GumbelSearch(GuidedSearch):
    """The root samples actions and halves them in rounds (Danihelka et al. 2022).

    π ∝ p exp(σ), with σ = `value_scale` · (50 + the most visits) · Q.
    """

    considered: Size = 16
    """The most actions that the root samples."""
    value_scale: Positive = 0.1
    """How much Q counts against p."""
    rescale: bool = True
    """Whether each node's Q are first stretched to [0, 1], however little they differ."""

    def policy(self, explore: bool) -> Callable[..., mctx.PolicyOutput]:
        return functools.partial(
            mctx.gumbel_muzero_policy,
            qtransform=functools.partial(
                mctx.qtransform_completed_by_mix_value,
                value_scale=self.value_scale,
                rescale_values=self.rescale,
            ),
            max_num_considered_actions=self.considered,
            gumbel_scale=float(explore),
        )


class PUCTSearch(GuidedSearch):
    """Actions maximise Q + c p √N / (1 + n), and π is the share of the visits (Silver et al. 2018).

    An untried action is worth its node's value. As in MuZero, Q is divided by the range of the
    tree's values, and c grows slowly with N.
    """

    weight: Positive = 1.25
    """c."""
    noise: Fraction = 0.25
    """The share of Dirichlet noise in the root's p, in training."""
    concentration: Positive = 1.0
    """That noise's α. About 10 over the number of legal moves is usual."""
    temperature: NonNegative = 1.0
    """Training draws its moves in proportion to visits^(1 / temperature)."""

    def policy(self, explore: bool) -> Callable[..., mctx.PolicyOutput]:
        return functools.partial(
            mctx.muzero_policy,
            qtransform=_scaled_by_tree,
            pb_c_init=self.weight,
            dirichlet_fraction=explore * self.noise,
            dirichlet_alpha=self.concentration,
            temperature=explore * self.temperature,
        )


def _scaled_by_tree(tree: mctx.Tree, node: jax.Array) -> jax.Array:
    """mctx's own rule gives an untried action the worst value, so few simulations never try it."""
    value, known = tree.node_values[node], tree.node_visits > 0
    q_values = jnp.where(tree.children_visits[node] > 0, tree.qvalues(node), value)
    values = jnp.concatenate([jnp.where(known, tree.node_values, value), q_values])
    return (q_values - value) / jnp.maximum(values.max() - values.min(), 1e-8)


SearchChoice = Annotated[
    GuidedSearch, checks.instance(GuidedSearch, {"gumbel": GumbelSearch, "puct": PUCTSearch})
]
"""`GumbelSearch(...)` or `PUCTSearch(...)`, or "gumbel" or "puct" for their defaults."""

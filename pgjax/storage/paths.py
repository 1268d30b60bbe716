"""The names under which a state's leaves are stored."""

import jax

from pgjax.core.trees import Tree


def named_leaves(state: Tree, is_leaf: type | None = None) -> dict[str, Tree]:
    """Each leaf, or each part of the type `is_leaf`, by its path."""
    pairs = jax.tree.leaves_with_path(state, is_leaf=is_leaf and (lambda x: isinstance(x, is_leaf)))
    return {f"state/{jax.tree_util.keystr(p, simple=True, separator='/')}": x for p, x in pairs}

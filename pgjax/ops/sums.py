"""Long sums and the linear systems made of them, kept accurate in float32."""

import jax
import jax.numpy as jnp

from pgjax.core.precision import in_full_precision
from pgjax.core.trees import Scalar

# Well above the rounding of a compensated sum, and of the factorisation that follows.
_RELATIVE_RIDGE = 1e-5


def compensated_add(
    total: jax.Array, excess: jax.Array, term: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`total + term`, and how much rounding has added so far (Kahan 1965)."""
    term = term - excess
    new = total + term
    return new, (new - total) - term


@in_full_precision
def solve_with_ridge(matrix: jax.Array, vector: jax.Array, ridge: Scalar) -> jax.Array:
    """(A + ridge · I)⁻¹ b, also where A is singular and so large that the ridge rounds away.

    The factors have a further ridge in proportion to A's diagonal. Two steps of refinement remove
    its bias from all but the directions that float32 cannot tell from A's null space.
    """
    floor = ridge + _RELATIVE_RIDGE * jnp.abs(jnp.diagonal(matrix))
    factors = jax.scipy.linalg.lu_factor(matrix + jnp.diag(floor))
    weights = first = jax.scipy.linalg.lu_solve(factors, vector)
    for _ in range(2):
        weights = first + jax.scipy.linalg.lu_solve(factors, (floor - ridge) * weights)
    return weights

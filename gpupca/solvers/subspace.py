"""Leading eigenpairs of a symmetric operator: subspace iteration with a Chebyshev filter.

It needs more products than Lanczos, and far smaller dense eigenproblems. That suits a matrix that a GPU holds
whole, where a product takes microseconds and an eigendecomposition milliseconds.
"""

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array
from gpupca.solvers.certificate import Eigenpairs, Goal, estimated_error_ratio
from gpupca.solvers.krylov import Multiply, orthonormal

_MOST_ROUNDS = 10
_MOST_DEGREE = 32
_MOST_GROWTH = 1e4  # of a leading eigenvector within the other vectors, which Cholesky QR must undo


def subspace_width(n_vectors: int) -> int:
    """The spare vectors widen the gap to the eigenvalues that the filter damps."""
    return n_vectors + n_vectors // 2


def filtered_eigenpairs(multiply: Multiply, block: Array, goal: Goal, backend: Backend) -> Eigenpairs | None:
    """A Ritz pair for each orthonormal column of `block` (size x width), once the leading ones meet the goal.

    None if the spectrum does not suit the filter, as when it ends in zeros or in a tight cluster.
    """
    n_vectors = goal.n_vectors
    for _ in range(_MOST_ROUNDS):
        multiplied = multiply(block)
        rising, rotation = np.linalg.eigh(backend.to_host(block.T @ multiplied))
        values = rising[::-1]
        if not values[-1] > goal.floor * values[0]:
            return None
        rotation = rotation[:, ::-1]
        residuals = multiplied @ backend.asarray(rotation / values[0])
        residuals -= block @ backend.asarray(rotation * (values / values[0]))
        square = backend.to_host(residuals.T @ residuals)
        block = block @ backend.asarray(rotation)
        error_ratio = estimated_error_ratio(square[:n_vectors, :n_vectors], values[: n_vectors + 1], goal)
        if error_ratio <= 1:
            return Eigenpairs(values, block)
        errors = np.sqrt(np.diag(square)) * values[0] / values
        degree = _degree(values, errors, error_ratio, goal.n_pairs)
        block = _filtered(multiply, block, float(values[-1]), degree)
        for most_growth in (10 * _MOST_GROWTH, 10):
            block = orthonormal(block, backend, most_growth)[0]
    return None


def _degree(values: np.ndarray, errors: np.ndarray, error_ratio: float, n_pairs: int) -> int:
    """As high as reaching the goal should need, and as low as keeps the vectors independent.

    Each vector holds about `errors[i]` of eigenvector i, which each degree multiplies by exp(`growth[i]`).
    """
    growth = np.arccosh(2 * values / values[-1] - 1).clip(min=1e-9)
    needed = np.ceil(np.log(4 * error_ratio) / growth[n_pairs - 1])
    bearable = (np.log(_MOST_GROWTH / errors.clip(np.finfo(float).eps, 1)) / growth).min()
    return int(np.clip(min(needed, bearable), 1, _MOST_DEGREE))


def _filtered(multiply: Multiply, block: Array, cutoff: float, degree: int) -> Array:
    """The block times the Chebyshev polynomial that stays within ±1 for eigenvalues from 0 to `cutoff`."""
    previous = block
    current = multiply(block) * (2 / cutoff) - block
    for _ in range(degree - 1):
        following = multiply(current) * (4 / cutoff) - current * 2.0 - previous
        previous = current
        current = following
    return current

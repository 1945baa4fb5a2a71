"""Leading eigenpairs of a symmetric operator, by block Lanczos with thick restarts or by subspace iteration.

`leading_eigenpairs` is Lanczos, and `filtered_eigenpairs` is subspace iteration with a Chebyshev filter. The
second needs more products, and far smaller dense eigenproblems. That suits a matrix that a GPU holds whole,
where a product takes microseconds and an eigendecomposition milliseconds.
"""

import math
from collections.abc import Callable

import numpy as np

from gpupca.backend.arrays import Array
from gpupca.backend.base import Backend
from gpupca.errors import ConvergenceError
from gpupca.solvers.certificate import Eigenpairs, StoppingCriteria, estimated_error_ratio

Multiply = Callable[[Array], Array]  # the operator times vectors (size, n_vectors)

# Lanczos
MOST_STEPS = 500
_MOST_REPEATS = 4  # of orthogonalising a block
_MOST_GROWTH = 30  # of rounding errors in a block, before it is orthogonalised again
_WELL_CONVERGED = 0.01  # of the allowed error

# Subspace iteration
_MOST_FILTER_ROUNDS = 10
_MOST_FILTER_DEGREE = 32
_MOST_FILTER_GROWTH = 1e4  # of a leading eigenvector within the other vectors, which Cholesky QR must undo


def basis_size(n_vectors: int, width: int) -> int:
    """The most vectors that Lanczos's basis holds before a restart, when each step adds `width`."""
    return 2 * n_vectors + min(20 * width, max(6 * width, 1024))


def expected_steps(n_pairs: int, width: int, tolerance: float) -> float:
    """About how many steps Lanczos takes: two a digit, once the basis holds a few vectors for each pair.

    A clear spectrum takes two thirds of this, and one of mere noise up to half as much again.
    """
    return -2.1 * math.log10(tolerance) + 3.5 * n_pairs / width


def leading_eigenpairs(
    multiply: Multiply,
    size: int,
    criteria: StoppingCriteria,
    width: int,
    backend: Backend,
    start: tuple[Array, Array] | None = None,
) -> Eigenpairs:
    """The leading pairs by block Lanczos with `width` vectors a step. The vectors are (size, n_vectors).

    `start` is orthonormal vectors (size, width), and those multiplied. Without it, the start is random. It
    raises `ConvergenceError` if the steps run out or stop making progress.
    """
    xp = backend.xp
    n_pairs = criteria.n_pairs
    n_vectors = criteria.n_vectors
    capacity = min(basis_size(n_vectors, width), size - 2 * width)
    if capacity < n_vectors + 3 * width:  # the basis would be most of the space, so take all of it at once
        return full_eigenpairs(multiply(xp.eye(size, device=backend.device)), n_vectors, backend)

    basis = backend.zeros(capacity, size)
    projected = backend.zeros(capacity, capacity)
    block, multiplied = start or (random_block(size, width, criteria.seed, backend), None)
    filled = 0  # rows of the basis
    recent = 0  # the first of them that the next product overlaps
    next_check = 0
    error_ratio = math.inf
    best_ratio = math.inf
    best_step = 0
    checks: list[tuple[int, float]] = []
    for step in range(MOST_STEPS):
        newest = slice(filled, filled + width)
        filled += width
        basis[newest, :] = block.T
        known = basis[:filled, :]
        if step or multiplied is None:
            multiplied = multiply(block)
        block, overlap, remainder = _next_block(known, multiplied, recent, backend)
        recent = newest.start
        projected[newest, :filled] = overlap.T
        projected[:filled, newest] = overlap

        full = filled + width > capacity
        if filled < n_vectors + 2 * width or (step < next_check and not full):
            continue
        n_kept = n_vectors + (capacity - n_vectors) // 3 if full else n_vectors
        ritz = full_eigenpairs(projected[:filled, :filled], max(n_kept, n_pairs + width), backend)
        values = ritz.values[: n_vectors + 1]
        residuals = (remainder / values[0]) @ backend.to_host(ritz.vectors[newest, :n_vectors])
        error_ratio = estimated_error_ratio(residuals.T @ residuals, values, criteria)
        if error_ratio <= 1:
            # Among nearly equal eigenvalues, a barely converged one may be a mean of many.
            compared = n_pairs + width - 1 if error_ratio > _WELL_CONVERGED else n_pairs
            if _may_hide_repeats(ritz.values[:compared], width, criteria):
                del basis, known
                return leading_eigenpairs(multiply, size, criteria, 2 * width, backend)
            return Eigenpairs(values, known.T @ ritz.vectors[:, :n_vectors])
        checks.append((step, math.log10(error_ratio)))
        if error_ratio < best_ratio / 2:
            best_ratio = error_ratio
            best_step = step
        elif step - best_step > criteria.patience:
            break
        least_steps_per_digit = n_pairs / (n_pairs + 2 * width)
        next_check = step + _steps_to_next_check(checks, least_steps_per_digit, filled, criteria, backend)
        if full:  # restart from the leading Ritz vectors
            filled = n_kept
            recent = 0
            basis[:filled, :] = ritz.vectors[:, :filled].T @ known
            projected[:filled, :filled] = backend.asarray(np.diag(ritz.values[:filled]))
    raise ConvergenceError(
        f"The randomized solver's residuals were still {error_ratio:.3g} times too large after {step + 1} "
        "passes. Ask for fewer components, or use solver 'covariance' or 'gram'"
    )


def full_eigenpairs(symmetric: Array, n_vectors: int, backend: Backend) -> Eigenpairs:
    """The leading `n_vectors` pairs of a symmetric matrix (size, size), by decomposing all of it."""
    values, vectors = backend.xp.linalg.eigh(symmetric)
    last = backend.asarray(np.arange(vectors.shape[1])[::-1][:n_vectors].copy())
    falling = np.append(backend.to_host(values)[::-1], 0)
    return Eigenpairs(falling[: n_vectors + 1], backend.xp.take(vectors, last, axis=1))


def _steps_to_next_check(
    checks: list[tuple[int, float]],
    least_steps_per_digit: float,
    filled: int,
    criteria: StoppingCriteria,
    backend: Backend,
) -> int:
    """How many Lanczos steps to take before testing for convergence again.

    Checks cost at most as much as the steps between them, unless convergence is due sooner. `checks` holds
    the step of each so far, and the digits that were still missing then.
    """
    step, digits = checks[-1]
    wait = backend.profile.rates.eigh_seconds(filled) / criteria.step_seconds + 1
    if len(checks) > 1:
        previous_step, previous_digits = checks[-2]
        gained = previous_digits - digits
        if gained > 0:
            wait = min(wait, math.ceil(digits / gained * (step - previous_step)))
    return int(max(wait, digits * least_steps_per_digit))


def _next_block(
    known: Array, product: Array, recent: int, backend: Backend
) -> tuple[Array, Array, np.ndarray]:
    """The next block Q, with S and R for which product = knownᵀ S + Q R.

    But for rounding, the product overlaps only the rows of `known` from `recent` on. With those taken out
    first, one sweep over the whole basis is enough unless hardly anything is left.
    """
    near = known[recent:, :] @ product
    product = product - (near.T @ known[recent:, :]).T
    overlap = known @ product
    block, remainder = orthonormal(product - (overlap.T @ known).T, backend, most_growth=1e5)
    sizes = np.linalg.svdvals(remainder) if np.isfinite(remainder).all() else np.zeros(1)
    swept = float(backend.to_host(backend.xp.max(backend.xp.abs(overlap))))
    overlap[recent:, :] += near
    if sizes[-1] > max(sizes[0] / _MOST_GROWTH, swept * _MOST_GROWTH):
        return block, overlap, remainder
    for _ in range(_MOST_REPEATS):
        block, left = orthonormal(block - ((known @ block).T @ known).T, backend, most_growth=10)
        if np.abs(np.diag(left)).min() > 0.5:
            break
    return block, overlap, remainder


def random_block(size: int, width: int, seed: int, backend: Backend) -> Array:
    """Random orthonormal vectors, (size, width)."""
    # Any distribution will do, and small integers are the quickest to draw.
    start = np.random.default_rng(seed).integers(-128, 128, (size, width), np.int8).astype(np.float32)
    return orthonormal(backend.cast(backend.asarray(start), np.float64), backend, most_growth=10)[0]


def orthonormal(block: Array, backend: Backend, most_growth: float) -> tuple[Array, np.ndarray]:
    """The QR decomposition of a block (size, width): Q in the same shape, and R (width, width) on the host.

    Cholesky QR is two products, where Householder QR is many small steps. So the second is used only where
    the first would make errors grow by more than `most_growth`.
    """
    with np.errstate(all="ignore"):
        cross_product = backend.to_host(block.T @ block)
    inverse = inverse_cholesky(cross_product, most_growth)
    if inverse is not None:
        return block @ backend.asarray(inverse), inverse.T @ cross_product
    axes, triangle = backend.xp.linalg.qr(block)
    return axes, backend.to_host(triangle)


def inverse_cholesky(cross_product: np.ndarray, most_growth: float) -> np.ndarray | None:
    """R⁻¹ for the upper triangular R with RᵀR = `cross_product`. Both are (width, width).

    None if the columns are so nearly dependent that errors would grow by more than `most_growth`.
    """
    excess = cross_product - np.eye(len(cross_product))
    if np.abs(excess).max() < 1e-9:  # first order is then exact
        return np.eye(len(cross_product)) - np.triu(excess) + np.diag(np.diag(excess)) / 2
    with np.errstate(all="ignore"):
        norms = np.sqrt(np.diag(cross_product))
        try:
            inverse = np.linalg.inv(np.linalg.cholesky(cross_product / norms / norms[:, None])).T
        except np.linalg.LinAlgError:
            return None
    return inverse / norms[:, None] if np.abs(inverse).max() <= most_growth else None


def _may_hide_repeats(values: np.ndarray, width: int, criteria: StoppingCriteria) -> bool:
    """Whether `width` of the values are equal. A block finds no more copies, so there may be others."""
    real = values[values > criteria.floor * values[0]]
    if len(real) < width or len(values) == width == criteria.n_pairs:  # further copies would not be asked for
        return False
    return bool((real[width - 1 :] > 0.9999 * real[: len(real) - width + 1]).any())


def subspace_width(n_vectors: int) -> int:
    """How many vectors subspace iteration carries to find `n_vectors`.

    The spare ones widen the gap to the eigenvalues that the filter damps.
    """
    return n_vectors + n_vectors // 2


def filtered_eigenpairs(
    multiply: Multiply, block: Array, criteria: StoppingCriteria, backend: Backend
) -> Eigenpairs | None:
    """A Ritz pair for each orthonormal column of `block` (size, width), by subspace iteration.

    It stops once the leading ones meet the criteria. None if the spectrum does not suit the filter, as when
    it ends in zeros or in a tight cluster.
    """
    n_vectors = criteria.n_vectors
    for _ in range(_MOST_FILTER_ROUNDS):
        multiplied = multiply(block)
        rising, rotation = np.linalg.eigh(backend.to_host(block.T @ multiplied))
        values = rising[::-1]
        if not values[-1] > criteria.floor * values[0]:
            return None
        rotation = rotation[:, ::-1]
        residuals = multiplied @ backend.asarray(rotation / values[0])
        residuals -= block @ backend.asarray(rotation * (values / values[0]))
        cross_product = backend.to_host(residuals.T @ residuals)
        block = block @ backend.asarray(rotation)
        error_ratio = estimated_error_ratio(
            cross_product[:n_vectors, :n_vectors], values[: n_vectors + 1], criteria
        )
        if error_ratio <= 1:
            return Eigenpairs(values, block)
        errors = np.sqrt(np.diag(cross_product)) * values[0] / values
        degree = _filter_degree(values, errors, error_ratio, criteria.n_pairs)
        block = _chebyshev_filter(multiply, block, float(values[-1]), degree)
        for most_growth in (10 * _MOST_FILTER_GROWTH, 10):
            block = orthonormal(block, backend, most_growth)[0]
    return None


def _filter_degree(values: np.ndarray, errors: np.ndarray, error_ratio: float, n_pairs: int) -> int:
    """The filter's degree: as high as converging should need, and as low as keeps the vectors independent.

    Each vector holds about `errors[i]` of eigenvector i, which each degree multiplies by exp(`growth[i]`).
    """
    growth = np.arccosh(2 * values / values[-1] - 1).clip(min=1e-9)
    needed = np.ceil(np.log(4 * error_ratio) / growth[n_pairs - 1])
    bearable = (np.log(_MOST_FILTER_GROWTH / errors.clip(np.finfo(float).eps, 1)) / growth).min()
    return int(np.clip(min(needed, bearable), 1, _MOST_FILTER_DEGREE))


def _chebyshev_filter(multiply: Multiply, block: Array, cutoff: float, degree: int) -> Array:
    """The block times the Chebyshev polynomial that stays within ±1 for eigenvalues from 0 to `cutoff`."""
    previous = block
    current = multiply(block) * (2 / cutoff) - block
    for _ in range(degree - 1):
        following = multiply(current) * (4 / cutoff) - current * 2.0 - previous
        previous = current
        current = following
    return current

"""How small residuals must be for the accuracy contract to hold, and measuring them after an exact pass.

With C = MᵀM, a vector's error is at most its residual Cv - λv over the gap to the eigenvalues that it could
be mixed with. That holds however the vector was found, so it does not depend on how any device rounds.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpupca.backend.arrays import Array
from gpupca.backend.base import Backend
from gpupca.solvers.operator import Products

TOLERANCE = 9e-5  # the contract allows 1e-4
_VALUE_TOLERANCE = 0.01  # of that, since it allows 1e-6 in an eigenvalue
COVERED = 1e-4  # of the first eigenvalue; the contract covers none that is smaller
_APART = 0.008  # relative; the contract covers the vectors of eigenvalues 1% from their neighbours
_CLOSE_RESIDUAL = 0.4  # of the tolerance; the residual that is allowed among closer neighbours
_ROUNDING = 1e-15  # of the first eigenvalue; float64 gives no smaller residual
N_PROBES = 16
# The norm of a matrix times 16 Gaussian columns is at least its own times a χ variable with 16 degrees of
# freedom. That is about 4, under 2 once in a thousand times, and under 1 less than once in ten million.
_LEAST_PROBE_NORM = 2.0


@dataclass(frozen=True)
class StoppingCriteria:
    """How many eigenpairs an iteration must find, how accurately, and when it gives up."""

    n_pairs: int
    n_vectors: int  # the extra ones widen the gap to the eigenvalues that are not resolved
    tolerance: float  # the error allowed in an eigenvector
    seed: int
    patience: int  # steps without progress before giving up
    step_seconds: float  # about what a Lanczos step takes, which says how often to test for convergence
    floor: float = 1e-9  # of the first eigenvalue; anything smaller is held to the tolerance of this


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    """Leading eigenvalues, and their vectors (size, n_vectors)."""

    values: np.ndarray  # falling, with an estimate of the next one after the last vector's
    vectors: Array  # in columns, on the backend


@dataclass(frozen=True)
class Certificate:
    """How far from exact some eigenpairs can be, as an exact pass measured it."""

    error_ratio: float  # the largest error bound over what the criteria allow; up to 1 passes
    residual: float  # the largest ‖Cv - λv‖ / λ among the components that the contract covers


def allowed_residuals(
    values: np.ndarray, criteria: StoppingCriteria, extra_residual: float = math.inf
) -> np.ndarray:
    """How large the part of each pair's residual outside the vectors' span may be, (n_pairs,).

    `values` is (n_vectors + 1,), as in `Eigenpairs`. `extra_residual` is the extra vectors' largest.
    """
    scale, isolated = _scale_and_isolation(values, criteria)
    unresolved = min(values[criteria.n_pairs], values[criteria.n_vectors] + extra_residual)
    wanted = values[: criteria.n_pairs]
    # Among close neighbours a vector is ill-defined, and only its residual has to be small.
    for_vector = criteria.tolerance * np.where(
        isolated, np.clip((wanted - unresolved) / scale, _APART, 1), _CLOSE_RESIDUAL
    )
    # An eigenvalue's error is at most the residual, and at most its square over the gap. Gaps this small
    # need the nearest neighbour, since rough products cannot place the unresolved ones so finely.
    error = criteria.tolerance * _VALUE_TOLERANCE
    for_value = np.maximum(error, np.sqrt(error * np.clip((wanted - values[criteria.n_pairs]) / scale, 0, 1)))
    for_value[wanted < COVERED * values[0]] = math.inf
    return np.maximum(np.minimum(for_vector, for_value) * scale, _ROUNDING * values[0])


def estimated_error_ratio(cross_product: np.ndarray, values: np.ndarray, criteria: StoppingCriteria) -> float:
    """An iteration's largest error over what the criteria allow, by its own products.

    `cross_product` is RᵀR, (n_vectors, n_vectors), where R holds the Ritz vectors' residuals over the first
    eigenvalue.
    """
    n_pairs = criteria.n_pairs
    extra = np.sqrt(np.diag(cross_product)[n_pairs:].max(initial=0)) * values[0]
    weights = values[0] / allowed_residuals(values, criteria, extra)
    errors = cross_product[:n_pairs, :n_pairs] * np.outer(weights, weights)
    # The certificate's probes see the covered residuals together, and so must this.
    covered = values[:n_pairs] >= COVERED * values[0]
    together = np.linalg.norm(errors[np.ix_(covered, covered)], 2)
    return math.sqrt(max(together, np.diag(errors).max()))


def probes(pairs: Eigenpairs, criteria: StoppingCriteria) -> np.ndarray:
    """A few random combinations of the vectors, (n_vectors, N_PROBES), whose residuals bound them all."""
    weights = pairs.values[0] / allowed_residuals(pairs.values, criteria)
    return (
        np.random.default_rng(criteria.seed).standard_normal((criteria.n_vectors, N_PROBES))
        * weights[:, None]
    )


def certify(
    pairs: Eigenpairs,
    exact: Products,
    criteria: StoppingCriteria,
    backend: Backend,
    combinations: np.ndarray | None = None,
) -> Certificate:
    """Bound the pairs' errors from the products of an exact pass.

    `exact` holds C times the vectors, or times those `combinations` (n_vectors, N_PROBES) that `probes` gave.
    """
    n_pairs = criteria.n_pairs
    inner = exact.inner
    values = np.append(np.diag(inner), pairs.values[-1] * (inner[0, 0] / pairs.values[0]))
    outside = exact.multiplied - pairs.vectors @ backend.asarray(
        inner if combinations is None else inner @ combinations
    )
    outside *= float(1 / pairs.values[0])  # so that its squares stay in range
    cross_product = backend.to_host(outside.T @ outside)
    if not np.isfinite(cross_product).all():
        return Certificate(math.inf, math.inf)
    if combinations is None:
        norms = np.sqrt(np.diag(cross_product)) * pairs.values[0]
        allowed = allowed_residuals(values, criteria, norms[n_pairs:].max(initial=0))
    else:
        bound = math.sqrt(np.linalg.norm(cross_product, 2)) / _LEAST_PROBE_NORM
        norms = bound * allowed_residuals(pairs.values, criteria)
        allowed = allowed_residuals(values, criteria)

    # Within the vectors' span the residuals are known term by term, and so is the gap of each term.
    scale, isolated = _scale_and_isolation(values, criteria)
    inside = (inner - np.diag(values[:-1]))[:, :n_pairs] / scale
    gaps = np.clip(np.abs(values[:-1, None] - values[:n_pairs]) / scale, _APART, 1)
    errors = np.linalg.norm(inside / np.where(isolated, gaps, _CLOSE_RESIDUAL), axis=0) / criteria.tolerance
    residuals = np.hypot(np.linalg.norm(inside, axis=0), norms[:n_pairs] / scale)
    error_ratio = np.hypot(errors, norms[:n_pairs] / allowed).max()
    return Certificate(float(error_ratio), float(residuals[values[:n_pairs] >= COVERED * values[0]].max()))


def _scale_and_isolation(values: np.ndarray, criteria: StoppingCriteria) -> tuple[np.ndarray, np.ndarray]:
    """What each pair's errors are relative to, and whether it lies apart from its neighbours, (n_pairs,)."""
    scale = np.maximum(values[: criteria.n_pairs], criteria.floor * values[0])
    steps = np.abs(np.diff(values[: criteria.n_pairs + 1], prepend=math.inf))
    return scale, np.minimum(steps[:-1], steps[1:]) >= _APART * scale

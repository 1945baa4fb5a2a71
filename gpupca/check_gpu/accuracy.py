"""Float64 components by NumPy and SciPy alone, and a result's distance from them."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from gpupca.check_gpu.data import HostMatrix

# The accuracy contract.
_VARIANCE_TOLERANCE = 1e-6
_LOADING_TOLERANCE = 1e-4
_COVERED = 1e-4  # of the first variance
_APART = 0.01  # of a variance, from its neighbours


@dataclass(frozen=True)
class Errors:
    """The worst relative error of a variance, and the worst error of a well-defined loading vector."""

    variance: float
    loadings: float

    def within_contract(self, times: float = 1) -> bool:
        """Whether they are at most `times` what the accuracy contract allows."""
        return self.variance <= times * _VARIANCE_TOLERANCE and self.loadings <= times * _LOADING_TOLERANCE

    def __str__(self) -> str:
        return f"variances {self.variance:.0e}, loadings {self.loadings:.0e}"


def compare(variance: np.ndarray, loadings: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> Errors:
    """The errors of k variances and loadings (genes x k), against at least k true values and vectors.

    The last loading vector is compared only if there is a further value to show that it stands apart.
    """
    k = len(variance)
    covered = values[:k] >= _COVERED * values[0]
    gaps = -np.diff(values, prepend=np.inf, append=values[-1])
    apart = covered & (np.minimum(gaps[:k], gaps[1 : k + 1]) >= _APART * values[:k])
    distance = np.minimum(*(np.linalg.norm(loadings + sign * vectors[:, :k], axis=0) for sign in (1, -1)))
    return Errors(
        float(np.abs(variance / values[:k] - 1)[covered].max()), float(distance[apart].max(initial=0))
    )


def exact_components(tile: HostMatrix, repeats: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k leading variances and axes (genes x k) of `repeats` copies of `tile` (samples x genes)."""
    centred = np.array(tile.toarray() if sparse.issparse(tile) else tile, np.float64)  # type: ignore[union-attr]
    centred -= centred.mean(axis=0)
    by_samples = len(centred) < centred.shape[1]
    square = centred @ centred.T if by_samples else centred.T @ centred
    values, vectors = linalg.eigh(square, subset_by_index=(len(square) - k, len(square) - 1))
    if by_samples:
        vectors = centred.T @ vectors / np.sqrt(values)
    return values[::-1] * repeats / (len(centred) * repeats - 1), vectors[:, ::-1]

"""The accuracy contract, checked against a float64 SVD."""

import numpy as np
import pandas as pd
from scipy import sparse


def prepared(matrix, *, center=True, scale=False, max_value=None):
    values = np.array(matrix.toarray() if sparse.issparse(matrix) else matrix, dtype=np.float64)
    if center:
        values -= values.mean(axis=0)
    if scale:
        deviation = np.sqrt((values**2).sum(axis=0) / (len(values) - 1))
        values /= np.where(deviation > 0, deviation, 1)
    if max_value is not None:
        values = values.clip(-max_value, max_value)
        values -= values.mean(axis=0) * center
    return values


def without_effects(matrix, samples, removed, preserved=()):
    """As limma's removeBatchEffect: least squares with sum-to-zero contrasts, less the removed terms."""
    values = prepared(matrix, center=False)

    def term(name):
        if samples[name].dtype.kind == "f":
            return (samples[name] - samples[name].mean()).to_numpy()[:, None]
        levels = pd.get_dummies(samples[name]).to_numpy(float)
        return levels[:, :-1] - levels[:, -1:]

    unwanted = np.hstack([term(name) for name in removed])
    design = np.hstack([unwanted, np.ones((len(values), 1)), *map(term, preserved)])
    return values - unwanted @ np.linalg.lstsq(design, values, rcond=None)[0][: unwanted.shape[1]]


class Reference:
    def __init__(self, matrix, **preparation):
        self.values = prepared(matrix, **preparation)
        _, singular, self.axes = np.linalg.svd(self.values, full_matrices=False)
        self.variance = singular**2 / (len(self.values) - 1)

    def check(self, result, *, exact=False):
        """With `exact`, to the tolerances of small problems."""
        values, variance = self.values, self.variance
        loadings, k = result.loadings, result.loadings.shape[1]
        covered = np.flatnonzero(variance[:k] >= 1e-4 * variance[0])
        np.testing.assert_allclose(result.variance[covered], variance[covered], rtol=1e-10 if exact else 1e-6)
        np.testing.assert_allclose(result.variance_ratio, variance[:k] / variance.sum(), rtol=1e-6, atol=1e-9)
        assert (result.variance >= 0).all()
        assert (np.diff(result.variance) <= 0).all()

        scores = values @ loadings
        residuals = values.T @ scores / (len(values) - 1) - loadings * variance[:k]
        worst = (np.linalg.norm(residuals, axis=0)[covered] / variance[covered]).max()
        assert worst <= (1e-10 if exact else 1e-4)
        gaps = -np.diff(variance, prepend=np.inf, append=0)
        for pc in covered:
            if min(gaps[pc], gaps[pc + 1]) >= 0.01 * variance[pc]:
                axis = self.axes[pc] * np.sign(self.axes[pc] @ loadings[:, pc])
                assert np.linalg.norm(axis - loadings[:, pc]) <= (1e-9 if exact else 1e-4)

        tolerance = 1e-10 if exact else 1e-5
        np.testing.assert_allclose(loadings.T @ loadings, np.eye(k), atol=tolerance)
        errors, sizes = np.abs(result.scores - scores).max(axis=0), np.abs(scores).max(axis=0)
        assert (errors[covered] <= tolerance * sizes[covered]).all()
        assert errors.max() <= tolerance * sizes.max()
        for column in loadings.T:
            assert column[np.abs(column) >= 0.999 * np.abs(column).max()][0] > 0

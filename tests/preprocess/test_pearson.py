"""The variance of Pearson residuals, from stored values and interpolation, against the dense residuals."""

import numpy as np
import pytest
from scipy import sparse

from gpupca.preprocess.counts import ONE_BATCH
from gpupca.preprocess.gene_selection import residual_variances
from tests.matrices import cell_counts
from tests.preprocess.bulk import matrix_of


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_cells", [5, 60, 400])
def test_residual_variances(n_cells, container):
    counts = cell_counts(n_cells, 900, level=0).toarray().astype(float)
    counts[:, :30] *= np.logspace(-3, 4, 30)
    counts[0], counts[:, 40], counts[1, 41] = 0, 0, 1e5
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    with np.errstate(invalid="ignore"):
        residuals = np.nan_to_num((counts - expected) / np.sqrt(expected + expected**2 / 100))
    raw = matrix_of(container(counts))
    (found,) = residual_variances(raw, ONE_BATCH, [raw.moments()])
    np.testing.assert_allclose(found, residuals.clip(-(n_cells**0.5), n_cells**0.5).var(axis=0), rtol=1e-9)

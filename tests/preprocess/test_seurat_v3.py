import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gpupca.errors import InputError
from gpupca.preprocess.counts import ONE_BATCH
from gpupca.preprocess.gene_selection import standardized_variances
from tests.matrices import cell_counts
from tests.preprocess.bulk import LAYOUTS, matrix_of
from tests.shared_data import shared

pytest.importorskip("skmisc")


def variance_ranking(raw):
    return standardized_variances(raw, ONE_BATCH, [raw.moments()])[0]


def by_scanpy(counts):
    scanpy = pytest.importorskip("scanpy")
    adata = scanpy.AnnData(sparse.csr_matrix(counts, dtype=np.float64))
    scanpy.pp.highly_variable_genes(adata, flavor="seurat_v3", n_top_genes=100)
    return adata.var["variances_norm"].to_numpy()


@pytest.fixture(scope="module")
def simulated():
    counts = cell_counts(300, 500).toarray().astype(float)
    counts[5, :20] = 400  # far beyond the clip
    counts[:, 30], counts[:, 31] = 0, 3
    return counts, by_scanpy(counts)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_simulated_cells_agree_with_scanpy(simulated, layout):
    counts, expected = simulated
    raw = LAYOUTS[layout](counts)
    assert_allclose(variance_ranking(raw), expected, rtol=1e-6, atol=1e-12)
    assert len(raw.log) == 2


def test_pbmc3k_agrees_with_scanpy():
    counts = pytest.importorskip("anndata").read_h5ad(shared("singlecell/pbmc3k_counts.h5ad")).X
    assert_allclose(variance_ranking(matrix_of(counts)), by_scanpy(counts), rtol=1e-6)


@pytest.mark.parametrize(
    "counts", [np.eye(5), np.eye(60), np.ones((4, 60))], ids=["few", "alike", "constant"]
)
def test_genes_that_allow_no_trend_are_refused(counts):
    with pytest.raises(InputError, match="cannot fit its trend"):
        variance_ranking(matrix_of(counts))


def test_negative_values_are_refused():
    with pytest.raises(InputError, match="needs counts"):
        variance_ranking(matrix_of(np.random.default_rng(0).normal(size=(30, 60))))

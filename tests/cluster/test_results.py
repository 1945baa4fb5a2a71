import numpy as np
import pytest
from scipy import sparse

import gpupca
from gpupca.blocks.cluster.runner import split_rows
from gpupca.blocks.sources import CsrSource, DenseSource
from tests.cluster.clusters import counts, eventually
from tests.contract import Reference
from tests.matrices import log_cells, structured

SOLVERS = ["covariance", "gram", "randomized"]


def assert_agrees(result, expected):
    assert list(result.samples.index) == list(expected.samples.index)
    assert list(result.genes.index) == list(expected.genes.index)
    np.testing.assert_allclose(result.variance, expected.variance, rtol=1e-8)
    np.testing.assert_allclose(result.scores, expected.scores, atol=1e-6 * np.abs(expected.scores).max())


@pytest.mark.parametrize("n_workers", [1, 2, 4])
@pytest.mark.parametrize("solver", SOLVERS)
def test_contract(client_of, cells_file, n_workers, solver):
    client = client_of(n_workers)
    result = gpupca.pca(cells_file, 4, normalize="none", solver=solver, client=client)
    Reference(counts()).check(result, exact=True)
    assert (f"each of {n_workers} workers" in result.method.hardware) == (n_workers > 1)


@pytest.mark.parametrize("solver", SOLVERS)
def test_float32_products_meet_the_contract_far_from_zero(client, solver):
    matrix = (structured(400, 300) + 10_000).astype(np.float32)
    Reference(matrix).check(gpupca.pca(matrix, 5, solver=solver, precision="float32", client=client))


@pytest.mark.parametrize(
    "options",
    [
        {"normalize": "lognorm", "top_genes": 100},
        {"normalize": "lognorm", "top_genes": 100, "gene_selection": "seurat_v3"},
        {"normalize": "vst"},
        {"normalize": "logcpm", "top_genes": 100},
        {"normalize": "log2", "scale": True, "max_value": 3},
        {"normalize": "lognorm", "min_counts": 600, "exclude": ["cell0", "cell700"], "solver": "gram"},
        {"normalize": "vst", "pseudobulk": "donor"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_preparation_is_as_on_one_machine(client, cells_file, options):
    result = gpupca.pca(cells_file, 4, client=client, **options)
    assert_agrees(result, gpupca.pca(cells_file, 4, **options))


def test_joined_files_and_objects(client_of, cells, cells_file):
    inputs = [cells[:130, 20:].copy(), cells_file, cells[:500, ::-1].copy()]
    options = {"normalize": "lognorm", "min_counts": 600}
    assert_agrees(gpupca.pca(inputs, 4, client=client_of(4), **options), gpupca.pca(inputs, 4, **options))


def test_qc(client, cells_file):
    report, expected = (gpupca.qc(cells_file, group="kind", client=c) for c in (client, None))
    np.testing.assert_allclose(report.result.variance, expected.result.variance, rtol=1e-8)
    assert report.checks == expected.checks


def test_project(client, cells, cells_file):
    model = gpupca.pca(cells[:600], 4, normalize="lognorm")
    np.testing.assert_allclose(model.transform(cells_file, client=client)[:600], model.scores, atol=1e-5)


def test_more_workers_than_samples(client_of):
    matrix = structured(3, 20)
    Reference(matrix).check(gpupca.pca(matrix, 2, client=client_of(4)), exact=True)


def test_rows_and_scores_of_many_slabs(client, monkeypatch):
    monkeypatch.setattr("gpupca.blocks.cluster.runner._VALUES_PER_TRANSFER", 200_000)
    matrix = np.random.default_rng(0).normal(size=(150_000, 30)) * np.arange(1, 31)
    result = gpupca.pca(matrix, 30, client=client)
    assert result.scores.nbytes > 2 * 2**24
    np.testing.assert_allclose(result.scores, (matrix - matrix.mean(axis=0)) @ result.loadings, atol=1e-9)


def test_same_bits_and_nothing_left(client_of):
    client = client_of(4)
    first, second = (gpupca.pca(log_cells(900, 200), 4, solver="randomized", client=client) for _ in range(2))
    np.testing.assert_array_equal(first.scores, second.scores)
    eventually(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))


def test_partitions_are_balanced_by_stored_values():
    matrix = sparse.vstack([sparse.csr_array(np.ones((100, 1000))), sparse.eye_array(900, 1000)], "csr")
    parts = split_rows(CsrSource(matrix), 4)
    stored = [matrix[start:stop].nnz for start, stop in parts]
    assert sum(stored) == matrix.nnz
    assert max(stored) < 1.1 * min(stored)
    assert split_rows(DenseSource(np.ones((2, 5))), 8) == [(0, 1), (1, 2)]

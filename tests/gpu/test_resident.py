"""Matrices that begin on a GPU: in any layout they give the right result, and stay where they are."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import gpupca
from gpupca.check_gpu.data import shuffled_indices, to_gpu
from tests.contract import Reference
from tests.matrices import log_cells

MATRIX = sparse.csr_matrix(log_cells(700, 130, level=-1))


def reversed_indices(matrix):
    """As Cell Ranger writes them."""
    flipped = matrix[:, ::-1].sorted_indices()
    return sparse.csr_matrix(
        (flipped.data, matrix.shape[1] - 1 - flipped.indices, flipped.indptr), matrix.shape
    )


def with_repeats(matrix):
    """Each value is stored as two halves, which are not neighbours."""
    twice = sparse.hstack([matrix / 2, matrix / 2], format="csr")
    return sparse.csr_matrix((twice.data, twice.indices % matrix.shape[1], twice.indptr), matrix.shape)


def in_chunks(matrix, chunks, convert):
    return da.from_array(matrix.toarray(), chunks).map_blocks(convert, meta=convert(matrix[:1].toarray()))


def sparse_chunk(chunk):
    return to_gpu(shuffled_indices(sparse.csr_matrix(chunk)))


LAYOUTS = {
    "shuffled": lambda: to_gpu(shuffled_indices(MATRIX)),
    "reversed": lambda: to_gpu(reversed_indices(MATRIX)),
    "repeats": lambda: to_gpu(with_repeats(MATRIX)),
    "csc": lambda: to_gpu(shuffled_indices(MATRIX.T.tocsr())).T,
    "csc with repeats": lambda: to_gpu(with_repeats(MATRIX.T.tocsr())).T,
    "coo with repeats": lambda: to_gpu(with_repeats(MATRIX)).tocoo(),
    "dense chunks": lambda: in_chunks(MATRIX, (150, -1), to_gpu),
    "dense tiles": lambda: in_chunks(MATRIX, (150, 50), to_gpu),
    "sparse chunks": lambda: in_chunks(MATRIX, (150, -1), sparse_chunk),
    "sparse tiles": lambda: in_chunks(MATRIX, (150, 50), sparse_chunk),
    "chunks of genes": lambda: in_chunks(MATRIX, (-1, 50), sparse_chunk),
}


@pytest.mark.parametrize("solver", ["covariance", "gram", "randomized"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_solved_on_the_gpu(layout, solver, as_if_large, card_class):
    result = gpupca.pca(LAYOUTS[layout](), 5, solver=solver)
    assert result.method.device == "gpu"
    Reference(MATRIX).check(result)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_with_rows_and_genes_left_out_or_on_the_cpu(layout):
    rows, genes = np.arange(700) % 9 == 0, np.arange(130) % 4 > 0
    for device in ("gpu", "cpu"):
        result = gpupca.pca(LAYOUTS[layout](), 5, exclude=rows, genes=genes, device=device)
        Reference(MATRIX[~rows][:, genes]).check(result, exact=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_matrix_is_not_downloaded(layout, monkeypatch):
    softcuda = pytest.importorskip("softcuda")
    # A few rows come to the host, to tell what kind of values they are. Here those would be all rows.
    monkeypatch.setattr("gpupca.preprocess.values.row_sample._ranges", lambda *_: [(0, 3)])
    matrix = LAYOUTS[layout]()
    softcuda.mark()
    gpupca.pca(matrix, 2, solver="covariance")
    copied = softcuda.mark()["bytes copied"]
    downloaded = sum(
        size for route, size in copied.items() if route in ("device to pageable", "device to pinned")
    )
    assert 0 < downloaded < MATRIX.data.nbytes / 2


@pytest.mark.parametrize("layout", ["shuffled", "repeats", "csc with repeats", "coo with repeats"])
def test_the_matrix_is_not_changed(layout):
    matrix = LAYOUTS[layout]()
    parts = [name for name in ("data", "indices", "row", "col") if hasattr(matrix, name)]
    before = [getattr(matrix, name).get() for name in parts]
    gpupca.pca(matrix, 2)
    for name, expected in zip(parts, before, strict=True):
        np.testing.assert_array_equal(getattr(matrix, name).get(), expected)


@pytest.mark.parametrize("index", [130, -1])
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_an_index_out_of_range_is_named(form, index):
    matrix = to_gpu(MATRIX)
    matrix = {"csr": matrix, "csc": matrix.T, "coo": matrix.tocoo()}[form]
    (matrix.col if form == "coo" else matrix.indices)[500] = index
    with pytest.raises(gpupca.InputError, match=f"index {index} lies outside the matrix, whose last is 129"):
        gpupca.pca(matrix)


@pytest.mark.parametrize("layout", ["dense chunks", "sparse chunks"])
def test_chunks_on_a_gpu_reach_workers(layout):
    from tests.cluster.clusters import local_client

    with local_client(1) as client:
        result = gpupca.pca(LAYOUTS[layout](), 5, client=client)
    assert result.method.device == "gpu"
    Reference(MATRIX).check(result, exact=True)

import threading

import anndata
import dask.array as da
import h5py
import numpy as np
import pytest
from scipy import sparse

import gpupca
from gpupca.blocks.wrap import DaskSource
from tests.cluster.clusters import counts
from tests.contract import Reference
from tests.matrices import structured

VALUES = counts().toarray().astype(np.float64)
ARRAYS = {
    "dense": lambda: da.from_array(VALUES, chunks=(250, -1)),
    "tiled": lambda: da.from_array(VALUES, chunks=((500, 0, 1, 699), 128)),
    "csr": lambda: da.from_array(VALUES, chunks=(100, -1)).map_blocks(sparse.csr_matrix),
    "csc": lambda: da.from_array(VALUES, chunks=(-1, 100)).map_blocks(sparse.csc_array),
    "centred": lambda: (array := da.from_array(VALUES, chunks=(100, 200))) - array.mean(axis=0),
    "unknown rows": lambda: (array := da.from_array(VALUES, chunks=(250, -1)))[array[:, 0] >= 0],
    "wrong type": lambda: da.from_array(VALUES / 3, chunks=(250, -1)).map_blocks(np.copy, dtype=np.int32),
}


@pytest.fixture(params=["here", "on workers"])
def maybe_client(request):
    return request.getfixturevalue("client") if request.param == "on workers" else None


@pytest.mark.parametrize("name", ARRAYS)
def test_contract(maybe_client, name):
    result = gpupca.pca(ARRAYS[name](), 4, client=maybe_client)
    Reference(VALUES / (3 if name == "wrong type" else 1)).check(result, exact=True)


@pytest.mark.parametrize("name", ["dense", "csr"])
def test_gram(maybe_client, name):
    result = gpupca.pca(ARRAYS[name]()[:200], 4, solver="gram", client=maybe_client)
    Reference(VALUES[:200]).check(result, exact=True)


@pytest.mark.parametrize("n_workers", [None, 2, 1], ids=["here", "same cluster", "other cluster"])
def test_persisted(client, client_of, n_workers):
    array = client.persist(ARRAYS["dense"]())
    result = gpupca.pca(array * 2, 4, client=n_workers and client_of(n_workers))
    Reference(VALUES * 2).check(result, exact=True)
    np.testing.assert_array_equal(client.compute(array).result(), VALUES)


def test_anndata_with_a_lazy_matrix(maybe_client, cells, cells_file):
    with h5py.File(cells_file) as file:
        lazy = anndata.experimental.read_elem_lazy(file["X"], chunks=(500, cells.n_vars))
    options = {"normalize": "lognorm", "min_counts": 600}
    result = gpupca.pca(anndata.AnnData(lazy, cells.obs, cells.var), 4, client=maybe_client, **options)
    np.testing.assert_allclose(result.scores, gpupca.pca(cells, 4, **options).scores, atol=1e-6)


def test_what_all_rows_need_is_computed_once():
    made, lock = [], threading.Lock()

    def noted(chunk):
        with lock:
            made.append(len(chunk))
        return chunk

    array = da.from_array(VALUES, chunks=(50, -1)).map_blocks(noted, meta=VALUES[:0, :0])
    source = DaskSource(array - array.mean(axis=0), "the array")
    blocks = [source.read(start, start + 10) for start in range(0, len(VALUES), 10)]
    np.testing.assert_allclose(np.vstack(blocks), VALUES - VALUES.mean(axis=0), atol=1e-10)
    assert sum(made) < 2.2 * len(VALUES)


def test_masked_values_are_missing():
    values = np.ma.masked_array(structured(40, 10))
    values[25, 3] = np.ma.masked
    with pytest.raises(gpupca.InputError, match=r"missing value .* sample '25', gene '3'"):
        gpupca.pca(da.from_array(values, chunks=10))


def test_an_open_file_cannot_travel(client, tmp_path):
    with h5py.File(tmp_path / "open.h5", "w") as file:
        array = da.from_array(file.create_dataset("x", data=VALUES), chunks=(300, -1))
        with pytest.raises(gpupca.InputError, match=r"cannot be sent to workers.*path"):
            gpupca.pca(array, 4, client=client)


def test_missing_values_are_filled_in(maybe_client):
    values = VALUES.copy()
    values[[3, 700], [4, 9]] = np.nan
    result = gpupca.pca(da.from_array(values, chunks=(250, -1)), 4, missing="mean", client=maybe_client)
    Reference(np.where(np.isnan(values), np.nanmean(values, axis=0), values)).check(result)

from contextlib import ExitStack

import pytest

pytest.importorskip("distributed")
pytest.importorskip("cryptography")

from tests.cluster.clusters import counts, local_client


@pytest.fixture(scope="package")
def client_of():
    """A client of a cluster with that many workers. Tests share them."""
    clients = {}
    with ExitStack() as stack:

        def get(n_workers):
            if n_workers not in clients:
                clients[n_workers] = stack.enter_context(local_client(n_workers))
            return clients[n_workers]

        yield get


@pytest.fixture(scope="package")
def client(client_of):
    return client_of(2)


@pytest.fixture(scope="package")
def cells():
    """Never changed by a test."""
    import anndata
    import pandas as pd
    from scipy import sparse

    n_cells, n_genes = counts().shape
    obs = pd.DataFrame(
        {"kind": [f"k{i % 5}" for i in range(n_cells)], "donor": [f"d{i % 20}" for i in range(n_cells)]},
        index=pd.Index([f"cell{i}" for i in range(n_cells)], dtype=object),
        dtype="category",
    )
    var = pd.DataFrame(index=pd.Index([f"gene{i}" for i in range(n_genes)], dtype=object))
    return anndata.AnnData(sparse.csr_matrix(counts()), obs, var)


@pytest.fixture(scope="package")
def cells_file(cells, tmp_path_factory):
    path = tmp_path_factory.mktemp("cluster") / "cells.h5ad"
    cells.write_h5ad(path)
    return path

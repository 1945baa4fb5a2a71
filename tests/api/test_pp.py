"""`gpupca.pp.pca` against the installed scanpy."""

import inspect
import tracemalloc

import anndata as ad
import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpupca
from tests.matrices import log_cells, structured

sc = pytest.importorskip("scanpy")

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
SCANPY_KEYWORDS = set(inspect.signature(sc.pp.pca).parameters)
N_CELLS, N_GENES = 200, 90
MASK = np.arange(N_GENES) % 3 > 0


def cells(container=sparse.csr_matrix, dtype=np.float32, variable=True):
    values = log_cells(N_CELLS, N_GENES, level=0).toarray()
    adata = ad.AnnData(container(values.astype(dtype)))
    adata.obs["kind"] = pd.Categorical([f"kind{i % 5}" for i in range(N_CELLS)])
    adata.var["chosen"] = MASK
    if variable:
        adata.var["highly_variable"] = np.arange(N_GENES) >= 20
    adata.layers["squared"] = container((values**2).astype(dtype))
    adata.obsm["protein"] = structured(N_CELLS, 12).astype(dtype)
    return adata


def assert_close(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, atol=3e-4 * np.abs(theirs).max())


def assert_same_slots(ours, theirs):
    for mapping in ("obsm", "varm", "uns"):
        assert set(getattr(ours, mapping)) == set(getattr(theirs, mapping))
    for mapping in ("obsm", "varm"):
        for key, value in getattr(theirs, mapping).items():
            assert_close(getattr(ours, mapping)[key], value)
    for key, entry in theirs.uns.items():
        assert set(ours.uns[key]) == set(entry)
        for name in set(entry) - {"params"}:
            assert_close(ours.uns[key][name], entry[name])
        params = ours.uns[key]["params"]
        assert set(params) == {*entry["params"], "use_highly_variable"}
        for name, value in entry["params"].items():
            assert np.all(params[name] == value)


def assert_as_scanpy(adata, **keywords):
    if unknown := set(keywords) - SCANPY_KEYWORDS - {"random_state"}:
        pytest.skip(f"this scanpy has no {unknown}")
    theirs, keywords = adata.copy(), {"n_comps": 4, "svd_solver": "arpack"} | keywords
    sc.pp.pca(theirs, **keywords)
    assert gpupca.pp.pca(adata, **keywords) is None
    assert_same_slots(adata, theirs)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("variable", [True, False])
def test_containers_and_types(container, dtype, variable):
    assert_as_scanpy(cells(container, dtype, variable))


@pytest.mark.parametrize(
    "keywords",
    [
        {"layer": "squared"},
        {"obsm": "protein"},
        {"use": "layers.squared"},
        {"use": "obsm.protein"},
        {"use": "X"},
        {"mask_var": "chosen"},
        {"mask_var": MASK},
        {"mask_var": None},
        {"out": "obsm.other"},
        {"out": "obsm.other", "use": "obsm.protein"},
        {"out": {"embedding": "obsm.X_pca"}},
        {"out": {"embedding": "obsm.scores", "loadings": "varm.axes"}},
        {"mask": "var.chosen"},
        {"mask": MASK},
        {"mask": None},
        {"use_highly_variable": False},
        {"use_highly_variable": True},
        {"zero_center": False},
        {"chunked": True, "chunk_size": N_CELLS},
        {"key_added": "other"},
        {"dtype": "float64"},
        {"svd_solver": "covariance_eigh"},
        {"random_state": np.random.RandomState(1)},
        {"rng": np.random.default_rng(1)},
    ],
    ids=lambda keywords: next(iter(keywords)),
)
def test_keywords(keywords):
    assert_as_scanpy(cells(dtype=np.float64), **keywords)


def test_accessors():
    accessors = pytest.importorskip("anndata.acc").A
    assert_as_scanpy(cells(), use=accessors.layers["squared"], mask=accessors.var["chosen"])


def test_out_returns_or_names_the_outputs():
    adata, expected = cells(), cells()
    gpupca.pp.pca(expected, 4)
    found = gpupca.pp.pca(adata, 4, out=True)
    assert (set(adata.obsm), set(adata.varm), set(adata.uns)) == ({"protein"}, set(), set())
    assert_close(found.embedding, expected.obsm["X_pca"])
    assert_close(found.loadings, expected.varm["PCs"])
    gpupca.pp.pca(adata, 4, out={"embedding": "obsm.scores", "loadings": "varm.axes"})
    assert (set(adata.obsm), set(adata.varm), set(adata.uns)) == ({"protein", "scores"}, {"axes"}, {"scores"})


def test_every_keyword_of_scanpy_is_taken():
    assert set(inspect.signature(gpupca.pp.pca).parameters) >= SCANPY_KEYWORDS


@pytest.mark.parametrize("shape", [(200, 90), (200, 50), (30, 90)])
def test_default_number_of_components(shape):
    values = structured(*shape)
    assert_close(gpupca.pp.pca(values), sc.pp.pca(values))


def test_scanpys_setting_changes_the_default():
    before, sc.settings.N_PCS = sc.settings.N_PCS, 7
    try:
        assert gpupca.pp.pca(structured(60, 30)).shape == (60, 7)
    finally:
        sc.settings.N_PCS = before


@pytest.mark.parametrize("zero_center", [True, False])
def test_a_matrix_returns_its_info(zero_center, device):
    values = structured(120, 40) + 1000
    keywords = {"zero_center": zero_center, "return_info": True, "svd_solver": "arpack"}
    ours = gpupca.pp.pca(values, 5, device=device, **keywords)
    for found, expected in zip(ours, sc.pp.pca(values, 5, **keywords), strict=True):
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


def test_a_near_tie_takes_scanpys_sign():
    values = np.outer(np.arange(30), [1, -1.0005, 0.2]) + 1e-3 * structured(30, 3)
    assert gpupca.pca(values, 1).loadings[1, 0] < 0
    assert_close(gpupca.pp.pca(values, 1), sc.pp.pca(values, 1))


def test_no_mask_uses_every_gene():
    ours, theirs = cells(), cells(variable=False)
    gpupca.pp.pca(ours, 4, mask=None)
    sc.pp.pca(theirs, 4)
    assert_same_slots(ours, theirs)


def test_chunked_centres():
    values = structured(60, 30) + 5
    assert_close(gpupca.pp.pca(values, 3, chunked=True, zero_center=False), sc.pp.pca(values, 3))


def test_a_copy_leaves_the_input_alone():
    adata = cells()
    assert_same_slots(gpupca.pp.pca(adata, 4, copy=True), sc.pp.pca(cells(), 4, copy=True))
    assert_same_slots(adata, cells())
    assert (adata.X != cells().X).nnz == 0


@pytest.mark.filterwarnings("ignore::anndata.ImplicitModificationWarning")
def test_a_view_gets_the_result_and_its_parent_does_not():
    adata = cells()
    assert_as_scanpy(adata[::2, 5:])
    assert_same_slots(adata, cells())


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_backed_files(container, tmp_path):
    cells(container).write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    with pytest.raises(gpupca.InputError, match="view of a backed"):
        gpupca.pp.pca(backed[:100])
    part = gpupca.pp.pca(backed[:100], 4, copy=True)
    assert_same_slots(part, sc.pp.pca(cells(container)[:100].copy(), 4, copy=True))
    gpupca.pp.pca(backed, 4)
    assert backed.isbacked
    assert_same_slots(backed, sc.pp.pca(cells(container), 4, copy=True))
    backed.file.close()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_dask_arrays(container):
    da = pytest.importorskip("dask.array")
    adata = cells(container)
    adata.X = da.from_array(adata.X, chunks=(64, -1), asarray=False)
    gpupca.pp.pca(adata, 4)
    assert_same_slots(adata, sc.pp.pca(cells(container), 4, copy=True))


def test_cupy_arrays():
    cupy = pytest.importorskip("cupy")
    if not cupy.is_available():
        pytest.skip("no GPU")
    adata = cells(cupy.asarray)
    gpupca.pp.pca(adata, 4)
    assert_same_slots(adata, sc.pp.pca(cells(np.asarray), 4, copy=True))


def test_neither_the_matrix_nor_obs_is_copied():
    rng = np.random.default_rng(0)
    adata = ad.AnnData(rng.random((60_000, 200), dtype=np.float32))
    adata.obs = pd.DataFrame(np.zeros((60_000, 100)), index=adata.obs_names)
    adata.var["highly_variable"] = np.arange(200) > 0
    gpupca.pp.pca(adata.X[:100], 2)  # imports
    tracemalloc.start()
    gpupca.pp.pca(adata, 2, memory="32MB", threads=1, device="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * adata.X.nbytes


def test_scanpy_plots_the_result():
    matplotlib.use("agg")
    adata = gpupca.pp.pca(cells(), 10, copy=True)
    points = sc.pl.pca(adata, color="kind", show=False).collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(points[:, 0]), np.sort(adata.obsm["X_pca"][:, 0]))
    sc.pl.pca_loadings(adata, components="1,2", show=False)
    labels = [label.get_text() for label in matplotlib.pyplot.gcf().axes[0].texts]
    assert labels[0] == adata.var_names[adata.varm["PCs"][:, 0].argmax()]
    matplotlib.pyplot.close("all")


def test_scanpy_finds_neighbours_and_ingests_from_a_written_file(tmp_path, monkeypatch):
    gpupca.pp.pca(cells(), 10, copy=True).write_h5ad(tmp_path / "cells.h5ad")
    reference, new = ad.read_h5ad(tmp_path / "cells.h5ad"), cells()
    sc.pp.neighbors(reference, n_neighbors=10, method="gauss")
    cell, neighbour = reference.obsp["distances"].nonzero()
    assert np.mean(cell % 5 == neighbour % 5) > 0.95
    # This search index takes a minute to compile, and a PCA embedding never consults it.
    monkeypatch.setattr(sc.tl.Ingest, "_init_pynndescent", lambda *_, **__: None)
    sc.tl.ingest(new, reference, embedding_method="pca")
    np.testing.assert_allclose(new.obsm["X_pca"], reference.obsm["X_pca"], atol=1e-3)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"svd_solver": "quick"}, "svd_solver should be one of"),
        ({"layer": "absent"}, "no layer 'absent'"),
        ({"obsm": "absent"}, "obsm/absent"),
        ({"use": "nonsense"}, "^use "),
        ({"layer": "squared", "obsm": "protein"}, "layer and obsm"),
        ({"obsm": "protein", "mask_var": "chosen"}, "not genes"),
        ({"mask_var": "absent"}, r"var\['absent'\]"),
        ({"mask_var": MASK[1:]}, "each of 90 genes"),
        ({"mask_var": MASK.astype(int)}, "true or false"),
        ({"mask_var": MASK & False}, "0 genes"),
        ({"mask_var": MASK, "use_highly_variable": True}, "only one"),
        ({"out": "varm.scores"}, "array of obsm"),
        ({"out": {"loadings": "varm.axes"}}, "embedding"),
        ({"out": True, "copy": True}, "writes nothing"),
        ({"zero_center": "False"}, "True or False"),
        ({"n_comps": 71}, "at most 70"),
        ({"n_comps": 0}, "n_comps should be"),
    ],
)
def test_bad_keywords(keywords, message):
    with pytest.raises(gpupca.InputError, match=message):
        gpupca.pp.pca(cells(), **keywords)


def test_a_missing_value_is_named():
    adata = cells(np.asarray)
    adata.X[3, 40] = np.nan
    with pytest.raises(gpupca.InputError, match="sample '3', gene '40'"):
        gpupca.pp.pca(adata)

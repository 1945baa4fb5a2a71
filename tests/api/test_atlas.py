"""`batch_key` and Pearson residuals against scanpy."""

from functools import partial
from importlib.metadata import version

import numpy as np
import pytest
from scipy import sparse

import gpupca
from gpupca import InputError
from gpupca.messages import recording
from tests.contract import Reference
from tests.matrices import batched_cells, cells_named

DATA = {"simulated": 100, "kang": 300, "pbmc3k": 2000}  # how many genes to choose


@pytest.fixture
def sc():
    return pytest.importorskip("scanpy")


def assert_same_genes(result, adata, ranks=()):
    """Where genes tie at the cut in all of `ranks`, any of them will do."""
    differing = result.genes.index.symmetric_difference(adata.var_names[adata.var["highly_variable"]])
    assert len(result.genes) == adata.var["highly_variable"].sum()
    assert len(adata.var.loc[differing, list(ranks)].drop_duplicates()) <= bool(ranks)


@pytest.mark.parametrize("flavor", ["seurat", "seurat_v3"])
@pytest.mark.parametrize("data", DATA)
def test_batch_key(data, flavor, sc, device, monkeypatch):
    if flavor == "seurat_v3":
        pytest.importorskip("skmisc")
    adata = cells_named(data)
    options = {"top_genes": DATA[data], "gene_selection": flavor, "batch_key": "batch"}
    result = gpupca.pca(adata, 10, normalize="lognorm", device=device, **options)
    assert result.method.batch_key == "batch"

    adata.layers["counts"] = adata.X.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    layer = "counts" if flavor == "seurat_v3" else None
    with monkeypatch.context() as patch:  # scanpy's order of tied genes otherwise depends on the processor
        patch.setattr(np, "argsort", partial(np.argsort, kind="stable"))
        sc.pp.highly_variable_genes(
            adata, n_top_genes=DATA[data], flavor=flavor, layer=layer, batch_key="batch"
        )
    if layer and not version("scanpy").startswith("1.11."):  # whose trend later versions move by about 0.1%
        assert adata.var["highly_variable"][result.genes.index].mean() > 0.97
    elif layer and data == "pbmc3k":  # its rare genes tie within a batch, up to rounding
        assert adata.var["highly_variable"][result.genes.index].mean() > 0.99
    else:
        assert_same_genes(result, adata, ["highly_variable_rank"] if layer else ["dispersions_norm"])
    if data != "pbmc3k":
        Reference(adata[:, result.genes.index].X).check(result, exact=True)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_batch_key_on_logged_values(container, sc, as_if_large):
    adata = cells_named("simulated")
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    adata.X = container(adata.X.toarray())
    result = gpupca.pca(adata, 3, top_genes=100, gene_selection="seurat", batch_key="batch")
    sc.pp.highly_variable_genes(adata, n_top_genes=100, batch_key="batch")
    assert_same_genes(result, adata)


@pytest.mark.parametrize("method", ["variance", "seurat_v3", "pearson"])
def test_genes_that_only_tell_batches_apart_are_not_chosen(method):
    if method == "seurat_v3":
        pytest.importorskip("skmisc")
    cells = batched_cells(900, 400)
    counts = cells.X.toarray()
    counts[:, :10] = (
        np.random.default_rng(0).poisson(30, (900, 10)) * (cells.obs[["batch"]] == "b1").to_numpy()
    )
    cells.X = sparse.csr_array(counts)
    options = {"normalize": "pearson" if method == "pearson" else "lognorm", "gene_selection": method}
    assert gpupca.pca(cells, 2, top_genes=60, **options).model.used[9] == 9
    assert gpupca.pca(cells, 2, top_genes=60, batch_key="batch", **options).model.used[0] > 9


@pytest.mark.parametrize("size", [1, 2, 10])
@pytest.mark.parametrize("method", ["variance", "seurat", "seurat_v3", "pearson"])
def test_a_tiny_batch(method, size, device):
    if method == "seurat_v3":
        pytest.importorskip("skmisc")
    cells = batched_cells(900, 1500)
    cells.obs["batch"] = np.where(np.arange(900) < size, "tiny", cells.obs["batch"])
    options = {"normalize": "lognorm", "top_genes": 200, "gene_selection": method, "batch_key": "batch"}
    with recording() as notes:
        result = gpupca.pca(cells, 3, device=device, **options)
    assert result.scores.shape == (900, 3)
    assert result.genes.index.isin(gpupca.pca(cells[size:], 3, **options).genes.index).mean() > 0.6
    assert size > 1 or any("'batch' tiny" in note for note in notes)


def test_batches_too_small_for_seurats_span():
    pytest.importorskip("skmisc")
    adata = cells_named("pbmc3k")
    options = {"normalize": "lognorm", "top_genes": 500, "gene_selection": "seurat_v3"}
    adata.obs["batch"] = np.arange(len(adata)) % 9
    with recording() as notes:
        result = gpupca.pca(adata, 3, batch_key="batch", **options)
    assert any("span of 0.5" in note for note in notes)
    assert (
        result.genes.index.isin(gpupca.pca(adata, 3, **options).genes.index).mean() > 0.25
    )  # 0.03 by chance


@pytest.mark.parametrize("solver", ["covariance", "gram", "randomized"])
@pytest.mark.parametrize("data", DATA)
def test_pearson_residuals(data, solver, sc, device):
    adata, n_genes = cells_named(data), min(DATA[data], 500)
    result = gpupca.pca(adata, 10, normalize="pearson", top_genes=n_genes, solver=solver, device=device)
    assert result.method.gene_selection == "pearson"
    sc.experimental.pp.recipe_pearson_residuals(adata, n_top_genes=n_genes, n_comps=2)
    assert_same_genes(result, adata)
    Reference(adata.uns["pearson_residuals_normalization"]["pearson_residuals_df"]).check(result, exact=True)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("solver", ["covariance", "gram", "randomized"])
def test_pearson_residuals_of_all_genes(solver, container, sc, device, as_if_large):
    adata = cells_named("simulated")
    adata = adata[:, np.ravel(adata.X.sum(axis=0)) > 0].copy()
    adata.X = container(adata.X.toarray().astype(np.float32))
    result = gpupca.pca(adata, 10, normalize="pearson", solver=solver, device=device, memory="60MB")
    adata.X = adata.X.astype(np.float64)
    Reference(sc.experimental.pp.normalize_pearson_residuals(adata, inplace=False)["X"]).check(result)


def test_pearson_ranking_within_batches(sc, device):
    adata = cells_named("simulated")
    adata.obs["batch"] = [f"b{number % 4}" for number in range(len(adata))]  # scanpy clips all as the first
    result = gpupca.pca(adata, 3, normalize="pearson", top_genes=100, batch_key="batch", device=device)
    sc.experimental.pp.highly_variable_genes(adata, n_top_genes=100, batch_key="batch")
    assert_same_genes(result, adata, ["highly_variable_nbatches", "highly_variable_rank"])


@pytest.mark.parametrize("top_genes", [None, 80])
def test_a_saved_pearson_model_gives_the_scores_back(top_genes, device, tmp_path):
    cells = batched_cells(300, 400)
    counts = cells.X.toarray()
    counts[0], counts[:, 0] = 0, 0
    cells.X = sparse.csr_array(counts)
    fitted = gpupca.pca(
        cells, 4, normalize="pearson", top_genes=top_genes, regress_out="batch", device=device
    )
    fitted.save(tmp_path / "pca.h5ad")
    scores = gpupca.load(tmp_path / "pca.h5ad").transform(cells[:7, ::-1], device=device)
    np.testing.assert_allclose(scores, fitted.scores[:7], atol=1e-9, equal_nan=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_key": "batch"}, "needs top_genes"),
        ({"batch_key": "run", "top_genes": 50}, "batch_key: the samples have no column 'run'"),
        ({"batch_key": ["batch", "kind"], "top_genes": 50}, "should name one column"),
        ({"batch_key": "gaps", "top_genes": 50}, "'gaps' has no value for cell0"),
        ({"batch_key": "depth", "top_genes": 50}, "no level of 'depth' has enough samples"),
        ({"normalize": "pearson", "gene_selection": "seurat", "top_genes": 50}, "needs logged values"),
        ({"normalize": "pearson", "layer": "logged"}, "'pearson' needs counts"),
        (
            {"normalize": "none", "layer": "logged", "gene_selection": "pearson", "top_genes": 50},
            "needs counts",
        ),
    ],
    ids=str,
)
def test_bad_options(options, message):
    cells = batched_cells(300, 400)
    cells.obs["gaps"] = cells.obs["batch"].where(np.arange(300) > 0)
    cells.layers["logged"] = sparse.csr_array(cells.X * (1e4 / cells.X.sum(axis=1))[:, None]).log1p()
    with pytest.raises(InputError, match=message):
        gpupca.pca(cells, 2, **{"normalize": "lognorm"} | options)

"""Results of R and scanpy."""

import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpupca
from tests.matrices import cell_counts
from tests.shared_data import shared

MTCARS = Path(__file__).parents[1] / "data" / "mtcars.csv"
CARS = {"orientation": "samples-in-rows"}


def assert_same_up_to_sign(ours, theirs, tolerance):
    ours, theirs = np.asarray(ours)[:, : theirs.shape[1]], np.asarray(theirs)
    signs = np.sign((ours * theirs).sum(axis=0))
    np.testing.assert_allclose(ours * signs, theirs, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize("solver", ["covariance", "gram", "randomized"])
def test_mtcars_weight_and_mileage(solver, device):
    cars = pd.read_csv(MTCARS, index_col=0)
    result = gpupca.pca(cars[["wt", "mpg"]], scale=True, solver=solver, device=device)
    np.testing.assert_allclose(result.variance, [1.8676594, 0.1323406], atol=5e-8)
    np.testing.assert_allclose(result.loadings, np.array([[1, 1], [-1, 1]]) / np.sqrt(2))
    assert list(result.genes.index) == ["wt", "mpg"]
    assert list(result.samples.index) == list(cars.index)


@pytest.mark.parametrize(
    ("name", "file", "options"),
    [
        ("mtcars_wt_mpg_scaled", "mtcars.csv", {"genes": "wt,mpg", "scale": True, **CARS}),
        ("mtcars_all_scaled", "mtcars.csv", {"scale": True, **CARS}),
        ("mtcars_all_unscaled", "mtcars.csv", CARS),
        ("human7", "tissues/human7_microarray.csv.gz", {}),
        ("human5", "tissues/human5_fpkm.csv.gz", {"normalize": "log2"}),
        ("encode", "tissues/encode_human_mouse_log2.csv.gz", {}),
        ("bladder", "bladder/bladder_rma.csv.gz", {}),
    ],
)
def test_prcomp(name, file, options, device):
    expected = json.loads(shared(f"reference/{name}_prcomp.json").read_text())
    result = gpupca.pca(shared(file), device=device, **options)
    k = min(len(expected["sdev"]), len(result.variance))
    np.testing.assert_allclose(np.sqrt(result.variance[:k]), expected["sdev"][:k], rtol=1e-10)
    np.testing.assert_allclose(result.variance_ratio[:k], expected["variance_ratio"][:k], rtol=1e-9)
    scores = pd.read_csv(shared(f"reference/{name}_prcomp_scores.csv"), index_col=0)
    assert_same_up_to_sign(result.scores, scores, 1e-9)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("data", ["simulated", "pbmc3k"])
def test_scanpy_pipeline(data, scale, device):
    sc = pytest.importorskip("scanpy")

    if data == "pbmc3k":
        adata, n_genes = anndata.read_h5ad(shared("singlecell/pbmc3k_counts.h5ad")), 2000
    else:
        adata, n_genes = anndata.AnnData(sparse.csr_matrix(cell_counts(500, 1500))), 300
    clipping = {"scale": True, "max_value": 10} if scale else {}
    result = gpupca.pca(adata, 10, normalize="lognorm", top_genes=n_genes, device=device, **clipping)

    adata.X = adata.X.astype(np.float64)
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=n_genes, subset=True)
    assert list(result.genes.index) == list(adata.var_names)
    if scale:
        adata.X = adata.X.toarray()
        sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, 10)
    np.testing.assert_allclose(result.variance, adata.uns["pca"]["variance"], rtol=1e-6)
    np.testing.assert_allclose(result.variance_ratio, adata.uns["pca"]["variance_ratio"], rtol=1e-6)
    assert_same_up_to_sign(result.scores, adata.obsm["X_pca"], 1e-5)


def test_target_sum(device):
    counts = cell_counts(60, 40, level=1).toarray().astype(float)
    expected = gpupca.pca(np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4))
    result = gpupca.pca(counts, normalize="lognorm", target_sum=1e4, device=device)
    np.testing.assert_allclose(result.scores, expected.scores, atol=1e-9)


def test_seurat_on_logged_values_equals_seurat_after_lognorm(device):
    counts = cell_counts(300, 900).toarray().astype(float)
    totals = counts.sum(axis=1, keepdims=True)
    logged = np.log1p(counts / totals * np.median(totals))
    expected = gpupca.pca(counts, 3, normalize="lognorm", top_genes=100)
    result = gpupca.pca(logged, 3, top_genes=100, gene_selection="seurat", device=device)
    assert list(result.genes.index) == list(expected.genes.index)


@pytest.mark.parametrize("base", [2, 10])
def test_seurat_follows_the_base_that_scanpy_recorded(base, tmp_path):
    sc = pytest.importorskip("scanpy")
    adata = anndata.AnnData(sparse.csr_matrix(cell_counts(300, 900), dtype=np.float64))
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata, base=base)
    adata.write_h5ad(tmp_path / "logged.h5ad")
    expected = sc.pp.highly_variable_genes(adata, n_top_genes=200, inplace=False)["highly_variable"]
    for data in (adata, tmp_path / "logged.h5ad", [adata[:100], adata[100:]]):
        result = gpupca.pca(data, 3, top_genes=200, gene_selection="seurat")
        assert list(result.genes.index) == list(adata.var_names[expected])

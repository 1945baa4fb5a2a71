"""Saving, loading and projecting."""

import pickle
import re

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpupca
from gpupca import InputError, simulate
from gpupca.messages import recording
from gpupca.pipeline.options import InputOptions
from gpupca.pipeline.project import gene_values
from tests.matrices import cell_counts, log_cells, structured

RECIPES = [
    {"normalize": "none"},
    {"normalize": "none", "center": False, "scale": True},
    {"normalize": "log2", "top_genes": 200},
    {"normalize": "lognorm", "top_genes": 200, "scale": True, "max_value": 2},
    {"normalize": "vst", "top_genes": 200},
    {"normalize": "logcpm"},
    {"normalize": "pearson", "genes": np.arange(1500) % 3 > 0, "top_genes": 200},
]


@pytest.fixture(scope="module")
def counts():
    return simulate.study()[0].T.iloc[::3, :1500]


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_saved_model_gives_the_training_scores_back(recipe, counts, device, tmp_path):
    fitted = gpupca.pca(counts, 5, device=device, **recipe)
    fitted.save(tmp_path / "pca.h5ad")
    result = gpupca.load(tmp_path / "pca.h5ad")
    assert result.method == fitted.method
    for name in ("scores", "loadings", "variance", "variance_ratio"):
        np.testing.assert_array_equal(getattr(result, name), getattr(fitted, name))
    assert list(result.genes.index) == list(fitted.genes.index)

    shuffled = counts.sample(frac=1, axis=1, random_state=0).assign(unknown_gene=5000)
    as_sparse = anndata.AnnData(sparse.csr_array(shuffled.to_numpy()), var=shuffled.T[[]])
    for data, rows in ((counts, slice(None)), (as_sparse, slice(None)), (shuffled.iloc[3:4], slice(3, 4))):
        np.testing.assert_allclose(result.transform(data, device=device), fitted.scores[rows], atol=1e-7)


@pytest.mark.parametrize("center", [True, False])
def test_missing_genes_take_the_training_mean(center):
    table = pd.DataFrame(structured(30, 200) + 3).rename(columns="g{}".format)
    result = gpupca.pca(table, 4, center=center)
    filled = table.assign(g7=table["g7"].mean(), g90=table["g90"].mean())
    np.testing.assert_allclose(result.transform(table.drop(columns=["g7", "g90"])), result.transform(filled))
    with pytest.raises(InputError, match="lacks 100 of the 200 genes"):
        result.transform(table.iloc[:, :100])


@pytest.mark.parametrize("recipe", [{}, {"scale": True}, {"center": False}], ids=str)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_residual_is_the_distance_off_the_components(container, recipe, device):
    values = log_cells(260, 120).toarray().astype(float)
    genes = pd.DataFrame(index=[f"g{number}" for number in range(120)])
    old, new = values[:200], values[200:]
    result = gpupca.pca(anndata.AnnData(old, var=genes), 6, **recipe)
    kept = np.arange(120) != np.abs(result.loadings).sum(axis=1).argmin()
    placed = result.project(anndata.AnnData(container(new[:, kept]), var=genes[kept]), device=device)

    new = np.where(kept, new, old.mean(axis=0)) - old.mean(axis=0) * recipe.get("center", True)
    if "scale" in recipe:
        new /= np.where(old.any(axis=0), old.std(axis=0, ddof=1), 1)
    off = new - new @ result.loadings @ result.loadings.T
    np.testing.assert_allclose(placed.samples["residual"], np.linalg.norm(off, axis=1))


@pytest.mark.parametrize("scale", [False, True])
def test_a_gene_that_was_constant_moves_the_residual_and_not_the_scores(scale):
    old = np.column_stack([np.random.default_rng(0).normal(0, 1, (6, 3)), np.zeros(6), np.full(6, 2.0)])
    result = gpupca.pca(old, 5, scale=scale)
    placed = result.project(old + np.array([0, 0, 0, 3, 4]))
    np.testing.assert_allclose(placed.scores, result.scores, atol=1e-9)
    np.testing.assert_allclose(placed.samples["residual"], 5)


def test_a_frame_with_genes_in_rows_may_lack_their_versions(counts):
    ids = [f"ENSG{number:011}" for number in range(counts.shape[1])]
    result = gpupca.pca(counts.set_axis([f"{name}.7" for name in ids], axis=1), 3, normalize="logcpm")
    np.testing.assert_allclose(
        result.project(counts.set_axis(ids, axis=1).T).scores, result.scores, atol=1e-8
    )


def test_frames_with_genes_in_rows_may_be_several_or_need_annotation(counts):
    result = gpupca.pca(counts, 3, normalize="logcpm")
    np.testing.assert_allclose(result.project([counts[:4].T, counts[4:].T]).scores, result.scores, atol=1e-8)
    ids = [f"ENSG{number:011}" for number in range(counts.shape[1])]
    annotation = pd.DataFrame({"gene_id": ids, "symbol": counts.columns})
    for frame in (counts.set_axis(ids, axis=1), counts.set_axis(ids, axis=1).T):
        np.testing.assert_allclose(
            result.project(frame, annotation=annotation).scores, result.scores, atol=1e-8
        )


def test_uncentred_samples_may_be_all_alike():
    assert gpupca.pca(np.full((5, 8), 3.0), normalize="log2", center=False).model.baseline is None


@pytest.mark.parametrize("n_comps", [3, None])
def test_a_saved_model_has_the_residuals_of_its_own_samples(n_comps, counts, tmp_path):
    gpupca.pca(counts, n_comps, normalize="logcpm").save(tmp_path / "pca.h5ad")
    result = gpupca.load(tmp_path / "pca.h5ad")
    np.testing.assert_allclose(result.model.residuals, result.project(counts).samples["residual"], atol=1e-5)


@pytest.mark.parametrize("depth", [0, 1e-4])
@pytest.mark.parametrize("normalize", ["vst", "logcpm", "lognorm"])
def test_a_failed_library_is_placed_far_off(normalize, depth, counts):
    result = gpupca.pca(counts, 3, normalize=normalize, top_genes=300)
    failed = counts.iloc[:1].map(lambda count: np.random.default_rng(int(count)).poisson(count * depth))
    assert result.project(failed).samples["residual"].item() > result.model.residuals.max()


def test_values_of_any_genes(counts):
    model = gpupca.pca(counts, 3, normalize="lognorm", target_sum=1e4, top_genes=100, scale=True).model
    genes = np.array([700, 3, 700, 20])
    values, _ = gene_values(model, genes, counts.iloc[:, ::-1], InputOptions())
    np.testing.assert_allclose(values, np.log1p(counts.div(counts.sum(axis=1), axis=0) * 1e4).iloc[:, genes])


def test_every_component_that_loses_much_is_named():
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(500, 5)) * [9, 7, 5, 3, 1], columns=list("abcde")
    )
    with recording() as notes:
        gpupca.pca(table).transform(table[["a", "b", "d"]])
    assert re.findall(r"PC\d", notes[0]) == ["PC3", "PC5"]


def test_cells_measured_on_fewer_genes_are_not_inflated():
    table = pd.DataFrame(cell_counts(200, 1500, level=-1).toarray()).rename(columns="g{}".format)
    result = gpupca.pca(table, 3, normalize="lognorm", top_genes=300)
    panel = table[result.genes.index.union(table.columns[::2])]
    assert np.abs(result.transform(panel) - result.scores).mean() < 0.1 * result.scores.std()


def test_arrays_match_by_position():
    matrix = structured(20, 9)
    result = gpupca.pca(matrix, 3)
    np.testing.assert_allclose(result.transform(matrix[4:7]), result.scores[4:7])
    with pytest.raises(InputError, match="has 8 genes"):
        result.transform(matrix[:, 1:])
    matrix[2, 3] = np.inf
    with pytest.raises(InputError, match="sample '2', gene '3'"):
        gpupca.pca(matrix[3:], 3, scale=True, max_value=2).transform(matrix)


def test_logged_values_are_not_projected_on_a_model_of_counts(counts):
    with pytest.raises(InputError, match="fitted on raw counts"):
        gpupca.pca(counts, normalize="vst").transform(np.log2(counts + 1))


def test_the_file_has_scanpys_slots_and_any_annotations(tmp_path):
    obs = pd.DataFrame(
        {
            "mixed": ["a", 1, None, 2.5],
            "a/b": pd.array([1, None, 3, 4], "Int64"),
            "when": pd.date_range("2020-01-01", periods=4),
            "text": pd.array(["=1+1", None, "x", "y"], "string"),
            "bins": pd.cut([1, 2, 3, 4], 2),
        },
        index=pd.Index(list("wxyz"), name="mixed"),
    )
    adata = anndata.AnnData(structured(4, 6))
    adata.obs = obs
    result = gpupca.pca(adata, genes=["1", "2", "5"])
    result.save(tmp_path / "pca.h5ad")
    stored = anndata.read_h5ad(tmp_path / "pca.h5ad")
    assert (stored.X, stored.shape, stored.obs.shape[1], stored.obs["text"].iloc[0]) == (
        None,
        (4, 6),
        5,
        "=1+1",
    )
    np.testing.assert_array_equal(stored.obsm["X_pca"], result.scores)
    np.testing.assert_array_equal(stored.varm["PCs"][[1, 2, 5]], result.loadings)
    assert not stored.varm["PCs"][[0, 3, 4]].any()
    np.testing.assert_array_equal(stored.uns["pca"]["variance_ratio"], result.variance_ratio)


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "pca.h5ad"
    with pytest.raises(InputError, match="no such file"):
        gpupca.load(path)
    anndata.AnnData(np.ones((2, 2))).write_h5ad(path)
    with pytest.raises(InputError, match="not a gpupca result"):
        gpupca.load(path)
    path.unlink()
    gpupca.pca(structured(5, 4)).save(path)
    with h5py.File(path, "r+") as file:
        file["uns/gpupca/format_version"][()] = 999
    with pytest.raises(InputError, match="newer gpupca"):
        gpupca.load(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="damaged"):
        gpupca.load(path)


def test_the_models_genes_show_which_way_a_table_runs(tmp_path):
    table = pd.DataFrame(structured(8, 5), index=list("stuvwxyz"), columns=list("abcde"))
    result = gpupca.pca(table)
    table.to_csv(tmp_path / "rows.csv")
    table.T.to_csv(tmp_path / "columns.csv")
    for data in (table.T, tmp_path / "rows.csv", tmp_path / "columns.csv"):
        np.testing.assert_allclose(result.transform(data), result.scores)


def test_a_model_of_sums_sums_new_cells(tmp_path):
    donors = pd.DataFrame({"donor": [f"d{i % 6}" for i in range(900)]}, [f"c{i}" for i in range(900)])
    cells = anndata.AnnData(cell_counts(900, 2500), obs=donors)
    gpupca.pca(cells, pseudobulk="donor", normalize="logcpm").save(tmp_path / "sums.h5ad")
    result = gpupca.load(tmp_path / "sums.h5ad")
    np.testing.assert_allclose(result.transform(cells), result.scores, atol=1e-8)

    sums = pd.DataFrame(cells.X.toarray(), cells.obs_names, cells.var_names).groupby(donors["donor"]).sum()
    np.testing.assert_allclose(result.transform(sums), result.scores, atol=1e-8)
    with pytest.raises(gpupca.InputError, match=r"summed by 'donor', and .* holds single cells"):
        result.project(anndata.AnnData(cells.X))


def test_gene_labels_are_symbols_under_any_title():
    genes = pd.DataFrame({"Symbol": ["Actb", None, "Xist"]}, ["e1", "e2", "e3"])
    result = gpupca.pca(anndata.AnnData(np.random.default_rng(0).normal(size=(9, 3)), var=genes))
    assert list(result.gene_labels) == ["Actb", "e2", "Xist"]


def test_a_pickled_result_still_knows_what_it_was_fitted_on():
    counts = cell_counts(30, 2000, level=4).toarray()
    logs = np.log2(counts + 1.5)
    result = pickle.loads(pickle.dumps(gpupca.pca(logs, 3)))
    logs[:] = counts  # the caller's array is theirs to change
    with pytest.raises(InputError, match="fitted on log"):
        result.project(counts)

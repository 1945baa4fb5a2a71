"""Choosing samples and genes, and summing cells."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpupca
from gpupca.backend.gpu_start import gpu_problem
from tests.contract import Reference
from tests.matrices import cell_counts, structured


@pytest.fixture(params=[np.array, sparse.csr_array])
def cells(request):
    counts = cell_counts(90, 60, level=0).toarray()
    donor = np.arange(90) % 6
    obs = pd.DataFrame(
        {"donor": [f"d{i}" for i in donor], "sex": np.where(donor < 3, "f", "m"), "type": np.arange(90) % 5},
        index=[f"c{i}" for i in range(90)],
    )
    var = pd.DataFrame({"gene_name": [f"SYM{i}" for i in range(60)], "chosen": np.arange(60) % 4 == 1})
    return anndata.AnnData(request.param(counts), obs, var.rename(index="id{}".format), uns={"dense": counts})


def test_exclude(cells, device):
    result = gpupca.pca(cells, 4, exclude=["c0", "c17", "c89"], device=device)
    assert len(result.samples) == 87
    Reference(np.delete(cells.uns["dense"], [0, 17, 89], axis=0)).check(result, exact=True)


def test_genes_by_every_means(cells, tmp_path, device):
    chosen = cells.var[cells.var["chosen"]]
    (tmp_path / "genes.txt").write_text("gene\n" + "\n".join(chosen.index) + "\n\n", encoding="utf-8-sig")
    reference = Reference(cells.uns["dense"][:, 1::4])
    for genes in (
        "chosen",
        cells.var["chosen"],
        chosen.index[::-1],
        chosen["gene_name"],
        tmp_path / "genes.txt",
    ):
        result = gpupca.pca(cells, 4, genes=genes, device=device)
        assert list(result.genes.index) == list(chosen.index)
        reference.check(result, exact=True)


def test_a_boolean_series_goes_by_its_index(cells):
    genes, excluded = cells.var["chosen"], cells.obs["donor"] == "d1"
    result = gpupca.pca(cells, 2, genes=genes[::-1], exclude=excluded.sort_index().astype("boolean"))
    assert list(result.genes.index) == list(genes.index[genes])
    assert list(result.samples.index) == list(excluded.index[~excluded])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda mask: mask.reset_index(drop=True), "matched by its index, and that lacks c0"),
        (lambda mask: mask[1:], "lacks c0;"),
        (lambda mask: pd.concat([mask, ~mask[:1]]), "both true and false"),
        (lambda mask: mask.astype("boolean").mask(mask), "missing values"),
        (lambda mask: mask.to_numpy(int)[1:], "mask of 89"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(cells, spoil, cause):
    with pytest.raises(gpupca.InputError, match=cause):
        gpupca.pca(cells, exclude=spoil(cells.obs["donor"] == "d1"))


def test_a_series_may_use_the_names_that_a_sheet_shortened():
    table = pd.DataFrame(structured(4, 6), index=[f"{name}_L001.bam" for name in ("w1", "x2", "y3", "z4")])
    sheet = pd.DataFrame({"sample": ["w1", "x2", "y3", "z4"], "group": list("aabb")})
    excluded = pd.Series([True, False, False, False], table.index[::-1])
    assert list(gpupca.pca(table, sample_sheet=sheet, exclude=excluded).samples.index) == ["w1", "x2", "y3"]


def test_zeros_and_ones_are_a_mask(cells):
    result = gpupca.pca(cells.X, 2, genes=np.arange(60) % 2, exclude=[1.0] * 10 + [0.0] * 80)
    Reference(cells.uns["dense"][10:, 1::2]).check(result, exact=True)
    assert list(gpupca.pca(cells.X, 2, genes=[0, 1]).genes.index) == [0, 1]


@pytest.mark.skipif(gpu_problem() is not None, reason="no GPU")
def test_masks_and_positions_on_a_gpu(cells):
    import cupy

    mask, rows = cupy.asarray(cells.var["chosen"].to_numpy()), cupy.asarray([0, 17])
    result = gpupca.pca(cells.X, 4, genes=mask, exclude=rows)
    Reference(np.delete(cells.uns["dense"], [0, 17], axis=0)[:, 1::4]).check(result, exact=True)
    gpupca.pp.pca(cells, 4, mask_var=mask)
    np.testing.assert_array_equal(cells.varm["PCs"].any(axis=1), cells.var["chosen"])


def test_top_genes_by_variance_among_the_given(cells, device):
    result = gpupca.pca(cells, 3, genes="chosen", top_genes=5, normalize="log2", device=device)
    logged = pd.DataFrame(np.log2(cells.uns["dense"].astype(float) + 1), columns=cells.var_names).iloc[
        :, 1::4
    ]
    assert set(result.genes.index) == set(logged.var().nlargest(5).index)
    Reference(logged[result.genes.index]).check(result, exact=True)


def test_pseudobulk(cells, device):
    sheet = pd.DataFrame({"donor": [f"d{i}" for i in range(6)][::-1], "age": [60, 50, 40, 30, 20, 10]})
    result = gpupca.pca(cells, pseudobulk="donor", sample_sheet=sheet, normalize="none", device=device)
    assert result.samples.to_dict("list") == {
        "donor": [f"d{i}" for i in range(6)],
        "sex": list("fffmmm"),
        "n_cells": [15] * 6,
        "age": [10, 20, 30, 40, 50, 60],
    }
    Reference(pd.DataFrame(cells.uns["dense"]).groupby(np.arange(90) % 6).sum()).check(result, exact=True)


def test_pseudobulk_refuses_logged_values(cells):
    cells.X = np.log1p(cells.uns["dense"])
    with pytest.raises(gpupca.InputError, match="sums counts"):
        gpupca.pca(cells, pseudobulk="donor")


def test_the_input_is_not_changed(cells):
    before = cells.copy()
    result = gpupca.pca(cells, 3, normalize="lognorm", top_genes=20, scale=True, max_value=2)
    result.samples["added"] = 1
    assert (sparse.csr_array(cells.X) != sparse.csr_array(before.X)).nnz == 0
    pd.testing.assert_frame_equal(cells.obs, before.obs)
    pd.testing.assert_frame_equal(cells.var, before.var)


@pytest.mark.parametrize(
    "named", ["SYM5?", "sym5?", ["id5[0-4]", *(f"SYM{i}" for i in range(55, 60)), "absent"]]
)
def test_excluded_genes_are_as_if_the_input_lacked_them(cells, named, device):
    options = {"normalize": "lognorm", "cells": True, "device": device}
    result = gpupca.pca(cells, 3, exclude_genes=named, **options)
    assert list(result.genes.index) == list(cells.var_names[:50])
    np.testing.assert_allclose(
        result.scores, gpupca.pca(cells[:, :50].copy(), 3, **options).scores, atol=1e-9
    )
    np.testing.assert_allclose(result.transform(cells, device=device), result.scores, atol=1e-9)


def test_excluded_genes_go_with_masks_samples_and_sums(cells):
    options = {"exclude": "c0", "min_counts": 1, "pseudobulk": "donor", "normalize": "none"}
    result = gpupca.pca(cells, 2, genes=cells.var["chosen"].to_numpy(), exclude_genes="id1", **options)
    sums = pd.DataFrame(cells.uns["dense"][1:]).groupby(np.arange(1, 90) % 6).sum().to_numpy()
    Reference(sums[:, 5::4]).check(result, exact=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"exclude_genes": "MT-*"}, "exclude_genes selects none of the genes"),
        ({"exclude_genes": "*"}, "leaves out every gene"),
        ({"exclude_genes": "chosen", "genes": "id1"}, "all of the given genes"),
        ({"pseudobulk": ["donor", "tissue"]}, "has no column 'tissue'"),
        ({"pseudobulk": 3}, "should name columns"),
    ],
)
def test_a_choice_that_leaves_nothing_is_refused(cells, options, cause):
    with pytest.raises(gpupca.InputError, match=cause):
        gpupca.pca(cells, **options)


def test_a_symbol_stands_for_all_its_probes(cells):
    cells.var["gene_name"] = ["A", "B", "A", *["C"] * 57]
    assert list(gpupca.pca(cells, genes=["A"]).genes.index) == ["id0", "id2"]


def test_pseudobulk_by_several_columns(cells, device):
    sheet = pd.DataFrame({"donor": [f"d{i}" for i in range(6)], "site": list("xxyyzz")})
    options = {"sample_sheet": sheet, "exclude": ["d0_0", "d5"], "normalize": "none", "device": device}
    result = gpupca.pca(cells, 3, pseudobulk=["donor", "type"], **options)
    sums = (
        pd.DataFrame(cells.uns["dense"]).groupby([cells.obs[c].to_numpy() for c in ("donor", "type")]).sum()
    )
    sums = sums.iloc[1:-5]
    assert list(result.samples.index) == [f"{donor}_{kind}" for donor, kind in sums.index]
    assert result.samples.loc["d2_1", ["site", "type", "n_cells"]].tolist() == ["y", 1, 3]
    Reference(sums.to_numpy()).check(result, exact=True)


def test_summed_samples_never_share_a_name(cells):
    cells.obs["a"], cells.obs["b"] = ["x_y", "x", None] * 30, ["z", "y_z", "z"] * 30
    result = gpupca.pca(cells, pseudobulk=["a", "b"], normalize="none")
    assert result.samples["n_cells"].to_dict() == {"x|y_z": 30, "x_y|z": 30}


def test_a_saved_model_sums_and_excludes_as_it_was_fitted(cells, tmp_path):
    result = gpupca.pca(cells, 3, pseudobulk=["donor", "type"], exclude_genes="SYM1*", normalize="logcpm")
    result.save(tmp_path / "pca.h5ad")
    placed = gpupca.load(tmp_path / "pca.h5ad").project(cells, cells=True)
    pd.testing.assert_frame_equal(placed.scores_frame(), result.scores_frame(), atol=1e-8)


def test_genes_without_names_are_excluded_by_position(tmp_path):
    values = structured(20, 8)
    result = gpupca.pca(values, 2, exclude_genes=np.arange(8) % 3 == 0)
    result.save(tmp_path / "pca.h5ad")
    np.testing.assert_allclose(gpupca.load(tmp_path / "pca.h5ad").transform(values), result.scores, atol=1e-8)


def test_qc_takes_a_sheet_of_the_summed_samples(cells):
    sheet = pd.DataFrame({"donor": [f"d{i}" for i in range(6)], "site": list("xxxzzz")})
    assert len(gpupca.qc(cells, sample_sheet=sheet, pseudobulk="donor", group="site").result.samples) == 6


def test_a_model_of_sums_takes_a_sheet_of_the_new_sums(cells):
    result = gpupca.pca(cells, 3, pseudobulk=["donor", "type"], normalize="logcpm")
    sheet = pd.DataFrame({"sample": result.samples.index, "site": np.resize(["x", "z"], 30)})
    assert list(result.project(cells, sample_sheet=sheet, cells=True).samples["site"]) == list(sheet["site"])


@pytest.mark.parametrize(
    "text", ["G5,G7,G9\n", "G5\tG7\tG9", '"G5";"G7";"G9"\r\n\r\n', "G5,1.5\nG7,2\nG9,0\n"]
)
def test_a_gene_list_on_one_line_or_many(text, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 12))).add_prefix("G")
    (tmp_path / "genes.txt").write_text(text)
    result = gpupca.pca(frame, 2, exclude_genes=[str(tmp_path / "genes.txt"), "G1"])
    assert set(frame) - set(result.genes.index) == {"G1", "G5", "G7", "G9"}


def test_cells_are_summed_by_labels_as_they_are_read_elsewhere():
    counts = np.random.default_rng(0).poisson(2, (700, 30))
    donors = np.resize(["don1", "don1 ", "Don1", "don2", "don3", "don1", "NA"], 700)
    obs = pd.DataFrame({"donor": donors, "flag": np.where(np.arange(700) == 3, "doublet", None)}).rename(str)
    result = gpupca.pca(anndata.AnnData(counts, obs), 2, normalize="log2", pseudobulk="donor")
    assert result.samples["n_cells"].to_dict() == {"don1": 400, "don2": 100, "don3": 100}
    assert result.samples["flag"].isna().all()
    sums = [counts[donors == name].sum(axis=0) for name in ("don2", "don3")]
    first = counts[np.isin(donors, ["don1", "don1 ", "Don1"])].sum(axis=0)
    Reference(np.log2(np.array([first, *sums]) + 1)).check(result, exact=True)


def test_pearson_ranks_given_genes_by_totals_over_all():
    counts = cell_counts(200, 300, level=-1).toarray().astype(float)
    expected = counts.sum(axis=1, keepdims=True) * counts.sum(axis=0) / counts.sum()
    residuals = np.nan_to_num((counts - expected) / np.sqrt(expected + expected**2 / 100).clip(1e-30))
    variances = residuals.clip(-np.sqrt(200), np.sqrt(200)).var(axis=0)[:40]
    result = gpupca.pca(counts, 2, normalize="pearson", genes=np.arange(300) < 40, top_genes=15)
    assert list(result.genes.index) == sorted(np.argsort(-variances)[:15])

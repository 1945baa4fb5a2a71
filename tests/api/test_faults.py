"""Awkward input gets the right answer, and bad input a message that names the cause."""

import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpupca
from gpupca import InputError, simulate
from tests.contract import Reference
from tests.matrices import cell_counts, structured, with_spectrum

SOLVERS = ["covariance", "gram", "randomized"]


def named(matrix):
    frame = pd.DataFrame(matrix)
    return frame.rename(index="s{}".format, columns="g{}".format)


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "options", [{}, {"normalize": "lognorm"}, {"scale": True, "max_value": 3}, {"top_genes": 4}], ids=str
)
@pytest.mark.parametrize("layout", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_gaps_are_named(value, layout, options, device):
    matrix = np.random.default_rng(0).random((30, 8))
    matrix[17, 5] = value
    table = named(matrix)
    adata = anndata.AnnData(layout(matrix), obs=table[[]], var=table.T[[]])
    with pytest.raises(InputError, match="sample 's17', gene 'g5'"):
        gpupca.pca(adata, device=device, **options)


def test_a_gap_in_an_unused_gene_does_not_matter():
    table = named(structured(20, 6))
    table.loc["s3", "g0"] = np.nan
    Reference(table[["g1", "g4"]]).check(gpupca.pca(table, genes=["g4", "g1"]), exact=True)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_constant_genes_do_not_load(layout, scale, solver, device):
    matrix = structured(40, 10).astype(np.float32)
    matrix[:, 2], matrix[:, 5], matrix[:, 7] = 0, 0.1, 3.3
    matrix[::3, 7] = np.nextafter(np.float32(3.3), np.float32(4))
    result = gpupca.pca(layout(matrix), 7, scale=scale, solver=solver, device=device)
    assert not result.loadings[[2, 5, 7]].any()
    np.testing.assert_allclose(
        result.variance, Reference(np.delete(matrix, [2, 5, 7], 1), scale=scale).variance
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_components_past_the_rank_are_empty(solver, device):
    matrix = with_spectrum(50, 10, [3, 1])
    result = gpupca.pca(matrix, 10, solver=solver, device=device)
    Reference(matrix).check(result, exact=True)
    assert np.abs(result.scores[:, 2:]).max() < 1e-12


@pytest.mark.parametrize("n_samples", [40, 3, 2])
def test_few_samples_give_fewer_components(n_samples):
    assert gpupca.pca(structured(n_samples, 100)).scores.shape == (n_samples, n_samples - 1)


def test_wide_input_needs_no_genes_by_genes_matrix():
    matrix = structured(20, 60_000)
    result, peak = peak_bytes(lambda: gpupca.pca(matrix, device="cpu"))
    Reference(matrix).check(result, exact=True)
    assert peak < 200e6


@pytest.mark.parametrize(("shape", "scale"), [((30_000, 30_000), False), ((50_000, 20_000), True)])
def test_very_sparse_input_stays_sparse(shape, scale):
    rng = np.random.default_rng(0)
    matrix = sparse.random_array(shape, density=0.001, format="lil", dtype=np.float32, rng=rng)
    matrix[:300, :40] = 5 + rng.random((300, 40))
    matrix = matrix.tocsr()
    result, peak = peak_bytes(
        lambda: gpupca.pca(matrix, 1, scale=scale, max_value=10 if scale else None, device="cpu")
    )
    assert (np.argsort(-result.loadings[:, 0])[:40] < 40).all()
    assert peak < 500e6


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64, np.float16, bool])
@pytest.mark.parametrize("normalize", [None, "lognorm"])
def test_any_number_type(dtype, normalize, device):
    matrix = cell_counts(50, 30, level=0).toarray().clip(max=200).astype(dtype)
    expected = gpupca.pca(matrix.astype(float), 5, normalize=normalize)
    for layout in (np.array,) if dtype == np.float16 else (np.array, sparse.csr_array, sparse.csc_array):
        result = gpupca.pca(layout(matrix), 5, normalize=normalize, device=device)
        np.testing.assert_allclose(result.scores, expected.scores, atol=1e-9)


def test_unsorted_and_repeated_indices_add_up_and_stay_unchanged(device):
    data, indices, indptr = (
        np.arange(1.0, 10),
        np.array([2, 0, 2, 1, 1, 0, 2, 1, 0]),
        np.array([0, 3, 5, 7, 9]),
    )
    matrix = sparse.csr_array((data.copy(), indices.copy(), indptr), shape=(4, 3))
    result = gpupca.pca(matrix, normalize="log2", device=device)
    np.testing.assert_array_equal(matrix.indices, indices)
    np.testing.assert_array_equal(matrix.data, data)
    Reference(np.log2(matrix.toarray() + 1)).check(result, exact=True)


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(
    ("part", "value", "cause"),
    [
        ("indptr", -5, "negative"),
        ("indptr", 0, "decreases"),
        ("indices", 99, "outside"),
        ("indices", -1, "outside"),
    ],
)
def test_broken_structure_is_refused(part, value, cause, layout):
    matrix = layout(structured(6, 5))
    getattr(matrix, part)[3] = value
    with pytest.raises(InputError, match=cause):
        gpupca.pca(matrix)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.ones((1, 5)), "at least 2 samples"),
        (np.ones((5, 5)), "No gene"),
        (sparse.csr_array((5, 5)), "No gene"),
        (np.ones((0, 5)), "empty"),
        (np.ones(5), "2 dimensions"),
        (np.ones((3, 3), complex), "real numbers"),
        ([[1, 2], [3]], "not a matrix"),
        (structured(5, 5) * 1e200, "too large"),
        (np.ma.masked_greater(structured(5, 5), 1), "missing value"),
    ],
)
def test_bad_data(data, cause):
    with pytest.raises(InputError, match=cause):
        gpupca.pca(data)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_comps": 9}, "at most 8"),
        ({"n_comps": 0}, "n_comps"),
        ({"n_comps": 2.5}, "n_comps"),
        ({"solver": "arpack"}, "solver should be"),
        ({"normalize": "lognorm"}, "negative values"),
        ({"max_value": 3}, "needs scale"),
        ({"scale": "False"}, "scale should be True or False"),
        ({"center": "no"}, "center should be True or False"),
        ({"cells": "auto"}, "cells should be True or False"),
        ({"solver": np.array(["gram", "auto"])}, "solver should be"),
        ({"genes": 5}, "names or a mask"),
        ({"target_sum": 10}, "belongs to"),
        ({"gene_selection": "seurat"}, "needs top_genes"),
        ({"gene_selection": "seurat_v3", "top_genes": 3}, "needs counts"),
        ({"memory": "lots"}, "size such as"),
        ({"memory": 100}, "need memory of"),
        ({"device": "tpu"}, "device should be"),
        ({"genes": ["nope"]}, "selects none"),
        ({"genes": [True, False]}, "mask of 2"),
        ({"exclude": ["nope"]}, "no sample nope"),
        ({"min_counts": 1e9}, "no samples left"),
        ({"pseudobulk": "donor"}, "no column 'donor'"),
        ({"layer": "counts"}, "layer"),
    ],
    ids=str,
)
def test_bad_options(options, cause):
    with pytest.raises(InputError, match=cause):
        gpupca.pca(named(structured(12, 8)), **options)


def test_a_misspelt_keyword_is_named():
    with pytest.raises(InputError, match=r"qc has no keyword 'gruop'. Did you mean group\?"):
        gpupca.qc(structured(12, 8), gruop="tissue")
    with pytest.raises(TypeError, match=r"no keyword 'n_comps'. It takes layer"):
        gpupca.pca(structured(12, 8)).transform(structured(12, 8), n_comps=2)


def test_a_file_of_raw_counts_needs_a_decision(tmp_path):
    counts = cell_counts(80, 300)
    anndata.AnnData(counts).write_h5ad(tmp_path / "counts.h5ad")
    with pytest.raises(InputError, match=r"'auto'.*'none'"):
        gpupca.pca(tmp_path / "counts.h5ad")
    Reference(counts).check(gpupca.pca(tmp_path / "counts.h5ad", normalize="none"), exact=True)


def test_unfiltered_droplets_need_min_counts(device):
    cells = cell_counts(100, 1200, level=-1)
    droplets = sparse.vstack(
        [cell_counts(700, 1200, level=-8), cells, cell_counts(900, 1200, level=-9)], "csr"
    )
    with pytest.raises(InputError, match=r"unfiltered droplet.*min_counts"):
        gpupca.pca(droplets, normalize="auto", device=device)
    result = gpupca.pca(droplets, 4, normalize="lognorm", min_counts=100, device=device)
    np.testing.assert_allclose(result.scores, gpupca.pca(cells, 4, normalize="lognorm").scores, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"batch": ["batch"]}, "batch should name one column"),
        ({"subject": pd.Index(["batch"])}, "subject should name one column"),
        ({"group": 3}, "group should name columns"),
        ({"center": None}, "center should be True or False"),
    ],
)
def test_an_option_of_the_wrong_kind_is_named(options, cause):
    with pytest.raises(gpupca.InputError, match=cause):
        gpupca.qc(np.eye(4), **options)


def test_groups_may_be_an_index():
    counts, sheet = simulate.study()
    assert gpupca.qc(counts, sample_sheet=sheet, group=pd.Index(["tissue"])).assessment.group == "tissue"


def test_a_dash_is_no_output():
    with pytest.raises(gpupca.InputError, match="standard output"):
        gpupca.pca(np.eye(4)).save("-")

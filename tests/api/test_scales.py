"""Values on different scales are neither joined nor projected onto one another."""

from itertools import permutations

import numpy as np
import pytest

import gpupca
from gpupca import simulate
from gpupca.messages import recording


@pytest.fixture(scope="module")
def forms():
    counts = simulate.study()[0].T
    cpm = counts.div(counts.sum(axis=1), axis=0) * 1e6
    rng = np.random.default_rng(0)
    logged = np.log2(cpm + 1)
    return {
        "counts": counts,
        "cpm": cpm,
        "logged": logged,
        "log10": np.log10(cpm + 1),
        "ln": np.log1p(cpm),
        "centred": logged - logged[:12].mean(),
        "estimated": counts
        * np.where(rng.random(counts.shape) < 0.5, 1, rng.uniform(0.8, 1.2, counts.shape)),
        "length-scaled": counts * rng.uniform(0.8, 1.2, counts.shape),
        "fpkm": cpm / rng.lognormal(0.7, 0.6, counts.shape[1]),
    }


PAIRS = [*permutations(["counts", "cpm", "logged"], 2), *permutations(["logged", "log10"])]
PAIRS += [("estimated", "fpkm"), ("fpkm", "estimated")]


@pytest.mark.parametrize(("first", "second"), PAIRS)
@pytest.mark.parametrize("n_first", [1, 6])
def test_inputs_on_different_scales_are_not_joined(forms, first, second, n_first):
    with pytest.raises(gpupca.InputError, match=r"different scales: input \d holds"):
        gpupca.qc([forms[first][:n_first], forms[second][n_first:]], orientation="samples-in-rows")


@pytest.mark.parametrize(
    ("first", "second"), [("logged", "ln"), ("ln", "log10"), ("logged", "centred"), ("length-scaled", "fpkm")]
)
def test_nor_are_replicates_on_scales_that_are_close(forms, first, second):
    with pytest.raises(gpupca.InputError, match="different scales"):
        gpupca.pca([forms[first][:6], forms[second][6:12]])


def test_they_are_joined_on_request(forms):
    with recording() as notes:
        result = gpupca.pca([forms["counts"][:6], forms["logged"][6:12]], normalize="none")
    assert len(result.scores) == 12
    assert any("different scales" in note for note in notes)


@pytest.mark.parametrize("form", ["counts", "cpm", "logged", "log10", "estimated", "fpkm"])
def test_parts_of_one_table_give_the_result_of_the_whole(forms, form):
    table = forms[form][:12]
    parts = gpupca.pca([table[:1], table[1:3], table[3:]], normalize="auto")
    np.testing.assert_allclose(parts.variance, gpupca.pca(table, normalize="auto").variance, rtol=1e-5)


def test_one_sample_of_fractional_counts_is_not_taken_for_tpm(forms):
    estimated = forms["counts"][:6] * np.where(np.arange(forms["counts"].shape[1]) % 2, 1, 0.93)
    model = gpupca.pca([estimated[:1], estimated[1:]], normalize="auto")
    assert model.method.normalize == "vst"
    np.testing.assert_allclose(model.transform(estimated[:1]), model.scores[:1], atol=1e-3)


@pytest.mark.parametrize(("fitted", "new"), PAIRS)
def test_projecting_another_scale_is_refused(forms, fitted, new):
    model = gpupca.pca(forms[fitted][:12], normalize="auto")
    with pytest.raises(gpupca.InputError, match="were fitted on"):
        model.transform(forms[new][12:])


@pytest.mark.parametrize("new", ["counts", "cpm", "log10"])
@pytest.mark.parametrize("top_genes", [None, 500])
def test_a_saved_model_of_a_data_frame_taken_as_given_knows_its_scale(forms, new, top_genes, tmp_path):
    gpupca.pca(forms["logged"][:12], top_genes=top_genes).save(tmp_path / "pca.h5ad")
    model = gpupca.load(tmp_path / "pca.h5ad")
    with pytest.raises(gpupca.InputError, match="fitted on logged values"):
        model.transform(forms[new][:12][model.genes.index])
    assert model.transform(forms["logged"][12:]).shape == (24, 11)


@pytest.mark.parametrize("form", ["counts", "cpm", "logged", "centred", "estimated", "length-scaled", "fpkm"])
@pytest.mark.parametrize("n_genes", [40, 1000])
def test_no_training_row_is_refused(forms, form, n_genes):
    table = forms[form].iloc[::4, :n_genes].copy()
    table.iloc[0] = table.iloc[0] // 500 if form == "counts" else table.iloc[0] / 500  # a failed library
    normalize = {"cpm": "log2", "fpkm": "log2", "logged": "none", "centred": "none"}.get(form, "logcpm")
    model = gpupca.pca(table, normalize=normalize)
    alone = [model.transform(table[row : row + 1])[0] for row in range(len(table))]
    np.testing.assert_allclose(alone, model.scores, atol=1e-6)


def test_logging_twice_is_pointed_out(forms):
    with recording() as notes:
        gpupca.pca(forms["logged"], normalize="log2")
    assert any("a second time" in note for note in notes)

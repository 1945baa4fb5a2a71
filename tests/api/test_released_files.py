"""Files that a release wrote open in every later one. Never regenerate them; add one for each new format."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpupca

FOLDER = Path(__file__).parents[1] / "data" / "format-1"
FOLDER_2 = FOLDER.with_name("format-2")  # of the same counts


@pytest.mark.parametrize("normalize", ["none", "log2", "lognorm", "logcpm", "vst"])
def test_format_1(normalize):
    counts = pd.read_csv(FOLDER / "counts.csv", index_col=0)
    result = gpupca.load(FOLDER / f"{normalize}.h5ad")
    assert (result.method.normalize, len(result.genes)) == (normalize, 40)
    assert result.method.residual is None
    assert list(result.samples["tissue"]) == ["kidney"] * 3 + ["brain"] * 3
    np.testing.assert_allclose(result.scores.var(axis=0, ddof=1), result.variance)
    np.testing.assert_allclose(result.transform(counts), result.scores, atol=1e-6)


def test_a_model_of_format_1_refuses_only_what_is_evident():
    counts, result = pd.read_csv(FOLDER / "counts.csv", index_col=0), gpupca.load(FOLDER / "vst.h5ad")
    with pytest.raises(gpupca.InputError, match="fitted on raw counts"):
        result.transform(np.log2(counts + 1.5))
    # That version took such rescaled values for counts, so they may be what a model was fitted on.
    rescaled = counts * np.linspace(100.3, 107.9, len(counts))[:, None]
    assert result.transform(rescaled).shape == result.scores.shape


@pytest.mark.parametrize("name", ["regressed", "clipped", "pearson", "summed"])
def test_format_2(name):
    counts, result = pd.read_csv(FOLDER / "counts.csv", index_col=0), gpupca.load(FOLDER_2 / f"{name}.h5ad")
    assert result.method.regress_out == (("batch", "rin") if name in ("regressed", "clipped") else ())
    assert result.model.pseudobulk == (("tissue", "batch") if name == "summed" else ())
    np.testing.assert_allclose(result.scores.var(axis=0, ddof=1), result.variance)
    scores = result.transform(
        counts, sample_sheet=FOLDER_2 / "samples.csv", pseudobulk=result.model.pseudobulk or None
    )
    np.testing.assert_allclose(scores, result.scores, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "version"),
    [
        ({"normalize": "lognorm", "top_genes": 40, "batch_key": "tissue"}, 1),
        ({"normalize": "pearson"}, 2),
        ({"normalize": "log2", "regress_out": "batch"}, 2),
        ({"normalize": "log2", "pseudobulk": ["tissue", "batch"]}, 2),
    ],
    ids=str,
)
def test_only_a_model_that_an_earlier_release_would_misapply_is_of_format_2(options, version):
    counts = pd.read_csv(FOLDER / "counts.csv", index_col=0)
    result = gpupca.pca(counts, sample_sheet=FOLDER_2 / "samples.csv", **options)
    assert result.to_anndata().uns["gpupca"]["format_version"] == version

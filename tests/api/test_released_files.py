"""Files that a release wrote open in every later one. Never regenerate them; add one for each new format."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpupca

FOLDER = Path(__file__).parents[1] / "data" / "format-1"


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

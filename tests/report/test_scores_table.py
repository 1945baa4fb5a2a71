import numpy as np
import pandas as pd
import pytest

import gpupca


def test_only_projected_scores_end_with_the_residual(tmp_path):
    sheet = pd.DataFrame({"residual": ["low", "high", "low"]}, list("abc"))
    values = pd.DataFrame([[0.5, 1], [2.5, 1], [4.5, 1]], list("abc"), ["G1", "G2"])
    result, path = gpupca.pca(values, 1, sample_sheet=sheet), tmp_path / "scores.csv"
    for _ in range(2):  # it is known as gpupca's own, and so replaced
        result.project(np.array([[3.5, 4]])).save(path)
    assert pd.read_csv(path, index_col=0).iloc[0].to_dict() == pytest.approx({"PC1": 1, "residual": 3})
    result.save(path)
    assert list(pd.read_csv(path)) == ["sample", "PC1"]

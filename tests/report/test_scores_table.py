import numpy as np
import pandas as pd
import pytest

import gpupca


def test_only_projected_scores_end_with_the_residual(tmp_path):
    sheet = pd.DataFrame({"residual": ["low", "high", "low"]}, list("abc"))
    values = pd.DataFrame([[0.5, 0.5], [2.5, 2.5], [4.5, 4.5]], list("abc"), ["G1", "G2"])
    result, path = gpupca.pca(values, 1, sample_sheet=sheet), tmp_path / "scores.csv"
    for _ in range(2):  # it is known as gpupca's own, and so replaced
        result.project(np.array([[4.5, 2.5]])).save(path)
    assert pd.read_csv(path, index_col=0).iloc[0].to_dict() == pytest.approx(
        {"PC1": 2**0.5, "residual": 2**0.5}
    )
    result.save(path)
    assert list(pd.read_csv(path)) == ["sample", "PC1"]

"""Which passes over the matrix each main job makes. A pass over a large file is what takes the time."""

import anndata
import numpy as np
import pandas as pd
import pytest

import gpupca
from gpupca.blocks.local import LocalRunner
from tests.matrices import cell_counts, structured


@pytest.fixture
def passes(monkeypatch):
    """The labels of the whole passes made so far."""
    labels, run = [], LocalRunner.run

    def recorded(runner, view, task):
        if not task.first_block_only:
            labels.append(task.label)
        return run(runner, view, task)

    monkeypatch.setattr(LocalRunner, "run", recorded)
    return labels


def cells():
    donors = pd.DataFrame({"donor": [f"d{i % 8}" for i in range(2400)]}, [f"c{i}" for i in range(2400)])
    return anndata.AnnData(cell_counts(2400, 2500), obs=donors)


def bulk():
    return pd.DataFrame(cell_counts(12, 3000, level=4).toarray()).add_prefix("g").add_prefix("s", axis=0)


def logs_with_a_gap():
    logs = np.log2(bulk() + 1.5)
    logs.iloc[3, 5] = np.nan
    return logs


BY_GENES, BY_SAMPLES = {"solver": "covariance", "n_comps": 5}, {"solver": "gram"}
ATLAS = {"normalize": "lognorm", "top_genes": 200, **BY_GENES}
JOBS = {
    "pca": lambda: gpupca.pca(structured(200, 30), **BY_GENES),
    "pca by samples": lambda: gpupca.pca(structured(30, 200), **BY_SAMPLES),
    "pca clipped": lambda: gpupca.pca(structured(200, 30), scale=True, max_value=3, **BY_GENES),
    "pca of cells": lambda: gpupca.pca(cells(), normalize="lognorm", top_genes=200, **BY_GENES),
    "pca of deep cells": lambda: gpupca.pca(
        cells(), min_counts=500, normalize="lognorm", top_genes=200, **BY_GENES
    ),
    "pca logcpm": lambda: gpupca.pca(bulk(), normalize="logcpm", top_genes=200, **BY_SAMPLES),
    "pca regressed": lambda: gpupca.pca(cells()[:, :200], regress_out="donor", scale=True, **BY_GENES),
    "pca regressed by samples": lambda: gpupca.pca(cells()[:50], 5, regress_out="donor", **BY_SAMPLES),
    "pca regressed and clipped": lambda: gpupca.pca(
        cells(), regress_out="donor", scale=True, max_value=9, **ATLAS
    ),
    "pca within batches": lambda: gpupca.pca(cells(), batch_key="donor", **ATLAS),
    "pca ranked by pearson": lambda: gpupca.pca(cells(), gene_selection="pearson", **ATLAS),
    "pca pearson": lambda: gpupca.pca(cells(), batch_key="donor", **ATLAS | {"normalize": "pearson"}),
    "qc of bulk": lambda: gpupca.qc(bulk(), **BY_SAMPLES).result,
    "qc of logs": lambda: gpupca.qc(np.log2(bulk() + 1.5), **BY_SAMPLES).result,
    "qc with a gap": lambda: gpupca.qc(logs_with_a_gap(), **BY_SAMPLES).result,
    "qc of cells": lambda: gpupca.qc(cells(), top_genes=200, **BY_GENES).result,
    "qc of sums": lambda: gpupca.qc(cells(), pseudobulk="donor", **BY_SAMPLES).result,
}
COVARIANCE, GRAM = ["Covariance", "Scores"], ["Measuring genes", "Gram matrix", "Loadings"]
BASELINE = "Leaving samples out"  # so that a small study can serve as a reference
VST = ["Reading counts", "Fitting size factors", "Averaging genes", "Fitting dispersions"]
PASSES = {
    "pca": COVARIANCE,
    "pca by samples": GRAM,
    "pca clipped": ["Measuring genes", *COVARIANCE],
    "pca of cells": ["Reading counts", *COVARIANCE],
    "pca of deep cells": ["Summing samples", "Reading counts", *COVARIANCE],
    "pca logcpm": ["Reading counts", "Choosing a reference sample", "Fitting TMM factors", *GRAM, BASELINE],
    "pca regressed": COVARIANCE,
    "pca regressed by samples": ["Fitting covariates", *GRAM[1:]],
    "pca regressed and clipped": ["Reading counts", "Fitting covariates", *COVARIANCE],
    "pca within batches": ["Reading counts", *COVARIANCE],
    "pca ranked by pearson": ["Reading counts", "Ranking genes", *COVARIANCE],
    "pca pearson": ["Reading counts", "Ranking genes", *COVARIANCE],
    "qc of bulk": [*VST, *GRAM, BASELINE, "Collecting genes"],
    "qc of logs": [*GRAM, BASELINE, "Collecting genes"],
    "qc with a gap": ["Measuring genes", "Finding missing values", *GRAM, BASELINE, "Collecting genes"],
    "qc of cells": ["Reading counts", *COVARIANCE, "Collecting genes"],
    "qc of sums": ["Summing cells", *VST, *GRAM, BASELINE, "Collecting genes"],
}


@pytest.mark.parametrize("job", JOBS)
def test_fitting(job, passes):
    result = JOBS[job]()
    assert passes == PASSES[job]
    assert result.method.passes == len(passes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"genes": ["absent"]}, "selects none"),
        ({"pseudobulk": "donr"}, "no column 'donr'"),
        ({"pseudobulk": "donor", "group": "tisue"}, "no column 'tisue'"),
        ({"regress_out": "run"}, "no column 'run'"),
        ({"batch_key": "run"}, "no column 'run'"),
        ({"batch": "run"}, "no column 'run'"),
        ({"exclude": ["nobody"]}, "no sample"),
        ({"normalize": "vst", "target_sum": 1e4}, "target_sum belongs"),
    ],
    ids=str,
)
def test_bad_options_are_refused_before_the_first_pass(options, message, passes):
    with pytest.raises(gpupca.InputError, match=message):
        gpupca.qc(cells(), min_counts=500, **options)
    assert passes == []


@pytest.mark.parametrize(
    ("job", "data", "expected"),
    [("pca logcpm", bulk, ["Projecting"]), ("pca of cells", cells, ["Reading counts", "Projecting"])],
)
def test_projecting(job, data, expected, passes):
    result = JOBS[job]()
    passes.clear()
    result.project(data())
    assert passes == expected

"""Empty cells, under each rule of `missing` and without one, against tables that pandas filled in."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpupca
from gpupca import InputError, simulate
from gpupca.messages import recording
from tests.contract import Reference
from tests.matrices import batched_cells

COUNTS = simulate.clean_cohort(12, 0, n_genes=400)[0].T.astype(float)
LOGS = np.log2(COUNTS + 1)
BY_PANDAS = {
    "drop": lambda table: table.dropna(axis=1),
    "zero": lambda table: table.fillna(0),
    "mean": lambda table: table.fillna(table.mean()),
}


def with_gaps(table, fraction):
    return table.mask(np.random.default_rng(0).random(table.shape) < fraction)


def as_sparse(table):
    return anndata.AnnData(sparse.csr_matrix(table.to_numpy()), table[[]], table.T[[]])


def intensities(fraction):
    """Two groups of four. Any protein may go undetected in any sample."""
    rng = np.random.default_rng(0)
    logs = rng.normal(24, 2, 500) + np.repeat(rng.normal(0, 0.7, (2, 500)), 4, axis=0)
    values = np.rint(2 ** (logs + rng.normal(0, 0.2, logs.shape))) * (rng.random(logs.shape) > fraction)
    return pd.DataFrame(values).rename(index="s{}".format, columns="Q{}".format)


@pytest.mark.parametrize("layout", [pd.DataFrame, as_sparse])
@pytest.mark.parametrize("rule", BY_PANDAS)
def test_each_rule(rule, layout, device):
    table = with_gaps(LOGS, 0.05)
    result = gpupca.pca(layout(table), 4, missing=rule, device=device)
    Reference(BY_PANDAS[rule](table)).check(result, exact=True)
    np.testing.assert_allclose(result.transform(layout(table), device=device), result.scores, atol=1e-8)


@pytest.mark.parametrize("rule", BY_PANDAS)
def test_pca_qc_and_normalize_agree(rule):
    table = with_gaps(COUNTS, 0.05)
    options = {"normalize": "logcpm", "min_counts": 1, "exclude_genes": list(COUNTS.columns[:3])}
    expected = gpupca.normalize(BY_PANDAS[rule](table.iloc[:, 3:]), normalize="logcpm").X
    np.testing.assert_allclose(gpupca.normalize(table, missing=rule, **options).X, expected)
    Reference(expected).check(gpupca.pca(table, missing=rule, **options), exact=True)
    Reference(expected).check(gpupca.qc(table, missing=rule, **options).result, exact=True)


def test_new_samples_take_the_fitted_means_whatever_their_order_of_genes(tmp_path):
    gpupca.pca(LOGS[:9], 3, missing="mean").save(tmp_path / "pca.h5ad")
    model, new = gpupca.load(tmp_path / "pca.h5ad"), with_gaps(LOGS[9:], 0.1)
    expected = model.transform(new.fillna(LOGS[:9].mean()))
    np.testing.assert_allclose(model.transform(new.iloc[:, ::-1].assign(extra=np.nan)), expected, atol=1e-9)


def test_a_model_without_a_rule_does_not_guess():
    with pytest.raises(InputError, match="fit the model with missing"):
        gpupca.pca(LOGS, 3).transform(with_gaps(LOGS, 0.001))


@pytest.mark.parametrize("run", [gpupca.qc, gpupca.normalize, lambda x: gpupca.pca(x, normalize="auto")])
@pytest.mark.parametrize("complete", [COUNTS, LOGS], ids=["counts", "logs"])
def test_only_few_genes_are_dropped_unasked(complete, run, caplog):
    few = with_gaps(complete, 0.003)
    run(few)
    assert f"Set aside {few.isna().any().sum()} genes" in caplog.text
    with pytest.raises(InputError, match=r"of 400 genes have missing.*--missing"):
        run(with_gaps(complete, 0.03))


def test_blanks_below_a_cutoff_are_asked_about(tmp_path):
    tpm = COUNTS.div(COUNTS.sum(axis=1), axis=0) * 1e6
    tpm.iloc[:6, :150] = np.nan
    tpm.T.rename_axis("gene").to_csv(tmp_path / "tpm.csv")
    with pytest.raises(InputError, match="150 of 400 genes"):
        gpupca.qc(tmp_path / "tpm.csv")
    scores = gpupca.qc(tmp_path / "tpm.csv", missing="zero").result.scores[:, 0]
    assert (scores[:6] * scores[0] > 0).all() and (scores[6:] * scores[0] < 0).all()


@pytest.mark.parametrize("rule", [None, *BY_PANDAS])
def test_empty_samples_are_left_out_first(rule):
    table = LOGS.copy()
    table.iloc[[2, 5]] = np.nan
    with recording() as notes:
        result = gpupca.pca(table, normalize="auto", missing=rule)
    Reference(table.dropna()).check(result, exact=True)
    assert f"Left out 2 of 12 samples that have no values ({table.index[2]}, {table.index[5]})." in notes


def test_an_empty_cell_is_left_out_of_its_sample():
    cells = batched_cells(300, 200)
    values = cells.X.toarray().astype(float)
    values[7] = np.nan
    report = gpupca.qc(anndata.AnnData(values, cells.obs), subject="batch", cells=True)
    assert report.by_sample["cells"].sum() == len(report.result.samples) == 299


def test_summed_cells_can_take_zeros():
    cells = batched_cells(300, 200)
    table = with_gaps(cells.to_df().astype(float), 0.01)
    options = {"pseudobulk": "batch", "normalize": "logcpm"}
    gapped, expected = (anndata.AnnData(x, cells.obs) for x in (table, table.fillna(0)))
    result = gpupca.pca(gapped, missing="zero", **options)
    np.testing.assert_allclose(result.scores, gpupca.pca(expected, **options).scores, atol=1e-9)
    np.testing.assert_allclose(result.transform(gapped), result.scores, atol=1e-8)
    with pytest.raises(InputError, match="Cells are summed"):
        gpupca.pca(gapped, missing="mean", **options)


def test_infinite_values_are_never_filled_in():
    table = with_gaps(LOGS, 0.02)
    table.iloc[3, 4] = -np.inf
    expected = table.drop(columns=table.columns[4]).fillna(0)
    Reference(expected).check(gpupca.pca(table, 3, missing="zero"), exact=True)


@pytest.mark.parametrize("layout", [pd.DataFrame, as_sparse])
@pytest.mark.parametrize(
    ("fraction", "asked", "rule"),
    [(0.005, None, "drop"), (0.1, None, "mean"), (0.1, "drop", "drop"), (0.1, "zero", "zero")],
)
def test_zeros_among_intensities_are_missing(fraction, asked, rule, layout, tmp_path):
    table = intensities(fraction)
    result = gpupca.pca(layout(table), 3, normalize="auto", missing=asked)
    Reference(np.log2(BY_PANDAS[rule](table.mask(table == 0)) + 1)).check(result, exact=True)
    result.save(tmp_path / "pca.h5ad")
    np.testing.assert_allclose(gpupca.load(tmp_path / "pca.h5ad").transform(table), result.scores, atol=1e-7)


def test_a_sample_that_lacks_much_is_not_filled_in_unasked():
    table = intensities(0.05)
    table.iloc[2, :300] = 0
    with pytest.raises(InputError, match="missing values or zeros; s2 lacks the most"):
        gpupca.pca(table, normalize="auto")

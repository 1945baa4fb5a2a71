"""The verdicts on single cells."""

import json

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpupca
from gpupca.blocks.passes import Matrix
from tests.shared_data import shared

N_CELLS, N_GENES = 2400, 1200
GENES = [*(f"MT-ND{i}" for i in range(1, 7)), *(f"RPL{i}" for i in range(3, 23))]
GENES += [f"gene{i}" for i in range(len(GENES), N_GENES)]


def cells(*, dying=0.0, mixtures=(0.5, 0.5), effect=0.4, swap=False):
    """Three cell types from eight donors. `mixtures` is the first type's fraction in each condition."""
    rng = np.random.default_rng(0)
    donor = np.arange(N_CELLS) % 8
    treated = donor % 2
    kind = np.where(rng.random(N_CELLS) < np.array(mixtures)[treated], 0, rng.integers(1, 3, N_CELLS))
    levels = rng.normal(-1.5, 1.3, N_GENES) + rng.normal(0, 0.7, (3, N_GENES))[kind]
    levels += rng.normal(0, effect, (2, N_GENES))[treated] + rng.normal(0, 0.05, (8, N_GENES))[donor]
    levels[:, :26] = 1.7
    rates = np.exp(levels) * rng.lognormal(0, 0.25, (N_CELLS, 1))
    is_dying = rng.random(N_CELLS) < dying
    rates[is_dying, 6:] *= 0.3
    rates[is_dying, :6] *= 4
    labels = np.where(treated ^ (swap & (donor < 2)), "treated", "control")
    obs = pd.DataFrame(
        {"donor": [f"d{d}" for d in donor], "condition": labels}, [f"c{i}" for i in range(N_CELLS)]
    )
    data = anndata.AnnData(
        sparse.csr_matrix(rng.poisson(rates), dtype=np.float32), obs, pd.DataFrame(index=GENES)
    )
    data.uns["truth"] = {"dying": is_dying, "kind": kind}
    return data


def found(report, kind):
    return [finding for finding in report.findings if finding.kind == kind]


def status(report, kind):
    return next(check.status for check in report.checks if check.kind == kind)


def test_metrics_and_tables_equal_those_of_pandas(device):
    data = cells(dying=0.05)
    report = gpupca.qc(data, subject="donor", device=device, n_comps=10)
    counts = data.to_df().astype(float)
    expected = pd.DataFrame({"depth": counts.sum(axis=1), "detected": (counts > 0).sum(axis=1)})
    expected["mito_fraction"] = counts.filter(like="MT-").sum(axis=1) / expected["depth"]
    expected["ribo_fraction"] = counts.filter(like="RPL").sum(axis=1) / expected["depth"]
    metrics = report.assessment.metrics
    np.testing.assert_allclose(metrics[expected.columns], expected)
    for table, levels in ((report.by_sample, data.obs["donor"]), (report.by_cluster, metrics["cluster"])):
        np.testing.assert_allclose(table[expected.columns], expected.groupby(levels).median())
        np.testing.assert_allclose(
            table["poor_fraction"], (metrics["status"] == "warn").groupby(levels).mean()
        )
    sums = gpupca.pca(counts.groupby(data.obs["donor"]).sum(), normalize="vst", top_genes=500)
    np.testing.assert_allclose(report.evaluation.sums.pca.variance, sums.variance, rtol=1e-6)


@pytest.mark.parametrize("dying", [0.02, 0.1, 0.4])
def test_an_island_of_dying_cells_is_found(dying):
    data = cells(dying=dying)
    report = gpupca.qc(data, n_comps=10)
    assert "mostly poor cells" in found(report, "poor_cells")[0].message
    poor_clusters = report.by_cluster.index[report.by_cluster["status"] == "warn"]
    in_them = report.assessment.metrics["cluster"].isin(poor_clusters)
    assert (in_them == data.uns["truth"]["dying"]).mean() > 1 - dying / 5
    assert not report.failed


def test_good_cells_pass_but_are_not_called_clean_without_samples():
    report = gpupca.qc(cells(), n_comps=10)
    assert not report.findings
    assert status(report, "poor_cells") == status(report, "technical_component") == "pass"
    assert "Labels and outliers not checked" in repr(report)
    assert "No problems found" in repr(gpupca.qc(cells(), n_comps=10, subject="donor", group="condition"))


def test_a_component_that_follows_the_mitochondrial_fraction_is_named():
    data = cells(effect=0)
    rng = np.random.default_rng(1)
    stress, counts = rng.random((N_CELLS, 1)), data.X.toarray()
    counts[:, :6] += rng.poisson(8 * stress, (N_CELLS, 6))
    counts[:, -150:] += rng.poisson(2 * stress, (N_CELLS, 150))
    data.X = sparse.csr_matrix(counts)
    findings = found(gpupca.qc(data, n_comps=10), "technical_component")
    assert any("mitochondrial fraction" in finding.message for finding in findings)


def test_excluded_genes_still_count_towards_the_fractions():
    data = cells(dying=0.05)
    with_them, without = (gpupca.qc(data, n_comps=5, exclude_genes=genes) for genes in (None, "MT-*"))
    pd.testing.assert_series_equal(
        *(report.assessment.metrics["mito_fraction"] for report in (with_them, without))
    )


def test_logged_cells_say_that_their_quality_was_not_checked():
    data = cells()
    data.X = sparse.csr_matrix(np.log1p(data.X.toarray() / data.X.sum(axis=1).A * 1e4))
    assert "Cell quality, labels and outliers not checked" in repr(
        gpupca.qc(data, n_comps=5, subject="donor")
    )


def test_swapped_donors_fail_on_their_sums(tmp_path):
    data = cells(swap=True)
    data.obs.iloc[-5:, 0] = None
    report = gpupca.qc(data, subject="donor", group="condition", n_comps=10)
    assert {name for finding in found(report, "mislabel") for name in finding.samples} == {"d0", "d1"}
    assert report.failed
    report.write(tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert [row["sample"] for row in summary["by_sample"] if row["status"] == "fail"] == ["d0", "d1"]
    assert sum(row["cells"] for row in summary["by_sample"]) == N_CELLS - 5
    assert sum(row["cells"] for row in summary["by_cluster"]) == N_CELLS


def test_the_number_of_cells_is_never_the_group():
    data = cells()[4:].copy()
    del data.obs["condition"]
    assert gpupca.qc(data, pseudobulk="donor").assessment.group is None


def test_a_subject_is_excluded_by_its_name():
    assert "d1" not in gpupca.qc(cells(), subject="donor", exclude="d1", n_comps=2).by_sample.index


@pytest.mark.parametrize("how", ["subject", "pseudobulk"])
def test_the_sums_take_no_pass_of_their_own(how, monkeypatch):
    labels, run_pass = [], Matrix.run_pass

    def recorded(matrix, task):
        labels.extend([task.label] * (matrix.shape[0] == N_CELLS and not task.first_block_only))
        return run_pass(matrix, task)

    monkeypatch.setattr(Matrix, "run_pass", recorded)
    data = cells()
    data.obs["cell_type"] = data.uns["truth"]["kind"]
    gpupca.qc(data, **{how: "donor"}, n_comps=3, solver="covariance", device="cpu")
    on_cells = ["Reading counts", "Covariance", "Scores", "Collecting genes", "Summing cell types"]
    assert labels == (on_cells if how == "subject" else ["Summing cells"])


def test_a_sample_with_many_poor_cells_is_named():
    data = cells(dying=0.3)
    report = gpupca.qc(
        data[~data.uns["truth"]["dying"] | (data.obs["donor"] == "d3")].copy(), subject="donor"
    )
    assert [finding.samples for finding in found(report, "poor_cells") if finding.samples] == [("d3",)]


@pytest.mark.parametrize("how", ["subject", "pseudobulk"])
@pytest.mark.parametrize(
    ("mixtures", "effect", "verdict"),
    [((0.2, 0.7), 0, "warn"), ((0.5, 0.5), 0.3, "pass"), ((0.1, 0.9), 0.6, "pass")],
)
def test_composition_is_told_from_expression(how, mixtures, effect, verdict):
    data = cells(mixtures=mixtures, effect=effect)
    if how == "pseudobulk":
        data.obs["cell_type"] = [f"type{kind}" for kind in data.uns["truth"]["kind"]]
    report = gpupca.qc(data, **{how: "donor"}, group="condition")
    assert [f.message[:3] for f in found(report, "composition")] == ["PC1"] * (verdict == "warn")


def test_every_device_sums_cell_types_alike(device):
    data = cells(mixtures=(0.2, 0.7), effect=0)
    data.obs["cell_type"] = data.uns["truth"]["kind"]
    here, there = (
        gpupca.qc(data, pseudobulk="donor", exclude_genes="MT-*", device=d) for d in ("cpu", device)
    )
    assert found(here, "composition") == found(there, "composition") != []


def test_a_cluster_gives_the_same_verdicts(tmp_path):
    pytest.importorskip("distributed")
    cells(dying=0.05, mixtures=(0.2, 0.7), effect=0).write_h5ad(tmp_path / "cells.h5ad")
    here, there = (
        gpupca.qc(tmp_path / "cells.h5ad", subject="donor", n_comps=5, workers=n) for n in (None, 2)
    )
    pd.testing.assert_frame_equal(here.by_sample, there.by_sample)
    assert here.findings == there.findings


def test_interferon_is_not_taken_for_composition():
    report = gpupca.qc(shared("singlecell/kang_counts.h5ad"), subject="sample_id", group="group_id")
    assert not any(finding.message.startswith("PC1") for finding in found(report, "composition"))


@pytest.mark.parametrize("how", ["subject", "pseudobulk"])
def test_a_few_unlabelled_cells_do_not_hide_a_swap(how):
    data = cells(swap=True)
    data.obs.loc[["c0", "c5", f"c{N_CELLS - 1}"], "condition"] = None
    assert status(gpupca.qc(data, group="condition", **{how: "donor"}), "mislabel") == "fail"


def test_a_group_that_varies_within_samples_is_named():
    data = cells()
    data.obs["condition"] = data.uns["truth"]["kind"].astype(str)
    report = gpupca.qc(data, group="condition", subject="donor")
    assert "“condition” varies among the cells of one “donor”" in repr(report)

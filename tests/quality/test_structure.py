"""Clusters, components, separation and batches."""

from dataclasses import replace

import numpy as np
import pytest

from gpupca.quality.assess import SAMPLE_KINDS, assess
from gpupca.quality.clusters import find_clusters
from gpupca.quality.study import Design
from tests.quality.studies import check, judge, sheet_of, study_of, values_of, verdicts


@pytest.mark.parametrize("n", [30, 2500])
@pytest.mark.parametrize("shape", ["normal", "uniform", "exponential"])
def test_one_cloud_is_one_cluster(n, shape):
    cloud = getattr(np.random.default_rng(0), shape)(size=(n, 3)) * [5, 1, 1]
    assert not find_clusters(cloud, 0).any()


def test_clusters_components_and_their_genes():
    sheet = sheet_of(a=12, b=7, c=3)
    study = study_of(values_of(sheet), sheet, Design(), depth=np.linspace(1e6, 2e6, 22))
    symbols = [None, *(f"SYM{i}" for i in range(1, 500))]
    pca = replace(study.pca, genes=study.pca.genes.assign(gene_name=symbols))
    found = assess(replace(study, pca=pca))
    assert found.metrics["cluster"].tolist() == [1] * 12 + [2] * 7 + [3] * 3
    assert found.clustering.ari == {"group": 1}
    assert "follows “group”" in found.components[0].summary
    assert found.components[1].negative_genes[0] == pca.gene_labels[pca.loadings[:, 1].argmin()]
    assert {a.covariate for a in found.associations} == {"group", "depth"}


@pytest.mark.parametrize("n_signals", [0, 3])
def test_weak_components_are_not_hidden_by_a_strong_one(n_signals):
    rng = np.random.default_rng(0)
    sizes = np.array([10, 0.4, 0.3])[:n_signals]
    values = rng.normal(size=(60, 500)) + rng.normal(size=(60, n_signals)) * sizes @ rng.normal(
        size=(n_signals, 500)
    )
    assert study_of(values, sheet_of(a=60), Design()).n_above_noise == n_signals


def test_a_group_is_found_on_a_late_component():
    sheet = sheet_of(a=12, b=12).assign(donor=list("wxyz") * 6)
    found = check(judge(values_of(sheet, group=0.5, donor=2), sheet), "no_separation")
    assert found.status == "pass" and "PC4" in found.reason


@pytest.mark.parametrize(
    ("runs", "effect", "expected", "beside"),
    [
        ([1, 2] * 12, 0, [], "is not confounded"),
        ([1, 2] * 12, 0.8, [("batch_effect", "warn")], "is not confounded"),
        ([1] * 8 + [2] * 8 + [3] * 8, 0, [("confounding", "warn")], "is confounded"),
        (
            [1] * 8 + [2] * 8 + [3] * 8,
            0.8,
            [("batch_effect", "warn"), ("confounding", "warn")],
            "is confounded",
        ),
        ([1] * 12 + [2] * 12, 0.8, [("confounding", "fail")], "is completely confounded"),
    ],
)
def test_batch_effects_stand_beside_their_confounding(runs, effect, expected, beside):
    sheet = sheet_of(a=12, b=12).assign(run=runs)
    found = judge(values_of(sheet, group=2, run=effect), sheet, batch="run")
    assert verdicts(found) == expected
    assert f"“run” {beside} with “group”" in check(found, "batch_effect").reason


@pytest.mark.parametrize(("effect", "status"), [(0, "pass"), (1, "warn")])
def test_cells_get_clusters_and_mixing_but_no_sample_checks(effect, status):
    sheet = sheet_of(a=200, b=100).assign(batch=["x", "y"] * 150)
    found = judge(values_of(sheet, batch=effect), sheet, cells=True)
    assert all("pseudobulk" in check(found, kind).reason for kind in SAMPLE_KINDS)
    assert check(found, "batch_effect").status == status
    assert found.batch_mixing == pytest.approx(1 - effect, abs=0.05)
    assert found.clustering.n_clusters == 2 + 2 * effect and found.distances is None

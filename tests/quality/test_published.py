"""The verdicts on public studies, as they were published."""

import pytest

import gpupca
from tests.quality.studies import check
from tests.shared_data import shared


def judge(name, **design):
    sheet = shared(f"studies/{name}_samples.csv")
    return gpupca.qc(shared(f"studies/{name}.csv.gz"), sample_sheet=sheet, **design).assessment


def named(assessment, kind=None, severity=None):
    findings = (f for f in assessment.findings if kind in (None, f.kind) and severity in (None, f.severity))
    return {sample for finding in findings for sample in finding.samples}


@pytest.mark.parametrize("group", ["minute", ["minute", "strain"], None])
def test_fission_has_one_swap(group):
    found = judge("fission", group=group)
    assert named(found) == named(found, "mislabel") == {"wt_120_r2", "wt_180_r2"}


def test_chicken_repeats_two_columns_of_other_organs():
    found = judge("chicken", group="organ")
    assert named(found, "mislabel") == {"ERR2576380", "ERR2576431"}
    assert named(found, None, "fail") == named(found, "duplicate") > named(found, "mislabel")


def test_montpick_has_a_wrong_sex_and_a_shallow_sample():
    found = judge("montpick", group="population")
    assert named(found, "sex_mismatch") == {"NA12892"} and "NA12004" in named(found, "low_depth")
    assert not named(found, "mislabel")


@pytest.mark.parametrize("name", ["hormone_shoot", "t47d"])
def test_healthy_studies_have_no_finding(name):
    assert not judge(name, group="treatment").findings


def test_the_clusters_of_t47d_are_its_six_cells():
    clustering = judge("t47d", group=["treatment", "mutation"]).clustering
    assert (clustering.n_clusters, clustering.ari["treatment \N{MULTIPLICATION SIGN} mutation"]) == (6, 1)


@pytest.mark.parametrize(
    ("name", "design", "status"),
    [
        ("spaceflight", {"group": "condition"}, "pass"),
        ("prostate", {"group": "prepost", "subject": "patient"}, "pass"),
        ("zebrafish", {"group": "treatment"}, "warn"),
    ],
)
def test_separation_in_small_studies(name, design, status):
    assert check(judge(name, **design), "no_separation").status == status


@pytest.mark.parametrize(("sheet", "swapped"), [("SampleInfo", ["DG", "LA"]), ("SampleInfo_Corrected", [])])
def test_mammary_has_one_swap_until_it_is_corrected(sheet, swapped):
    counts = shared("mammary/GSE60450_Lactation-GenewiseCounts.txt.gz")
    found = gpupca.qc(counts, sample_sheet=shared(f"mammary/{sheet}.txt"), group="CellType").assessment
    assert [(f.kind, f.severity) for f in found.findings] == [("mislabel", "fail")] * bool(swapped)
    assert sorted(name[5:7] for name in named(found)) == swapped


@pytest.mark.parametrize("group", ["genotype", None])
def test_yeast_has_exactly_its_published_bad_replicates(group):
    sheet = group and shared("yeast48/yeast48_samples.csv")
    found = gpupca.qc(shared("yeast48/yeast48_counts.tsv.gz"), sample_sheet=sheet, group=group).assessment
    assert named(found) == set(shared("yeast48/published_bad_replicates.txt").read_text().split())
    assert named(found, None, "fail") == {"Snf2_rep06", "Snf2_rep13", "WT_rep21"}


@pytest.mark.parametrize(
    ("name", "ari"), [("mouse5_counts", 1), ("human5_fpkm", 1), ("human7_microarray", 0.85)]
)
def test_tissues_cluster_and_keep_their_labels(name, ari):
    sheet = shared(f"tissues/{name}_samples.csv")
    found = gpupca.qc(shared(f"tissues/{name}.csv.gz"), sample_sheet=sheet, group="tissue").assessment
    assert found.clustering.ari["tissue"] >= ari - 1e-9 and not named(found, "mislabel")


def test_bladder_has_a_batch_effect_that_is_confounded():
    sheet = shared("bladder/bladder_samples.csv")
    found = gpupca.qc(shared("bladder/bladder_rma.csv.gz"), sample_sheet=sheet, group="cancer").assessment
    assert check(found, "batch_effect").status == check(found, "confounding").status == "warn"


def test_the_scorecard_runs():
    from benchmarks import scorecard

    trials = scorecard.run_trials(shared("studies").parent, ["spaceflight"], repeats=1, seed=0)
    assert trials.query("fault in ('none', 'swap', 'twice')")["hit"].all()

"""Paired and factorial studies, and those whose group is not given."""

import numpy as np
import pytest

import gpupca
from gpupca import simulate
from tests.quality.studies import check, judge, sheet_of, values_of, verdicts

PAIRED = sheet_of(a=6, b=6).assign(donor=list("uvwxyz") * 2)
FACTORIAL = sheet_of(a=12, b=12).assign(strain=list("xyz") * 8)


def exchanged(values, first, second):
    values[[first, second]] = values[[second, first]]
    return values


def test_pairs_show_an_effect_that_donors_hide():
    found = judge(values_of(PAIRED, group=0.4, donor=2), PAIRED, subject="donor")
    assert (verdicts(found), found.subject) == ([], "donor")
    assert "within each level of “donor”" in check(found, "no_separation").reason


def test_a_swap_within_a_subject():
    counts, sheet = simulate.paired_study()
    found = gpupca.qc(counts, sample_sheet=sheet, group="time", subject="patient").assessment
    assert verdicts(found) == [("mislabel", "fail", "P3_before", "P3_after")]


def test_samples_that_belong_to_another_subject():
    sheet = sheet_of(a=5, b=5, c=5).assign(donor=list("vwxyz") * 3)
    (finding,) = judge(exchanged(values_of(sheet, donor=1), 6, 8), sheet, subject="donor").findings
    assert (finding.samples, finding.suggested, finding.column) == (("s6", "s8"), ("y", "w"), "donor")


def test_two_pairs_cannot_tell_which_half_was_exchanged():
    (finding,) = judge(exchanged(values_of(PAIRED, donor=1), 6, 7), PAIRED, subject="donor").findings
    assert finding.severity == "warn"
    assert "s0 and s1" in finding.message and "s6 and s7" in finding.message


def test_subjects_within_groups_are_not_counted_as_replicates():
    sheet = sheet_of(a=12, b=12).assign(donor=np.repeat(list("stuvwxyz"), 3))
    found = judge(values_of(sheet, group=0, donor=1), sheet, subject="donor")
    assert verdicts(found) == [("no_separation", "warn")]


def test_clusters_are_compared_with_the_cells_of_a_factorial():
    found = judge(values_of(FACTORIAL, strain=1.5), FACTORIAL, ["group", "strain"])
    assert (verdicts(found), found.groups) == ([], ("group", "strain"))
    assert "6 clusters, which match “group \N{MULTIPLICATION SIGN} strain”" in found.clustering.summary


@pytest.mark.parametrize(("second", "column"), [(12, "group"), (1, "strain"), (13, "group")])
def test_a_swap_in_any_column_of_a_factorial_is_one_finding(second, column):
    found = judge(exchanged(values_of(FACTORIAL, strain=1), 0, second), FACTORIAL, ["group", "strain"])
    assert verdicts(found) == [("mislabel", "fail", "s0", f"s{second}")]
    assert found.findings[0].column == column


def test_without_a_group_every_column_is_tried_and_only_warns():
    sheet = PAIRED.rename(columns={"group": "treatment", "donor": "replicate"})
    found = judge(exchanged(values_of(PAIRED, group=0.6, donor=1.5), 1, 7), sheet, None)
    assert verdicts(found) == [("mislabel", "warn", "s1", "s7")]
    assert (found.groups, found.group_guessed) == (("treatment", "replicate"), True)
    assert "is a guess" in found.group_reason


@pytest.mark.parametrize("size", [2, 3, 4])
def test_replicate_numbers_accuse_nobody(size):
    sheet = sheet_of(a=size, b=size, c=size).assign(number=[f"r{i}" for i in range(size)] * 3)
    assert verdicts(judge(values_of(sheet), sheet, None)) == []


@pytest.mark.parametrize("group", ["group", None])
def test_a_sample_alone_in_its_group_is_judged_against_the_cohort(group):
    sheet = sheet_of(old=20, new=1)
    values = values_of(sheet, group=0)
    assert not [finding for finding in judge(values, sheet, group).findings if finding.samples]
    values[20] = np.random.default_rng(0).permutation(values[20])
    assert verdicts(judge(values, sheet, group)) == [("outlier", "fail", "s20")]


def test_a_lone_sample_of_another_tissue_does_not_fail():
    sheet = sheet_of(liver=20, brain=1)
    assert verdicts(judge(values_of(sheet), sheet)) == [("outlier", "warn", "s20")]

import numpy as np
import pytest

from tests.quality.studies import judge, noise, sheet_of, values_of, verdicts


@pytest.mark.parametrize(("size", "labelled"), [(3, True), (5, False), (10, True), (120, True), (120, False)])
def test_an_outlier_fails_with_or_without_labels(size, labelled):
    sheet = sheet_of(a=size, b=size)
    values = values_of(sheet)
    values[1] += noise(values, 2)
    found = judge(values, sheet) if labelled else judge(values, sheet[[]], group=None)
    assert verdicts(found) == [("outlier", "fail", "s1")]


def test_an_outlier_names_the_genes_and_the_component_that_set_it_apart():
    sheet = sheet_of(a=8, b=8)
    values = values_of(sheet)
    values[1] += noise(values)
    values[1, [3, 4, 5]] += [20, 15, -20]
    (finding,) = judge(values, sheet).findings
    assert {"g3", "g4", "g5"} <= set(finding.genes) and "lower in g5" in finding.message
    assert finding.pcs[0] == 2


@pytest.mark.parametrize("n_genes", [100, 1000])
@pytest.mark.parametrize("sizes", [{"a": 2, "b": 2}, {"a": 4}, {"a": 3, "b": 1}])
def test_the_smallest_study_that_can_pass_shows_a_scrambled_sample(sizes, n_genes):
    sheet = sheet_of(**sizes)
    values = values_of(sheet, group=0.8)[:, :n_genes]
    values[1] = np.random.default_rng(0).permutation(values[1])
    assert verdicts(judge(values, sheet)) == [("outlier", "fail", "s1")]


def test_a_tenth_of_the_genes_make_an_outlier_unless_other_samples_share_them():
    sheet = sheet_of(a=6, b=6)
    values = values_of(sheet)
    values[1, :100] += 4
    assert [verdict[::2] for verdict in verdicts(judge(values, sheet))] == [("outlier", "s1")]
    values[9:, :100] += 4
    assert verdicts(judge(values, sheet)) == []


def test_of_two_replicates_the_stray_is_blamed_and_only_warned():
    sheet = sheet_of(a=2, b=2, c=2, d=2)
    values = values_of(sheet)
    values[3] += noise(values)
    assert verdicts(judge(values, sheet)) == [("outlier", "warn", "s3")]


def test_samples_that_stray_together_are_one_subgroup_with_its_cause():
    sheet = sheet_of(a=24, b=24).assign(site=["far"] * 4 + ["near"] * 44)
    found = judge(values_of(sheet, group=2.5, site=1.3), sheet)
    assert verdicts(found) == [("subgroup", "warn", "s0", "s1", "s2", "s3")]
    assert "labelled far in “site”" in found.findings[0].message


def test_a_mixture_is_named_with_its_fraction():
    sheet = sheet_of(a=4, b=4, c=4)
    values = values_of(sheet, group=2.5)
    values[0] = np.log2(0.7 * 2 ** values[0] + 0.3 * 2 ** values[5])
    (finding,) = judge(values, sheet).findings
    assert (finding.kind, finding.samples) == ("outlier", ("s0",))
    assert int(finding.message.partition("labelled b have risen ")[2][:2]) == pytest.approx(30, abs=6)


def test_a_few_extreme_genes_or_a_noisier_group_make_no_outlier():
    sheet = sheet_of(a=12, b=6)
    values = values_of(sheet)
    values[0, :7] += 10
    values[12:] += np.random.default_rng(1).normal(size=values[12:].shape)
    assert verdicts(judge(values, sheet)) == []


def test_an_outlier_is_found_when_each_group_spans_many_tissues():
    sheet = sheet_of(a=18, b=18).assign(tissue=list("uvwxyz") * 6)
    values = values_of(sheet, group=0.4, tissue=2)
    values[7] += noise(values, 1.2)
    assert verdicts(judge(values, sheet)) == [("outlier", "fail", "s7")]

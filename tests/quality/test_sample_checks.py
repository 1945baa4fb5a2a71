"""Duplicates, depth and sex."""

import numpy as np
import pandas as pd
import pytest

import gpupca
from gpupca import simulate
from tests.quality.studies import check, judge, noise, sheet_of, values_of, verdicts

SHEET = sheet_of(a=6, b=6)
FEMALE = np.arange(12) % 2 == 0


@pytest.mark.parametrize("sd", [0, 0.08])
def test_a_copy_or_a_library_read_twice(sd):
    values = values_of(SHEET)
    values[4] = values[1] + noise(values, sd)
    assert verdicts(judge(values, SHEET)) == [("duplicate", "warn", "s1", "s4")]


def counted_study():
    counts, sheet = simulate.study()
    sheet = sheet[sheet["sample"].str.contains("(?:kidney|liver)_0[12356]")]
    return counts[sheet["sample"]].copy(), sheet[["sample", "tissue"]]


def test_a_library_sequenced_twice_at_unequal_depths():
    counts, sheet = counted_study()
    counts["liver_02"] = np.random.default_rng(0).binomial(counts["liver_01"], 0.4)
    counts["liver_01"] -= counts["liver_02"]
    found = gpupca.qc(counts, sample_sheet=sheet, group="tissue").assessment
    assert verdicts(found) == [("duplicate", "warn", "liver_01", "liver_02")]


@pytest.mark.parametrize("n_batches", [1, 3])
def test_a_study_of_technical_replicates_is_still_checked(n_batches):
    rng, sheet = np.random.default_rng(0), sheet_of(a=9, b=9).assign(day=np.arange(18) % n_batches)
    levels = rng.normal(6, 1, 1500) + rng.normal(0, 0.5, (2, 1500))[np.arange(18) // 9]
    levels += rng.normal(0, 0.2, (3, 1500))[sheet["day"]]
    levels[[4, 13]], levels[8] = levels[[13, 4]], rng.permutation(levels[8])
    counts = pd.DataFrame(rng.poisson(np.exp(levels)), sheet.index).add_prefix("gene")
    found = verdicts(gpupca.qc(counts, sample_sheet=sheet, group="group").assessment)
    assert [v for v in found if v[0] in ("mislabel", "outlier")] == [
        ("mislabel", "fail", "s4", "s13"),
        ("outlier", "fail", "s8"),
    ]


def test_a_shallow_sample_is_no_duplicate():
    counts, sheet = counted_study()
    counts["liver_02"] = np.random.default_rng(0).binomial(counts["liver_02"], 0.0005)
    assert check(gpupca.qc(counts, sample_sheet=sheet).assessment, "duplicate").status == "pass"


def test_two_reads_of_a_pool_of_both_groups_warn():
    counts, sheet = counted_study()
    pair = ["kidney_02", "liver_02"]
    pool = (counts[pair] / counts[pair].sum()).mean(axis=1) * counts[pair[0]].sum()
    counts[pair] = np.random.default_rng(0).poisson(pool, (2, len(pool))).T
    found = gpupca.qc(counts, sample_sheet=sheet, group="tissue").assessment
    assert ("duplicate", "warn", *pair) in verdicts(found)
    assert check(found, "mislabel").status != "fail"
    assert {name for f in found.findings for name in f.samples} == set(pair)


def test_sex_is_read_from_counts_that_vst_would_squeeze():
    counts, sheet = counted_study()
    male = np.arange(10) % 2 == 0
    counts = counts[counts.index.str.startswith("SIM")]
    counts.loc["ENSG00000129824.16"] = np.where(male, 60, 1)
    sheet = sheet.assign(sex=np.where(male ^ (np.arange(10) == 3), "M", "F"))
    found = gpupca.qc(counts, sample_sheet=sheet, group="tissue").assessment
    assert verdicts(found) == [("sex_mismatch", "warn", "kidney_05")]


def test_copies_in_different_groups_fail():
    values = values_of(SHEET)
    values[[2, 7]] = values[1]
    assert ("duplicate", "fail", "s1", "s2", "s7") in verdicts(judge(values, SHEET))


def test_depth_and_detected_genes():
    depth, detected = np.linspace(8e6, 12e6, 12), np.where(np.arange(12) < 6, 9000, 18000)
    depth[[0, 1]], detected[8] = (3e5, 2e6), 9000
    found = judge(values_of(SHEET), SHEET, depth=depth, detected=detected)
    assert verdicts(found) == [
        ("low_depth", "fail", "s0"),
        ("low_depth", "warn", "s1"),
        ("low_depth", "warn", "s8"),
    ]


def test_an_empty_sample_fails_once_and_hides_no_other_fault():
    values, depth = values_of(SHEET), np.r_[0, np.full(11, 1e6)]
    values[0], values[7] = 0, values[7] + noise(values)
    found = judge(values, SHEET, depth=depth, detected=depth // 100)
    assert verdicts(found) == [("outlier", "fail", "s7"), ("low_depth", "fail", "s0")]


def judge_sex(stated, female=FEMALE, genes=("XIST", "Y"), column="Sex", mixed=()):
    levels = {kind: np.where(female == (kind != "Y"), 11.0, 4.5)[:, None] for kind in genes}
    for level in levels.values():
        level[list(mixed)] = 10
    return judge(values_of(SHEET), SHEET.assign(**{column: stated}), sex_genes=levels)


@pytest.mark.parametrize(
    ("genes", "severity"), [(("XIST", "Y"), "fail"), (("XIST",), "warn"), ("Y", "warn"), ("W", "warn")]
)
def test_a_wrong_sex_fails_when_both_kinds_of_marker_agree(genes, severity):
    stated = ["M", "m", "F", "unknown", "Female", None, *["F", "M"] * 3]
    assert verdicts(judge_sex(stated, genes=genes)) == [("sex_mismatch", severity, "s0")]


def test_opposite_wrong_sexes_suggest_a_swap():
    found = judge_sex(np.where(FEMALE ^ np.isin(np.arange(12), [2, 5]), "F", "M"))
    assert [f.message.endswith("s2 and s5 may be swapped.") for f in found.findings] == [True, True]


def test_one_sex_only():
    everyone = np.ones(12, dtype=bool)
    found = judge_sex(["male"] + ["female"] * 11, everyone, column="characteristics")
    assert verdicts(found) == [("sex_mismatch", "fail", "s0")]
    assert check(judge_sex("F", everyone, genes=["XIST"]), "sex_mismatch").status == "not_testable"


def test_both_kinds_of_marker_in_one_sample():
    assert verdicts(judge_sex(np.where(FEMALE, "F", "M"), mixed=[3])) == [("sex_mismatch", "warn", "s3")]


def test_sex_written_as_numbers_is_not_guessed_at():
    found = judge_sex(FEMALE + 1)
    assert check(found, "sex_mismatch").status == "not_testable"
    assert found.metrics["inferred_sex"].tolist() == ["female", "male"] * 6

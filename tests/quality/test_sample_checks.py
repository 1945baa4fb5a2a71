"""Duplicates, depth and sex."""

import numpy as np
import pandas as pd
import pytest

from gpupca.quality.checks.sex import marker_genes
from tests.quality.studies import check, judge, noise, sheet_of, values_of, verdicts

SHEET = sheet_of(a=6, b=6)
FEMALE = np.arange(12) % 2 == 0


@pytest.mark.parametrize("sd", [0, 0.08])
def test_a_copy_or_a_library_read_twice(sd):
    values = values_of(SHEET)
    values[4] = values[1] + noise(values, sd)
    assert verdicts(judge(values, SHEET)) == [("duplicate", "warn", "s1", "s4")]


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


def test_markers_by_symbol_or_id_in_either_species():
    ids = pd.Index([7, "ENSMUSG00000069049.12", "ENSG00000229807", "x", None])
    symbols = pd.Index(["Actb", np.nan, "XIST", "Ddx3y", "UTY.AS1"])
    assert marker_genes([ids, symbols]) == {"EIF2S3Y": 1, "XIST": 2, "DDX3Y": 3}


def judge_sex(stated, female=FEMALE, genes=("XIST", "DDX3Y", "UTY"), column="Sex", mixed=()):
    markers = pd.DataFrame({gene: np.where(female == (gene == "XIST"), 11.0, 4.5) for gene in genes})
    markers.iloc[list(mixed)] = 10
    return judge(values_of(SHEET), SHEET.assign(**{column: stated}), markers=markers)


@pytest.mark.parametrize(
    ("genes", "severity"), [(("XIST", "UTY"), "fail"), (("XIST",), "warn"), (("DDX3Y", "UTY"), "warn")]
)
def test_a_wrong_sex_fails_when_both_kinds_of_marker_agree(genes, severity):
    stated = ["M", "m", "F", "unknown", "Female", None, *["F", "M"] * 3]
    assert verdicts(judge_sex(stated, genes=genes)) == [("sex_mismatch", severity, "s0")]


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

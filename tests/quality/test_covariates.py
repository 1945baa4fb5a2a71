import numpy as np
import pandas as pd
import pytest

from gpupca.errors import InputError
from gpupca.messages import recording
from gpupca.quality.assess import check_design
from gpupca.quality.columns import categorical_names, read_covariates
from gpupca.quality.study import Design
from tests.quality.studies import check, judge, sheet_of, values_of

SHEET = pd.DataFrame(
    {
        "tissue": ["kidney", "Kidney ", "kidney", "liver", "NA", None, "liver", "liver"],
        "genotype": ["Aa", "AA"] * 4,
        "run": [1, 2] * 4,
        "treated": [True, False] * 4,
        "age": ["31", "45", "n/a", "52", "60", "28", "39", "70"],
        "rin": pd.array([7.5, 8.1, None, 9, 7, 6.5, np.inf, 8], dtype="Float64"),
        "id": list("abcdefgh"),
        "species": "human",
        "notes": np.nan,
    }
)


def test_columns_are_typed_or_skipped_and_the_sheet_is_untouched():
    before = SHEET.copy()
    with recording() as notes:
        covariates, skipped = read_covariates(SHEET, Design())
    assert categorical_names(covariates) == ["tissue", "genotype", "run", "treated"]
    assert covariates["tissue"].value_counts().to_dict() == {"kidney": 3, "liver": 3}
    assert covariates["genotype"].nunique() == 2
    assert (covariates["age"].sum(), covariates["rin"].count()) == (325, 6)
    assert list(skipped) == ["id", "species", "notes"]
    assert len(notes) == 1 and "'Kidney' as 'kidney'" in notes[0]
    pd.testing.assert_frame_equal(SHEET, before)


def test_types_can_be_overridden():
    sheet = pd.DataFrame({"dose": [0, 1, 10] * 2, "ph": [6.5, 7.0] * 3})
    covariates, _ = read_covariates(sheet, Design(numeric=["dose"], categorical=["ph"]))
    assert covariates["dose"].dtype == float
    assert list(covariates["ph"].cat.categories) == ["6.5", "7"]


def test_barcodes_are_skipped_but_many_numbers_are_not():
    sheet = pd.DataFrame({"barcode": [f"c{i}" for i in range(3000)], "umis": np.arange(3000)})
    covariates, skipped = read_covariates(sheet, Design())
    assert (list(covariates), list(skipped)) == (["umis"], ["barcode"])


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (Design(groups=["Tissue"]), "group: .* no column 'Tissue'. The columns are tissue, genotype"),
        (Design(categorical=["x"]), "categorical: .* no column 'x'"),
        (Design(groups=["run"], batch="run"), "both name 'run'"),
        (Design(groups=["run"], subject="run"), "group and subject both name"),
        (Design(subject="donor"), "subject: .* no column 'donor'"),
        (Design(batch="run", numeric=["run"]), "as numeric and as batch"),
        (Design(numeric=["tissue"]), "holds 'kidney'"),
    ],
)
def test_a_design_that_does_not_fit_is_refused(design, message):
    with pytest.raises(InputError, match=message):
        check_design(design, SHEET)


def test_the_guessed_group_explains_most_and_is_not_the_batch():
    sheet = sheet_of(a=8, b=8).assign(diet=["x", "y"] * 8, SeqRun=[1, 1, 2, 2] * 4)
    values = values_of(sheet, diet=0.5, SeqRun=2)
    found = judge(values, sheet.rename(columns={"group": "organ"})[["diet", "SeqRun", "organ"]], group=None)
    assert (found.group, found.batch) == ("organ", "SeqRun")
    assert found.groups == ("organ", "diet")


def test_the_guessed_group_is_the_condition_rather_than_its_donors():
    sheet = sheet_of(a=9, b=9).assign(donor=np.repeat(list("uvwxyz"), 3))
    found = judge(values_of(sheet, donor=0.8), sheet.rename(columns={"group": "diet"}), group=None)
    assert found.group == "diet"


def test_a_group_without_replicates_is_not_testable():
    sheet = sheet_of(a=1, b=1, c=1, d=1, e=1)
    found = check(judge(values_of(sheet), sheet), "mislabel")
    assert found.status == "not_testable"
    assert "every sample has a different label" in found.reason


def test_null_is_a_genotype_among_words_and_a_gap_among_numbers():
    sheet = pd.DataFrame({"genotype": ["WT", "null"] * 2, "rin": ["7.5", "NULL", "8.1", "9"]})
    covariates, _ = read_covariates(sheet, Design())
    assert covariates["genotype"].tolist() == ["WT", "null"] * 2
    np.testing.assert_array_equal(covariates["rin"], [7.5, np.nan, 8.1, 9])

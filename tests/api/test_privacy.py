"""No personal detail reaches a report's files, its printed forms or a pickle."""

import logging
import pickle

import anndata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gpupca
from gpupca import simulate
from gpupca.cli.commands import commands
from gpupca.personal import is_personal
from tests.matrices import cell_counts

MARK = "Zqxw"
PEOPLE = [f"Jane {MARK}{letter}" for letter in "abcdefgh"]
RECORDS = [str(918273600 + number) for number in range(8)]
NAME_TITLES = ["patient_name", "Patient", "pt_name", "FNAME", "LName", "mother_name", "Donor", "Surname"]
NUMBER_TITLES = ["MRN", "MRNumber", "mobile", "nhs_number"]


def leaks(report, folder):
    """The outputs that hold a marked value."""
    report.write(folder)
    outputs = {path.name: path.read_bytes() for path in folder.iterdir()}
    outputs |= {"pickle": pickle.dumps(report), "print": repr(report).encode()}
    return [
        name for name, held in outputs.items() if MARK.lower().encode() in held.lower() or b"9182736" in held
    ]


def paired(**columns):
    """16 samples of 8 subjects, with these columns given for each subject."""
    counts, sheet = simulate.paired_study()
    return counts, sheet.assign(**{title: np.repeat(values, 2) for title, values in columns.items()})


def cells_of(people):
    counts = cell_counts(800, 300, level=-1)
    columns = {"patient_name": np.repeat(people, 100), "state": np.tile(["rest", "stim"], 400)}
    return anndata.AnnData(counts, pd.DataFrame(columns, [f"c{number}" for number in range(800)]))


@pytest.mark.parametrize(
    "title", [*NAME_TITLES[2:6], *NUMBER_TITLES, "DOB", "birth_dt", "Date of Birth", "e-mail"]
)
def test_a_title_tells(title):
    assert is_personal(title, pd.Series(["x"]))


@pytest.mark.parametrize(
    "title",
    [
        "sample_name",
        "name",
        "patient",
        "age",
        "birth_weight",
        "newborn",
        "gzip",
        "ZIP4_status",
        "mobile_element",
    ],
)
def test_other_titles_do_not(title):
    assert not is_personal(title, pd.Series(["x"]))


@pytest.mark.parametrize(
    ("title", "values", "expected"),
    [
        ("Patient", [*PEOPLE, "unknown", "Control 1"], True),
        ("Donor", ["Doe, Jane", "J Smith"], True),
        ("donor", ["unknown"] * 5000 + PEOPLE * 600, True),
        ("remarks", ["ask a@example.org first", "fine"], True),
        ("column_7", PEOPLE, True),
        ("donor", ["Donor A", "Donor B"], False),
        ("cell_type", ["Basal Cell", "Goblet Cell"] * 3, False),
        ("site", ["left lobe", "right lobe"], False),
    ],
)
def test_most_of_the_values_tell(title, values, expected):
    assert is_personal(title, pd.Series(values)) == expected


def test_notes_quote_no_personal_column(tmp_path):
    counts, sheet = paired(patient_name=[*PEOPLE[:7], PEOPLE[0].upper()], mrn=[*RECORDS[:7], f"H{MARK}"])
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    report = gpupca.qc(counts, sample_sheet=tmp_path / "sheet.csv")
    assert leaks(report, tmp_path / "qc") == []
    assert report.assessment.skipped["mrn"] == "it looks like a personal detail"
    assert "mrn" not in report.result.samples


def test_subjects_are_numbered_and_the_terminal_says_which_is_which(tmp_path, caplog):
    counts, sheet = paired(patient_name=PEOPLE)
    coded = sheet.assign(code=sheet["patient_name"].str[-1]).drop(columns="patient_name")
    with caplog.at_level(logging.INFO, "gpupca"):
        report = gpupca.qc(counts, sample_sheet=sheet, subject="patient_name")
    assert leaks(report, tmp_path) == []
    assert list(report.result.samples["patient_name"][:3]) == ["subject_1", "subject_1", "subject_2"]
    assert f"subject_8 is {PEOPLE[7]}" in caplog.text
    expected = gpupca.qc(counts, sample_sheet=coded, subject="code")
    assert [(check.kind, check.status) for check in report.checks] == [
        (check.kind, check.status) for check in expected.checks
    ]


def test_a_column_can_be_published_and_a_year_of_birth_removed():
    counts, sheet = paired(patient_name=PEOPLE, birth_year=np.arange(1950, 1990, 5) + 0.5)
    report = gpupca.qc(counts, sample_sheet=sheet, categorical="patient_name", regress_out="birth_year")
    assert set(report.result.samples["patient_name"]) == set(PEOPLE)
    np.testing.assert_allclose(
        report.corrected.project(counts.T, sample_sheet=sheet).scores, report.corrected.scores, atol=1e-8
    )


@pytest.mark.parametrize("summed_by", [["patient_name"], ["patient_name", "state"]])
def test_cells_summed_by_name_meet_their_sheet_and_can_be_excluded(summed_by, tmp_path):
    cells = cells_of(PEOPLE)
    names = cells.obs[summed_by].drop_duplicates().agg("_".join, axis=1)
    sheet = pd.DataFrame({"sample": names, "age": np.arange(len(names)) + 0.5, "MRN": RECORDS[0]})
    report = gpupca.qc(
        cells, pseudobulk=summed_by, sample_sheet=sheet.reset_index(drop=True), exclude=PEOPLE[0]
    )
    assert leaks(report, tmp_path) == []
    samples = report.result.samples
    assert samples.index[0].startswith("subject_2")
    assert list(samples["age"]) == list(sheet["age"][len(summed_by) :])


def test_the_command_does_not_name_an_excluded_subject(tmp_path, monkeypatch):
    cells_of(PEOPLE).write_h5ad(tmp_path / "cells.h5ad")
    arguments = ["qc", str(tmp_path / "cells.h5ad"), "--subject", "patient_name", "--exclude", PEOPLE[1]]
    arguments += [f"--exclude={PEOPLE[2]}", "--cells", "-o", str(tmp_path / "qc")]
    monkeypatch.setattr("sys.argv", ["gpupca", *arguments])
    assert CliRunner().invoke(commands, arguments, catch_exceptions=False).exit_code == 0
    assert not [path for path in (tmp_path / "qc").iterdir() if MARK.encode() in path.read_bytes()]
    assert len(gpupca.load(tmp_path / "qc" / "pca.h5ad").samples) == 600


def test_a_sheet_that_is_matched_by_a_personal_column(tmp_path):
    cells = cells_of(PEOPLE)
    sheet = pd.DataFrame({"patient_name": [name.lower() for name in PEOPLE[:7]], "arm": list("abababa")})
    report = gpupca.qc(cells, sample_sheet=sheet, cells=True)
    assert leaks(report, tmp_path) == []
    assert report.result.samples["arm"].notna().sum() == 700


def test_a_reference_that_holds_names(tmp_path):
    counts, sheet = paired(patient_name=[*PEOPLE[:7], PEOPLE[0].upper()])
    reference = gpupca.pca(counts.T, sample_sheet=sheet, normalize="vst", top_genes=300)
    report = gpupca.qc(counts.iloc[:, :4], sample_sheet=sheet, reference=reference, subject="patient_name")
    assert leaks(report, tmp_path) == []
    with pytest.raises(gpupca.InputError, match="numbers such a column anew"):
        gpupca.qc(counts.iloc[:, :4], sample_sheet=sheet, reference=reference, group="patient_name")


def test_a_pickled_result_holds_no_expression_values():
    values = np.random.default_rng(0).normal(8, 1, (60, 2000))
    result = gpupca.pca(values, 2)
    pickled = pickle.dumps(result)
    assert values[0, :2].tobytes() not in pickled
    assert len(pickled) < values.nbytes / 2
    restored = pickle.loads(pickled)
    assert restored.model.input_values.kind == result.model.input_values.kind
    np.testing.assert_allclose(restored.transform(values), result.scores, atol=1e-9)


@settings(max_examples=20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    name_title=st.sampled_from(NAME_TITLES),
    number_title=st.sampled_from(NUMBER_TITLES),
    odd_name=st.sampled_from([PEOPLE[7], "unknown", PEOPLE[0].upper(), ""]),
    odd_number=st.sampled_from([RECORDS[7], f"H{MARK}", ""]),
    options=st.lists(
        st.sampled_from([None, "subject", "group", "batch", "regress_out"]), min_size=2, max_size=2
    ),
    form=st.sampled_from(["frame", "file", "obs"]),
)
def test_planted_values_reach_no_output(
    name_title, number_title, odd_name, odd_number, options, form, tmp_path
):
    named = {
        option: title for option, title in zip(options, (name_title, number_title), strict=True) if option
    }
    if "regress_out" in named:  # which refuses empty cells
        odd_name, odd_number = odd_name or "unknown", odd_number or RECORDS[7]
    counts, sheet = paired(**{name_title: [*PEOPLE[:7], odd_name], number_title: [*RECORDS[:7], odd_number]})
    if form == "file":
        sheet.to_csv(tmp_path / "sheet.csv", index=False)
        report = gpupca.qc(counts, sample_sheet=tmp_path / "sheet.csv", **named)
    elif form == "frame":
        report = gpupca.qc(counts, sample_sheet=sheet, **named)
    else:
        report = gpupca.qc(anndata.AnnData(counts.T.to_numpy(), sheet.set_index("sample")), **named)
    assert leaks(report, tmp_path / "qc") == []

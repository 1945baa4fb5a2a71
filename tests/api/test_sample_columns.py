"""A column of the sample sheet means the same to every option that names it."""

import anndata
import numpy as np
import pandas as pd
import pytest

import gpupca
from gpupca import simulate
from gpupca.messages import recording

COUNTS = simulate.clean_cohort(30, 0, n_genes=400)[0]


def sheet_file(folder, **columns):
    sheet = pd.DataFrame({"sample": COUNTS.columns})
    sheet = sheet.assign(**{name: np.resize(values, len(sheet)) for name, values in columns.items()})
    sheet.to_csv(folder / "sheet.csv", index=False)
    return folder / "sheet.csv"


def fitted(sheet, **options):
    return gpupca.pca(COUNTS.T, 2, normalize="vst", sample_sheet=sheet, **options)


@pytest.mark.parametrize("labels", [("1.1", "1.10", "1.2"), ("1E5", "10E4", "2E5")])
@pytest.mark.parametrize("options", [{}, {"categorical": "x"}], ids=str)
def test_distinct_text_stays_distinct(labels, options, tmp_path):
    sheet = sheet_file(tmp_path, x=labels)
    result = fitted(sheet, regress_out="x", **options)
    assert result.model.covariates[0].levels == labels
    np.testing.assert_allclose(result.transform(COUNTS.T, sample_sheet=sheet), result.scores, atol=1e-8)
    assert gpupca.qc(COUNTS, sample_sheet=sheet, batch="x").assessment.covariates["x"].nunique() == 3


def test_a_new_label_that_lost_its_spelling_is_not_guessed(tmp_path):
    result = fitted(sheet_file(tmp_path, x=["1.1", "1.10", "1.20"]), regress_out="x")
    new = result.transform(COUNTS.T, sample_sheet=sheet_file(tmp_path, x=["1.20"]))
    np.testing.assert_allclose(new[2::3], result.scores[2::3], atol=1e-8)
    with pytest.raises(gpupca.InputError, match=r"tells 1.1, 1.10 apart"):
        result.transform(COUNTS.T, sample_sheet=sheet_file(tmp_path, x=["1.10"]))


def test_a_measurement_may_be_written_with_and_without_its_zeros(tmp_path):
    values = ["8", "8.0", *(f"{6 + number / 10:.1f}" for number in range(28))]
    result = fitted(sheet_file(tmp_path, rin=values), regress_out="rin")
    assert result.model.covariates[0].mean == pytest.approx(np.mean(list(map(float, values))))


def test_qc_finds_a_batch_of_many_numbered_levels(tmp_path):
    assert (
        gpupca.qc(COUNTS, sample_sheet=sheet_file(tmp_path, batch=range(1, 16))).assessment.batch == "batch"
    )


def test_a_title_with_a_slash_can_be_named(tmp_path):
    sheet = sheet_file(tmp_path, **{"case/control": ["case", "control"], "run/lane": list("abc")})
    report = gpupca.qc(COUNTS, sample_sheet=sheet, group="case/control", batch="run/lane")
    assert (report.assessment.group, report.assessment.batch) == ("case_control", "run_lane")
    assert len(report.result.plot(color="case/control").get_legend().get_texts()) == 2
    adata = anndata.AnnData(COUNTS.T.to_numpy(float), pd.read_csv(sheet, index_col=0))
    in_memory = gpupca.pca(adata, 2, normalize="vst", regress_out="run/lane")
    np.testing.assert_allclose(in_memory.scores, fitted(sheet, regress_out="run/lane").scores, atol=1e-8)


@pytest.mark.parametrize(
    ("tissue", "is_said"), [(["liver", "brain"], True), (["liver", "brain", "gut"], False)]
)
def test_removing_a_batch_says_what_goes_with_it(tissue, is_said, tmp_path):
    with recording() as notes:
        fitted(
            sheet_file(tmp_path, batch=list("abcd"), tissue=tissue, species=["mouse"]), regress_out="batch"
        )
    assert any("'batch' holds a single value of 'tissue'. " in note for note in notes) == is_said


@pytest.mark.filterwarnings("ignore")
def test_the_stand_in_for_scanpy_fits_a_line_to_whole_numbers():
    scanpy = pytest.importorskip("scanpy")
    obs = pd.DataFrame({"dose": np.resize([0, 1, 10], 30)}, COUNTS.columns)
    ours = anndata.AnnData(np.log1p(COUNTS.T.to_numpy(float)), obs)
    theirs = scanpy.pp.regress_out(ours, "dose", copy=True)
    scanpy.pp.pca(theirs, 3)
    gpupca.pp.pca(ours, 3, regress_out="dose")
    np.testing.assert_allclose(ours.obsm["X_pca"], theirs.obsm["X_pca"], atol=1e-3)

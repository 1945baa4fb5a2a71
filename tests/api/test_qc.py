"""What `qc` decides for its user."""

import tracemalloc

import numpy as np
import pytest

import gpupca
from gpupca import simulate
from gpupca.report.folder import summary
from gpupca.report.methods import methods_paragraph
from tests.matrices import cell_counts


@pytest.fixture(scope="module")
def study():
    counts, sheet = simulate.study()
    return counts.astype(float), sheet


def kinds(report):
    return {(finding.kind, finding.samples) for finding in report.findings if finding.severity == "fail"}


def test_every_device_gives_the_same_verdicts(study, device):
    report = gpupca.qc(study[0], sample_sheet=study[1], group="tissue", device=device)
    assert kinds(report) == {(kind, simulate.PLANTED[kind]) for kind in ("mislabel", "outlier")}
    assert "swapped" in repr(report)
    assert "<iframe" in report._repr_html_()


def test_genes_with_gaps_are_set_aside(study, device):
    counts = study[0].copy()
    counts.iloc[[10, 20], 3], counts.iloc[30, 8] = np.nan, np.inf
    report = gpupca.qc(counts, sample_sheet=study[1], device=device)
    assert any("Set aside 3 genes" in note for note in report.evaluation.notes)
    expected = gpupca.qc(counts.drop(counts.index[[10, 20, 30]]), sample_sheet=study[1])
    np.testing.assert_allclose(report.result.scores, expected.result.scores, atol=1e-6)


def test_a_mask_of_genes_survives_setting_some_aside(study):
    counts, mask = study[0].copy(), np.arange(len(study[0])) % 10 == 0
    counts.iloc[[5, 20], 3] = np.nan
    assert list(gpupca.qc(counts, genes=mask).result.genes.index) == list(
        counts.index[mask].drop(counts.index[20])
    )


def test_the_checks_hold_one_copy_of_the_expression_within_memory():
    values = np.random.default_rng(0).normal(np.linspace(4, 12, 2000), 1, (12_000, 2000)).astype(np.float32)
    tracemalloc.start()
    try:
        report = gpupca.qc(values, n_comps=5, top_genes=100, memory="96MB", device="cpu")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert any("on 1,000 genes" in note for note in report.evaluation.notes)
    assert peak < 96e6


def test_a_sample_without_values_is_named(study):
    report = gpupca.qc(study[0].assign(brain_03=np.nan))
    assert "Left out 1 of 36 samples that have no values (brain_03)." in report.evaluation.notes


def test_an_empty_sample_is_reported(study):
    report = gpupca.qc(study[0].assign(brain_03=0), sample_sheet=study[1], group="tissue")
    assert ("low_depth", ("brain_03",)) in kinds(report)


@pytest.mark.parametrize(
    ("copy", "normalize"),
    [
        (lambda counts: counts * 0.97, "vst"),
        (lambda counts: counts / counts.sum() * 1e6, "log2"),
        (lambda counts: np.log2(counts + 1), "none"),
    ],
)
def test_normalisation_follows_the_values(copy, normalize, study):
    assert gpupca.qc(copy(study[0])).result.method.normalize == normalize


def test_writing_never_replaces_an_input(study, tmp_path):
    study[1].to_csv(tmp_path / "samples.tsv", sep="\t", index=False)
    report = gpupca.qc(study[0], sample_sheet=tmp_path / "samples.tsv")
    with pytest.raises(gpupca.InputError, match="overwrite"):
        report.write(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["samples.tsv"]


def test_the_summary_says_when_labels_were_not_checked(study):
    one_each = study[1].groupby("tissue").head(1)
    report = gpupca.qc(study[0][one_each["sample"]], sample_sheet=one_each, group="tissue")
    assert "NOT CHECKED  Sample labels: Column “tissue” cannot be the group" in repr(report)
    assert "No problems found" not in repr(report)


def test_a_pseudobulk_sample_is_excluded_by_its_name(study):
    cells = study[0].T.assign(donor=[f"d{row % 4}" for row in range(study[0].shape[1])])
    report = gpupca.qc(cells, pseudobulk="donor", exclude="d2", orientation="samples-in-rows")
    assert list(report.result.samples.index) == ["d0", "d1", "d3"]


@pytest.mark.parametrize(
    ("normalize", "said", "unsaid"),
    [
        ("vst", "gpupca's implementation of the method of DESeq2", "edgeR"),
        ("logcpm", "TMM", "DESeq2"),
        ("lognorm", "the same total in each sample", "DESeq2"),
        ("none", "without normalisation", "DESeq2"),
    ],
)
def test_the_methods_name_the_normalisation(normalize, said, unsaid):
    paragraph = methods_paragraph(gpupca.qc(cell_counts(12, 3000, level=4), normalize=normalize).evaluation)
    assert said in paragraph
    assert unsaid not in paragraph


def test_a_batch_effect_is_removed_for_the_report_with_the_group_preserved(study, tmp_path):
    counts, sheet = study
    report = gpupca.qc(counts, sample_sheet=sheet, group="tissue", batch="batch")
    fitting = {"sample_sheet": sheet, "normalize": "auto"}
    expected = gpupca.pca(counts.T, regress_out="batch", preserve="tissue", **fitting)
    np.testing.assert_allclose(report.result.variance, gpupca.pca(counts.T, **fitting).variance)
    report.write(tmp_path)
    np.testing.assert_allclose(gpupca.load(tmp_path / "pca_corrected.h5ad").variance, expected.variance)
    gpupca.qc(counts).write(tmp_path)
    assert not (tmp_path / "pca_corrected.h5ad").exists()


def test_regress_out_changes_no_verdict(study):
    plain, asked = (
        gpupca.qc(study[0], sample_sheet=study[1], group="tissue", regress_out=name) for name in (None, "sex")
    )
    assert asked.findings == plain.findings
    assert (asked.corrected.method.regress_out, asked.corrected.method.preserve) == (("sex",), ("tissue",))


def test_a_batch_that_is_the_group_is_removed_only_if_asked(study):
    sheet = study[1].assign(batch=study[1]["tissue"] + study[1]["batch"])
    options = {"sample_sheet": sheet, "group": "tissue", "batch": "batch"}
    report = gpupca.qc(study[0], **options)
    assert report.corrected is None
    assert any("was not removed" in note for note in report.evaluation.notes)
    assert gpupca.qc(study[0], **options, regress_out="batch").corrected.method.preserve == ()
    with pytest.raises(gpupca.InputError, match="confounded"):
        gpupca.qc(study[0], **options, regress_out="batch", preserve="tissue")


def test_gene_sets_reach_the_summary(study, tmp_path):
    result = gpupca.qc(study[0]).result
    leading = result.genes.index[np.argsort(-result.loadings[:, 0])[:30]]
    (tmp_path / "sets.gmt").write_text("\t".join(["planted", "", *leading]) + "\n")
    report = gpupca.qc(study[0], gene_sets=tmp_path / "sets.gmt")
    assert "positive end of PC1: planted" in repr(report)
    assert summary(report.evaluation)["gene_sets"]["leaning"][0]["name"] == "planted"


def test_the_steps_name_what_was_left_out(study):
    counts = np.log2(study[0] + 1.5)
    counts.iloc[10, 3], counts.iloc[20, 4] = np.nan, 99999
    steps = " ".join(gpupca.qc(counts, exclude="liver_01").evaluation.steps)
    assert "left out: liver_01" in steps
    assert "1 gene with missing values" in steps
    assert "1 gene with values far off" in steps


def test_no_file_of_the_report_names_a_folder_or_a_personal_column(study, tmp_path):
    (folder := tmp_path / "Jo Client" / "private").mkdir(parents=True)
    study[0].to_csv(folder / "counts.csv")
    study[1].assign(date_of_birth="1961-04-12").to_csv(folder / "sheet.csv", index=False)
    report = gpupca.qc(str(folder / "counts.csv"), sample_sheet=folder / "sheet.csv", title="Week 12")
    assert report.evaluation.command == "gpupca.qc('counts.csv', sample_sheet='sheet.csv', title='Week 12')"
    command = (
        f"gpupca qc '{folder}/counts.csv' '--sample-sheet={folder}/sheet.csv' --group a/b -o '{folder}/qc'"
    )
    report = report.with_command(command)
    assert report.evaluation.command == "gpupca qc counts.csv --sample-sheet=sheet.csv --group a/b -o qc"
    report.write(folder / "qc")
    for path in (folder / "qc").iterdir():
        assert not any(word in path.read_bytes() for word in (b"Jo Client", bytes(tmp_path), b"1961-04-12"))


def test_a_lone_sample_fails_only_if_it_is_empty(study):
    one = study[0][["brain_03"]]
    assert gpupca.qc(one).result is None
    assert [gpupca.qc(values).failed for values in (one, one * 0)] == [False, True]

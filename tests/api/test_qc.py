"""What `qc` decides for its user."""

import tracemalloc

import numpy as np
import pytest

import gpupca
from gpupca import simulate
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
    assert any("Set aside 3 genes" in note for note in report.content.notes)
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
    assert any("on 1,000 genes" in note for note in report.content.notes)
    assert peak < 96e6


def test_a_sample_without_values_is_named(study):
    with pytest.raises(gpupca.InputError, match="brain_03"):
        gpupca.qc(study[0].assign(brain_03=np.nan))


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
    two_each = study[1].groupby("tissue").head(2)
    report = gpupca.qc(study[0][two_each["sample"]], sample_sheet=two_each, group="tissue")
    assert "Labels were not checked. It takes two levels of tissue" in repr(report)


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
    paragraph = methods_paragraph(gpupca.qc(cell_counts(12, 3000, level=4), normalize=normalize).content)
    assert said in paragraph
    assert unsaid not in paragraph

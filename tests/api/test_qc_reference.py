"""New samples judged against an earlier run."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpupca
from gpupca import simulate
from tests.api.test_qc_cells import cells
from tests.shared_data import shared

FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"


def simulated(n, effects=None, seed=0):
    rng, variation = np.random.default_rng(seed), simulate.Variation()
    sheet = pd.DataFrame(
        {"sample": [f"s{i}" for i in range(n)], "tissue": np.resize(["liver", "lung", "skin"], n)}
    )
    sheet["donor"] = [f"d{i // 3}" for i in range(n)]
    levels = simulate.expression_levels(sheet, effects or {"tissue": 1.2}, 2500, variation, rng)
    counts = simulate.sequence(levels, variation, rng).T
    return pd.DataFrame(counts, [f"gene{i}" for i in range(2500)], sheet["sample"].to_numpy()), sheet


@pytest.fixture(scope="module")
def study():
    return simulated(90)


@pytest.fixture(scope="module")
def reference(study, tmp_path_factory):
    """Sixty samples, which the components do not hold whole."""
    folder = tmp_path_factory.mktemp("reference")
    gpupca.qc(study[0].iloc[:, :60], sample_sheet=study[1], group="tissue").write(folder)
    return folder / "pca.h5ad"


def flagged(report):
    return {name: (f.kind, f.severity) for f in report.findings for name in f.samples}


def shuffled(column):
    return np.random.default_rng(0).permutation(column.to_numpy())


def test_good_samples_pass_and_faults_fail(study, reference, device):
    new, sheet = study[0].iloc[:, 60:].copy(), study[1].copy()
    new["s61"], sheet.loc[63, "tissue"] = shuffled(new["s61"]), "skin"
    report = gpupca.qc(new, sample_sheet=sheet, reference=reference, device=device)
    assert flagged(report) == {"s61": ("reference", "fail"), "s63": ("mislabel", "fail")}
    metrics = report.assessment.metrics
    assert metrics.loc["s63", "suggested_label"] == "liver"
    assert list(metrics["nearest_group"].drop("s61")) == list(study[1]["tissue"][60:].drop(61))
    projected = gpupca.load(reference).project(new)
    np.testing.assert_allclose(report.result.scores, projected.scores, atol=1e-8)
    np.testing.assert_allclose(metrics["residual"], projected.samples["residual"])


@pytest.mark.parametrize("n_old", [12, 30, 75])
def test_left_out_samples_predict_the_distances_of_new_ones(study, n_old):
    old = gpupca.qc(study[0].iloc[:, :n_old]).result
    ratios = gpupca.qc(study[0].iloc[:, n_old:], reference=old).assessment.metrics.filter(like="_ratio")
    assert ratios.shape[1] == 3
    assert ratios.median().between(0.8, 1.15).all()


def test_labels_are_checked_among_many_groups_in_a_repeating_order():
    rng, groups = np.random.default_rng(0), np.arange(253) % 50
    values = pd.DataFrame(rng.normal(8, 1, (50, 300))[groups] + rng.normal(0, 0.3, (253, 300))).add_prefix(
        "gene"
    )
    sheet = pd.DataFrame({"line": [f"line{group}" for group in groups]}).rename(index="s{}".format)
    values.index, sheet.loc["s251", "line"] = sheet.index, "line7"
    old = gpupca.qc(values[:250], sample_sheet=sheet, group="line", normalize="none").result
    assert flagged(gpupca.qc(values[250:], sample_sheet=sheet, reference=old)) == {
        "s251": ("mislabel", "fail")
    }


def test_a_subject_is_left_out_whole():
    counts, sheet = simulated(45, {"tissue": 1.2, "donor": 1.0})
    old = gpupca.qc(counts.iloc[:, :36], sample_sheet=sheet, group="tissue", subject="donor").result
    assert not gpupca.qc(counts.iloc[:, 36:], sample_sheet=sheet, reference=old).findings


@pytest.mark.parametrize(
    ("label", "values", "verdict"),
    [
        ("liver", None, "No problems found"),
        ("Liver", None, "No problems found"),
        ("lung", None, "1 failure"),
        ("spleen", None, "Labels not checked"),
        (None, None, "Labels not checked"),
        ("liver", shuffled, "1 failure; labels not checked"),
        (
            "liver",
            lambda counts: np.random.default_rng(0).poisson(counts / 1e4),
            "1 failure; labels not checked",
        ),
        ("liver", lambda counts: 0 * counts, "2 failures; labels not checked"),
    ],
)
def test_a_single_sample_gets_a_verdict(study, reference, tmp_path, label, values, verdict):
    one = study[0][["s60"]]
    one = one if values is None else one.assign(s60=values(one["s60"]))
    sheet = label and pd.DataFrame({"sample": ["s60"], "tissue": [label]})
    gpupca.qc(one, sample_sheet=sheet, reference=reference).write(tmp_path, "png")
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["headline"] == verdict
    assert summary["reference"]["n_samples"] == 60


@pytest.mark.parametrize("label", [None, "spleen"])
def test_one_unchecked_label_spoils_a_clean_headline(study, reference, tmp_path, label):
    sheet = study[1].copy()
    sheet.loc[61, "tissue"] = label
    report = gpupca.qc(study[0].iloc[:, 60:64], sample_sheet=sheet, reference=reference)
    report.write(tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["headline"], summary["not_checked"]) == ("Some labels not checked", ["mislabel"])
    assert list(gpupca.load(tmp_path / "pca.h5ad").metrics["label_checked"]) == ["yes", "no", "yes", "yes"]
    assert "The labels of s61 are" in repr(report)
    assert "The labels of s61 are" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("design", [{"batch": "donor"}, {"group": "n_cells"}])
def test_a_column_that_the_new_samples_need_and_lack_is_refused(study, reference, design):
    sheet = study[1].drop(columns="donor")
    with pytest.raises(gpupca.InputError, match=r"no column .* The columns are tissue\."):
        gpupca.qc(study[0].iloc[:, 60:64], sample_sheet=sheet, reference=reference, **design)


def test_a_label_that_the_odds_are_against_is_not_borne_out(study, reference, monkeypatch):
    monkeypatch.setattr("gpupca.quality.reference.WARN_ODDS", np.inf)
    monkeypatch.setattr("gpupca.quality.reference._Margins.could_tell", lambda *_: True)
    sheet = study[1].copy()
    sheet.loc[61, "tissue"] = "skin"
    report = gpupca.qc(study[0].iloc[:, 60:63], sample_sheet=sheet, reference=reference)
    assert list(report.assessment.metrics["label_checked"]) == ["yes", "no", "yes"]


def test_new_samples_are_still_compared_with_one_another(study, reference):
    new = study[0].iloc[:, 60:66].assign(copy=study[0]["s60"])
    assert {kind for kind, _ in flagged(gpupca.qc(new, reference=reference)).values()} == {"duplicate"}


def test_genes_with_gaps_count_as_absent(study):
    logged = np.log2(study[0] + 1.5)
    old, new = gpupca.qc(logged.iloc[:, :30]).result, logged.iloc[:, 60:64].copy()
    genes = [old.genes.index[0], logged.index[old.model.baseline.genes[-1]]]
    expected = gpupca.qc(new.drop(genes), reference=old).assessment.metrics
    new.loc[genes, "s61"] = np.nan
    pd.testing.assert_frame_equal(gpupca.qc(new, reference=old).assessment.metrics, expected)


def test_new_cells_are_summed_as_the_reference_was():
    data = cells()
    is_new = data.obs["donor"] >= "d6"
    old = gpupca.qc(data[~is_new].copy(), pseudobulk="donor", group="condition").result
    metrics = gpupca.qc(data[is_new].copy(), reference=old).assessment.metrics
    assert metrics["nearest_group"].to_dict() == {"d6": "control", "d7": "treated"}
    with pytest.raises(gpupca.InputError, match="holds single cells"):
        gpupca.qc(data, reference=gpupca.qc(data, n_comps=2).result)


def test_the_report_names_no_sample_of_the_reference(study, tmp_path):
    old = study[0].iloc[:, :12].add_prefix("secret_")
    old["secret_s0"] = shuffled(old["secret_s0"])
    gpupca.qc(study[0].iloc[:, 60:63], reference=gpupca.qc(old).result).write(tmp_path)
    assert not any(b"secret_" in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize("given", [str, gpupca.load])
def test_the_reference_is_never_overwritten(study, reference, given):
    before = reference.read_bytes()
    with pytest.raises(gpupca.InputError, match=r"pca\.h5ad"):
        gpupca.qc(study[0].iloc[:, 60:63], reference=given(reference)).write(reference.parent)
    assert reference.read_bytes() == before


def test_what_cannot_be_a_reference_is_refused(study, reference):
    new, old = study[0].iloc[:, 60:63], gpupca.load(reference)
    corrected = gpupca.qc(study[0], sample_sheet=study[1], regress_out="donor").corrected
    for given, message in [
        (old.project(new), "projected onto them"),
        (corrected, "regressed out"),
        (gpupca.pca(np.log2(study[0].T + 1), 2), "lacks its samples' residuals"),
        (reference.parent, "is a folder"),
        (new, "is a DataFrame"),
    ]:
        with pytest.raises(gpupca.InputError, match=message):
            gpupca.qc(new, reference=given)
    with pytest.raises(gpupca.InputError, match="top_genes cannot be given with reference"):
        gpupca.qc(new, reference=old, top_genes=100)
    with pytest.raises(gpupca.InputError, match="no column 'tisue'"):
        gpupca.qc(new, reference=old, group="tisue")


def test_a_reference_of_a_few_samples_says_that_it_cannot_judge(study):
    report = gpupca.qc(study[0][["s60"]], reference=gpupca.qc(study[0].iloc[:, :4]).result)
    assert "The reference has 4 samples, and 5 are needed" in repr(report)


def test_a_model_of_format_1_says_what_it_lacks():
    with pytest.raises(gpupca.InputError, match=r"vst\.h5ad\) lacks its samples' residuals.*Run qc"):
        gpupca.qc(FORMAT_1 / "counts.csv", reference=FORMAT_1 / "vst.h5ad")


def test_components_that_hold_the_samples_whole_need_no_stored_residuals(study):
    old = gpupca.qc(study[0].iloc[:, :20]).result
    bare = replace(old, model=replace(old.model, residuals=None, baseline=None))
    full, partial = (gpupca.qc(study[0].iloc[:, 60:63], reference=result) for result in (old, bare))
    assert "reference: No sample stands out, but the reference describes only the 500" in repr(partial)
    np.testing.assert_allclose(*(report.assessment.metrics["residual_ratio"] for report in (full, partial)))


def public(name, column):
    counts = pd.read_csv(shared(f"studies/{name}.csv.gz"), index_col=0)
    labels = pd.read_csv(shared(f"studies/{name}_samples.csv"), index_col=0)[column]
    return {label: counts[names] for label, names in labels.groupby(labels).groups.items()}


@pytest.mark.parametrize("population", ["CEU", "YRI"])
def test_montpick(population):
    counts = public("montpick", "population")[population]
    old, new = gpupca.qc(counts.iloc[:, :30]).result, counts.iloc[:, 30:]
    verdicts = flagged(gpupca.qc(new.assign(shuffled=shuffled(new.iloc[:, 0])), reference=old))
    assert verdicts.pop("shuffled") == ("reference", "fail")
    assert len(verdicts) <= 0.05 * new.shape[1]


@pytest.mark.parametrize("fit", [lambda x: gpupca.qc(x).result, lambda x: gpupca.pca(x.T, normalize="auto")])
def test_every_muscle_fails_among_hearts(fit):
    hearts, muscles = public("gtex", "tissue").values()
    assert set(gpupca.qc(muscles, reference=fit(hearts)).assessment.metrics["status"]) == {"fail"}

import numpy as np
import pytest
from scipy import linalg

from gpupca.quality.labels import relabel
from gpupca.quality.statistics import ridge_kernel
from tests.quality.studies import check, judge, noise, sheet_of, values_of, verdicts


def swapped(sheet, first, second, **effects):
    values = values_of(sheet, **effects)
    values[[first, second]] = values[[second, first]]
    return values


@pytest.mark.parametrize("strata", [None, np.arange(12) // 3])
def test_the_ratios_equal_a_fit_of_each_labelling(strata):
    codes = np.arange(12) % 3
    kernel = ridge_kernel(np.random.default_rng(0).normal(size=(12, 30)) + codes[:, None] / 2)
    nuisance = np.c_[np.ones(12), codes == 2, np.eye(4)[strata] if strata is not None else np.ones(12)]
    basis = linalg.null_space(nuisance.T)

    def likelihood(labels):
        y = (labels == 0) * 1.0
        misfit = y @ basis @ np.linalg.solve(basis.T @ kernel @ basis, basis.T @ y) / y[codes < 2].var()
        return -basis.shape[1] / 2 * np.log(misfit)

    found = relabel(kernel, codes, strata)
    assert found.swaps[3, 4] == pytest.approx(likelihood(codes[np.r_[:3, 4, 3, 5:12]]) - likelihood(codes))
    if strata is None:
        assert found.moves[0, 1] == pytest.approx(likelihood(np.r_[1, codes[1:]]) - likelihood(codes))
    else:
        assert found.swaps[0, 4] == found.moves.max() == -np.inf


@pytest.mark.parametrize("sizes", [{"a": 3, "b": 3}, dict.fromkeys("abcde", 3), {"a": 4, "b": 40}])
def test_a_swap_beyond_doubt_is_one_failure_at_any_size(sizes):
    sheet = sheet_of(**sizes)
    found = judge(swapped(sheet, 0, 5), sheet)
    assert verdicts(found) == [("mislabel", "fail", "s0", "s5")]
    assert (found.findings[0].suggested, found.findings[0].column) == (("b", "a"), "group")
    assert found.metrics.loc["s0", ["status", "suggested_label"]].tolist() == ["fail", "b"]
    assert found.covariates.loc["s0", "group"] == "a"


@pytest.mark.parametrize(("n_groups", "size"), [(2, 400), (120, 6)])
def test_a_large_study_is_searched_in_parts(n_groups, size):
    sheet = sheet_of(**{f"g{i}": size for i in range(n_groups)})
    found = judge(swapped(sheet, 1, 700), sheet)
    assert verdicts(found) == [("mislabel", "fail", "s1", "s700")]


def test_several_samples_with_the_same_wrong_label():
    sheet = sheet_of(a=15, b=15)
    values = values_of(sheet)
    sheet.loc[["s0", "s1", "s2"], "group"] = "b"
    assert [verdict[::2] for verdict in sorted(verdicts(judge(values, sheet)), key=lambda v: v[2])] == [
        ("mislabel", f"s{i}") for i in range(3)
    ]


def test_lanes_do_not_vouch_for_one_another():
    sheet = sheet_of(a=12, b=12)
    values = np.repeat(swapped(sheet_of(a=4, b=4), 0, 4), 3, axis=0)
    found = verdicts(judge(values, sheet))
    assert found[0] == ("mislabel", "fail", "s0", "s1", "s2", "s12", "s13", "s14")
    assert [verdict[:2] for verdict in found[1:]] == [("duplicate", "warn")] * 8


def test_missing_labels_and_lone_groups_do_not_hide_a_swap():
    sheet = sheet_of(a=8, b=8, c=1)
    values = swapped(sheet, 0, 8)
    sheet.loc[["s1", "s9"], "group"] = None
    assert [v for v in verdicts(judge(values, sheet)) if "s16" not in v] == [("mislabel", "fail", "s0", "s8")]


def test_a_stronger_covariate_that_could_explain_it_is_named():
    sheet = sheet_of(a=10, b=10).assign(site=["y"] + ["x"] * 9 + ["y"] * 10)
    finding = judge(values_of(sheet, group=0, site=1.5), sheet).findings[0]
    assert (finding.kind, finding.severity, finding.samples) == ("mislabel", "warn", ("s0",))
    assert "“site” could also explain" in finding.message


def test_an_outlier_is_not_a_mislabel():
    sheet = sheet_of(a=6, b=6)
    values = values_of(sheet, group=0.5)
    values[0] += noise(values, 4)
    assert verdicts(judge(values, sheet)) == [("outlier", "fail", "s0")]


def test_labels_pass_only_if_a_swap_would_have_been_seen():
    sheet = sheet_of(a=20, b=20)
    found = judge(values_of(sheet, group=0), sheet)
    assert verdicts(found) == [("no_separation", "warn")]
    assert check(found, "mislabel").status == "not_testable"
    assert "would have seen 100%" in check(judge(values_of(sheet), sheet), "mislabel").reason


def test_a_handful_of_genes_only_warns():
    sheet = sheet_of(a=8, b=8)
    values = swapped(sheet, 0, 8, group=5)[:, :10]
    assert verdicts(judge(values, sheet)) == [("mislabel", "warn", "s0", "s8")]


def test_a_swap_does_not_hide_what_drives_a_component_and_the_text_agrees_with_the_table():
    sheet = sheet_of(a=5, b=5)
    found = judge(swapped(sheet, 0, 5), sheet)
    r2 = next(link.r2 for link in found.associations if link.pc == 1)
    assert (
        f"follows “group” (R² {r2:.2f}, or 1.00 without the doubtful labels)" in found.components[0].summary
    )
    assert found.findings[0].pcs[0] == found.pcs[0] == 1

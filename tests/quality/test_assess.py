import numpy as np
import pytest
from scipy.spatial import distance

import gpupca
from gpupca import simulate
from tests.quality.studies import judge, noise, sheet_of, values_of, verdicts

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("seed", range(3))
def test_the_demo_study_shows_exactly_what_was_planted(seed):
    counts, sheet = simulate.study(seed)
    found = gpupca.qc(counts, sample_sheet=sheet, group="tissue", batch="batch").assessment
    assert [(f.kind, f.samples) for f in found.findings] == list(simulate.PLANTED.items())
    assert not [
        check for check in found.checks if check.status == "not_testable" and check.kind != "subgroup"
    ]


def test_the_checks_do_not_use_pearson_residuals():
    counts, sheet = simulate.study()
    found = gpupca.qc(counts, sample_sheet=sheet, group="tissue", normalize="pearson").findings
    assert [f.samples for f in found if f.samples] == [simulate.PLANTED[k] for k in ("mislabel", "outlier")]


def test_no_component_of_the_demo_that_follows_a_column_is_noise():
    counts, sheet = simulate.study()
    found = gpupca.qc(counts, sample_sheet=sheet, group="tissue", batch="batch").assessment
    assert [component.informative for component in found.components[:4]] == [True] * 4
    assert 4 <= found.n_informative <= 10  # tissues, batch, sex, the outlier and five programs


def test_clean_cohorts_do_not_fail_and_seldom_warn():
    cohorts = (simulate.clean_cohort(n, seed, 1500) for n in (6, 12, 40) for seed in range(4))
    reports = [gpupca.qc(counts, sample_sheet=sheet, group="group") for counts, sheet in cohorts]
    assert not any(report.failed for report in reports)
    assert sum(any(f.samples for f in report.findings) for report in reports) <= 1


def test_a_large_cohort_is_repeatable_and_its_distances_hold_the_flagged():
    sheet = sheet_of(a=250, b=250)
    values = values_of(sheet)
    values[333] += noise(values)
    first, second = judge(values, sheet), judge(values, sheet)
    assert verdicts(first) == [("outlier", "fail", "s333")]
    assert (first.checks, first.findings) == (second.checks, second.findings)
    rows = first.distances.rows
    assert len(rows) == 300 and 333 in rows
    np.testing.assert_allclose(
        first.distances.matrix, distance.cdist(values[rows], values[rows]) / 1000**0.5, 1e-5
    )

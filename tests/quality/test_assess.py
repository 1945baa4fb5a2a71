import numpy as np
import pytest
from scipy.spatial import distance

import gpupca
from gpupca import simulate
from tests.quality.studies import judge, noise, sheet_of, values_of, verdicts
from tests.shared_data import shared

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("seed", range(3))
def test_the_demo_study_shows_exactly_what_was_planted(seed):
    counts, sheet = simulate.study(seed)
    found = gpupca.qc(counts, sample_sheet=sheet, group="tissue", batch="batch").assessment
    assert [(f.kind, f.samples) for f in found.findings] == list(simulate.PLANTED.items())
    assert not [check for check in found.checks if check.status == "not_testable"]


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


def test_the_scorecard_on_public_data():
    from benchmarks import scorecard

    folder = shared("mammary").parent
    rows = [*scorecard.known_faults(folder, 1), *scorecard.known_structure(folder, 1)]
    assert rows and [row for row in rows if not row[3]] == []

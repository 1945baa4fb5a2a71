from typing import get_args

import pytest

from gpupca.quality.results import Check, Finding, Status
from gpupca.report import terminal, wording
from gpupca.report.wording import verdicts
from tests.report.contents import make_content, with_assessment


def test_terminal_summary():
    assert terminal.summary(make_content()).splitlines() == [
        "12 samples, 60 genes used.",
        "Variance explained: PC1 (50.0%), PC2 (25.0%), PC3 (12.5%), PC4 (6.2%).",
        "Two clusters follow tissue.",
        "",
        "FAIL  s0 lies far from its group.",
        "1 failure. 1 of 3 checks passed; 1 could not be made.",
    ]


def test_many_findings_of_one_check_do_not_hide_another():
    findings = (*[Finding("outlier", "fail", (), "Far.")] * 500, Finding("duplicate", "warn", (), "Twins."))
    checks = (Check("duplicate", "warn", ""), Check("outlier", "fail", ""))
    lines = terminal.summary(with_assessment(make_content(), findings=findings, checks=checks)).splitlines()
    assert lines[-3:-1] == ["      and 496 more in the report", "WARN  Twins."]


def test_control_characters_never_reach_the_terminal():
    name = "a\x1b[2J\x9b\r\n\u202eé"
    content = with_assessment(make_content(names=[name]), checks=(Check("outlier", "fail", ""),))
    assert r"FAIL  a\x1b[2J\x9b\r\n\u202eé lies" in terminal.summary(content)
    content = with_assessment(content, checks=(Check("mislabel", "not_testable", name),))
    assert terminal.untested(content.assessment) == r"Not testable (mislabel): a\x1b[2J\x9b\r\n\u202eé"


@pytest.mark.parametrize(
    ("untested", "headline"),
    [
        ([], "No problems found"),
        (["sex_mismatch"], "No problems found"),
        (["mislabel"], "Labels not checked"),
        (["outlier", "mislabel"], "Labels and outliers not checked"),
        (["outlier", "mislabel", "poor_cells"], "Cell quality, labels and outliers not checked"),
    ],
)
def test_a_clean_headline_needs_the_main_checks(untested, headline):
    checks = (Check("low_depth", "pass", ""), *(Check(kind, "not_testable", "") for kind in untested))
    assert (
        wording.headline(with_assessment(make_content(), findings=(), checks=checks).assessment) == headline
    )


def test_findings_do_not_hide_what_was_not_checked():
    content = with_assessment(make_content(), checks=(Check("mislabel", "not_testable", ""),))
    assert wording.headline(content.assessment) == "1 failure; labels not checked"


def test_verdicts_put_the_worst_first_and_join_equal_excuses():
    checks = [Check("batch_effect", status, "Why.") for status in get_args(Status)]
    content = with_assessment(make_content(), checks=(*checks, Check("outlier", "not_testable", "Why.")))
    arranged = verdicts(content.assessment)
    assert [verdict.status for verdict in arranged] == ["fail", "warn", "pass", "not_testable"]
    assert arranged[-1].title == "Batch effect, outliers"

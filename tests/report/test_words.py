from dataclasses import replace
from typing import get_args

import pytest

from gpupca.quality.assessment import Check, Finding, Status
from gpupca.report import terminal, wording
from gpupca.report.methods import methods_paragraph
from gpupca.report.verdicts import verdicts
from tests.report.contents import METHOD, make_content, with_assessment


def test_methods_mention_pseudobulk():
    assert "cells with the same “donor”" in methods_paragraph(replace(make_content(), pseudobulk="donor"))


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
    ("status", "headline"), [("pass", "No problems found"), ("not_testable", "No verdict")]
)
def test_nothing_tested_is_not_called_clean(status, headline):
    content = with_assessment(make_content(), findings=(), checks=(Check("outlier", status, ""),))
    assert wording.headline(content.assessment) == headline
    assert wording.overall(content.assessment) == status


def test_verdicts_put_the_worst_first_and_join_equal_excuses():
    checks = [Check("batch_effect", status, "Why.") for status in get_args(Status)]
    content = with_assessment(make_content(), checks=(*checks, Check("outlier", "not_testable", "Why.")))
    arranged = verdicts(content.assessment)
    assert [verdict.status for verdict in arranged] == ["fail", "warn", "pass", "not_testable"]
    assert arranged[-1].title == "Batch effect, outliers"


@pytest.mark.parametrize(
    ("changes", "said", "unsaid"),
    [
        ({}, "the 60 of 1,000 genes with the highest variance, centred but not scaled", "clipped"),
        ({}, "(outliers, sample labels) were run with “tissue” as the group;", "sex"),
        ({"n_input_genes": 60}, "all 60 genes", "highest"),
        (
            {"scale": True, "max_value": 10},
            "scaled to unit variance, with values clipped at ±10",
            "not scaled",
        ),
        ({"solver": "randomized", "hardware": "NVIDIA H100"}, "convergence (float64, NVIDIA H100)", "Gram"),
    ],
)
def test_methods_say_what_was_done(changes, said, unsaid):
    content = make_content()
    paragraph = methods_paragraph(
        replace(content, pca=replace(content.pca, method=replace(METHOD, **changes)))
    )
    assert said in paragraph
    assert unsaid not in paragraph

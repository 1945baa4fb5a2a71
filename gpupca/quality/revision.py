"""Putting further checks into an assessment."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.quality.assessment import Assessment, Finding
from gpupca.quality.check_result import CheckResult


def revised(
    assessment: Assessment,
    results: Sequence[CheckResult],
    without: Collection[str] = (),
    *,
    last: bool = False,
) -> Assessment:
    """Put these results first or `last`, in place of any of their kinds or of the kinds `without`."""
    gone = {*without, *(result.check.kind for result in results)}
    added, kept = [result.check for result in results], [c for c in assessment.checks if c.kind not in gone]
    checks = kept + added if last else added + kept
    findings = [finding for result in results for finding in result.findings]
    findings += [finding for finding in assessment.findings if finding.kind not in gone]
    findings.sort(key=lambda finding: finding.severity != "fail")
    metrics = assessment.metrics.assign(
        **{name: v for result in results for name, v in result.metrics.items()}
    )
    if not assessment.cells:  # whose findings name samples, and not its rows
        metrics["status"] = statuses(metrics.index, findings)
    return replace(assessment, checks=tuple(checks), findings=tuple(findings), metrics=metrics)


def statuses(names: pd.Index, findings: Sequence[Finding]) -> np.ndarray:
    """The severity of the worst finding that names each sample, or "pass"."""
    status = np.full(len(names), "pass", dtype=object)
    for severity in ("warn", "fail"):
        status[names.isin([name for f in findings if f.severity == severity for name in f.samples])] = (
            severity
        )
    return status


def results_of(assessment: Assessment, kinds: Collection[str]) -> list[CheckResult]:
    return [
        CheckResult(check, tuple(finding for finding in assessment.findings if finding.kind == check.kind))
        for check in assessment.checks
        if check.kind in kinds
    ]

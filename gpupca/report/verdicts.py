"""Checks and findings arranged for reading."""

from dataclasses import dataclass

from gpupca.quality.results import Assessment, Finding
from gpupca.report.wording import STATUS_LABELS, check_title, unchecked_labels


@dataclass(frozen=True)
class Verdict:
    status: str
    title: str
    reason: str
    findings: list[Finding]


def verdicts(assessment: Assessment) -> list[Verdict]:
    """The worst first. Checks that could not be made for one reason share a verdict."""
    made = []
    untested: dict[str, list[str]] = {}
    for check in assessment.checks:
        if check.status == "not_testable":
            untested.setdefault(check.reason, []).append(check_title(check.kind))
        else:
            findings = [finding for finding in assessment.findings if finding.kind == check.kind]
            made.append(Verdict(check.status, check_title(check.kind), check.reason, findings))
    if reason := unchecked_labels(assessment):
        untested[reason] = ["Some labels"]
    made.sort(key=lambda verdict: list(STATUS_LABELS).index(verdict.status))
    return made + [
        Verdict("not_testable", ", ".join(titles).capitalize(), reason, [])
        for reason, titles in untested.items()
    ]

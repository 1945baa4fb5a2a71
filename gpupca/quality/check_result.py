"""What one check hands back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpupca.messages import count, listing
from gpupca.quality.assessment import Check, Finding, Status


@dataclass(frozen=True, eq=False)
class CheckResult:
    check: Check
    findings: tuple[Finding, ...] = ()
    metrics: Mapping[str, np.ndarray] = field(default_factory=dict)  # columns of the sample table


def not_testable(kind: str, reason: str, **metrics: np.ndarray) -> CheckResult:
    return CheckResult(Check(kind, "not_testable", reason), (), metrics)


def conclude(kind: str, findings: Sequence[Finding], all_clear: str, **metrics: np.ndarray) -> CheckResult:
    """A check takes the severity of its worst finding."""
    if not findings:
        return CheckResult(Check(kind, "pass", all_clear), (), metrics)
    status: Status = "fail" if any(finding.severity == "fail" for finding in findings) else "warn"
    samples = dict.fromkeys(sample for finding in findings for sample in finding.samples)
    reason = (
        f"{count(len(samples), 'sample')} flagged: {listing(samples)}." if samples else findings[0].message
    )
    return CheckResult(Check(kind, status, reason), tuple(findings), metrics)

"""Short summaries for the terminal."""

import re

from gpupca.decomposition import Decomposition
from gpupca.messages import count
from gpupca.quality.assessment import Assessment
from gpupca.report.content import Content
from gpupca.report.verdicts import verdicts
from gpupca.report.wording import axis_titles, headline, tally, unit

_MOST_PCS, _MOST_FINDINGS = 5, 4  # findings of one check
# Control characters, line separators, changes of writing direction, and undecodable bytes.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def summary(content: Content) -> str:
    pca, assessment = content.pca, content.assessment
    lines = [
        f"{count(len(pca.scores), unit(assessment))}, {count(len(pca.loadings), 'gene')} used.",
        variance(pca),
        assessment.clustering.summary,
        "",
    ]
    for verdict in verdicts(assessment):
        lines += [f"{found.severity.upper()}  {found.message}" for found in verdict.findings[:_MOST_FINDINGS]]
        if more := verdict.findings[_MOST_FINDINGS:]:
            lines.append(f"      and {len(more):,} more in the report")
    for check in assessment.checks:  # which a clean verdict would otherwise be taken to cover
        if (check.kind, check.status) == ("mislabel", "not_testable"):
            lines.append(f"Labels were not checked. {check.reason}")
    return _printable([*lines, f"{headline(assessment)}. {tally(assessment)}."])


def variance(pca: Decomposition) -> str:
    titles = axis_titles(pca)
    total = f"; all {len(titles)} PCs {pca.variance_ratio.sum():.1%}" if len(titles) > _MOST_PCS else ""
    return f"Variance explained: {', '.join(titles[:_MOST_PCS])}{total}."


def untested(assessment: Assessment) -> str:
    """The checks that could not be made, a line each; empty if all were."""
    return _printable(
        [
            f"Not testable ({check.kind}): {check.reason}"
            for check in assessment.checks
            if check.status == "not_testable"
        ]
    )


def _printable(lines: list[str]) -> str:
    return "\n".join(_UNSAFE.sub(lambda match: ascii(match[0])[1:-1], line) for line in lines)

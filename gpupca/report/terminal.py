"""Short summaries for the terminal."""

import re

from gpupca.decomposition import Decomposition
from gpupca.messages import count, listing
from gpupca.quality.results import Assessment, Evaluation
from gpupca.report.wording import (
    axis_titles,
    check_title,
    headline,
    not_checked,
    tally,
    unchecked_labels,
    unit,
    verdicts,
)

_MOST_PCS = 5
_MOST_GROUPS = 10
_MOST_FINDINGS = 4  # of one check
# Control characters, line separators, changes of writing direction, and undecodable bytes.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def summary(evaluation: Evaluation) -> str:
    """The lines that sum up an evaluation: an overview, the first findings, and the verdict."""
    assessment = evaluation.assessment
    lines = [*_overview(evaluation), ""]
    for verdict in verdicts(assessment):
        lines += [f"{found.severity.upper()}  {found.message}" for found in verdict.findings[:_MOST_FINDINGS]]
        if more := verdict.findings[_MOST_FINDINGS:]:
            lines.append(f"      and {len(more):,} more in the report")
    lines += _gaps(assessment)
    return _printable([*lines, f"{headline(assessment)}. {tally(assessment)}."])


def _overview(evaluation: Evaluation) -> list[str]:
    """The lines on what was analysed, and how the samples cluster or where a reference places them."""
    pca = evaluation.pca
    assessment = evaluation.assessment
    rows = count(len(pca.scores), unit(assessment))
    if evaluation.reference is not None:
        old = count(len(evaluation.reference.scores), "sample")
        lines = [f"{rows} placed among the {old} of {evaluation.reference.name}."]
        if "nearest_group" in assessment.metrics:
            nearest = assessment.metrics.groupby("nearest_group").groups
            by_group = [f"Nearest to {group}: {listing(names)}." for group, names in nearest.items()]
            lines += by_group[:_MOST_GROUPS]
        return lines
    if not pca.variance.size:
        return [assessment.clustering.summary]
    lines = [
        f"{rows}, {count(len(pca.loadings), 'gene')} used.",
        variance(pca),
        assessment.clustering.summary,
    ]
    if assessment.group_guessed and not assessment.cells:
        lines.append(assessment.group_reason)
    if evaluation.sums is not None:
        lines.append(f"Summed by “{assessment.subject}”: {evaluation.sums.assessment.clustering.summary}")
    if evaluation.corrected is not None:
        lines.append(f"For comparison: {evaluation.corrected.summary}")
    return lines + _gene_sets(evaluation)


def _gene_sets(evaluation: Evaluation) -> list[str]:
    """A line for each end of a component at which gene sets are enriched."""
    if evaluation.gene_sets is None:
        return []
    ends: dict[tuple[int, str], list[str]] = {}
    for found in evaluation.gene_sets.leaning:
        ends.setdefault((found.pc, found.end), []).append(found.name)
    lines = [
        f"Gene sets at the {end} end of PC{pc}: {listing(names, 2)}." for (pc, end), names in ends.items()
    ]
    return lines or ["No gene set leans on a leading component."]


def _gaps(assessment: Assessment) -> list[str]:
    """Why the checks that the headline names could not be made."""
    missing = not_checked(assessment)
    titles: dict[str, list[str]] = {}
    for check in assessment.checks:
        if check.kind in missing:
            reason = check.reason if check.status == "not_testable" else unchecked_labels(assessment)
            titles.setdefault(reason, []).append(check_title(check.kind))
    return [f"NOT CHECKED  {', '.join(names).capitalize()}: {reason}" for reason, names in titles.items()]


def variance(pca: Decomposition) -> str:
    """A sentence on the variance that the leading components explain."""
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
    """Join the lines, with unsafe characters written as escapes."""
    return "\n".join(_UNSAFE.sub(lambda match: ascii(match[0])[1:-1], line) for line in lines)

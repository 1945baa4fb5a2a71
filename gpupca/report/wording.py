"""The words that every output shares: titles, verdicts, and names made safe to show."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from gpupca.decomposition import Decomposition
from gpupca.messages import count, joined, listing
from gpupca.quality.results import Assessment, Finding

STATUS_LABELS = {"fail": "Fail", "warn": "Warning", "pass": "Pass", "not_testable": "Not testable"}
NORMALIZATIONS = {
    "none": "values as given",
    "vst": "variance-stabilised counts",
    "lognorm": "log-normalised counts",
    "logcpm": "log2 counts per million",
    "log2": "log2(x + 1)",
    "pearson": "Pearson residuals",
}
_CHECK_TITLES = {
    "outlier": "Outliers",
    "subgroup": "Subgroups",
    "mislabel": "Sample labels",
    "duplicate": "Duplicates",
    "sex_mismatch": "Sex",
    "low_depth": "Depth",
    "no_separation": "Group separation",
    "reference": "Likeness to the reference",
    "poor_cells": "Cell quality",
    "technical_component": "Technical components",
    "composition": "Cell-type composition",
}
# A report is clean only if these were checked.
_ESSENTIAL_CHECKS = {
    "poor_cells": "cell quality",
    "mislabel": "labels",
    "outlier": "outliers",
    "reference": "likeness to the reference",
}

# Shortening names, for axes and for legends.
LABEL_LENGTH = 28
LEGEND_LENGTH = 44
# A word with the separators after it. Long runs count as several words, so that they can be cut too.
_WORD = re.compile(r"[^\W_]{1,14}[\W_]{0,3}|[\W_]{1,3}")


def check_title(kind: str) -> str:
    """The heading under which a kind of check is shown."""
    return _CHECK_TITLES.get(kind, kind.replace("_", " ").capitalize())


def unit(assessment: Assessment) -> str:
    """The noun for one row: "cell" or "sample"."""
    return "cell" if assessment.cells else "sample"


def pc_names(count: int) -> list[str]:
    """The names of the first `count` components: PC1, PC2 and so on."""
    return [f"PC{number}" for number in range(1, count + 1)]


def axis_titles(pca: Decomposition) -> list[str]:
    """Each component's name with its share of the variance, such as "PC1 (42.0%)"."""
    return [f"PC{number} ({fraction:.1%})" for number, fraction in enumerate(pca.variance_ratio, start=1)]


def overall(assessment: Assessment) -> str:
    """The worst status of any check that could be made."""
    statuses = {check.status for check in assessment.checks}
    return next((status for status in STATUS_LABELS if status in statuses), "not_testable")


def not_checked(assessment: Assessment) -> list[str]:
    """The kinds of check that a clean verdict needs, and that could not be made for every sample."""
    untested = {check.kind for check in assessment.checks if check.status == "not_testable"}
    if unchecked_labels(assessment):
        untested.add("mislabel")
    return [kind for kind in _ESSENTIAL_CHECKS if kind in untested]


def unchecked_labels(assessment: Assessment) -> str:
    """A sentence that names the samples whose labels a reference could not check, or else "".

    It names them only if the check ran and they did not fail.
    """
    metrics = assessment.metrics
    ran = any(check.kind == "mislabel" and check.status != "not_testable" for check in assessment.checks)
    if not ran or "label_checked" not in metrics:
        return ""
    names = metrics.index[(metrics["label_checked"] == "no") & (metrics["status"] != "fail")]
    if not len(names):
        return ""
    return (
        f"The labels of {listing(names)} are missing, unknown to the reference, or of groups that it cannot "
        "tell apart well enough."
    )


def headline(assessment: Assessment) -> str:
    """The verdict in a phrase: how many failures and warnings, and what essential was not checked."""
    severities = [finding.severity for finding in assessment.findings]
    found = joined(
        count(severities.count(severity), noun)
        for severity, noun in (("fail", "failure"), ("warn", "warning"))
        if severity in severities
    )
    names = _ESSENTIAL_CHECKS | ({"mislabel": "some labels"} if unchecked_labels(assessment) else {})
    missing = [names[kind] for kind in not_checked(assessment)]
    if not missing:
        return found or ("No verdict" if overall(assessment) == "not_testable" else "No problems found")
    gaps = joined(missing, None) + " not checked"
    return f"{found}; {gaps}" if found else gaps.capitalize()


def tally(assessment: Assessment) -> str:
    """A phrase on how many checks passed, and how many could not be made."""
    statuses = [check.status for check in assessment.checks]
    untested = statuses.count("not_testable")
    if untested == len(statuses):
        return "None of the checks could be made"
    rest = f"; {untested} could not be made" if untested else ""
    return f"{statuses.count('pass')} of {count(len(statuses), 'check')} passed{rest}"


@dataclass(frozen=True)
class Verdict:
    """One line of a report's list of checks: a status, a title, the reason and the findings."""

    status: str
    title: str
    reason: str
    findings: list[Finding]


def verdicts(assessment: Assessment) -> list[Verdict]:
    """The checks' verdicts, the worst first. Checks that could not be made for one reason share one."""
    made = []
    untested: dict[str, list[str]] = {}
    for check in assessment.checks:
        if check.status == "not_testable":
            untested.setdefault(check.reason, []).append(check_title(check.kind))
        else:
            findings = [finding for finding in assessment.findings if finding.kind == check.kind]
            made.append(
                Verdict(
                    status=check.status, title=check_title(check.kind), reason=check.reason, findings=findings
                )
            )
    if reason := unchecked_labels(assessment):
        untested[reason] = ["Some labels"]
    made.sort(key=lambda verdict: list(STATUS_LABELS).index(verdict.status))
    return made + [
        Verdict(status="not_testable", title=", ".join(titles).capitalize(), reason=reason, findings=[])
        for reason, titles in untested.items()
    ]


def short_names(names: Iterable[object], most: int = LABEL_LENGTH) -> list[str]:
    """Shorten names to `most` characters by leaving out the words that most of them have.

    Different names stay different, even if some must then be longer.

    Example:
        >>> short_names([f"PRJ2024_Liver_{mouse}_L001_R1_001_trimmed" for mouse in ("wt_1", "ko_2")])
        ['…wt_1…', '…ko_2…']
    """
    texts = [str(name) for name in names]
    if all(len(text) <= most for text in texts):
        return texts
    words = {text: _WORD.findall(text) for text in texts}
    frequency = Counter(word for parts in words.values() for word in set(parts))
    short = {text: text for text in words}
    pending = list(words)
    while pending:
        for text in pending:
            fits = len(text) <= most
            short[text] = text if fits else _shortened(words[text], frequency, len(words), most)
        uses = Counter(short.values())
        pending = [text for text, label in short.items() if uses[label] > 1 and label != text]
        most += most // 2
    return [short[text] for text in texts]


def _shortened(words: list[str], frequency: Counter[str], n_names: int, most: int) -> str:
    """Keep the rarest word, then as many of the next rarest as fit. Words that all names have say nothing."""
    rarest, *others = sorted(range(len(words)), key=lambda position: frequency[words[position]])
    kept = {rarest}
    for position in others:
        in_every_name = n_names > 1 and frequency[words[position]] == n_names
        if in_every_name or len(_with_ellipses(words, kept | {position})) > most:
            break
        kept.add(position)
    return _with_ellipses(words, kept)


def _with_ellipses(words: list[str], kept: set[int]) -> str:
    """Join the words at the `kept` positions, with an ellipsis for each run of the others."""
    runs = groupby(range(len(words)), kept.__contains__)
    text = "".join("".join(words[i] for i in run) if is_kept else "…" for is_kept, run in runs)
    return re.sub(r"[\W_]{1,3}…", "…", text)

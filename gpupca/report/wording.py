"""Names and phrases that the page, the figures and the terminal share."""

from gpupca.decomposition import Decomposition
from gpupca.messages import count, listing
from gpupca.quality.results import Assessment

STATUS_LABELS = {"fail": "Fail", "warn": "Warning", "pass": "Pass", "not_testable": "Not testable"}
NORMALIZATIONS = {
    "none": "values as given",
    "vst": "variance-stabilised counts",
    "lognorm": "log-normalised counts",
    "logcpm": "log2 counts per million",
    "log2": "log2(x + 1)",
    "pearson": "Pearson residuals",
}
_TITLES = {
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
_ESSENTIAL = {
    "poor_cells": "cell quality",
    "mislabel": "labels",
    "outlier": "outliers",
    "reference": "likeness to the reference",
}


def check_title(kind: str) -> str:
    return _TITLES.get(kind, kind.replace("_", " ").capitalize())


def unit(assessment: Assessment) -> str:
    return "cell" if assessment.cells else "sample"


def pc_names(count: int) -> list[str]:
    return [f"PC{number}" for number in range(1, count + 1)]


def axis_titles(pca: Decomposition) -> list[str]:
    return [f"PC{number} ({fraction:.1%})" for number, fraction in enumerate(pca.variance_ratio, start=1)]


def overall(assessment: Assessment) -> str:
    """The worst status of any check that could be made."""
    seen = {check.status for check in assessment.checks}
    return next((status for status in STATUS_LABELS if status in seen), "not_testable")


def not_checked(assessment: Assessment) -> list[str]:
    """The kinds of check that a clean verdict needs, and that could not be made for every sample."""
    untested = {check.kind for check in assessment.checks if check.status == "not_testable"}
    if unchecked_labels(assessment):
        untested.add("mislabel")
    return [kind for kind in _ESSENTIAL if kind in untested]


def unchecked_labels(assessment: Assessment) -> str:
    """Names the samples whose labels a reference could not check, if the check ran and they did not fail."""
    metrics = assessment.metrics
    ran = any(check.kind == "mislabel" and check.status != "not_testable" for check in assessment.checks)
    if not ran or "label_checked" not in metrics:
        return ""
    if not len(names := metrics.index[(metrics["label_checked"] == "no") & (metrics["status"] != "fail")]):
        return ""
    return (
        f"The labels of {listing(names)} are missing, unknown to the reference, or of groups that it cannot "
        "tell apart well enough."
    )


def headline(assessment: Assessment) -> str:
    severities = [finding.severity for finding in assessment.findings]
    found = " and ".join(
        count(severities.count(severity), noun)
        for severity, noun in (("fail", "failure"), ("warn", "warning"))
        if severity in severities
    )
    names = _ESSENTIAL | ({"mislabel": "some labels"} if unchecked_labels(assessment) else {})
    if not (missing := [names[kind] for kind in not_checked(assessment)]):
        return found or ("No verdict" if overall(assessment) == "not_testable" else "No problems found")
    gaps = " and ".join(filter(None, [", ".join(missing[:-1]), missing[-1]])) + " not checked"
    return f"{found}; {gaps}" if found else gaps.capitalize()


def tally(assessment: Assessment) -> str:
    statuses = [check.status for check in assessment.checks]
    untested = statuses.count("not_testable")
    if untested == len(statuses):
        return "None of the checks could be made"
    rest = f"; {untested} could not be made" if untested else ""
    return f"{statuses.count('pass')} of {count(len(statuses), 'check')} passed{rest}"

"""Run the checks against a reference, and put them with those of the new samples among themselves."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.quality.assess import assess
from gpupca.quality.assessment import Assessment
from gpupca.quality.check_result import CheckResult, conclude
from gpupca.quality.covariates import read_labels
from gpupca.quality.design import Design
from gpupca.quality.reference.cohort import Placed
from gpupca.quality.reference.labels import KIND as MISLABEL
from gpupca.quality.reference.labels import check_labels
from gpupca.quality.reference.likeness import check_likeness
from gpupca.quality.revision import results_of, revised, within
from gpupca.quality.study import Study

# For these the reference is the better yardstick, and a week's few samples are no study of their own.
_REPLACED = ("outlier", "subgroup", "no_separation")


@dataclass(frozen=True, eq=False)
class Reference:
    samples: Placed
    described: Assessment  # what its scores and its table show
    labels: list[pd.Series]  # its group columns
    subjects: pd.Series | None

    @classmethod
    def of(cls, pca: Decomposition, samples: Placed, design: Design) -> "Reference":
        table = pca.samples.set_axis(["a reference sample"] * len(pca.samples))
        design = within(design, table)
        # As with cells, only the scores are at hand, and no check of single samples is made.
        described = assess(Study(replace(pca, samples=table), design, cells=True))
        columns = [described.group] if described.group_guessed else described.groups
        labels = [described.covariates[column] for column in columns]
        return cls(samples, described, labels, described.covariates.get(design.subject))


def against_reference(own: Assessment, table: pd.DataFrame, new: Placed, reference: Reference) -> Assessment:
    """Add the reference's verdicts to the samples' `own`, and describe the components as it has them."""
    old, described = reference.samples, reference.described
    likeness = check_likeness(table.index.to_numpy(), new, old, reference.subjects)
    alike = ~table.index.isin([f.samples[0] for f in likeness.findings if f.severity == "fail"])
    given = [_labels_in(table, str(column.name)) for column in reference.labels]
    by_column = [
        check_labels(
            new.scores, labels, alike, old.scores, column, reference.subjects, guessed=described.group_guessed
        )
        for labels, column in zip(given, reference.labels, strict=True)
    ]
    results = [replace(likeness, metrics={"residual": new.residuals, **likeness.metrics})]
    if by_column:
        results.append(_merged(by_column, results_of(own, [MISLABEL])[0], own))
    replaced = () if likeness.check.status == "not_testable" else _REPLACED
    metrics = own.metrics.drop(columns=["distance_ratio"] if replaced else [], errors="ignore")
    if replaced:  # which shows whether a low depth has done harm
        results += [_failures_only(result) for result in results_of(own, ["low_depth"])]
    own = replace(
        own,
        metrics=metrics,
        n_informative=described.n_informative,
        components=described.components,
        associations=described.associations,
    )
    if (
        given and given[0].notna().any()
    ):  # even if all have the same label, which no check of their own can use
        group = str(given[0].name)
        own = replace(
            own,
            covariates=own.covariates.assign(**{group: given[0]}),
            skipped={name: why for name, why in own.skipped.items() if name != group},
            group=group,
            groups=own.groups if group in own.groups else (group, *own.groups),
            group_reason=described.group_reason,
            group_guessed=described.group_guessed,
        )
    return revised(own, results, replaced)


def _failures_only(depth: CheckResult) -> CheckResult:
    if not depth.findings:
        return depth
    failures = [finding for finding in depth.findings if finding.severity == "fail"]
    return conclude(
        depth.check.kind, failures, "No sample is too shallow to be judged against the reference."
    )


def _labels_in(table: pd.DataFrame, column: str) -> pd.Series:
    values = table[column] if column in table else pd.Series(np.nan, table.index)
    return pd.Series(read_labels(values), table.index, name=column)


def _merged(by_column: list[CheckResult], among_themselves: CheckResult, own: Assessment) -> CheckResult:
    """One result for the labels. Where both doubt a sample, the reference's finding stands."""
    findings = [finding for result in by_column for finding in result.findings]
    doubted = {finding.samples[0] for finding in findings}
    findings += [finding for finding in among_themselves.findings if not doubted.issuperset(finding.samples)]
    suggested = dict(pair for f in reversed(findings) for pair in zip(f.samples, f.suggested, strict=False))
    nearest = zip(*(result.metrics["nearest_group"] for result in by_column), strict=True)
    metrics = {
        "nearest_group": np.array([", ".join(groups) for groups in nearest], object),
        "suggested_label": np.array([suggested.get(name) for name in own.metrics.index], object),
    }
    made = [r.check.reason for r in (*by_column, among_themselves) if r.check.status != "not_testable"]
    if not made:
        return replace(by_column[0], metrics=metrics)
    return conclude(MISLABEL, findings, " ".join(made), **metrics)

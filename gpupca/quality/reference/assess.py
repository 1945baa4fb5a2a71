"""Run the checks against a reference, and put them with those of the new samples among themselves."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.messages import count, say
from gpupca.quality.assessment import Assessment
from gpupca.quality.check_result import CheckResult, conclude, not_testable
from gpupca.quality.components import describe_components
from gpupca.quality.covariates import read_labels
from gpupca.quality.design import Design
from gpupca.quality.reference.cohort import Placed
from gpupca.quality.reference.labels import CHECKED, check_labels
from gpupca.quality.reference.labels import KIND as MISLABEL
from gpupca.quality.reference.likeness import check_likeness
from gpupca.quality.revision import results_of, revised
from gpupca.quality.study import Study

# For these the reference is the better yardstick, and a week's few samples are no study of their own.
_REPLACED = ("outlier", "subgroup", "no_separation")


@dataclass(frozen=True, eq=False)
class Reference:
    samples: Placed
    study: Study  # which has no expression, only scores and a table
    labels: list[pd.Series]  # the columns that new samples' labels are compared with, the main one first

    @classmethod
    def of(
        cls, pca: Decomposition, samples: Placed, design: Design, new_columns: Collection[str]
    ) -> "Reference":
        """Unless the design names the groups, they are those columns that the new samples have too."""
        table = pca.samples.set_axis(["a reference sample"] * len(pca.samples))
        study = Study(replace(pca, samples=table), design.within(table))
        usable = [group.name for group in study.roles.groups]
        if not design.groups:
            names = [name for name in usable if name in new_columns] or usable[:1]
        elif not (names := [name for name in design.groups if name in usable]):
            say(f"The reference has no groups in '{design.groups[0]}', so labels are not compared with it.")
        return cls(samples, study, [study.covariates[name] for name in names])

    @property
    def subjects(self) -> pd.Series | None:
        return self.study.covariates.get(self.study.design.subject)


def against_reference(own: Assessment, table: pd.DataFrame, new: Placed, reference: Reference) -> Assessment:
    """Add the reference's verdicts to the samples' `own`, and describe the components as it has them."""
    old, study = reference.samples, reference.study
    components = describe_components(study.pca, study.scores, study.associations, study.n_above_noise)
    own = replace(
        own, n_informative=study.n_above_noise, components=components, associations=study.associations
    )
    likeness = check_likeness(table.index.to_numpy(), new, old, reference.subjects)
    n_used, n_genes = len(study.pca.genes), study.pca.method.n_input_genes
    if likeness.check.status == "pass" and old.deviations is None and n_used < n_genes:
        reason = (
            f"No sample stands out, but the reference describes only the {n_used:,} genes that it used, on "
            "which even another tissue can look ordinary. Make the reference again with qc."
        )
        likeness = not_testable(likeness.check.kind, reason, **likeness.metrics)
    results = [replace(likeness, metrics={"residual": new.residuals, **likeness.metrics})]
    if reference.labels:
        given = [_labels_in(table, str(column.name)) for column in reference.labels]
        alike = ~table.index.isin([f.samples[0] for f in likeness.findings if f.severity == "fail"])
        results.append(_check_columns(given, alike, new, reference, *results_of(own, [MISLABEL])))
        own = _grouped_by(own, given[0], guessed=study.roles.guessed)
    elif own.group is None:
        results.append(
            not_testable(MISLABEL, "Neither the reference nor the new samples have groups to compare.")
        )
    if likeness.check.status == "not_testable":
        return revised(own, results)
    # The likeness shows whether a low depth has done harm.
    results.append(_failures_only(*results_of(own, ["low_depth"])))
    metrics = own.metrics.drop(columns="distance_ratio", errors="ignore")
    n_alike, new_ones = len(table) - len(likeness.findings), count(len(table), "new one")
    summary = f"The reference's {len(old.scores):,} samples resemble {n_alike:,} of {new_ones}."
    own = replace(own, metrics=metrics, clustering=replace(own.clustering, summary=summary), pcs=())
    return revised(own, results, _REPLACED)


def _labels_in(table: pd.DataFrame, column: str) -> pd.Series:
    values = table[column] if column in table else pd.Series(np.nan, table.index)
    return pd.Series(read_labels(values), table.index, name=column)


def _check_columns(
    given: list[pd.Series], alike: np.ndarray, new: Placed, reference: Reference, own: CheckResult
) -> CheckResult:
    """One result for all the labels. The samples' `own` check adds what the reference has not found."""
    old_scores, subjects, guessed = (
        reference.samples.scores,
        reference.subjects,
        reference.study.roles.guessed,
    )
    results = [
        check_labels(new.scores, labels, alike, old_scores, old_labels, subjects, guessed=guessed)
        for labels, old_labels in zip(given, reference.labels, strict=True)
    ]
    findings = [finding for result in results for finding in result.findings]
    settled = {finding.samples[0] for finding in findings}.union(given[0].index[~alike])
    findings += [finding for finding in own.findings if not settled.issuperset(finding.samples)]
    suggested = dict(pair for f in reversed(findings) for pair in zip(f.samples, f.suggested, strict=False))
    nearest = zip(
        *(result.metrics["nearest_group"] for result in results[: 1 if guessed else None]), strict=True
    )
    # A guess may be no label at all, so then one column is enough.
    checked = (np.any if guessed else np.all)([result.metrics[CHECKED] for result in results], axis=0)
    metrics = {
        CHECKED: np.where(checked, "yes", "no").astype(object),
        "nearest_group": np.array([", ".join(groups) for groups in nearest], object),
        "suggested_label": np.array([suggested.get(name) for name in given[0].index], object),
    }
    passed = [result.check.reason for result in (*results, own) if result.check.status == "pass"]
    if not (findings or passed):
        return replace(results[0], metrics=metrics)
    return conclude(MISLABEL, findings, " ".join(passed), **metrics)


def _grouped_by(own: Assessment, labels: pd.Series, *, guessed: bool) -> Assessment:
    """With the reference's main column as the group, even if all the samples have the same label."""
    if labels.isna().all():
        return own
    name = str(labels.name)
    why = "a guess among the reference's columns" if guessed else "the group, here and in the reference"
    return replace(
        own,
        covariates=own.covariates.assign(**{name: labels}),
        skipped={column: reason for column, reason in own.skipped.items() if column != name},
        group=name,
        groups=tuple(dict.fromkeys([name, *own.groups])),
        group_reason=f"“{name}” is {why}.",
        group_guessed=guessed,
    )


def _failures_only(depth: CheckResult) -> CheckResult:
    if not depth.findings:
        return depth
    failures = [finding for finding in depth.findings if finding.severity == "fail"]
    return conclude(
        depth.check.kind, failures, "No sample is too shallow to be judged against the reference."
    )

"""Run every check of samples, and gather what they conclude."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial import distance

from gpupca.quality.checks.batches import check_batches
from gpupca.quality.checks.depth import check_depth
from gpupca.quality.checks.duplicates import check_duplicates
from gpupca.quality.checks.mislabels import check_mislabels
from gpupca.quality.checks.outliers import check_outliers
from gpupca.quality.checks.separation import Separation, check_separation
from gpupca.quality.checks.sex import check_sex
from gpupca.quality.clusters import describe_clusters
from gpupca.quality.columns import Design, check_design
from gpupca.quality.components import associate, describe_components
from gpupca.quality.replicates import choose_replicates
from gpupca.quality.results import (
    Assessment,
    CheckResult,
    Clustering,
    Component,
    Distances,
    Finding,
    conclude,
    findings_of,
    not_testable,
    statuses,
)
from gpupca.quality.statistics import level_means, subset
from gpupca.quality.study import Study

SAMPLE_KINDS = ("no_separation", "mislabel", "outlier", "subgroup", "duplicate", "sex_mismatch", "low_depth")
_CELLS_REASON = "Cells are not samples. Sum them by sample with the pseudobulk option to run this check."
_LONE_SAMPLE_REASON = (
    "One sample has no others to be compared with. The reference option takes those of an earlier run."
)

MOST_SAMPLES = 300  # in the matrix of distances


def assess(study: Study) -> Assessment:
    """Judge the samples. Nothing is relabelled or dropped, and the same seed gives the same verdicts."""
    check_design(study.design, study.pca.samples)
    roles = study.roles
    clustering = _clustering(study)
    if study.cells:
        results = [not_testable(kind, _CELLS_REASON) for kind in SAMPLE_KINDS]
        doubted = np.zeros(len(study.scores), bool)
        separation = Separation(results[0])
    else:
        results, doubted, separation = _check_samples(study)
        if separation.result.check.status == "pass":
            clustering = replace(clustering, summary=f"{clustering.summary} {separation.result.check.reason}")
    batch_results, mixing = check_batches(study, doubted)
    results += batch_results
    components = _components(study, doubted, separation)
    flagged = statuses(study.pca.samples.index, findings_of(results)) != "pass"
    return Assessment(
        cells=study.cells,
        group=roles.groups[0].name if roles.groups else None,
        groups=tuple(group.name for group in roles.groups),
        group_guessed=roles.guessed,
        group_reason=roles.group_reason,
        subject=roles.subject.name if roles.subject else None,
        batch=roles.batch.name if roles.batch else None,
        results=tuple(results),
        clustering=clustering,
        pcs=separation.pcs,
        n_informative=max([study.n_above_noise, *(c.pc for c in components if c.informative)]),
        components=components,
        associations=study.associations,
        covariates=study.covariates,
        skipped=study.skipped,
        measures=_measures(study),
        distances=None if study.cells else sample_distances(study.variable, flagged, study.design.seed),
        batch_mixing=mixing,
    )


def _check_samples(study: Study) -> tuple[list[CheckResult], np.ndarray, Separation]:
    """Run the checks of SAMPLE_KINDS.

    Returns their results, a mask of the samples with a doubtful label, and where the groups differ most. Each
    check allows for what those before it found, so that one problem is reported once.
    """
    duplicates, duplicate_of = check_duplicates(study)
    repeats = _repeats(study, duplicate_of)
    labels, doubted = check_mislabels(study, duplicate_of)
    separation = check_separation(study, doubted, repeats)
    replicates = choose_replicates(study, doubted)
    outliers = check_outliers(study, replicates, repeats)
    results = [
        separation.result,
        labels,
        *outliers,
        duplicates,
        check_sex(study),
        check_depth(study, replicates),
    ]
    return _with_best_pcs(results, study, replicates.codes), doubted, separation


def _repeats(study: Study, duplicate_of: np.ndarray) -> np.ndarray:
    """A mask of the duplicates that add no replicate.

    If a study has hardly any other replicates, they must serve, and none is marked.
    """
    repeats = duplicate_of != np.arange(len(duplicate_of))
    condition = study.roles.condition
    n_conditions = len(condition.levels) if condition else 0
    enough_others = np.count_nonzero(~repeats) > 2 * max(n_conditions, 2)
    return repeats & enough_others


def _with_best_pcs(results: list[CheckResult], study: Study, replicates: np.ndarray) -> list[CheckResult]:
    """Give each finding the two components on which its samples lie farthest from where they are expected."""
    rows_of = pd.Series(np.arange(len(replicates))).groupby(study.names, sort=False).indices
    columns = {
        column.name: column.codes for column in filter(None, [*study.roles.groups, study.roles.subject])
    }
    offsets: dict[str | None, np.ndarray] = {}

    def located(finding: Finding) -> Finding:
        if not finding.samples:
            return finding
        if finding.column not in offsets:
            codes = replicates if finding.column is None else columns[finding.column]
            means, sizes = level_means(study.scores, codes)
            has_replicates = (codes >= 0) & (sizes[codes] > 1)
            expected = np.where(has_replicates[:, None], means[codes], study.scores.mean(axis=0))
            offsets[finding.column] = study.scores - expected
        rows = np.concatenate([rows_of[name] for name in finding.samples])
        order = np.argsort(-np.abs(offsets[finding.column][rows]).sum(axis=0), kind="stable")
        return replace(finding, pcs=tuple((order[:2] + 1).tolist()))

    return [replace(result, findings=tuple(map(located, result.findings))) for result in results]


def _clustering(study: Study) -> Clustering:
    """Describe the clusters against each covariate, and against the combination of the groups."""
    labels = study.covariates
    condition = study.roles.condition
    if condition is not None and condition.name not in labels:
        labels = labels.assign(
            **{condition.name: pd.Categorical.from_codes(condition.codes, range(len(condition.levels)))}
        )
    return describe_clusters(study.clusters, labels, "cells" if study.cells else "samples")


def _components(study: Study, doubted: np.ndarray, separation: Separation) -> tuple[Component, ...]:
    """Describe the components, also by the groups' associations without the doubtful labels."""
    groups = study.covariates[[group.name for group in study.roles.groups]]
    undoubted = associate(study.scores[~doubted], groups[~doubted]) if doubted.any() else ()
    return describe_components(
        study.pca, study.scores, study.associations, study.n_above_noise, undoubted, separation.groups_by_pc
    )


def _measures(study: Study) -> pd.DataFrame:
    """A table of each sample's cluster, and of its depth and detected genes where they are known."""
    columns = {"cluster": study.clusters + 1, "depth": study.depth, "detected": study.detected}
    known = {name: values for name, values in columns.items() if values is not None}
    return pd.DataFrame(known, index=study.pca.samples.index)


def assess_lone_sample(
    samples: pd.DataFrame, values: np.ndarray, design: Design, reason: str = _LONE_SAMPLE_REASON
) -> Assessment:
    """Assess a single sample, whose `values` are (n_genes,).

    No check can be made, for that `reason`, except that a sample without a single count fails.
    """
    name = samples.index[0]
    measures = pd.DataFrame({"cluster": 1}, samples.index)
    summary = "A single sample has no components and no clusters."
    if ((values >= 0) & (values % 1 == 0)).all():
        measures = measures.assign(depth=values.sum(dtype=float), detected=np.count_nonzero(values))
        summary = f"{name} has {values.sum(dtype=float):,.0f} counts in {np.count_nonzero(values):,} genes."
    results = {kind: not_testable(kind, reason) for kind in SAMPLE_KINDS}
    if not values.any():
        empty = Finding(
            kind="low_depth", severity="fail", samples=(name,), message=f"{name} is zero for every gene."
        )
        results["low_depth"] = conclude("low_depth", [empty], "")
    return Assessment(
        cells=False,
        group=None,
        group_reason="One sample forms no groups.",
        batch=None,
        results=tuple(results.values()),
        clustering=Clustering(n_clusters=1, ari={}, summary=summary),
        n_informative=0,
        components=(),
        associations=(),
        covariates=samples.iloc[:, :0],
        skipped={},
        measures=measures,
        distances=None,
    )


def sample_distances(expression: np.ndarray, flagged: np.ndarray, seed: int) -> Distances:
    """The root mean square differences between the rows of `expression`, (n_samples, n_genes).

    Of a large cohort only a subset is taken, for which the `flagged` samples (a mask) are chosen first.
    """
    shown = np.flatnonzero(flagged)[: MOST_SAMPLES // 3]
    others = np.setdiff1d(np.arange(len(expression)), shown)
    rows = np.union1d(shown, others[subset(len(others), MOST_SAMPLES - len(shown), seed)])
    pairs = distance.pdist(expression[rows]) / np.sqrt(expression.shape[1])
    return Distances(
        rows=rows, matrix=distance.squareform(pairs), linkage=hierarchy.linkage(pairs, "average")
    )

"""Run every check, and gather what they conclude."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gpupca.quality.assessment import Assessment, Association, Finding
from gpupca.quality.associations import associate, drivers, variance_explained
from gpupca.quality.checks.batches import batch_mixing, check_batch_effect, check_confounding, check_mixing
from gpupca.quality.checks.depth import check_depth
from gpupca.quality.checks.duplicates import check_duplicates
from gpupca.quality.checks.mislabels import check_mislabels
from gpupca.quality.checks.outliers import check_outliers
from gpupca.quality.checks.separation import check_separation
from gpupca.quality.checks.sex import check_sex
from gpupca.quality.clusters import describe_clusters, find_clusters
from gpupca.quality.cohort import Cohort
from gpupca.quality.components import count_informative, describe_components
from gpupca.quality.covariates import categorical_names, check_design, read_covariates
from gpupca.quality.distances import sample_distances
from gpupca.quality.evidence import Design, Evidence
from gpupca.quality.outcome import Outcome, not_testable
from gpupca.quality.peers import choose_peers
from gpupca.quality.roles import Factor, choose_batch, choose_group, factor_of

__all__ = ["assess", "check_design"]

LEAST_TESTED, MOST_TESTED = 10, 20  # components
SAMPLE_KINDS = ("no_separation", "mislabel", "outlier", "subgroup", "duplicate", "sex_mismatch", "low_depth")
_CELLS = "Cells are not samples. Sum them by sample with the pseudobulk option to run this check."


@dataclass(frozen=True, eq=False)
class _Study:
    """What is known before any check is made."""

    evidence: Evidence
    seed: int
    covariates: pd.DataFrame
    scores: np.ndarray  # of the tested components, in float64
    leading: np.ndarray  # scores of the informative components
    associations: tuple[Association, ...]
    explained: dict[str, float]
    clusters: np.ndarray


def assess(evidence: Evidence, design: Design) -> Assessment:
    """Judge the samples. Nothing is relabelled or dropped, and the same seed gives the same verdicts."""
    pca = evidence.pca
    check_design(design, pca.samples)
    covariates, skipped = read_covariates(pca.samples, design)
    n_informative = count_informative(pca)
    study = _survey(evidence, covariates, n_informative, design.seed)
    group, group_reason = choose_group(design, covariates, skipped, study.explained)
    batch, batch_reason = choose_batch(design, covariates, skipped)
    clustering = describe_clusters(study.clusters, covariates, "cells" if evidence.cells else "samples")
    if evidence.expression is None:
        outcomes, suggested = [not_testable(kind, _CELLS) for kind in SAMPLE_KINDS], group
    else:
        outcomes, suggested = _check_samples(study, evidence.expression, group, group_reason)
        if (separation := outcomes[0].check).status != "not_testable":
            clustering = replace(clustering, summary=f"{clustering.summary} {separation.reason}")
    mixing = batch_mixing(study.leading, batch, design.seed) if batch and evidence.cells else None
    if batch is None:
        outcomes += [not_testable(kind, batch_reason) for kind in ("batch_effect", "confounding")]
    else:
        outcomes += _check_batches(study, batch, group, suggested, group_reason, mixing)
    findings = sorted(
        (f for outcome in outcomes for f in outcome.findings), key=lambda f: f.severity != "fail"
    )
    metrics = _metrics(study, outcomes, findings)
    flagged = (metrics["status"] != "pass").to_numpy()
    return Assessment(
        cells=evidence.cells,
        group=group.name if group else None,
        group_reason=group_reason,
        batch=batch.name if batch else None,
        checks=tuple(outcome.check for outcome in outcomes),
        findings=tuple(findings),
        clustering=clustering,
        n_informative=n_informative,
        components=describe_components(
            pca, study.scores, _as_suggested(study, group, suggested), n_informative
        ),
        associations=study.associations,
        covariates=covariates,
        skipped=skipped,
        metrics=metrics,
        distances=None
        if evidence.expression is None
        else sample_distances(evidence.expression, flagged, design.seed),
        batch_mixing=mixing,
    )


def _survey(evidence: Evidence, covariates: pd.DataFrame, n_informative: int, seed: int) -> _Study:
    pca = evidence.pca
    # Components of rounding error, as copied samples leave, would associate with anything.
    n_real = max(np.count_nonzero(pca.variance > 1e-10 * pca.variance[0]), 1)
    scores = pca.scores[:, : min(np.clip(n_informative, LEAST_TESTED, MOST_TESTED), n_real)].astype(float)
    leading = pca.scores[:, : max(n_informative, 2)]
    tested = covariates.copy(deep=False)
    if evidence.depth is not None and np.ptp(evidence.depth) > 0:
        tested["depth of counts" if "depth" in tested else "depth"] = np.log1p(evidence.depth, dtype=float)
    associations = associate(scores, tested)
    explained = variance_explained(associations, pca.variance_ratio)
    clusters = (
        find_clusters(leading, seed, evidence.cells)
        if n_informative
        else np.zeros(len(scores), dtype=np.intp)
    )
    return _Study(evidence, seed, covariates, scores, leading, associations, explained, clusters)


def _as_suggested(study: _Study, group: Factor | None, suggested: Factor | None) -> tuple[Association, ...]:
    """The associations, with the group's labels as suggested: in a small study one swap hides its link."""
    if group is None or suggested is None or np.array_equal(group.codes, suggested.codes):
        return study.associations
    labels = pd.Categorical.from_codes(suggested.codes, pd.Index(suggested.levels))
    others = [link for link in study.associations if link.covariate != group.name]
    return (*others, *associate(study.scores, pd.DataFrame({f"{group.name} as suggested": labels})))


def _check_samples(
    study: _Study, expression: np.ndarray, group: Factor | None, group_reason: str
) -> tuple[list[Outcome], Factor | None]:
    """The outcomes of SAMPLE_KINDS, and the group with its suggested labels."""
    cohort = _cohort(study, expression, group)
    if group is None:
        separation, labels = (
            not_testable("no_separation", group_reason),
            not_testable("mislabel", group_reason),
        )
        suggested = None
    else:
        rivals = [
            f for f in cohort.influences if study.explained[f.name] >= study.explained.get(group.name, 0)
        ]
        labels, suggested = check_mislabels(cohort, group, rivals, study.seed)
        moved = suggested.codes != group.codes
        separation = check_separation(study.scores, group, cohort.present, moved, study.seed)
    peers = choose_peers(cohort, study.scores, suggested, study.clusters)
    outcomes = [
        separation,
        labels,
        *check_outliers(cohort, peers, study.seed),
        check_duplicates(cohort, study.scores, group),
        check_sex(study.evidence.markers, cohort, study.evidence.pca.samples),
        check_depth(study.evidence, cohort, peers),
    ]
    return outcomes, suggested


def _cohort(study: _Study, expression: np.ndarray, group: Factor | None) -> Cohort:
    evidence = study.evidence
    amounts = [amount > 0 for amount in (evidence.depth, evidence.detected) if amount is not None]
    driving = {link.covariate for link in drivers(study.associations)} - {group.name if group else None}
    return Cohort(
        names=np.array([str(name) for name in evidence.pca.samples.index], dtype=object),
        expression=expression,
        log_scale=evidence.log_scale,
        present=np.all([np.ones(len(expression), dtype=bool), *amounts], axis=0),
        influences=tuple(
            factor_of(study.covariates[n]) for n in categorical_names(study.covariates) if n in driving
        ),
    )


def _check_batches(
    study: _Study,
    batch: Factor,
    group: Factor | None,
    suggested: Factor | None,
    why_no_group: str,
    mixing: float | None,
) -> list[Outcome]:
    if group is None:
        confounding, beside = not_testable("confounding", why_no_group), ""
    else:
        confounding, beside = check_confounding(batch, group, study.evidence.cells)
    if mixing is not None:
        return [check_mixing(mixing, batch, beside), confounding]
    ratio = study.evidence.pca.variance_ratio
    return [check_batch_effect(study.scores, ratio, batch, suggested, beside), confounding]


def _metrics(study: _Study, outcomes: list[Outcome], findings: list[Finding]) -> pd.DataFrame:
    evidence = study.evidence
    index = evidence.pca.samples.index
    status = np.full(len(index), "pass", dtype=object)
    for severity in ("warn", "fail"):
        if names := [name for f in findings if f.severity == severity for name in f.samples]:
            status[index.astype(str).isin(names)] = severity
    columns = {
        "cluster": study.clusters + 1,
        "status": status,
        "depth": evidence.depth,
        "detected": evidence.detected,
    }
    for outcome in outcomes:
        columns |= outcome.metrics
    return pd.DataFrame({name: values for name, values in columns.items() if values is not None}, index=index)

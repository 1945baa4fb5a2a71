"""Run every check, and gather what they conclude."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.quality.assessment import Assessment, Association, Finding
from gpupca.quality.associations import associate, variance_explained
from gpupca.quality.check_result import CheckResult, not_testable
from gpupca.quality.checks.batches import batch_mixing, check_batch_effect, check_confounding, check_mixing
from gpupca.quality.checks.depth import check_depth
from gpupca.quality.checks.duplicates import check_duplicates
from gpupca.quality.checks.mislabels import check_mislabels
from gpupca.quality.checks.outliers import check_outliers
from gpupca.quality.checks.separation import check_separation
from gpupca.quality.checks.sex import check_sex
from gpupca.quality.clusters import describe_clusters
from gpupca.quality.components import describe_components
from gpupca.quality.covariates import check_design
from gpupca.quality.distances import sample_distances
from gpupca.quality.peers import choose_peers
from gpupca.quality.roles import Factor, choose_batch, choose_group
from gpupca.quality.study import Study

__all__ = ["assess", "check_design"]

SAMPLE_KINDS = ("no_separation", "mislabel", "outlier", "subgroup", "duplicate", "sex_mismatch", "low_depth")
_CELLS = "Cells are not samples. Sum them by sample with the pseudobulk option to run this check."


def assess(study: Study) -> Assessment:
    """Judge the samples. Nothing is relabelled or dropped, and the same seed gives the same verdicts."""
    pca, design = study.pca, study.design
    check_design(design, pca.samples)
    covariates, skipped = study.covariates, study.skipped
    n_informative = study.n_above_noise
    group, group_reason = choose_group(
        design, covariates, skipped, variance_explained(study.associations, pca.variance_ratio)
    )
    batch, batch_reason = choose_batch(design, covariates, skipped)
    clustering = describe_clusters(study.clusters, covariates, "cells" if study.cells else "samples")
    if study.cells:
        outcomes, suggested = [not_testable(kind, _CELLS) for kind in SAMPLE_KINDS], group
    else:
        outcomes, suggested = _check_samples(study, group, group_reason)
        if (separation := outcomes[0].check).status != "not_testable":
            clustering = replace(clustering, summary=f"{clustering.summary} {separation.reason}")
    mixing = batch_mixing(study.leading, batch, design.seed) if batch and study.cells else None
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
        cells=study.cells,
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
        distances=None if study.cells else sample_distances(study.variable, flagged, design.seed),
        batch_mixing=mixing,
        groups=(group.name,) if group else (),
        group_guessed=bool(group and group.guessed),
    )


def _as_suggested(study: Study, group: Factor | None, suggested: Factor | None) -> tuple[Association, ...]:
    """The associations, with the group's labels as suggested: in a small study one swap hides its link."""
    if group is None or suggested is None or np.array_equal(group.codes, suggested.codes):
        return study.associations
    labels = pd.Categorical.from_codes(suggested.codes, pd.Index(suggested.levels))
    others = [link for link in study.associations if link.covariate != group.name]
    return (*others, *associate(study.scores, pd.DataFrame({f"{group.name} as suggested": labels})))


def _check_samples(
    study: Study, group: Factor | None, group_reason: str
) -> tuple[list[CheckResult], Factor | None]:
    """The outcomes of SAMPLE_KINDS, and the group with its suggested labels."""
    if group is None:
        separation, labels = (
            not_testable("no_separation", group_reason),
            not_testable("mislabel", group_reason),
        )
        suggested = None
    else:
        rivals = [f for f in study.influences if f.name != group.name]
        labels, suggested = check_mislabels(study, group, rivals, study.design.seed)
        moved = suggested.codes != group.codes
        separation = check_separation(study.scores, group, study.present, moved, study.design.seed)
    peers = choose_peers(study, study.scores, suggested, study.clusters)
    outcomes = [
        separation,
        labels,
        *check_outliers(study, peers, study.design.seed),
        check_duplicates(study, study.scores, group),
        check_sex(study),
        check_depth(study, peers),
    ]
    return outcomes, suggested


def _check_batches(
    study: Study,
    batch: Factor,
    group: Factor | None,
    suggested: Factor | None,
    why_no_group: str,
    mixing: float | None,
) -> list[CheckResult]:
    if group is None:
        confounding, beside = not_testable("confounding", why_no_group), ""
    else:
        confounding, beside = check_confounding(batch, group, study.cells)
    if mixing is not None:
        return [check_mixing(mixing, batch, beside), confounding]
    ratio = study.pca.variance_ratio
    return [check_batch_effect(study.scores, ratio, batch, suggested, beside), confounding]


def _metrics(study: Study, outcomes: list[CheckResult], findings: list[Finding]) -> pd.DataFrame:
    index = study.pca.samples.index
    status = np.full(len(index), "pass", dtype=object)
    for severity in ("warn", "fail"):
        if names := [name for f in findings if f.severity == severity for name in f.samples]:
            status[index.astype(str).isin(names)] = severity
    columns = {
        "cluster": study.clusters + 1,
        "status": status,
        "depth": study.depth,
        "detected": study.detected,
    }
    for outcome in outcomes:
        columns |= outcome.metrics
    return pd.DataFrame({name: values for name, values in columns.items() if values is not None}, index=index)

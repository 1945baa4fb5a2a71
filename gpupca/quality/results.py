"""What the checks conclude: each one's result, their assessment, and the evaluation that a report shows."""

from __future__ import annotations

import datetime
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.messages import count, listing
from gpupca.quality.gene_sets import GeneSetScores

Severity = Literal["warn", "fail"]
Status = Literal["pass", "warn", "fail", "not_testable"]


@dataclass(frozen=True)
class Finding:
    """One problem that a check found, with the samples that it names, if any."""

    kind: str
    severity: Severity
    samples: tuple[str, ...]
    message: str  # a plain sentence that holds the evidence
    suggested: tuple[str, ...] = ()  # for a mislabel: the likely label of each of `samples`
    column: str | None = None  # for a mislabel: the column whose labels are in doubt
    genes: tuple[str, ...] = ()  # for an outlier or a subgroup: those that set it apart
    pcs: tuple[int, ...] = ()  # the two components that best set `samples` apart, counted from 1


@dataclass(frozen=True)
class Check:
    """The status of one kind of check, and the reason for it."""

    kind: str
    status: Status
    reason: str  # what was seen, or why nothing could be


@dataclass(frozen=True, eq=False)
class CheckResult:
    """All that one check gives: its status, its findings, and any metrics, each (n_samples,)."""

    check: Check
    findings: tuple[Finding, ...] = ()
    metrics: Mapping[str, np.ndarray] = field(default_factory=dict)  # columns of the sample table


@dataclass(frozen=True)
class Association:
    """How closely one component follows one covariate: adjusted R², and the false discovery rate q."""

    covariate: str
    pc: int  # counted from 1
    r2: float
    q: float


@dataclass(frozen=True)
class Clustering:
    """The number of clusters found without labels, and how they agree with the labels."""

    n_clusters: int
    ari: dict[str, float]  # agreement of the clusters with each categorical covariate
    summary: str  # one or two sentences on how the samples cluster


@dataclass(frozen=True)
class Component:
    """What drives one component, and the strongest genes at each of its ends."""

    pc: int
    summary: str  # a sentence on what drives it
    positive_genes: tuple[str, ...]
    negative_genes: tuple[str, ...]
    informative: bool = True  # it rises above the noise, or follows a covariate


@dataclass(frozen=True, eq=False)
class Distances:
    """The distances and their tree, between all samples or a seeded subset of a large cohort."""

    rows: np.ndarray  # positions in the sample table
    matrix: np.ndarray  # square, in the order of `rows`
    linkage: np.ndarray  # SciPy's format


@dataclass(frozen=True, eq=False)
class Assessment:
    """What the checks make of a study. The findings and each sample's status follow from their `results`."""

    cells: bool
    group: str | None  # the main one of `groups`
    group_reason: str  # why that column, or why none
    batch: str | None
    results: tuple[CheckResult, ...]
    clustering: Clustering
    n_informative: int
    components: tuple[Component, ...]
    associations: tuple[Association, ...]  # every tested pair, significant or not
    covariates: pd.DataFrame  # the usable columns, each a pandas Categorical or float
    skipped: dict[str, str]  # the other columns, with the reason
    # A row a sample: `cluster` (from 1), then depth and the like. Cells have their own `status` here.
    measures: pd.DataFrame
    distances: Distances | None  # None for cells
    batch_mixing: float | None = None  # for cells: 1 when batches mix as by chance, 0 when they lie apart
    groups: tuple[str, ...] = ()  # the columns given as the group, or else all that could be one
    group_guessed: bool = False
    subject: str | None = None
    pcs: tuple[int, ...] = ()  # the components on which the groups differ most, best first

    @property
    def checks(self) -> tuple[Check, ...]:
        """Each check's status and its reason."""
        return tuple(result.check for result in self.results)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What all the checks found, failures first."""
        return findings_of(self.results)

    @property
    def failed(self) -> bool:
        """Whether any finding is a failure."""
        return any(finding.severity == "fail" for finding in self.findings)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row a sample: `cluster`, `status`, the other measures, then the checks' figures."""
        metrics = self.measures.copy(deep=False)
        if "status" not in metrics:
            metrics.insert(1, "status", statuses(metrics.index, self.findings))
        for result in self.results:
            metrics = metrics.assign(**result.metrics)
        return metrics

    def result_of(self, kind: str) -> CheckResult:
        """The result of the check of that kind."""
        return next(result for result in self.results if result.check.kind == kind)

    def with_results(
        self, added: Sequence[CheckResult], without: Collection[str] = (), *, last: bool = False
    ) -> Assessment:
        """A copy with the `added` results first, or else `last`.

        They take the place of any results of their kinds, or of the kinds in `without`.
        """
        replaced = {*without, *(result.check.kind for result in added)}
        kept = [result for result in self.results if result.check.kind not in replaced]
        return replace(self, results=(*kept, *added) if last else (*added, *kept))


def not_testable(kind: str, reason: str, **metrics: np.ndarray) -> CheckResult:
    """The result of a check that could not be made, for that `reason`."""
    return CheckResult(Check(kind, "not_testable", reason), (), metrics)


def conclude(kind: str, findings: Sequence[Finding], all_clear: str, **metrics: np.ndarray) -> CheckResult:
    """The result of a check that was made, which takes the severity of its worst finding.

    Without findings it passes, and `all_clear` is the reason.
    """
    if not findings:
        return CheckResult(Check(kind, "pass", all_clear), (), metrics)
    status: Status = "fail" if any(finding.severity == "fail" for finding in findings) else "warn"
    samples = dict.fromkeys(sample for finding in findings for sample in finding.samples)
    if samples:
        reason = f"{count(len(samples), 'sample')} flagged: {listing(samples)}."
    else:
        reason = findings[0].message
    return CheckResult(Check(kind, status, reason), tuple(findings), metrics)


def findings_of(results: Sequence[CheckResult]) -> tuple[Finding, ...]:
    """All the findings of these results, failures first."""
    findings = (finding for result in results for finding in result.findings)
    return tuple(sorted(findings, key=lambda finding: finding.severity != "fail"))


def statuses(names: pd.Index, findings: Sequence[Finding]) -> np.ndarray:
    """For each sample, the severity of the worst finding that names it, or "pass": (n_samples,)."""
    status = np.full(len(names), "pass", dtype=object)
    for severity in ("warn", "fail"):
        flagged = [name for finding in findings if finding.severity == severity for name in finding.samples]
        status[names.isin(flagged)] = severity
    return status


@dataclass(frozen=True, eq=False)
class ReferenceSamples:
    """The samples of an earlier run. They go unnamed, because a report may be sent to someone else."""

    name: str  # of the file, without its folder
    scores: np.ndarray
    labels: pd.Series | None  # categorical, and named after the reference's group column


@dataclass(frozen=True, eq=False)
class CorrectedComponents:
    """The components of the same rows and genes, after `regress_out`. No verdict rests on them."""

    pca: Decomposition
    removed: tuple[str, ...]
    preserved: tuple[str, ...]
    summary: str  # a sentence on what the removal changed


@dataclass(frozen=True, eq=False)
class Evaluation:
    """All that `qc` finds out about its input, and the record of the run. A report is made from this."""

    # With a reference, the new samples on its components. A lone sample without one has no components.
    pca: Decomposition
    assessment: Assessment
    _: KW_ONLY
    steps: tuple[str, ...] = ()  # a sentence for each thing done to the data before it was normalised
    normalization: str = "Values were used as given, without normalisation."  # for the methods paragraph
    expression: pd.DataFrame | None = None  # rows x leading genes, normalised, the strongest first
    gene_sets: GeneSetScores | None = None
    reference: ReferenceSamples | None = None
    corrected: CorrectedComponents | None = None
    by_cluster: pd.DataFrame | None = None  # the cells' metrics in each cluster
    by_sample: pd.DataFrame | None = None  # and in each level of `subject`
    sums: Evaluation | None = None  # the cells summed by `subject`, whose verdicts `assessment` includes

    # The components as the caller gets them, each with the pipeline's model, which nothing here looks into.
    fit: tuple[Decomposition, Any] | None = None
    corrected_fit: tuple[Decomposition, Any] | None = None

    # The record of the run. None of its texts holds a folder's name.
    title: str = ""
    command: str = ""
    notes: tuple[str, ...] = ()  # the decisions said during the run
    versions: dict[str, str] = field(default_factory=dict)
    seed: int = 0
    date: datetime.date = field(default_factory=datetime.date.today)

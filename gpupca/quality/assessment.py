"""What the checks conclude."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

Severity = Literal["warn", "fail"]
Status = Literal["pass", "warn", "fail", "not_testable"]


@dataclass(frozen=True)
class Finding:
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
    kind: str
    status: Status
    reason: str  # what was seen, or why nothing could be


@dataclass(frozen=True)
class Association:
    covariate: str
    pc: int  # counted from 1
    r2: float
    q: float


@dataclass(frozen=True)
class Clustering:
    n_clusters: int
    ari: dict[str, float]  # agreement of the clusters with each categorical covariate
    summary: str  # one or two sentences on how the samples cluster


@dataclass(frozen=True)
class Component:
    pc: int
    summary: str  # a sentence on what drives it
    positive_genes: tuple[str, ...]
    negative_genes: tuple[str, ...]
    informative: bool = True  # it rises above the noise, or follows a covariate


@dataclass(frozen=True, eq=False)
class Distances:
    """Between all samples, or between a seeded subset of a large cohort."""

    rows: np.ndarray  # positions in the sample table
    matrix: np.ndarray  # square, in the order of `rows`
    linkage: np.ndarray  # SciPy's format


@dataclass(frozen=True, eq=False)
class Assessment:
    cells: bool
    group: str | None  # the main one of `groups`
    group_reason: str  # why that column, or why none
    batch: str | None
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...]  # failures first
    clustering: Clustering
    n_informative: int
    components: tuple[Component, ...]
    associations: tuple[Association, ...]  # every tested pair, significant or not
    covariates: pd.DataFrame  # the usable columns, each a pandas Categorical or float
    skipped: dict[str, str]  # the other columns, with the reason
    metrics: pd.DataFrame  # a row a sample: `cluster` (from 1), `status`, then the checks' figures
    distances: Distances | None  # None for cells
    batch_mixing: float | None = None  # for cells: 1 when batches mix as by chance, 0 when they lie apart
    groups: tuple[str, ...] = ()  # the columns given as the group, or else all that could be one
    group_guessed: bool = False
    subject: str | None = None
    pcs: tuple[int, ...] = ()  # the components on which the groups differ most, best first

    @property
    def failed(self) -> bool:
        return any(finding.severity == "fail" for finding in self.findings)

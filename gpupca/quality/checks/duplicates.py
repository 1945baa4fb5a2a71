"""Samples that are copies of one another, or far more alike than replicates."""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from gpupca.messages import listing
from gpupca.quality.assessment import Finding
from gpupca.quality.check_result import CheckResult, conclude, not_testable
from gpupca.quality.roles import Factor
from gpupca.quality.study import Study

SEARCH_PCS = 10
CANDIDATES = 4  # nearest in those components, whose distance over all genes is then measured
IDENTICAL = 1e-4  # of the values' own size: a copy, perhaps rescaled or rounded
TOO_CLOSE = 0.4  # of the usual distance between nearest samples


def check_duplicates(study: Study, scores: np.ndarray, group: Factor | None) -> CheckResult:
    rows = np.flatnonzero(study.present)
    if len(rows) < 2:
        return not_testable("duplicate", "It takes two samples with counts.")
    neighbours, distances = _nearest(study.variable, scores, rows)
    same = distances <= IDENTICAL * np.abs(study.variable[rows[:1000]]).mean()
    findings = [
        _finding(party, "have the same values", study, group, copies=True)
        for party in _linked(rows, neighbours, same, len(scores))
    ]
    if len(rows) >= 4 and not same.all():
        usual = np.median(np.where(same, np.inf, distances).min(axis=1)[~same.all(axis=1)])
        ratio = np.full(len(scores), np.inf)
        ratio[rows] = np.where(same[:, 0], np.inf, distances[:, 0] / np.clip(distances[:, 1], 1e-30, usual))
        for row, other in zip(rows, neighbours[:, 0], strict=True):
            if row < other and (worst := max(ratio[row], ratio[other])) <= TOO_CLOSE:
                claim = (
                    f"differ by only {worst:.0%} of what neighbouring samples do, like one library read twice"
                )
                findings.append(_finding(np.array([row, other]), claim, study, group, copies=False))
    return conclude("duplicate", findings, "No two samples are copies or suspiciously alike.")


def _nearest(expression: np.ndarray, scores: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest others and their root mean square distances, nearest first."""
    points = scores[rows, :SEARCH_PCS]
    found = rows[KDTree(points).query(points, min(CANDIDATES + 1, len(rows)), eps=1)[1]]
    distances = np.empty(found.shape)
    for index, (row, others) in enumerate(zip(rows, found, strict=True)):
        differences = expression[others] - expression[row]
        distances[index] = np.einsum("ij,ij->i", differences, differences)
    distances[found == rows[:, None]] = np.inf
    order = np.argsort(distances, axis=1, kind="stable")[:, :-1]
    squares = np.take_along_axis(distances, order, axis=1)
    return np.take_along_axis(found, order, axis=1), np.sqrt(squares / expression.shape[1])


def _linked(rows: np.ndarray, neighbours: np.ndarray, same: np.ndarray, n: int) -> list[np.ndarray]:
    sets = DisjointSet(range(n))
    for index, rank in np.argwhere(same):
        sets.merge(int(rows[index]), int(neighbours[index, rank]))
    return [np.array(sorted(party)) for party in sets.subsets() if len(party) > 1]


def _finding(party: np.ndarray, claim: str, study: Study, group: Factor | None, copies: bool) -> Finding:
    """Copies within a group only overstate its replication. Across groups, one of them is wrong."""
    names = study.named(party)
    message = f"{' and '.join(names) if len(names) == 2 else listing(names)} {claim}"
    labels = [group.levels[code] for code in np.unique(group.codes[party]) if code >= 0] if group else []
    if group is None or len(labels) < 2:
        return Finding("duplicate", "warn", names, f"{message}. They should count as one replicate.")
    message += f", yet differ in {group.name} ({listing(labels)})."
    return Finding("duplicate", "fail" if copies and not group.guessed else "warn", names, message)

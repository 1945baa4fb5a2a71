"""Samples that are copies of one another, or one library sequenced twice."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from gpupca.messages import joined
from gpupca.quality.results import CheckResult, Finding, conclude, not_testable
from gpupca.quality.statistics import MOST_TOGETHER, ROWS_AT_ONCE, fraction, members, squared_distances
from gpupca.quality.study import Study

# A large study's candidates are the nearest on the leading components.
SEARCH_PCS = 10
CANDIDATES = 4
IDENTICAL = 1e-4  # of the values' own size: a copy, perhaps rescaled or rounded
POISSON = 1.2  # times the variance of counting alone; real replicates start near 1.3
LEAST_COUNTS = 10  # of a gene in both libraries together, for the chi-squared approximation
LEAST_GENES = 100  # that have so many counts
LEAST_MEAN_COUNT = 40  # at this depth, even replicates that vary by 10% reach 1.4
TOO_CLOSE = 0.4  # of the usual distance between nearest samples, for values that are not counts


def check_duplicates(study: Study) -> tuple[CheckResult, np.ndarray]:
    """Flag samples that are copies, or as alike as one library sequenced twice.

    Returns the result and `duplicate_of`, (n_samples,): for each sample the row of the first of its
    duplicates, or else its own.
    """
    rows = np.flatnonzero(study.present)
    if len(rows) < 2:
        return not_testable("duplicate", "It takes two samples with counts."), np.arange(len(study.names))
    neighbours, distances = _nearest(study, rows)
    same = distances <= IDENTICAL * np.abs(study.variable[rows[:ROWS_AT_ONCE]]).mean()
    all_clear = "No two samples are copies or suspiciously alike."
    if study.counts is None:
        alike = _too_close(rows, neighbours, np.where(same, np.inf, distances))
        claim = f"differ by under {TOO_CLOSE:.0%} of what neighbours do, like one library read twice"
    else:
        dispersions = np.column_stack([_dispersion(study.counts, rows, others) for others in neighbours.T])
        alike = dispersions <= POISSON
        claim = "differ no more than counting noise does, like one library sequenced twice"
        if np.isinf(dispersions).all():
            all_clear = "No two samples are copies. Counts are too few to show a library sequenced twice."
    copies = _link(rows, neighbours, same, len(study.names))
    duplicate_of = _link(rows, neighbours, same | alike, len(study.names))
    duplicate_sets = [duplicates for duplicates in members(duplicate_of).values() if len(duplicates) > 1]
    findings = [
        _finding(study, duplicates, claim if np.ptp(copies[duplicates]) else None)
        for duplicates in duplicate_sets
    ]
    return conclude("duplicate", findings, all_clear), duplicate_of


def _nearest(study: Study, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest others and their root mean square distances, nearest first."""
    points = study.variable
    k = min(CANDIDATES + 1, len(rows))
    if len(rows) <= MOST_TOGETHER:
        found = rows[np.argsort(squared_distances(points[rows], points[rows]), axis=1)[:, :k]]
    else:
        scores = study.scores[rows, :SEARCH_PCS]
        found = rows[KDTree(scores).query(scores, k, eps=1)[1]]
    squares = np.empty(found.shape)
    for index, (row, others) in enumerate(zip(rows, found, strict=True)):
        differences = points[others] - points[row]
        squares[index] = np.einsum("ij,ij->i", differences, differences)
    squares[found == rows[:, None]] = np.inf
    order = np.argsort(squares, axis=1, kind="stable")[:, :-1]
    neighbours = np.take_along_axis(found, order, 1)
    distances = np.sqrt(np.take_along_axis(squares, order, 1) / points.shape[1])
    return neighbours, distances


def _dispersion(counts: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Pearson's chi-squared per gene for each pair: 1 for one library, and inf if too shallow to tell."""
    result = np.empty(len(rows))
    for start in range(0, len(rows), ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        first = counts[rows[part]]
        both = counts[rows[part]] + counts[others[part]]
        p = fraction(first.sum(axis=1, keepdims=True), both.sum(axis=1, keepdims=True))
        variance = np.where(both >= LEAST_COUNTS, both * p * (1 - p), 0)
        n_genes = np.count_nonzero(variance, axis=1)
        deep = (n_genes >= LEAST_GENES) & (2 * variance.sum(axis=1) >= LEAST_MEAN_COUNT * n_genes)
        total = fraction((first - p * both) ** 2, variance).sum(axis=1)
        result[part] = np.where(deep, fraction(total, n_genes), np.inf)
    return result


def _too_close(rows: np.ndarray, neighbours: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Mutual nearest samples that are far closer than is usual, and than either is to the next."""
    close = np.zeros(distances.shape, bool)
    nearest = distances.min(axis=1)
    if len(rows) >= 4 and np.isfinite(nearest).any():
        usual = np.median(nearest[np.isfinite(nearest)])
        near = distances[:, 0] <= TOO_CLOSE * np.minimum(distances[:, 1], usual)
        close[:, 0] = near & near[np.searchsorted(rows, neighbours[:, 0])]
    return close


def _link(rows: np.ndarray, neighbours: np.ndarray, linked: np.ndarray, n: int) -> np.ndarray:
    """For each sample, the first of those that it is linked with, directly or through others."""
    ends = rows[np.nonzero(linked)[0]].astype(np.int32), neighbours[linked].astype(np.int32)
    graph = sparse.csr_matrix((np.ones(linked.sum()), ends), shape=(n, n))
    sets = csgraph.connected_components(graph, directed=False)[1]
    return np.unique(sets, return_index=True)[1][sets]


def _finding(study: Study, duplicates: np.ndarray, claim: str | None) -> Finding:
    """The finding for one set of duplicates. `claim` says how alike they are, or is None for copies.

    Duplicates within a group only overstate its replication. Across groups, one of them is wrong.
    """
    names = study.named(duplicates)
    roles = study.roles
    message = f"{joined(names)} {claim or 'have the same values'}"
    groups = roles.groups[:1] if roles.guessed else roles.groups
    for column in filter(None, [*groups, roles.subject]):
        labels = [column.levels[code] for code in np.unique(column.codes[duplicates]) if code >= 0]
        if len(labels) > 1:
            message += f", yet are labelled {joined(labels)} in “{column.name}”."
            return Finding(
                kind="duplicate",
                severity="warn" if claim or column.guessed else "fail",
                samples=names,
                message=message,
            )
    return Finding(
        kind="duplicate",
        severity="warn",
        samples=names,
        message=f"{message}. They should count as one replicate.",
    )

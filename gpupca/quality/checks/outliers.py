"""Samples that lie far from their peers, alone or together as a subgroup."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster import hierarchy

from gpupca.messages import listing
from gpupca.quality.assessment import Finding
from gpupca.quality.check_result import CheckResult, conclude, not_testable
from gpupca.quality.checks.mixtures import find_mixtures
from gpupca.quality.peers import Peers
from gpupca.quality.statistics import ROWS_AT_ONCE, extreme, level_means, members, squared_distances, subset
from gpupca.quality.study import Study

LEAST_SAMPLES = 4
MOST_REFERENCES = 200  # members of a set that every other member is measured against
USUAL_SD = 0.125  # of log distance ratios; 0.10 to 0.16 in public studies
MOST_COMPARED = 1000  # samples that others are compared with, which keeps memory linear
LARGE_SET = 5
TOGETHER = 0.8  # strays' distance from one another, over that from their peers
GROSS_RATIO = 4  # fails however widely the cohort varies, and whatever might explain it


@dataclass(frozen=True)
class _Bar:
    ratio: float  # to the typical distance
    excess: float  # log2 units beyond the typical distance; half as many will do at twice the ratio
    alpha: float  # share of clean cohorts in which chance would pass it


_WARN = _Bar(ratio=1.5, excess=0.3, alpha=0.05)
_FAIL = _Bar(ratio=2.0, excess=0.6, alpha=0.001)


@dataclass(frozen=True, eq=False)
class _Weighted:
    """Expression with each gene weighted by its steadiness. Rows are made on demand, to save memory."""

    expression: np.ndarray
    spread: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.expression[rows] / self.spread


@dataclass(frozen=True, eq=False)
class _Spacing:
    points: _Weighted
    distance: np.ndarray  # of each sample from its peers; NaN without any
    typical: np.ndarray  # the same for an ordinary member of its set

    @property
    def ratio(self) -> np.ndarray:
        return self.distance / self.typical

    def beyond(self, bar: _Bar, log_scale: bool) -> np.ndarray:
        judged = self.ratio[self.ratio > 0]
        by_chance = np.exp(extreme(np.log(judged), USUAL_SD, bar.alpha))
        # Among few samples the typical distance is often small by luck.
        least = min(bar.ratio + 5 / len(judged), _FAIL.ratio)
        excess = np.where(self.ratio >= 2 * bar.ratio, bar.excess / 2, bar.excess) if log_scale else 0
        large = self.distance**2 - self.typical**2 >= excess**2
        return large & (self.ratio >= np.clip(by_chance, least, GROSS_RATIO))


def check_outliers(study: Study, peers: Peers, seed: int) -> tuple[CheckResult, CheckResult]:
    """The outlier and subgroup checks."""
    sets = {code: rows for code, rows in members(peers.codes).items() if len(rows) > 1}
    spacing = _measure(study, peers, sets, seed) if sum(map(len, sets.values())) >= LEAST_SAMPLES else None
    if spacing is None:
        reason = f"It takes {LEAST_SAMPLES} or more samples that have replicates and are not copies."
        return not_testable("outlier", reason), not_testable("subgroup", reason)
    far, very_far = (spacing.beyond(bar, study.log_scale) for bar in (_WARN, _FAIL))
    references = subset(len(far), MOST_COMPARED, seed)
    very_far[very_far] = _like_no_other(np.flatnonzero(very_far), references, spacing, peers)
    strays, subgroups = {}, []
    for code, rows in sets.items():
        apart = rows[far[rows]] if len(rows) > 2 else _stray_of_pair(rows, far, spacing, references)
        for party in _parties(apart, spacing, seed):
            cause = _shared_cause(party, rows, study)
            if len(party) >= min(LARGE_SET, max(3, 0.1 * len(rows))):
                subgroups.append(_subgroup(party, study, spacing, peers.titles[code], cause))
                continue
            for row in party:
                severe = very_far[row] and len(rows) > 2 and not peers.assumed[row]
                strays[row] = _outlier(row, party, study, spacing, peers.titles[code], cause, severe)
    for row, evidence in find_mixtures(study, peers, seed).items():
        if row in strays:
            strays[row] = replace(strays[row], message=f"{strays[row].message} It {evidence}")
        elif not far[row]:
            strays[row] = Finding("outlier", "warn", study.named([row]), f"{study.names[row]} {evidence}")
    outliers = [strays[row] for row in sorted(strays, key=lambda row: (-spacing.ratio[row], row))]
    clear = f"No sample stands out. The farthest lies {np.nanmax(spacing.ratio):.1f} times the usual distance"
    clear = "No sample stands out on its own." if subgroups else clear + " from its peers."
    return (
        conclude("outlier", outliers, clear, distance_ratio=spacing.ratio),
        conclude("subgroup", subgroups, "No set of samples stands apart from its peers."),
    )


def _measure(study: Study, peers: Peers, sets: dict[int, np.ndarray], seed: int) -> _Spacing | None:
    points = _Weighted(study.variable, _gene_spread(study.variable, peers.codes, seed))
    distance, typical = np.full((2, len(study.variable)), np.nan)
    for rows in sets.values():
        references = points[rows[subset(len(rows), MOST_REFERENCES, seed)]]
        for start in range(0, len(rows), ROWS_AT_ONCE):
            some = rows[start : start + ROWS_AT_ONCE]
            distance[some] = _distance_to_peers(points[some], references)
    if not (distance > 0).any():
        return None
    pooled = np.median(distance[distance > 0])
    for rows in sets.values():
        own = np.quantile(distance[rows], 0.5, method="lower") if len(rows) > 2 else 0
        # A small set may be tight by luck, so it is never held to less than the whole cohort.
        typical[rows] = own if len(rows) >= LARGE_SET and own > 0 else max(own, pooled)
    return _Spacing(points, distance, typical)


def _gene_spread(expression: np.ndarray, codes: np.ndarray, seed: int) -> np.ndarray:
    """Each gene's variation among peers, relative to the median gene's, and near 1 if samples are few."""
    means, sizes = level_means(expression, codes)
    rows = np.flatnonzero((codes >= 0) & (sizes[codes] > 1))
    rows = rows[subset(len(rows), MOST_COMPARED, seed)]
    variance = np.median((expression[rows] - means[codes[rows]]) ** 2, axis=0)
    if not variance.any():
        return np.ones_like(variance)
    prior = 0.25 + 20 / len(rows)
    return np.sqrt((variance / np.median(variance[variance > 0]) + prior) / (1 + prior))


def _distance_to_peers(points: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Root mean square difference from the peer that is a quarter of the way down the nearest."""
    rank = (len(references) + 2) // 4
    peer = np.argpartition(squared_distances(points, references), rank, axis=1)[:, rank]
    squares = (points - references[peer]) ** 2
    # Without its largest 1%, or the sex genes alone would make an outlier of the only female.
    kept = points.shape[1] - points.shape[1] // 100
    squares.partition(kept - 1, axis=1)
    return np.sqrt(squares[:, :kept].mean(axis=1))


def _like_no_other(rows: np.ndarray, others: np.ndarray, spacing: _Spacing, peers: Peers) -> np.ndarray:
    """A sample that another reproduces is probably a sound library, unless both are grossly off."""
    others = np.union1d(others, rows[:MOST_COMPARED])
    squares = squared_distances(spacing.points[rows], spacing.points[others]) / len(spacing.points.spread)
    both_off = (peers.codes[rows, None] == peers.codes[others]) & (spacing.ratio[rows, None] >= GROSS_RATIO)
    squares[both_off | (rows[:, None] == others)] = np.inf
    return np.sqrt(squares.min(axis=1, initial=np.inf)) >= _WARN.ratio * spacing.typical[rows]


def _stray_of_pair(pair: np.ndarray, far: np.ndarray, spacing: _Spacing, others: np.ndarray) -> np.ndarray:
    """Two replicates are equally far from each other: blame the one farther from the rest."""
    if not far[pair].any():
        return pair[:0]
    squares = squared_distances(spacing.points[pair], spacing.points[np.setdiff1d(others, pair)])
    return pair[[np.median(squares, axis=1).argmax()]]


def _parties(strays: np.ndarray, spacing: _Spacing, seed: int) -> list[np.ndarray]:
    """Strays sorted into parties that are clearly closer to one another than to their peers."""
    if len(strays) < 2:
        return list(strays[:, None])
    some = subset(len(strays), MOST_COMPARED, seed)
    points, distance = spacing.points[strays], spacing.distance[strays]
    between = np.sqrt(squared_distances(points, points[some]) / points.shape[1])
    relative = between / np.minimum.outer(distance, distance[some])
    tree = hierarchy.linkage(relative[some][np.triu_indices(len(some), 1)], "average")
    parties = hierarchy.fcluster(tree, TOGETHER, "distance")[relative.argmin(axis=1)]
    alone = relative.min(axis=1) > TOGETHER  # only possible outside the tree
    return [strays[rows] for rows in members(np.where(alone, -1, parties)).values()] + list(
        strays[alone, None]
    )


def _shared_cause(party: np.ndarray, rows: np.ndarray, study: Study) -> str:
    """A sentence, if a label that shapes the data marks out just these among their peers."""
    for factor in study.influences:
        own, rest = np.unique(factor.codes[party]), factor.codes[np.setdiff1d(rows, party)]
        replicated = len(np.unique(rest)) < len(rest)  # in a paired design every donor is alone
        if len(own) == 1 and own[0] >= 0 and own[0] not in rest and replicated:
            return f" None of those shares the {factor.name} {factor.levels[own[0]]}, which may be why."
    return ""


def _outlier(
    row: int, party: np.ndarray, study: Study, spacing: _Spacing, title: str, cause: str, severe: bool
) -> Finding:
    message = (
        f"{study.names[row]} lies {spacing.ratio[row]:.1f} times as far from {title} as is usual.{cause}"
    )
    if len(party) > 1:
        message += f" It resembles {listing(study.names[party[party != row]])}."
    excused = cause and spacing.ratio[row] < GROSS_RATIO
    return Finding("outlier", "fail" if severe and not excused else "warn", study.named([row]), message)


def _subgroup(party: np.ndarray, study: Study, spacing: _Spacing, title: str, cause: str) -> Finding:
    message = (
        f"{len(party):,} samples ({listing(study.names[party])}) resemble one another but lie "
        f"{np.median(spacing.ratio[party]):.1f} times as far from {title} as is usual."
    )
    message += cause or " Look for a batch, site or subtype that they share."
    return Finding("subgroup", "warn", study.named(party), message)

"""Searching one column of labels for the changes that the data favour."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gpupca.quality.relabelling import relabel
from gpupca.quality.statistics import (
    MOST_TOGETHER,
    cross_table,
    level_means,
    members,
    ridge_kernel,
    squared_distances,
)

LEAST_SAMPLES = 5
MOST_CHANGES = 20  # in one part
PART = MOST_TOGETHER // 3  # samples of a large study that are judged at once
LEAST_REFERENCES = 10  # that a nearby group lends to a part


@dataclass(frozen=True)
class Change:
    """One sample's move, or the swap of two."""

    rows: list[int]
    levels: list[int]  # the likelier label of each
    log_odds: float  # the log likelihood ratio, less the log of the number of such changes
    position: float  # from 0 at the old group to 1 at the new
    alternative: list[int] = field(default_factory=list)  # two others whose swap gives the same groups


def search_labels(
    points: np.ndarray, codes: np.ndarray, strata: np.ndarray | None, twins: list[np.ndarray], seed: int
) -> tuple[list[Change], float | None]:
    """The changes, and the fraction of swaps that would have been seen; None if samples are too few."""
    sizes = np.bincount(codes[codes >= 0])
    if sizes.sum() < LEAST_SAMPLES or np.count_nonzero(sizes > 1) < 2:
        return [], None
    search = _Search(codes, strata if sizes.sum() <= MOST_TOGETHER else None)
    found, powers = [], []
    for rows in _parts(points, codes, seed):
        for some in _without_twins(rows, twins):
            if len(some) >= LEAST_SAMPLES:
                changes, power = search.run(ridge_kernel(points[some]), some)
                found += changes
                powers.append(power)
    return _pair_moves(_distinct(found), codes), float(np.mean(powers)) if powers else None


@dataclass(frozen=True, eq=False)
class _Search:
    codes: np.ndarray
    strata: np.ndarray | None

    def run(self, kernel: np.ndarray, rows: np.ndarray) -> tuple[list[Change], float]:
        """Take the likeliest change, set its samples aside, and look again."""
        changes: list[Change] = []
        while True:
            change, seen = self._look(kernel, rows, self.codes)
            if change is None or len(changes) >= MOST_CHANGES or not self._stands_out(change, kernel, rows):
                return changes, float(np.mean(seen[seen >= 0])) if (seen >= 0).any() else 0
            changes.append(change)
            kept = ~np.isin(rows, change.rows)
            kernel, rows = kernel[np.ix_(kept, kept)], rows[kept]
            if len(rows) < LEAST_SAMPLES:
                return changes, 1

    def _stands_out(self, change: Change, kernel: np.ndarray, rows: np.ndarray) -> bool:
        """Labels without an effect can always be improved, but then further swaps would not show."""
        corrected = self.codes.copy()
        corrected[change.rows] = change.levels
        old, new = (corrected[rows] == level for level in (self.codes[change.rows[0]], change.levels[0]))
        seen = self._look(kernel, rows, corrected)[1][np.ix_(old, new)]
        return 2 * np.count_nonzero(seen > 0) >= np.count_nonzero(seen >= 0)

    def _look(
        self, kernel: np.ndarray, rows: np.ndarray, codes: np.ndarray
    ) -> tuple[Change | None, np.ndarray]:
        """The best change, and whether each swap would be seen: 1 or 0, and -1 if it is not counted."""
        levels, local = np.unique(codes[rows], return_inverse=True)
        best, seen = None, np.full(kernel.shape, -1)
        for strata, n_moves, n_swaps in self._views(rows, local):
            ratios = relabel(kernel, local, strata)
            moves, swaps = ratios.moves - np.log(n_moves), ratios.swaps - np.log(n_swaps)
            # Undoing a swap gains what making it loses.
            seen = np.where(np.isfinite(swaps), (seen > 0) | (-ratios.swaps > np.log(n_swaps)), -1)
            if (odds := max(moves.max(), swaps.max())) <= (best.log_odds if best else 0):
                continue
            if odds == moves.max():
                row, level = divmod(int(moves.argmax()), len(levels))
                movers, targets = np.array([row]), np.array([level])
            else:
                movers = np.array(sorted(divmod(int(swaps.argmax()), len(rows))))
                targets = local[movers[::-1]]
            position = float(ratios.positions[movers, targets].mean()) if len(movers) == 1 else 1
            others = np.setdiff1d(np.flatnonzero(np.isin(local, local[movers])), movers)
            tied = len(movers) == len(others) == len(np.unique(local[others])) == 2
            best = Change(
                rows[movers].tolist(), levels[targets].tolist(), odds, position, rows[others].tolist() * tied
            )
        return best, seen

    def _views(self, rows: np.ndarray, local: np.ndarray) -> Iterator[tuple[np.ndarray | None, float, float]]:
        """No strata and then the design's, each with how many moves and swaps the whole study allows."""
        sizes = np.bincount(self.codes[self.codes >= 0])
        n_moves = sizes.sum() * (np.count_nonzero(sizes) - 1)
        yield None, n_moves, _unlike_pairs(sizes[:, None])
        if self.strata is not None:
            strata = np.where(self.strata[rows] < 0, -1 - np.arange(len(rows)), self.strata[rows])
            strata = np.unique(strata, return_inverse=True)[1]
            if n_swaps := _unlike_pairs(cross_table(local, strata)):
                yield strata, n_moves, n_swaps


def _unlike_pairs(table: np.ndarray) -> float:
    """Pairs of samples in the same column of a table of counts and in different rows."""
    return float((table.sum(axis=0) ** 2).sum() - (table**2).sum()) / 2


def _parts(points: np.ndarray, codes: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """All labelled rows. A large study comes in parts, each with samples of the groups nearest to its own."""
    rows = np.flatnonzero(codes >= 0)
    if len(rows) <= MOST_TOGETHER:
        yield rows
        return
    rows = np.random.default_rng(seed).permutation(rows)
    groups = {level: rows[at] for level, at in members(codes[rows]).items()}
    centres, sizes = level_means(points, codes)
    for part in np.array_split(np.concatenate(list(groups.values())), len(rows) // PART):
        squares = np.where(sizes > 0, squared_distances(points[part], centres), np.inf)
        own = np.arange(len(part)), codes[part]
        to_own, squares[own] = squares[own], np.inf
        nearest = squares.argmin(axis=1)[np.argsort(squares.min(axis=1) - to_own)]  # the likeliest first
        wanted = list(dict.fromkeys([codes[part[0]], codes[part[-1]], *nearest]))[: PART // LEAST_REFERENCES]
        yield np.union1d(part, np.concatenate([groups[level][: PART // len(wanted)] for level in wanted]))


def _without_twins(rows: np.ndarray, twins: list[np.ndarray]) -> list[np.ndarray]:
    """A duplicate would vouch for its twin's label, or overrule it, so they are judged in turn."""
    here = [party for party in twins if np.isin(party, rows).sum() > 1] if twins else []
    if not here:
        return [rows]
    others = np.setdiff1d(rows, np.concatenate(here))
    return [np.union1d(others, np.intersect1d(rows, [party[end] for party in here])) for end in (0, -1)]


def _distinct(changes: list[Change]) -> list[Change]:
    """A sample that several parts name keeps its likeliest change."""
    taken: set[int] = set()
    kept = []
    for change in sorted(changes, key=lambda change: -change.log_odds):
        if taken.isdisjoint(change.rows):
            kept.append(change)
            taken.update(change.rows)
    return kept


def _pair_moves(changes: list[Change], codes: np.ndarray) -> list[Change]:
    """Opposite moves are one swap, when there is just one each way."""
    between: dict[frozenset[int], list[Change]] = {}
    for change in sorted(changes, key=lambda change: change.rows):
        between.setdefault(frozenset((codes[change.rows[0]], change.levels[0])), []).append(change)
    paired = []
    for found in between.values():
        rows, levels = ([item for c in found for item in getattr(c, name)] for name in ("rows", "levels"))
        if len(found) == len(rows) == len(set(levels)) == 2:
            odds, position = sum(c.log_odds for c in found), sum(c.position for c in found) / 2
            found = [Change(rows, levels, odds, position)]
        paired += found
    return paired

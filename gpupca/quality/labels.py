"""Searching for the labels that fit the samples better than the given ones.

The 0/1 label y of two groups is regressed on the genes with a ridge penalty. With K the samples' Gram matrix,
and A the inverse of K + λI once every other level is projected out, the misfit is Q = yᵀAy / var(y).
A change of labels that gives Q' has the log likelihood ratio (df / 2) log(Q / Q'). Whatever else the samples
differ by, such as donor or sex, is in K and so is discounted.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from gpupca.quality.statistics import (
    MOST_TOGETHER,
    cross_table,
    fraction,
    indicators,
    level_means,
    members,
    ridge_kernel,
    squared_distances,
)
from gpupca.quality.study import VARIABLE_GENES

LEAST_SAMPLES = 5
FEW_SAMPLES = 12  # up to here, samples are compared by correlation
FEW_GENES = 20  # in a smaller panel one odd gene can carry a sample across
SWAP_ODDS = 4 / 3  # of a swap against a single wrong label, before the data are seen
LEAST_POWER = 0.5  # of the possible swaps must be seen, for the labels to count as tested
MOST_CHANGES = 20  # in one part
PART_SIZE = MOST_TOGETHER // 3  # samples of a large study that are judged at once
LEAST_REFERENCES = 10  # that a nearby group lends to a part


@dataclass(frozen=True, eq=False)
class Relabelling:
    """The log likelihood ratio of every move and swap of labels, -inf where it is not possible."""

    moves: np.ndarray  # samples x levels: giving a sample that label
    swaps: np.ndarray  # samples x samples
    positions: np.ndarray  # samples x levels: from 0 at its own group to 1 at that one, as the others see it


def relabel(kernel: np.ndarray, codes: np.ndarray, strata: np.ndarray | None = None) -> Relabelling:
    """Score every move of one sample to another level of `codes`, and every swap of two samples.

    `kernel` is K + λI, (n_samples, n_samples), and `codes` is (n_samples,). Any `strata`, (n_samples,), are
    projected out, and only swaps within one are tried.
    """
    n = len(codes)
    sizes = np.bincount(codes)
    design = indicators(codes)
    if strata is not None:
        design = np.hstack([design, indicators(np.unique(strata, return_inverse=True)[1])])
    precision = np.linalg.inv(kernel)
    weighted = precision @ design
    values, vectors = np.linalg.eigh(design.T @ weighted)
    estimable = values > 1e-10 * values[-1]
    covariance = vectors[:, estimable] / values[estimable] @ vectors[:, estimable].T
    estimator = weighted @ covariance
    residual = precision - estimator @ weighted.T
    half_df = (n - estimable.sum() + 1) / 2

    # For levels a and b, A is `residual` plus one outer product, so that a change d of y gives
    # yᵀAy a factor of var(a - b) dᵀ residual d + (1 + (estimator[a] - estimator[b]) d)².
    variance = _variance_of_differences(covariance)[codes, : len(sizes)]
    leverage = estimator[np.arange(n), codes][:, None] - estimator[:, : len(sizes)]
    alone = variance * np.diag(residual)[:, None]
    between = leverage[:, codes]
    swapped = variance[:, codes] * _variance_of_differences(residual) + (1 - between - between.T) ** 2
    own = sizes[codes][:, None]
    moved = (alone + (1 - leverage) ** 2) * own * sizes / np.maximum((own - 1) * (sizes + 1), 1)

    can_move = (codes[:, None] != np.arange(len(sizes))) & (own > 1) & (sizes > 0) & (strata is None)
    can_swap = codes[:, None] != codes
    if strata is not None:
        can_swap &= strata[:, None] == strata

    def log_ratios(misfit_ratios: np.ndarray, possible: np.ndarray) -> np.ndarray:
        return np.where(possible, -half_df * np.log(np.maximum(misfit_ratios, 1e-12)), -np.inf)

    positions = leverage / np.maximum(alone + leverage**2, 1e-12)
    return Relabelling(
        moves=log_ratios(moved, can_move), swaps=log_ratios(swapped, can_swap), positions=positions
    )


def _variance_of_differences(covariance: np.ndarray) -> np.ndarray:
    """The variance of the difference of each pair."""
    return np.diag(covariance)[:, None] + np.diag(covariance) - 2 * covariance


@dataclass(frozen=True)
class Change:
    """One sample's move, or the swap of two."""

    rows: list[int]
    levels: list[int]  # the likelier label of each
    log_odds: float  # the log likelihood ratio, less the log of the number of such changes
    position: float = 1  # from 0 at the old group to 1 at the new
    power: float = 1  # the fraction of swaps that would be seen once it is made
    alternative: list[int] = field(default_factory=list)  # two others whose swap gives the same groups


def search_labels(
    points: np.ndarray, codes: np.ndarray, strata: np.ndarray | None, duplicate_of: np.ndarray, seed: int
) -> tuple[list[Change], float | None]:
    """Find the changes to the labels `codes` that would make them fit the samples better.

    Returns the changes, and the fraction of swaps that would have been seen, which is None if samples are too
    few. `points` is (n_samples, n_genes), with the most variable genes first. The other arrays are
    (n_samples,). `duplicate_of` has, for each sample, the first of its duplicates or else itself.
    """
    sizes = np.bincount(codes[codes >= 0])
    if sizes.sum() < LEAST_SAMPLES or np.count_nonzero(sizes > 1) < 2:
        return [], None
    if strata is None or sizes.sum() > MOST_TOGETHER:  # so many samples discount their subjects unasked
        strata = None
    else:  # a sample without a stratum has one of its own
        strata = np.where(strata < 0, strata.max() + np.cumsum(strata < 0), strata)
    found = []
    powers = []
    for rows in _parts(points[:, :VARIABLE_GENES], codes, seed):
        for some in _without_duplicates(rows, duplicate_of):
            if len(some) >= LEAST_SAMPLES and np.ptp(codes[some]):
                changes, power = _Part(some, _kernel(points, some), strata).search(codes)
                found += changes
                powers.append(power)
    # Duplicates with the same label, such as lanes, are one sample.
    distinct = _distinct(found, duplicate_of * len(sizes) + codes)
    return _pair_moves(distinct, codes), float(np.mean(powers)) if powers else None


@dataclass(frozen=True, eq=False)
class _Part:
    """Samples that are judged together."""

    rows: np.ndarray
    kernel: np.ndarray
    strata: np.ndarray | None  # of the whole study

    def search(self, codes: np.ndarray) -> tuple[list[Change], float]:
        """Take the likeliest change, set its samples aside, and look again. Also gives the power."""
        part = self
        changes = list[Change]()
        while len(part.rows) >= LEAST_SAMPLES and np.ptp(codes[part.rows]) and len(changes) < MOST_CHANGES:
            change, detectable = part.best_change(codes)
            if change is not None:
                change = part.confirm(change, codes)
            if change is None:
                return changes, _power(detectable)
            changes.append(change)
            kept = ~np.isin(part.rows, change.rows)
            part = replace(part, rows=part.rows[kept], kernel=part.kernel[np.ix_(kept, kept)])
        return changes, changes[-1].power

    def confirm(self, change: Change, codes: np.ndarray) -> Change | None:
        """The change with its power, or None if swaps of its two levels would not show once it is made.

        Labels without an effect can always be improved, but a further swap of them would not show.
        """
        corrected = codes.copy()
        corrected[change.rows] = change.levels
        old = corrected[self.rows] == codes[change.rows[0]]
        new = corrected[self.rows] == change.levels[0]
        detectable = self.best_change(corrected)[1]
        if _power(detectable[np.ix_(old, new)]) >= LEAST_POWER:
            return replace(change, power=_power(detectable))
        return None

    def best_change(self, codes: np.ndarray) -> tuple[Change | None, np.ndarray]:
        """The best change, and whether each swap would be seen: 1 or 0, and NaN if it is not counted."""
        levels, part_codes = np.unique(codes[self.rows], return_inverse=True)
        sizes = np.bincount(codes[codes >= 0])
        ratios = relabel(self.kernel, part_codes)
        cost = np.log(_unlike_pairs(sizes[:, None]) / SWAP_ODDS)
        moves = ratios.moves - np.log(sizes.sum() * (np.count_nonzero(sizes) - 1))
        swaps = ratios.swaps - cost
        # Undoing a swap gains what making it loses.
        detectable = np.where(np.isfinite(ratios.swaps), -ratios.swaps > cost, np.nan)
        strata = None if self.strata is None else self.strata[self.rows]
        n_swaps = 0 if strata is None else _unlike_pairs(cross_table(part_codes, strata))
        if n_swaps:
            within = relabel(self.kernel, part_codes, strata).swaps
            cost = np.log(n_swaps) / 2  # tubes that are handled together are the likeliest to be swapped
            detectable = np.where(np.isfinite(within), (detectable > 0) | (-within > cost), np.nan)
            if within.max() > cost:
                return self._swap(within - cost, codes), detectable
        if swaps.max() > max(moves.max(), 0):
            return self._swap(swaps, codes), detectable
        row, level = divmod(int(moves.argmax()), len(levels))
        log_odds = float(moves[row, level])
        position = float(ratios.positions[row, level])
        move = Change(
            rows=[int(self.rows[row])], levels=[int(levels[level])], log_odds=log_odds, position=position
        )
        return move if log_odds > 0 else None, detectable

    def _swap(self, log_odds: np.ndarray, codes: np.ndarray) -> Change:
        """The swap with the highest of `log_odds`, (n_rows, n_rows)."""
        pair = self.rows[sorted(divmod(int(log_odds.argmax()), len(self.rows)))]
        others = np.setdiff1d(self.rows[np.isin(codes[self.rows], codes[pair])], pair)
        alternative = others.tolist() if sorted(codes[others]) == sorted(codes[pair]) else []
        levels = codes[pair[::-1]].tolist()
        return Change(
            rows=pair.tolist(), levels=levels, log_odds=float(log_odds.max()), alternative=alternative
        )


def _kernel(expression: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The ridge kernel of these rows on the variable genes, (n_rows, n_rows).

    A few samples are compared by correlation, on twice as many genes. Among so few, one noisy sample would
    dominate, and chance decides much of which genes vary most.
    """
    few = len(rows) <= FEW_SAMPLES
    n_genes = 2 * VARIABLE_GENES if few else VARIABLE_GENES
    points = expression[rows, :n_genes]
    if points.shape[1] >= FEW_GENES:
        points -= points.mean(axis=0)
        points -= points.mean(axis=1, keepdims=True)  # what normalisation left of a sample's size
        if few:
            points = fraction(points, np.linalg.norm(points, axis=1, keepdims=True))
    return ridge_kernel(points)


def _power(detectable: np.ndarray) -> float:
    """The fraction of the counted swaps that would be seen."""
    return float(np.nanmean(detectable)) if np.isfinite(detectable).any() else 1


def _unlike_pairs(table: np.ndarray) -> float:
    """Count the pairs of samples in the same column of a table of counts and in different rows."""
    return float((table.sum(axis=0) ** 2).sum() - (table**2).sum()) / 2


def _parts(points: np.ndarray, codes: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield the labelled rows. A large study comes in parts, each with samples of the nearest groups."""
    rows = np.flatnonzero(codes >= 0)
    if len(rows) <= MOST_TOGETHER:
        yield rows
        return
    rows = np.random.default_rng(seed).permutation(rows)
    groups = {level: rows[at] for level, at in members(codes[rows]).items()}
    centres, sizes = level_means(points, codes)
    for part in np.array_split(np.concatenate(list(groups.values())), len(rows) // PART_SIZE):
        squares = np.where(sizes > 0, squared_distances(points[part], centres), np.inf)
        own = np.arange(len(part)), codes[part]
        to_own = squares[own]
        squares[own] = np.inf
        nearest = squares.argmin(axis=1)[np.argsort(squares.min(axis=1) - to_own)]  # the likeliest first
        levels = list(dict.fromkeys([codes[part[0]], codes[part[-1]], *nearest]))
        wanted = levels[: PART_SIZE // LEAST_REFERENCES]
        lent = [groups[level][: PART_SIZE // len(wanted)] for level in wanted]
        yield np.union1d(part, np.concatenate(lent))


def _without_duplicates(rows: np.ndarray, duplicate_of: np.ndarray) -> list[np.ndarray]:
    """The subsets of `rows` to judge, so that duplicates are kept apart.

    A duplicate would vouch for its twin's label or overrule it, so they are judged in turn.
    """
    turns = [
        np.sort(some[np.unique(duplicate_of[some], return_index=True)[1]]) for some in (rows, rows[::-1])
    ]
    if len(turns[0]) == len(rows):
        return [rows]
    # Where the replicates themselves are technical, those are all that there is to go by.
    return [*turns, rows] if 2 * len(turns[0]) <= len(rows) else turns


def _distinct(changes: list[Change], keys: np.ndarray) -> list[Change]:
    """Keep only the likeliest of the changes that name a sample, or another with its key."""
    taken: set[int] = set()
    kept = []
    for change in sorted(changes, key=lambda change: -change.log_odds):
        if taken.isdisjoint(keys[change.rows]):
            kept.append(change)
            taken.update(keys[change.rows])
    return kept


def _pair_moves(changes: list[Change], codes: np.ndarray) -> list[Change]:
    """Join opposite moves into one swap, when there is just one each way."""
    between: dict[frozenset[int], list[Change]] = {}
    for change in sorted(changes, key=lambda change: change.rows):
        between.setdefault(frozenset((codes[change.rows[0]], change.levels[0])), []).append(change)
    paired = []
    for found in between.values():
        rows = [row for change in found for row in change.rows]
        levels = [level for change in found for level in change.levels]
        if len(found) == len(rows) == len(set(levels)) == 2:
            odds = sum(c.log_odds for c in found)
            position = sum(c.position for c in found) / 2
            found = [Change(rows=rows, levels=levels, log_odds=odds, position=position, power=found[0].power)]
        paired += found
    return paired

"""Small statistics that several checks share."""

import numpy as np
from scipy import sparse, special

MAD_TO_SD = 1.4826
PRIOR_SAMPLES = 10  # degrees of freedom that knowing the usual spread is worth
MOST_TOGETHER = 500  # samples in a matrix of all their pairs
RIDGE = 1 / 20  # of the median squared distance between nearest samples; smaller does as well, larger worse
# The size of a block, so that no step copies the expression of all samples.
ROWS_AT_ONCE = 256
VALUES_AT_ONCE = 2**19


def subset(n: int, most: int, seed: int) -> np.ndarray:
    """All of range(n), or a seeded choice of `most` of them, in order."""
    return np.arange(n) if n <= most else np.sort(np.random.default_rng(seed).choice(n, most, replace=False))


def members(codes: np.ndarray) -> dict[int, np.ndarray]:
    """The rows of each level that has any. Code -1 is no level."""
    order = np.argsort(codes, kind="stable")
    levels, starts = np.unique(codes[order], return_index=True)
    parts = zip(levels.tolist(), np.split(order, starts[1:]), strict=False)
    return {level: rows for level, rows in parts if level >= 0}


def level_means(values: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each level's mean row, (n_levels, n_columns), and its size, (n_levels,).

    `values` is (n_rows, n_columns) and `codes` is (n_rows,). Code -1 is no level, and a level without rows
    has the mean zero.
    """
    known = codes >= 0
    starts = np.concatenate([[0], np.cumsum(known)])
    shape = (codes.max(initial=0) + 1, len(codes))
    indicator = sparse.csc_array((np.ones(starts[-1], values.dtype), codes[known], starts), shape=shape)
    sizes = np.bincount(codes[known], minlength=shape[0])
    # SciPy would copy all of `values` unless it is contiguous.
    step = max(ROWS_AT_ONCE, VALUES_AT_ONCE // max(values.shape[1], 1))
    parts = (slice(start, start + step) for start in range(0, max(len(codes), 1), step))
    sums = sum(indicator[:, part] @ values[part] for part in parts)
    return sums / np.maximum(sizes, 1).astype(values.dtype)[:, None], sizes


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The squared distance of each of `rows` from each of `others`, (n_rows, n_others).

    They are found by a matrix product.
    """
    if len(rows) > ROWS_AT_ONCE:
        parts = np.array_split(rows, len(rows) // ROWS_AT_ONCE + 1)
        return np.concatenate([squared_distances(part, others) for part in parts])
    centre = others.mean(axis=0)  # far from the origin, the product would cancel
    rows = rows - centre
    others = others - centre
    squares = np.einsum("ij,ij->i", rows, rows)[:, None] + np.einsum("ij,ij->i", others, others)
    return np.maximum(squares - 2 * (rows @ others.T), 0)


def ridge_kernel(points: np.ndarray) -> np.ndarray:
    """The Gram matrix of the centred points plus a ridge on its diagonal, (n_points, n_points)."""
    centred = points - points.mean(axis=0)
    gram = (centred @ centred.T).astype(float)
    squares = np.diag(gram)[:, None] + np.diag(gram) - 2 * gram
    np.fill_diagonal(squares, np.inf)
    rounding = 1e-5 * gram.trace() / len(gram) + 1e-30  # matters only if most points are copies
    return gram + max(RIDGE * np.median(squares.min(axis=1)), rounding) * np.eye(len(gram))


def indicators(codes: np.ndarray) -> np.ndarray:
    """A matrix with a column of 0 and 1 for each level of `codes`, (n_rows, n_levels)."""
    return (codes[:, None] == np.arange(codes.max() + 1)).astype(float)


def fraction(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """The ratio part / whole, element by element, and 0 where the whole is not positive."""
    return np.where(whole > 0, part, 0) / np.where(whole > 0, whole, 1)


def bonferroni_cutoff(deviations: np.ndarray, usual_sd: float) -> float:
    """What the largest of these deviations from a median passes in 5% of clean cohorts.

    A few samples say little of their own spread, so it is never taken as less than `usual_sd`.
    """
    spread = max(MAD_TO_SD * float(np.median(np.abs(deviations))), usual_sd)
    return float(-spread * special.stdtrit(len(deviations) + PRIOR_SAMPLES, 0.05 / len(deviations)))


def level_medians(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each value, the median of its level, or NaN without a level. All arrays are (n_rows,)."""
    medians = np.full(len(values), np.nan)
    for rows in members(codes).values():
        medians[rows] = np.median(values[rows])
    return medians


def cross_table(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How many rows have each pair of codes, where both are known: (n_first_levels, n_second_levels)."""
    known = (first >= 0) & (second >= 0)
    shape = (first.max(initial=0) + 1, second.max(initial=0) + 1)
    return np.bincount(first[known] * shape[1] + second[known], minlength=shape[0] * shape[1]).reshape(shape)


def benjamini_hochberg(p: np.ndarray) -> np.ndarray:
    """The false discovery rate q of each p value, (n_tests,)."""
    order = np.argsort(p)[::-1]
    q = np.empty_like(p)
    q[order] = np.minimum.accumulate(p[order] * len(p) / np.arange(len(p), 0, -1))
    return q


def adjusted_rand(first: np.ndarray, second: np.ndarray) -> float:
    """Agreement of two labellings where both are known: 1 if the same, about 0 by chance."""
    table = cross_table(first, second)
    # The numbers of pairs of rows that share a level.
    in_both = special.comb(table, 2).sum()
    in_second = special.comb(table.sum(axis=0), 2).sum()
    in_first = special.comb(table.sum(axis=1), 2).sum()
    chance = in_second * in_first / max(special.comb(table.sum(), 2), 1)
    most = (in_second + in_first) / 2
    return float((in_both - chance) / (most - chance)) if most > chance else 0.0

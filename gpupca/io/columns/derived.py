"""Columns and rows that were computed from the others: means, sums, standard deviations and the like."""

from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np

from gpupca.io.columns.compare import evenly_spaced

_ROWS = 600
_FEWEST_ROWS = 8
_SCREENED_ROWS = 24  # nearly every guess fails on these, and the rest are tried on all
_MOST_FOR_RUNS = 24  # columns, of which every run of neighbours is tried as a group
_RELATIVE_ERROR = 1e-3  # of numbers printed to four digits


def derived_columns(values: np.ndarray, sources: np.ndarray, groups: Iterable[np.ndarray]) -> np.ndarray:
    """A mask of the columns that summarise two or more of the `sources`, to within their rounding.

    `groups` are masks of columns that may have been summarised together. A copy of a column is not derived:
    it is a duplicated sample, which the checks must see.
    """
    rows = values[np.isfinite(values[:, sources]).all(axis=1)]
    rows = rows[np.ptp(rows[:, sources], axis=1) > 0]
    rows = rows[evenly_spaced(len(rows), _ROWS)]
    derived = np.zeros(len(sources), bool)
    if len(rows) < _FEWEST_ROWS or sources.sum() < 2:
        return derived
    rows = np.nan_to_num(rows, posinf=0, neginf=0)
    steps = _rounding_steps(rows)
    averaged = dict(_weighted_means(rows, steps, sources))
    derived[list(averaged)] = True
    while (
        found := _statistics(rows, steps, sources & ~derived, [*groups, *averaged.values()]) & ~derived
    ).any():
        derived |= found
    return derived


def total_row(values: np.ndarray) -> int | None:
    """The row that is the sum of the others in every column, if there is one."""
    if values.size < 20 or len(values) < 4:  # in a smaller table that may be chance
        return None
    values = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    half = values.sum(axis=0) / 2
    row = int(np.abs(values - half).sum(axis=1).argmin())
    # Centred columns sum to nothing, and so does an empty row.
    is_largest = (np.abs(values[row]) > np.abs(np.delete(values, row, axis=0)).max(axis=0)).any()
    return row if is_largest and np.allclose(values[row], half, rtol=1e-4, atol=0) else None


def _rounding_steps(rows: np.ndarray) -> np.ndarray:
    """For each column, the last decimal place that it uses."""
    steps = np.zeros(rows.shape[1])
    for decimals in range(6, -1, -1):
        steps[np.isclose(rows, rows.round(decimals), rtol=1e-9, atol=0).all(axis=0)] = 10.0**-decimals
    return steps


def _agrees(found: np.ndarray, expected: np.ndarray, tolerance: np.ndarray | float) -> np.ndarray:
    return np.abs(found - expected) <= tolerance + _RELATIVE_ERROR * np.abs(found)


def _is_telling(rows: np.ndarray, column: int, tolerance: float, terms: np.ndarray) -> bool:
    """Whether a match means anything: the column dwarfs the tolerance, and is no copy of one of its terms."""
    is_large = np.abs(rows[:, column]) > 5 * tolerance
    is_copy = (rows[:, terms] == rows[:, [column]]).all(axis=0)
    is_near = _agrees(rows[:, terms], rows[:, [column]], tolerance).mean(axis=0) > 0.9
    return bool(is_large.sum() >= _FEWEST_ROWS and not (is_copy | is_near).any())


def _weighted_means(
    rows: np.ndarray, steps: np.ndarray, sources: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Each column that is a mean or sum of sources, perhaps normalised first, with the mask of those."""
    if len(rows) < 2 * sources.sum():  # too few genes to pin down the weights
        return
    size = np.abs(rows[:, sources]).mean(axis=1, keepdims=True)
    scaled = rows / (size + np.median(size))  # or a few bright genes would decide the fit
    for column in np.flatnonzero(_is_nearly_dependent(scaled, sources)).tolist():
        from scipy.optimize import nnls  # slow to import, and seldom needed

        others = sources & (np.arange(len(sources)) != column)
        weights = np.zeros(len(sources))
        weights[others] = nnls(scaled[:, others], scaled[:, column], maxiter=100 * len(sources))[0]
        parts = weights * np.abs(rows).mean(axis=0)
        terms = parts > 0.01 * parts.max()
        tolerance = steps[column] + weights @ steps * (steps[sources] < 1).all()  # counts are exact
        if (
            terms.sum() >= 2
            and _agrees(rows[:, column], rows @ weights, tolerance).mean() > 0.98
            and _is_telling(rows, column, tolerance, terms)
            # Two samples in unequal parts, as whole counts, are a contaminated sample.
            and (terms.sum() > 2 or steps[column] < 1 or np.ptp(weights[terms]) < 0.01)
        ):
            yield column, terms


def _is_nearly_dependent(scaled: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Whether least squares on the (other) sources leaves under 2% of each column."""
    unit = scaled / np.maximum(np.linalg.norm(scaled, axis=0), 1e-300)
    products = unit[:, sources].T @ unit
    inverse = np.linalg.inv(products[:, sources] + 1e-10 * np.eye(len(products)))
    squared_residual = 1 - (products * (inverse @ products)).sum(axis=0)
    squared_residual[sources] = 1 / np.diag(inverse)
    return (squared_residual < 0.02**2) & scaled.any(axis=0)


def _statistics(
    rows: np.ndarray, steps: np.ndarray, sources: np.ndarray, groups: list[np.ndarray]
) -> np.ndarray:
    """A mask of the columns that equal a statistic of a group of sources."""
    found = np.zeros(len(sources), bool)
    tolerance = 0.51 * steps + steps[sources].max() * (steps[sources] < 1).all()
    brightest = np.argsort(np.abs(rows[:, sources]).sum(axis=1))[len(rows) // 2 :]
    screened = rows[brightest[evenly_spaced(len(brightest), _SCREENED_ROWS)]]
    for terms in _subsets(sources, groups):
        passed = _agrees(screened, _summaries(screened[:, terms])[..., None], tolerance).mean(axis=1) > 0.9
        passed[:, terms] = False
        for statistic, column in np.argwhere(passed):
            expected = _summaries(rows[:, terms])[statistic]
            if _agrees(rows[:, column], expected, tolerance[column]).mean() > 0.98:
                found[column] |= _is_telling(rows, column, tolerance[column], terms)
    return found


def _subsets(sources: np.ndarray, groups: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Positions of the groups, of all sources but one, and of neighbouring sources."""
    every = np.flatnonzero(sources).tolist()
    cuts = range(len(every) + 1)
    if len(every) > _MOST_FOR_RUNS:  # then only all, less a few at either end
        runs = [every[start : len(every) - stop] for start in range(6) for stop in range(6)]
    else:
        runs = [every[start:stop] for start, stop in combinations(cuts, 2)]
        runs += [every[:place] + every[place + 1 :] for place in cuts]
    subsets = {tuple(run) for run in runs} | {tuple(np.flatnonzero(group & sources)) for group in groups}
    return (np.array(subset) for subset in subsets if len(subset) > 1)


def _summaries(terms: np.ndarray) -> np.ndarray:
    """The usual statistics of each row."""
    n = terms.shape[1]
    ordered, total = np.sort(terms), terms.sum(axis=1)
    squares = ((terms - total[:, None] / n) ** 2).sum(axis=1)
    lowest, highest, median = (
        ordered[:, 0],
        ordered[:, -1],
        (ordered[:, n // 2] + ordered[:, (n - 1) // 2]) / 2,
    )
    variances = [squares / (n - 1), squares / n]
    deviations = np.sqrt([*variances, variances[0] / n])
    geometric_mean = (np.abs(terms) ** (1 / n)).prod(axis=1)
    return np.array(
        [total, total / n, median, geometric_mean, lowest, highest, highest - lowest, *variances, *deviations]
    )

"""Columns that were computed from the others: means, sums, standard deviations and the like."""

from collections.abc import Iterator
from itertools import combinations, groupby
from math import comb

import numpy as np

from gpupca.io.columns.compare import evenly_spaced, ordinary

_ROWS = 600  # on which a summary must hold
_MOST_VALUES = 2**18  # among which those rows are sought
_FEWEST_ROWS = 8  # for a match to mean anything
_SCREENED_ROWS = 6  # nearly every guess fails on these, and the rest are tried on all
_MOST_FOR_RUNS = 24  # columns, of which every run of neighbours is tried as a group
_MOST_SUBSETS = 300  # of one size
_RELATIVE_ERROR = 1e-3  # of numbers printed to four digits


def derived_columns(
    values: np.ndarray, sources: np.ndarray, suspects: np.ndarray, groups: list[list[int]]
) -> np.ndarray:
    """Gives a mask of the `suspects` that summarise two or more of the `sources`, to within their rounding.

    `values` is (n_genes, n_columns), and all three masks are (n_columns,). `groups` hold the positions of
    columns that may have been summarised together. A copy of a column is not derived: it is a duplicated
    sample, which the checks must see.
    """
    if not suspects.any():
        return suspects
    n_rows = max(100, min(4 * _ROWS, _MOST_VALUES // len(sources)))
    rows = ordinary(values[evenly_spaced(len(values), n_rows)].astype(float))
    rows = rows[np.isfinite(rows[:, sources]).all(axis=1)]
    rows = rows[np.ptp(rows[:, sources], axis=1) > 0]
    rows = rows[evenly_spaced(len(rows), _ROWS)]
    derived = np.zeros(len(sources), bool)
    if len(rows) < _FEWEST_ROWS or sources.sum() < 2:
        return derived
    if not np.ptp(rows[:, sources] - rows[:, sources][:, :1], axis=0).any():  # one column, shifted
        return derived
    rows = np.nan_to_num(rows)
    steps = _rounding_steps(rows)
    # One summary can hide another, so the search goes on among the sources that remain.
    while (sources & ~derived).sum() > 1:
        rest = sources & ~derived
        averaged = dict(_weighted_means(rows, steps, rest, suspects & ~derived))
        groups = [*groups, *averaged.values()]
        found = _statistics(rows, steps, rest, suspects & ~derived, groups)
        found[list(averaged)] = True
        if not found.any():
            break
        derived |= found
    return derived


def _rounding_steps(rows: np.ndarray) -> np.ndarray:
    """Gives the last decimal place that each column uses (n_columns,), or 0 if it uses more than six."""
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
    rows: np.ndarray, steps: np.ndarray, sources: np.ndarray, suspects: np.ndarray
) -> Iterator[tuple[int, list[int]]]:
    """Yields each column that is a mean or sum of sources, perhaps normalised first, and their positions."""
    if len(rows) < 2 * sources.sum() or (rows[:, sources] < 0).mean() > 0.25:
        # Too few genes to pin down the weights; or centred values, of which any mixture may be a sample.
        return
    size = np.abs(rows[:, sources]).mean(axis=1, keepdims=True)
    scaled = rows / (size + np.median(size))  # or a few bright genes would decide the fit
    rounding = (steps + steps[sources].max()) * np.linalg.norm(1 / (size + np.median(size)))
    for column in np.flatnonzero(suspects & _is_nearly_dependent(scaled, sources, rounding)).tolist():
        from scipy.optimize import nnls  # slow to import, and seldom needed

        others = sources & (np.arange(len(sources)) != column)
        weights = np.zeros(len(sources))
        weights[others] = nnls(scaled[:, others], scaled[:, column], maxiter=100 * len(sources))[0]
        parts = weights * np.abs(rows).mean(axis=0)
        terms = parts > 0.01 * parts.max()
        tolerance = steps[column]
        if (steps[sources] < 1).all():  # counts are exact
            tolerance = tolerance + weights @ steps
        if (
            terms.sum() >= 2
            and _agrees(rows[:, column], rows @ weights, tolerance).mean() > 0.98
            and _is_telling(rows, column, tolerance, terms)
            and _are_averaging(weights[terms], parts[terms], is_whole=steps[column] == 1)
        ):
            yield column, np.flatnonzero(terms).tolist()


def _are_averaging(weights: np.ndarray, parts: np.ndarray, *, is_whole: bool) -> bool:
    """Whether the weights are equal or make up for depth. Another mixture is a contaminated sample."""
    if np.ptp(weights) < 0.01 * weights.max():
        return bool(min(abs(weights[0] - 1), abs(weights.sum() - 1)) < 0.01)
    return len(weights) > 3 or bool(parts.max() < 2 * parts.min() and not is_whole)


def _is_nearly_dependent(scaled: np.ndarray, sources: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    """Whether least squares on the (other) sources leaves no more of each column than its `rounding`."""
    norms = np.maximum(np.linalg.norm(scaled, axis=0), 1e-100)
    unit = scaled / norms
    products = unit[:, sources].T @ unit
    inverse = np.linalg.inv(products[:, sources] + 1e-10 * np.eye(len(products)))
    squared_residual = 1 - (products * (inverse @ products)).sum(axis=0)
    squared_residual[sources] = 1 / np.diag(inverse)
    return (squared_residual < np.minimum(rounding / norms + _RELATIVE_ERROR, 0.02) ** 2) & scaled.any(axis=0)


def _statistics(
    rows: np.ndarray, steps: np.ndarray, sources: np.ndarray, suspects: np.ndarray, groups: list[list[int]]
) -> np.ndarray:
    """A mask of the suspects that equal a statistic of a group of sources."""
    found = np.zeros(len(sources), bool)
    tolerance = 0.51 * steps
    if (steps[sources] < 1).all():  # counts are exact
        tolerance += steps[sources].max()
    brightest = np.argsort(np.abs(rows[:, sources]).sum(axis=1))[-max(_SCREENED_ROWS, len(rows) // 10) :]
    screened = rows[brightest[evenly_spaced(len(brightest), _SCREENED_ROWS)]]
    columns = np.flatnonzero(suspects & (np.abs(screened) > 5 * tolerance).any(axis=0))
    if not len(columns):
        return found
    for subsets in _subsets(sources, groups):
        guesses = _summaries(screened[:, subsets])[..., None]  # statistics x rows x subsets x 1
        n_agreeing = _agrees(screened[:, None, columns], guesses, tolerance[columns]).sum(axis=1)
        is_term = (subsets[..., None] == columns).any(axis=1)
        passed = np.argwhere((n_agreeing >= len(screened) - 1) & ~is_term)[:_MOST_SUBSETS]
        for statistic, subset, suspect in passed:
            terms = subsets[subset]
            column = columns[suspect]
            expected = _summaries(rows[:, terms])[statistic]
            if _agrees(rows[:, column], expected, tolerance[column]).mean() > 0.98:
                found[column] |= _is_telling(rows, column, tolerance[column], terms)
    return found


def _subsets(sources: np.ndarray, groups: list[list[int]]) -> list[np.ndarray]:
    """The groups, runs of neighbouring sources, and all sources but a few: an array for each size."""
    every = np.flatnonzero(sources).tolist()
    subsets = {tuple(at for at in group if sources[at]) for group in groups}
    if len(every) > _MOST_FOR_RUNS:  # then only all, less a few at either end
        subsets |= {tuple(every[start : len(every) - stop]) for start in range(5) for stop in range(5)}
    else:
        subsets |= {tuple(every[start:stop]) for start, stop in combinations(range(len(every) + 1), 2)}
        for size in range(len(every) - 1, 1, -1):
            if comb(len(every), size) > _MOST_SUBSETS:
                break
            subsets.update(combinations(every, size))
    by_size = groupby(sorted(subsets, key=len), len)
    return [np.array(list(alike)) for size, alike in by_size if size > 1]


def _summaries(terms: np.ndarray) -> np.ndarray:
    """The usual statistics over the last axis, stacked on a new first one."""
    n = terms.shape[-1]
    ordered = np.sort(terms)
    total = terms.sum(axis=-1)
    lowest = ordered[..., 0]
    highest = ordered[..., -1]
    median = (ordered[..., n // 2] + ordered[..., (n - 1) // 2]) / 2
    squared_deviations = ((terms - total[..., None] / n) ** 2).sum(axis=-1)
    variances = [squared_deviations / (n - 1), squared_deviations / n]
    deviations = np.sqrt([*variances, variances[0] / n])
    geometric_mean = (np.abs(terms) ** (1 / n)).prod(axis=-1)
    levels = [total, total / n, median, geometric_mean, lowest, highest]
    cv = np.divide(n * deviations[0], total, out=np.zeros(total.shape), where=total != 0)
    return np.array([*levels, highest - lowest, *variances, *deviations, cv, 100 * cv])

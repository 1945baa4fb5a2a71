"""How alike a table's columns are: in their kind of values, their distribution and their order of genes."""

from functools import cached_property

import numpy as np

CORRELATED = 0.6  # Spearman's. Different tissues reach it, and lengths beside counts seldom do.
ALIKE = 0.8  # a `Comparison.resemblance` that different tissues mostly reach
UNLIKE = 0.55  # one that annotations seldom reach

_QUANTILES = [0, 0.01, 0.25, 0.5, 0.75, 0.99, 1]
_RANKED_ROWS = 2000
_LARGEST_LOG = 30  # a column with a larger value is not logged
_EVEN = 0.25  # a Gini coefficient below which differences are mostly sampling noise


def evenly_spaced(size: int, most: int) -> slice:
    """Gives a slice that takes at most `most` of `size` positions, evenly spaced."""
    return slice(None, None, max(1, -(-size // most)))


def ordinary(values: np.ndarray) -> np.ndarray:
    """Gives the values with NaN for those whose squares would overflow, and 0 where they would vanish."""
    sizes = np.abs(values)
    return np.where(sizes < 1e100, np.where(sizes > 1e-100, values, 0), np.nan)


def fractional_part(values: np.ndarray) -> np.ndarray:
    """Gives the fraction (n_columns,) of each column's non-zero values that are not whole.

    `values` is (n_rows, n_columns).
    """
    values = np.nan_to_num(values, posinf=0, neginf=0)
    n_fractional = (np.abs(values - np.rint(values)) > 0).sum(axis=0)
    n_non_zero = (np.abs(values) > 0).sum(axis=0)
    return n_fractional / np.maximum(n_non_zero, 1)


def are_proportions(values: np.ndarray) -> np.ndarray:
    """Gives a mask (n_columns,) of the columns that hold fractions between 0 and 1, as of p-values.

    `values` is (n_rows, n_columns).
    """
    is_outside = (values < 0) | (values > 1)
    is_inside = (values > 0) & (values < 1)
    return np.asarray(is_inside.any(axis=0) & ~is_outside.any(axis=0))


class Comparison:
    """Statistics of each column of `values` (n_genes, n_columns), and of each pair of columns.

    Missing values are passed over. The attributes other than `values` are (n_columns,). `low` and `high` are
    the 1st and 99th percentiles. `negative` and `detected` are the fractions of a column's values that are
    below 0 and above its lowest, and `fractional` is its `fractional_part`.
    """

    def __init__(self, values: np.ndarray) -> None:
        self.values = ordinary(values)
        self.n_present = np.isfinite(self.values).sum(axis=0)
        self._sorted = np.sort(self.values.T)
        places = np.rint(np.outer(np.maximum(self.n_present - 1, 0), _QUANTILES)).astype(int)
        quantiles = np.nan_to_num(np.take_along_axis(self._sorted, places, axis=1))
        self.lowest, self.low, lower, self.median, upper, self.high, self.highest = quantiles.T
        # The quartile coefficient of dispersion, which a few extreme values cannot raise.
        self.dispersion = np.divide(upper - lower, upper + lower, out=np.ones(len(lower)), where=lower > 0)
        self.fractional = fractional_part(self.values)
        self.is_proportion = are_proportions(self.values)
        self.negative = self._mean(self.values < 0)
        # Genes without reads share the lowest value, also after normalising and logging.
        self.detected = self._mean(self.values > self.lowest)
        self.is_centered = self.negative > 0.25
        self.is_large = (self.highest > _LARGEST_LOG) | (self.fractional == 0)
        self.is_unlogged = self.is_large & (self.low >= -0.05 * self.high) & (self.highest > 0)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return np.nansum(values, axis=0) / np.maximum(self.n_present, 1)

    @cached_property
    def of_kind(self) -> np.ndarray:
        """A mask (n_columns, n_columns) of whether column i holds the same kind of values as column j.

        The kinds are whole numbers, negative ones, and proportions.
        """
        # Estimated counts are partly whole, and corrected ones now and then negative: so the wide margins.
        differ = np.outer(self.fractional < 0.01, self.fractional > 0.25)
        differ |= np.outer(self.is_proportion, (self.high > 2) | self.is_centered)
        # The sign of a logarithm depends on the depth, so it does not set apart logs that are correlated.
        is_negative = np.outer(self.is_centered, self.negative < 0.01)
        is_negative &= self.is_unlogged | (self.correlation < CORRELATED)
        return ~(differ | differ.T | is_negative)

    @cached_property
    def resemblance(self) -> np.ndarray:
        """How well column i's distribution passes for sample j's, from 0 to 1 (n_columns, n_columns).

        A few genes hold most of an unlogged sample, and noise or a lack of reads only makes that more so.
        Lengths, positions and ids are spread more evenly. A logged sample keeps to the others' range.
        """
        inequality = -np.log(1 - self.gini.clip(_EVEN))
        as_unlogged = inequality[:, None] / inequality
        width = np.maximum(self.high - self.low, 1e-9)
        ratio = width[:, None] / width
        offset = np.abs(self.median[:, None] - self.median) / width
        as_logged = np.minimum(np.minimum(ratio, 2.5 / ratio), 1.5 - offset)
        return np.where(self.is_unlogged, as_unlogged, as_logged).clip(0, 1)

    @cached_property
    def gini(self) -> np.ndarray:
        """The Gini coefficients (n_columns,), with the brightest genes capped, as tissues differ in those."""
        ceiling = np.where(self.high > 0, self.high, np.inf)[:, None]
        values = np.nan_to_num(self._sorted).clip(0, ceiling)
        n = np.maximum(self.n_present, 1)
        weighted = values @ (np.arange(values.shape[1]) + 0.5) / np.maximum(values.sum(axis=1), 1e-300)
        return 2 * weighted / n - 1

    @cached_property
    def correlation(self) -> np.ndarray:
        """Spearman's correlation of each pair of columns (n_columns, n_columns)."""
        return self._ranks.T @ self._ranks

    @cached_property
    def _ranked_rows(self) -> np.ndarray:
        return self.values[evenly_spaced(len(self.values), _RANKED_ROWS)]

    @cached_property
    def _ranks(self) -> np.ndarray:
        return _unit_ranks(self._ranked_rows)

    @property
    def chance(self) -> float:
        """A correlation that unrelated columns do not reach: four standard errors."""
        return 4 / len(self._ranked_rows) ** 0.5

    def are_test_statistics(self, p_values: np.ndarray) -> np.ndarray:
        """Gives a mask of the columns that, with or without their sign, fall as one of `p_values` rises.

        Both masks are (n_columns,).
        """
        found = np.zeros(len(p_values), bool)
        for column in np.flatnonzero(p_values):
            tested = self._ranked_rows[~np.isnan(self._ranked_rows[:, column])]
            ranks = _unit_ranks(tested)
            sizes = _unit_ranks(np.abs(tested))
            found |= np.minimum(ranks[:, column] @ ranks, ranks[:, column] @ sizes) < -max(0.9, self.chance)
        return found

    def may_be_deviations(self, suspects: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Gives a mask of the `suspects` that rise with the other samples' SD, where their mean is the same.

        All three masks are (n_columns,).
        """
        found = np.zeros(len(samples), bool)
        n = samples.sum() - 1
        if not suspects.any() or n < 3 or not self.is_unlogged[samples].all():
            return found
        rows = self._ranked_rows[(self._ranked_rows[:, samples] > 0).all(axis=1)]
        rows = rows[evenly_spaced(len(rows), 500)]
        if len(rows) < 50:
            return found
        rows = rows / np.where(samples, np.median(rows, axis=0), 1)
        own = rows[:, suspects]
        values = rows[:, samples]
        mean = (values.sum(axis=1, keepdims=True) - own).clip(1e-100) / n
        mean_square = ((values**2).sum(axis=1, keepdims=True) - own**2) / n
        correlation = (_unit_ranks(own / mean) * _unit_ranks(mean_square / mean**2)).sum(axis=0)
        found[suspects] = correlation > max(CORRELATED, 0.3 + 4 / len(rows) ** 0.5)
        return found

    def follows(self, column: int, samples: np.ndarray) -> bool:
        """Whether a column is higher where the samples are, by three standard errors over all genes.

        `samples` is a mask (n_columns,).
        """
        pair = np.column_stack([self.values[:, column], np.nansum(self.values[:, samples], axis=1)])
        return bool(_unit_ranks(pair).prod(axis=1).sum() > 3 / np.sqrt(len(pair)))


def _unit_ranks(values: np.ndarray) -> np.ndarray:
    """Gives each column's ranks, centred and of length 1. Ties share theirs, and a missing value gets 0."""
    ranks = np.zeros(values.shape)
    for column, present in enumerate(~np.isnan(values.T)):
        _, inverse, ties = np.unique(values[present, column], return_inverse=True, return_counts=True)
        ranks[present, column] = (ties.cumsum() - ties / 2)[inverse] - len(inverse) / 2
    return ranks / np.maximum(np.linalg.norm(ranks, axis=0), 1e-12)

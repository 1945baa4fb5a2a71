"""How alike a table's columns are: in their kind of values, their distribution and their order of genes."""

from functools import cached_property

import numpy as np

CORRELATED = 0.6  # Spearman's. Different tissues reach it, and lengths beside counts seldom do.
# Of `Comparison.resemblance`. Different tissues mostly reach the first, and annotations seldom the second.
ALIKE, UNLIKE = 0.8, 0.55

_LEVELS = [0, 0.01, 0.25, 0.5, 0.75, 0.99, 1]
_RANKED_ROWS = 2000
_LARGEST_LOG = 30
_EVEN = 0.25  # a Gini coefficient below which differences are mostly sampling noise


def evenly_spaced(size: int, most: int) -> slice:
    """At most `most` of `size` positions."""
    return slice(None, None, max(1, -(-size // most)))


def ordinary(values: np.ndarray) -> np.ndarray:
    """Those whose squares would overflow become missing, and those whose squares would vanish become 0."""
    sizes = np.abs(values)
    return np.where(sizes < 1e100, np.where(sizes > 1e-100, values, 0), np.nan)


def fractional_part(values: np.ndarray) -> np.ndarray:
    """For each column, the fraction of its non-zero values that are not whole."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    return (np.abs(values - np.rint(values)) > 0).sum(axis=0) / np.maximum(
        (np.abs(values) > 0).sum(axis=0), 1
    )


def are_proportions(values: np.ndarray) -> np.ndarray:
    """For each column, whether it holds fractions between 0 and 1, as of p-values."""
    is_outside, is_inside = (values < 0) | (values > 1), (values > 0) & (values < 1)
    return np.asarray(is_inside.any(axis=0) & ~is_outside.any(axis=0))


class Comparison:
    """Statistics of each column of `values`, and of each pair of columns. Missing values are passed over."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = ordinary(values)
        self.n_present = np.isfinite(self.values).sum(axis=0)
        self._sorted = np.sort(self.values.T)
        places = np.rint(np.outer(np.maximum(self.n_present - 1, 0), _LEVELS)).astype(int)
        quantiles = np.nan_to_num(np.take_along_axis(self._sorted, places, axis=1))
        self.lowest, self.low, lower, self.median, upper, self.high, self.highest = quantiles.T
        # The quartile coefficient of dispersion, which a few extreme values cannot raise.
        self.dispersion = np.divide(upper - lower, upper + lower, out=np.ones(len(lower)), where=lower > 0)
        self.fractional, self.is_proportion = fractional_part(self.values), are_proportions(self.values)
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
        """`[i, j]`: whether column i is like j in holding whole numbers, negative ones, or proportions."""
        # Estimated counts are partly whole, and corrected ones now and then negative: so the wide margins.
        differ = np.outer(self.fractional < 0.01, self.fractional > 0.25)
        differ |= np.outer(self.is_proportion, (self.high > 2) | self.is_centered)
        # The sign of a logarithm depends on the depth, so it does not set apart logs that are correlated.
        is_negative = np.outer(self.is_centered, self.negative < 0.01)
        is_negative &= self.is_unlogged | (self.correlation < CORRELATED)
        return ~(differ | differ.T | is_negative)

    @cached_property
    def resemblance(self) -> np.ndarray:
        """`[i, j]`: how well the distribution of column i passes for that of sample j, from 0 to 1.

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
        """Each column's Gini coefficient, with the brightest genes capped, as tissues differ in those."""
        ceiling = np.where(self.high > 0, self.high, np.inf)[:, None]
        values, n = np.nan_to_num(self._sorted).clip(0, ceiling), np.maximum(self.n_present, 1)
        weighted = values @ (np.arange(values.shape[1]) + 0.5) / np.maximum(values.sum(axis=1), 1e-300)
        return 2 * weighted / n - 1

    @cached_property
    def correlation(self) -> np.ndarray:
        """Spearman's, of each pair of columns."""
        return self._ranks.T @ self._ranks

    @cached_property
    def _some(self) -> np.ndarray:
        return self.values[evenly_spaced(len(self.values), _RANKED_ROWS)]

    @cached_property
    def _ranks(self) -> np.ndarray:
        return _unit_ranks(self._some)

    @property
    def chance(self) -> float:
        """A correlation that unrelated columns do not reach: four standard errors."""
        return 4 / len(self._some) ** 0.5

    def are_test_statistics(self, p_values: np.ndarray) -> np.ndarray:
        """A mask of the columns that, with or without their sign, fall as one of the `p_values` rises."""
        found = np.zeros(len(p_values), bool)
        for column in np.flatnonzero(p_values):
            tested = self._some[~np.isnan(self._some[:, column])]
            ranks, sizes = _unit_ranks(tested), _unit_ranks(np.abs(tested))
            found |= np.minimum(ranks[:, column] @ ranks, ranks[:, column] @ sizes) < -max(0.9, self.chance)
        return found

    def may_be_deviations(self, suspects: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """A mask of the `suspects` that rise with the other samples' SD, where their mean is the same."""
        found, n = np.zeros(len(samples), bool), samples.sum() - 1
        if not suspects.any() or n < 3 or not self.is_unlogged[samples].all():
            return found
        rows = self._some[(self._some[:, samples] > 0).all(axis=1)]
        rows = rows[evenly_spaced(len(rows), 500)]
        if len(rows) < 50:
            return found
        rows = rows / np.where(samples, np.median(rows, axis=0), 1)
        own, values = rows[:, suspects], rows[:, samples]
        mean = (values.sum(axis=1, keepdims=True) - own).clip(1e-100) / n
        square = ((values**2).sum(axis=1, keepdims=True) - own**2) / n
        correlation = (_unit_ranks(own / mean) * _unit_ranks(square / mean**2)).sum(axis=0)
        found[suspects] = correlation > max(CORRELATED, 0.3 + 4 / len(rows) ** 0.5)
        return found

    def follows(self, column: int, samples: np.ndarray) -> bool:
        """Whether a column is higher where the samples are, by three standard errors over all genes."""
        pair = np.column_stack([self.values[:, column], np.nansum(self.values[:, samples], axis=1)])
        return bool(_unit_ranks(pair).prod(axis=1).sum() > 3 / np.sqrt(len(pair)))


def _unit_ranks(values: np.ndarray) -> np.ndarray:
    """Each column's ranks, centred and of length 1. Ties share their rank, and a missing value gets 0."""
    ranks = np.zeros(values.shape)
    for column, present in enumerate(~np.isnan(values.T)):
        _, inverse, ties = np.unique(values[present, column], return_inverse=True, return_counts=True)
        ranks[present, column] = (ties.cumsum() - ties / 2)[inverse] - len(inverse) / 2
    return ranks / np.maximum(np.linalg.norm(ranks, axis=0), 1e-12)

"""A few rows from across a matrix, and robust summaries of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from gpupca.backend.arrays import Csr
from gpupca.blocks.sources import Source, read_offsets

_MOST_RANGES = 8
_MOST_ROWS = 1000
_USUAL_SIZE = (2**19, 24)  # about how many values are read, and the fewest rows
_QUICK_SIZE = (2**16, 3)
_READ_VALUES = 2**23  # a chunk is inflated whole, however few of its rows are wanted
# Smaller values count as 0 and larger ones are clipped, so that ratios and squares stay finite.
_TINY = 1e-30
_HUGE = 1e30
# A level leaves out a sample's highest values: one in a hundred, or two, but never more than one in ten.
_VALUES_PER_OUTLIER = 100
_FEWEST_OUTLIERS = 2
_FEWEST_VALUES_PER_OUTLIER = 10


@dataclass(frozen=True, eq=False)
class RowSample:
    """Some rows of a matrix, (n_samples, n_genes), with the summaries that tell what they hold.

    Samples that hold nothing are left out. Missing and infinite values are stored as NaN.
    """

    matrix: sparse.csr_array  # float64, without stored zeros

    @classmethod
    def from_source(cls, source: Source, *, quick: bool = False) -> Self:
        """Read about half a million values and at least 24 rows; if `quick`, an eighth of that."""
        n_values, n_rows = _QUICK_SIZE if quick else _USUAL_SIZE
        blocks = (source.read_on_host(start, stop) for start, stop in _ranges(source, n_values, n_rows))
        matrix = sparse.vstack([_as_scipy(block) for block in blocks], format="csr")
        values = np.where(np.isfinite(matrix.data), matrix.data.clip(-_HUGE, _HUGE), np.nan)
        matrix.data = np.where(np.abs(values) < _TINY, 0, values)
        return cls._filled(matrix)

    @classmethod
    def _filled(cls, matrix: sparse.csr_array) -> Self:
        """The sample of the rows that hold a known value other than 0, thinned if they are many."""
        matrix.eliminate_zeros()
        n_known_before_row = np.append(0, np.cumsum(~np.isnan(matrix.data)))[matrix.indptr]
        filled = np.flatnonzero(np.diff(n_known_before_row))
        rows = filled[:: len(filled) // _MOST_ROWS + 1]
        return cls(matrix if len(rows) == matrix.shape[0] else matrix[rows])

    def with_genes(self, positions: np.ndarray) -> Self:
        """The sample of these genes alone. Given as many positions as it has genes, it is unchanged."""
        return self if len(positions) == self.n_genes else self._filled(self.matrix[:, positions])

    def replacing(self, where: np.ndarray, value: float | np.ndarray) -> Self:
        """The sample with `value` in place of those of `values` where the mask (n_values,) is true."""
        if not where.any():
            return self
        matrix = self.matrix.copy()
        matrix.data = np.where(where, value, matrix.data)
        return self._filled(matrix)

    @property
    def n_samples(self) -> int:
        """The number of rows that were kept."""
        return self.matrix.shape[0]

    @property
    def n_genes(self) -> int:
        """The number of columns."""
        return self.matrix.shape[1]

    @property
    def values(self) -> np.ndarray:
        """The values that are not zero, sample by sample, (n_values,)."""
        return self.matrix.data

    @cached_property
    def rows(self) -> np.ndarray:
        """The sample of each of `values`, (n_values,)."""
        return np.repeat(np.arange(self.n_samples), np.diff(self.matrix.indptr))

    def per_gene(self, terms: np.ndarray) -> np.ndarray:
        """Each gene's sum (n_genes,) of `terms` (n_values,), one for each of `values`. NaN adds nothing."""
        return np.bincount(self.matrix.indices, np.where(np.isnan(terms), 0, terms), self.n_genes)

    @cached_property
    def n_present(self) -> np.ndarray:
        """The number of samples in which each gene is neither zero nor missing, (n_genes,)."""
        return self.per_gene(~np.isnan(self.values))

    @cached_property
    def n_known(self) -> np.ndarray:
        """The number of samples in which each gene is not missing, (n_genes,)."""
        return self.n_samples - self.per_gene(np.isnan(self.values))

    @cached_property
    def means(self) -> np.ndarray:
        """Each gene's mean over the samples in which it is known, zeros included, (n_genes,)."""
        return self.per_gene(self.values) / self.n_known.clip(min=1)

    @cached_property
    def variances(self) -> np.ndarray:
        """Each gene's variance over the samples in which it is known, zeros included, (n_genes,)."""
        deviations = self.per_gene((self.values - self.means[self.matrix.indices]) ** 2)
        return (deviations + (self.n_known - self.n_present) * self.means**2) / (self.n_known - 1).clip(min=1)

    def zero_fraction(self, genes: np.ndarray) -> float:
        """The fraction of zeros among the known values of the genes in the mask (n_genes,); 0 if none."""
        return float(1 - self.n_present[genes].sum() / self.n_known[genes].sum()) if genes.any() else 0.0

    @cached_property
    def by_sample(self) -> list[np.ndarray]:
        """The positive values, rising, of each sample that has any."""
        rows = (np.sort(row[row > 0]) for row in np.split(self.values, self.matrix.indptr[1:-1]))
        return [row for row in rows if row.size]

    @cached_property
    def positive(self) -> np.ndarray:
        """The positive values of all samples, in one flat array."""
        return self.values[self.values > 0]

    @cached_property
    def totals(self) -> np.ndarray:
        """The sum of the positive values of each sample in `by_sample`."""
        return np.array([row.sum() for row in self.by_sample])

    @cached_property
    def levels(self) -> np.ndarray:
        """How high each of `by_sample` reaches without its top 1%, or without two values if that is more."""
        return np.array([row[-1 - _n_outliers(len(row))] for row in self.by_sample])

    @property
    def level(self) -> float:
        """How high a typical sample reaches: the median of `levels`, or 0 without positive values."""
        return float(np.median(self.levels)) if self.by_sample else 0.0


def _n_outliers(n_values: int) -> int:
    """How many of a sample's highest values its level leaves out."""
    fewest = min(n_values // _FEWEST_VALUES_PER_OUTLIER, _FEWEST_OUTLIERS)
    return max(n_values // _VALUES_PER_OUTLIER, fewest)


def _ranges(source: Source, n_wanted: int, fewest_rows: int) -> list[tuple[int, int]]:
    """Short row ranges, evenly spaced by stored values, so that empty droplets do not crowd out cells."""
    offsets = read_offsets(source)
    n_rows = source.shape[0]
    n_values = int(offsets[-1] - offsets[0])
    if n_values <= n_wanted or n_rows <= fewest_rows:
        return [(0, n_rows)]
    affordable = _READ_VALUES // (source.alignment * n_values / n_rows)
    n_ranges = int(np.clip(affordable, 1, min(_MOST_RANGES, fewest_rows)))
    length = n_wanted // n_ranges
    first_values = offsets[0] + (np.arange(n_ranges) + 0.5) * (n_values / n_ranges) - length / 2
    starts = np.searchsorted(offsets, first_values.astype(offsets.dtype), side="right") - 1
    starts = np.unique(starts // source.alignment * source.alignment)
    stops = np.searchsorted(offsets, np.minimum(offsets[starts].astype(np.int64) + length, offsets[-1]))
    stops = np.maximum(stops, starts + fewest_rows // len(starts))
    return list(zip(starts.tolist(), np.minimum(stops, [*starts[1:], n_rows]).tolist(), strict=True))


def _as_scipy(block: Csr | np.ndarray) -> sparse.csr_array:
    """Copy a block into a SciPy array of float64."""
    if isinstance(block, Csr):
        return block.with_data(block.data.astype(np.float64)).to_scipy().copy()
    present = block != 0  # SciPy's own conversion goes through coordinates, which is slower
    indptr = np.append(0, np.cumsum(present.sum(axis=1)))
    columns = np.broadcast_to(np.arange(block.shape[1]), block.shape)[present]
    return sparse.csr_array((block[present].astype(np.float64), columns, indptr), shape=block.shape)

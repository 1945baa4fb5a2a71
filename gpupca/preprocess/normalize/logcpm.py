"""edgeR's log2 counts per million, on library sizes corrected by TMM (Robinson and Oshlack 2010).

With L a sample's corrected library size and p = 2 / (the mean L), it is log2(1e6 (x / L + p) / (1 + 2p)).
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend
from gpupca.backend.block import take_columns
from gpupca.blocks.passes import Matrix, Sums
from gpupca.errors import InputError
from gpupca.preprocess.counts import SMALLEST_DIVISOR, CountStatistics, reciprocal
from gpupca.preprocess.normalize.base import Normalization, by_tiles, pick, replace_unless

_PRIOR_COUNT = 2
# The fractions of genes that TMM trims from each end.
_RATIO_TRIM = 0.3
_ABUNDANCE_TRIM = 0.05


@dataclass(frozen=True, eq=False)
class LogCpm(Normalization):
    """Log2 counts per million. `reference` holds the counts of the sample that others are compared with."""

    name = "logcpm"
    log_base = 2.0
    keeps_zeros = False
    description = (
        "Counts were converted to log2 counts per million with TMM factors, using gpupca's "
        "implementation of the method of edgeR (Robinson and Oshlack 2010)."
    )

    factor_scale: float = 1.0  # gives the fitted samples' TMM factors a product of 1
    mean_library: float = 1e6

    @classmethod
    def fit(cls, raw: Matrix, statistics: CountStatistics) -> tuple[Self, np.ndarray]:
        filled = statistics.totals > 0
        if not filled.any():
            raise InputError("logcpm needs counts, but every value is 0.")
        reference = _reference_sample(raw, statistics)
        libraries = raw.run("Fitting TMM factors", _libraries, rule=cls(reference)).rows
        scale = float(np.exp(np.log(statistics.totals[filled] / libraries[filled]).mean()))
        mean_library = scale * float(libraries[filled].mean())
        return cls(reference=reference, factor_scale=scale, mean_library=mean_library), scale * libraries

    def sample_factors(self, backend: Backend, block: Block) -> Array:
        """The corrected library sizes, (n_rows,): each sample's total times its TMM factor."""
        assert self.reference is not None
        factors = by_tiles(backend, block, _Tmm(backend, self.reference))
        return backend.row_sums(block) * factors * float(self.factor_scale)

    def apply(self, backend: Backend, block: Block, factors: Array | None) -> Block:
        assert factors is not None
        prior = _PRIOR_COUNT / float(self.mean_library)
        offset = math.log2(1e6 / (1 + 2 * prior))

        def transform(tile: Array, per_count: Array) -> Array:
            return backend.xp.log2(tile * per_count + prior) + offset

        return by_tiles(backend, block, transform, reciprocal(backend, factors))

    def for_genes(self, positions: np.ndarray) -> Self:
        # TMM sizes a library as a multiple of the reference's, which shrinks with the genes.
        assert self.reference is not None
        present = self.reference[positions]
        shrinkage = present.sum() / self.reference.sum() or 1.0
        return replace(self, reference=present, factor_scale=self.factor_scale / shrinkage)


class _Tmm:
    """Each row's weighted mean ratio to the reference, over genes of middling ratio and abundance."""

    def __init__(self, backend: Backend, reference: np.ndarray) -> None:
        genes = np.flatnonzero(reference)
        total = reference.sum()
        counts = reference[genes]
        self.backend = backend
        self.genes = backend.asarray(genes)
        self.least_log = backend.asarray(-1e4, np.float64)  # in place of an absent gene's minus infinity
        self.fractions = backend.asarray(counts / total)
        self.log_fractions = backend.asarray(np.log2(counts / total))
        self.variances = backend.asarray(1 / counts - 1 / total)

    def __call__(self, tile: Array) -> Array:
        """The TMM factors (n_rows,) of dense counts (n_rows, n_genes)."""
        backend = self.backend
        xp = self.backend.xp
        totals = xp.sum(tile, axis=1, keepdims=True)
        counts = xp.take(tile, self.genes, axis=1)
        if not counts.shape[1]:
            return xp.ones_like(totals[:, 0])
        # Masks are multiplied in, because choosing by them takes several times as long.
        present = counts > SMALLEST_DIVISOR
        counts *= backend.cast(present, np.float64)
        # Which genes tie depends on rounding, so the order of these operations is part of the method.
        fractions = counts / totals
        log_ratios = xp.log2(fractions / self.fractions)
        kept = self._middle(log_ratios, present, _RATIO_TRIM)
        kept &= self._middle(xp.log2(fractions) + self.log_fractions, present, _ABUNDANCE_TRIM)
        weights = backend.cast(kept, np.float64) / (1 / counts - 1 / totals + self.variances)
        mean = xp.vecdot(weights, xp.maximum(log_ratios, self.least_log)) / xp.sum(weights, axis=1)
        return 2 ** replace_unless(backend, xp.isfinite(mean), mean, 0)

    def _middle(self, values: Array, present: Array, trim: float) -> Array:
        """Which present values rank outside the trimmed ends. Equal values share their mean rank."""
        backend = self.backend
        xp = self.backend.xp
        ordered = xp.sort(values, axis=1, stable=False)  # absent genes, at minus infinity, come first
        n_present = backend.count_true(present)
        n_trimmed = xp.floor(n_present * trim)
        first = values.shape[1] - n_present + n_trimmed
        last = values.shape[1] - 1 - n_trimmed

        def value_and_mean_rank(position: Array) -> tuple[Array, Array]:
            value = pick(backend, ordered, position)
            return value, (backend.count_true(ordered < value) + backend.count_true(ordered <= value) - 1) / 2

        low, low_rank = value_and_mean_rank(first)
        high, high_rank = value_and_mean_rank(last)
        above = (values > low) | ((values == low) & (low_rank >= first))
        below = (values < high) | ((values == high) & (high_rank <= last))
        return present & above & below


def _reference_sample(raw: Matrix, statistics: CountStatistics) -> np.ndarray:
    """The counts (n_genes,) of the sample whose upper quartile is most typical.

    If most quartiles are 0, they are those of the best covered sample.
    """
    filled = np.flatnonzero(statistics.totals > 0)
    expressed = np.flatnonzero(statistics.fractions.mean > 0)
    outcome = raw.run("Choosing a reference sample", partial(_quartiles_and_coverage, expressed=expressed))
    quartiles, coverage = outcome.rows[filled].T
    quartiles = quartiles / statistics.totals[filled]
    best = np.abs(quartiles - quartiles.mean()).argmin() if np.median(quartiles) > 0 else coverage.argmax()
    counts = raw.runner.source.dense_row(int(filled[best]))
    return np.where(counts > SMALLEST_DIVISOR, counts, 0)  # this row has not been floored


def _quartiles_and_coverage(backend: Backend, block: Block, sums: Sums, expressed: np.ndarray) -> Array:
    """Each row's upper quartile and sum of square roots over the `expressed` genes, (n_rows, 2)."""
    xp = backend.xp
    position = 0.75 * (expressed.shape[0] - 1)

    def measure(tile: Array) -> Array:
        ordered = xp.sort(tile, axis=1, stable=False)
        low = ordered[:, math.floor(position)]
        high = ordered[:, math.ceil(position)]
        return xp.stack([low + (high - low) * (position % 1), xp.sum(xp.sqrt(tile), axis=1)], axis=1)

    return by_tiles(backend, take_columns(block, expressed), measure)


def _libraries(backend: Backend, block: Block, sums: Sums, rule: LogCpm) -> Array:
    return rule.sample_factors(backend, block)


METHOD = LogCpm

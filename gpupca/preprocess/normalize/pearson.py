"""Analytic Pearson residuals (Lause et al. 2021), with scanpy's defaults.

A count's expected value is its sample's total times its gene's fraction of all counts. The residual is the
difference over a negative binomial's standard deviation, clipped to ±√n for n samples.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend
from gpupca.blocks.passes import Matrix
from gpupca.preprocess.counts import CountStatistics
from gpupca.preprocess.normalize.base import Normalization, by_tiles

THETA = 100.0  # the negative binomial's inverse dispersion
_LEAST_VARIANCE = 1e-300  # so that a count of 0 where none is expected has a residual of 0


@dataclass(frozen=True, eq=False)
class Pearson(Normalization):
    """Pearson residuals, clipped to ±`limit`. `reference` is each gene's mean count.

    As in scanpy, totals are taken over the selected genes only.
    """

    name = "pearson"
    needs_counts = True
    for_cells = True
    gene_selection = "pearson"
    keeps_zeros = False
    selects_first = True
    format_version = 2
    gene_fields = ("reference", "counted")
    description = (
        "Counts were transformed to analytic Pearson residuals (Lause et al. 2021) with θ = 100, clipped at "
        "the square root of the number of {unit}s."
    )

    counted: np.ndarray | None = None  # whether each gene is part of the totals
    limit: float = math.inf

    @classmethod
    def fit(cls, raw: Matrix, counts: CountStatistics) -> tuple[Self, None]:
        n_samples, n_genes = raw.shape
        rule = cls(reference=counts.genes.mean, counted=np.ones(n_genes, bool), limit=math.sqrt(n_samples))
        return rule, None

    def with_selected_genes(self, columns: np.ndarray) -> Self:
        assert self.counted is not None
        return replace(self, counted=np.isin(np.arange(len(self.counted)), columns))

    def sample_factors(self, backend: Backend, block: Block) -> Array:
        """Each row's total over the mean total, (n_rows,)."""
        assert self.reference is not None and self.counted is not None
        if not self.counted.all():
            counted = backend.by_column(block, backend.asarray(self.counted, np.float32))
            block = backend.map_values(
                block, lambda counts: counts * backend.xp.astype(counted, counts.dtype)
            )
        return backend.row_sums(block) / float(self.reference[self.counted].sum() or 1)

    def for_columns(self, columns: np.ndarray) -> Self:
        return self.for_genes(columns)

    def apply(self, backend: Backend, block: Block, factors: Array | None) -> Block:
        assert factors is not None and self.reference is not None
        means = backend.asarray(self.reference)
        limit = backend.asarray(self.limit, np.float64)
        residuals = backend.fused(_pearson_residuals)
        return by_tiles(backend, block, lambda counts, sizes: residuals(counts, sizes, means, limit), factors)


def _pearson_residuals(xp: Any, counts: Array, factors: Array, means: Array, limit: Array) -> Array:
    expected = factors * means
    return clipped(xp, (counts - expected) / deviation(xp, expected), limit)


def deviation(xp: Any, expected: Array) -> Array:
    """The standard deviation of counts with these expected values."""
    variance = expected * (1 / THETA)
    variance += 1
    variance *= expected
    variance += _LEAST_VARIANCE
    return xp.sqrt(variance)


def clipped(xp: Any, residuals: Array, limit: Array) -> Array:
    """The residuals, kept within ±`limit`."""
    return xp.minimum(xp.maximum(residuals, -limit), limit)


METHOD = Pearson

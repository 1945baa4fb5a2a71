"""log(1 + x * target_sum / the sample's total): scanpy's `normalize_total`, then `log1p`."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend
from gpupca.blocks.passes import Matrix
from gpupca.preprocess.counts import CountStatistics, reciprocal
from gpupca.preprocess.normalize.base import Normalization


@dataclass(frozen=True, eq=False)
class LogNorm(Normalization):
    """Logs of counts scaled to `target_sum`. `reference` is each gene's usual fraction of a total."""

    name = "lognorm"
    for_cells = True
    gene_selection = "seurat"
    log_base = math.e
    is_log1p = True
    scales_to_target = True
    description = "Counts were scaled to the same total in each {unit} and transformed as ln(x + 1)."

    target_sum: float = 1e4

    @classmethod
    def fit(cls, raw: Matrix, counts: CountStatistics) -> tuple[Self, np.ndarray]:
        median_total = float(np.median(counts.totals[counts.totals > 0]))
        return cls(reference=counts.fractions.mean, target_sum=median_total), counts.totals

    def sample_factors(self, backend: Backend, block: Block) -> Array:
        """Each row's total, (n_rows,)."""
        return backend.row_sums(block)

    def apply(self, backend: Backend, block: Block, factors: Array | None) -> Block:
        assert factors is not None
        scales = backend.by_row(block, self.target_sum * reciprocal(backend, factors))
        return backend.map_values(block, lambda counts: backend.fused(_log_of_scaled)(counts, scales))

    def for_genes(self, positions: np.ndarray) -> Self:
        # Totals over fewer genes are smaller, and would inflate every value unless the target shrank too.
        assert self.reference is not None
        present = self.reference[positions]
        fraction = float(present.sum() / self.reference.sum())
        return replace(self, reference=present, target_sum=self.target_sum * fraction)


def _log_of_scaled(xp: Any, counts: Array, scales: Array) -> Array:
    return xp.log1p(counts * scales)


METHOD = LogNorm

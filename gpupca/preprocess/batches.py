"""Gene statistics within each batch. Without `batch_key`, all samples are one batch."""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, Csr
from gpupca.blocks.design_matrix import add_totals
from gpupca.blocks.passes import Matrix, Moments, NotFiniteError, Pass, PassResult, Sums, add_moments

_ROUNDING = 1e-12  # of a sum of squares; a smaller spread about the mean is none


@dataclass(frozen=True, eq=False)
class Batches:
    codes: np.ndarray | None = None  # int32: each sample's batch
    names: tuple[str, ...] = ("all",)

    def run(self, matrix: Matrix, task: Pass) -> PassResult:
        """The pass. If there are batches, its function is given `batches`, for `add_batch_moments`."""
        if self.codes is None:
            return matrix.run_pass(task)
        return matrix.run_pass(
            replace(
                task,
                arguments={**task.arguments, "n_batches": len(self.names)},
                per_row={**task.per_row, "batches": self.codes},
                scratch=task.scratch + 16 * len(self.names) * matrix.shape[1],
            )
        )

    def moments(self, matrix: Matrix) -> list[Moments]:
        """Of the genes in each batch, by a pass."""
        return self.finite_moments(matrix, self.run(matrix, Pass("Measuring genes", add_batch_moments)))

    def finite_moments(self, matrix: Matrix, outcome: PassResult) -> list[Moments]:
        """Those that a pass gathered with `add_batch_moments`."""
        if self.codes is None:
            return [matrix.finite_moments(outcome)]
        sums, squares = (matrix.backend.to_host(outcome.sums[name]) for name in ("sums", "squares"))
        if not np.isfinite(squares).all():
            raise NotFiniteError
        sizes = np.bincount(self.codes)
        means = sums / sizes[:, None]
        spreads = squares - sums * means
        spreads *= spreads > _ROUNDING * squares
        return list(map(Moments, sizes.tolist(), means, spreads))


ONE_BATCH = Batches()


def add_batch_moments(
    backend: Backend,
    block: Block,
    sums: Sums,
    row_factors: Array | None = None,
    batches: Array | None = None,
    n_batches: int = 1,
) -> None:
    if batches is None:
        add_moments(backend, block, sums, row_factors)
        return
    weights = backend.membership(batches, n_batches)
    weights = weights if row_factors is None else weights.with_data(row_factors)
    add_totals(backend, block, sums, weights, "sums")
    squared = backend.map_values(backend.cast(block, np.float64), backend.xp.square)
    add_totals(backend, squared, sums, weights.with_data(weights.data**2), "squares")


def by_batch(backend: Backend, block: Block, table: Array, batches: Array | None) -> Array:
    """A value for each batch and gene, shaped to combine with the block's values."""
    xp = backend.xp
    if batches is None:
        return backend.by_column(block, table[0, :])
    if not isinstance(block, Csr):
        return xp.take(table, batches, axis=0)
    starts = backend.by_row(block, backend.cast(batches, np.float64) * table.shape[1])
    return xp.take(xp.reshape(table, (-1,)), backend.cast(starts, np.int64) + block.indices)

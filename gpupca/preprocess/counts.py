"""The first pass over counts: each sample's total and each gene's moments, overall and within batches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from gpupca.backend.arrays import Array, Block, Csr
from gpupca.backend.base import Backend
from gpupca.backend.block import values_of
from gpupca.blocks.design_matrix import add_totals
from gpupca.blocks.passes import Matrix, Moments, NotFiniteError, Pass, PassResult, Sums, add_moments

_ROUNDING = 1e-12  # of a sum of squares; a smaller spread about the mean is none

SMALLEST_DIVISOR = 1e-290  # Cufflinks writes values such as 4e-320, whose reciprocals overflow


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


@dataclass(frozen=True, eq=False)
class CountStatistics:
    totals: np.ndarray  # of each sample
    detected: np.ndarray | None  # genes above zero in each sample, if asked for
    has_negatives: bool
    by_batch: list[Moments]  # of each gene's counts, or of their fractions of the sample's total
    of_fractions: bool
    also: PassResult | None = None  # of the pass that was made with this one

    @cached_property
    def genes(self) -> Moments:
        """`by_batch` over all samples."""
        return reduce(add, self.by_batch)

    @property
    def fractions(self) -> Moments:
        """Of each gene's fraction of the sample's total, or failing that of the mean total."""
        return self.genes if self.of_fractions else scaled(self.genes, 1 / self.totals.mean())


def count_statistics(
    raw: Matrix,
    *,
    count_detected: bool,
    of_fractions: bool = True,
    batches: Batches = ONE_BATCH,
    also: Pass | None = None,
) -> CountStatistics:
    """`also` is made on the same blocks. Its function returns float64 columns, or None."""
    task = also or Pass("", _nothing)
    own = {"count_detected": count_detected, "of_fractions": of_fractions, "also": task.function}
    task = replace(
        task, label="Reading counts", function=_add_statistics, arguments={**task.arguments, **own}
    )
    outcome = batches.run(raw, task)
    totals, sums = _finite(outcome.rows[:, 0]), outcome.sums
    return CountStatistics(
        totals,
        outcome.rows[:, 1].astype(np.int64) if count_detected else None,
        "negative" in sums and bool(raw.backend.to_host(sums["negative"]).any()),
        batches.finite_moments(raw, outcome),
        of_fractions,
        PassResult(sums, outcome.rows[:, 1 + count_detected :]) if also else None,
    )


def scaled(moments: Moments, factor: float) -> Moments:
    return Moments(moments.count, moments.mean * factor, moments.squared_deviations * factor**2)


def sample_totals(raw: Matrix) -> np.ndarray:
    """The totals alone, for a job that needs no more of the first pass."""
    return _finite(raw.run("Summing samples", _row_totals).rows)


def looks_like_droplets(totals: np.ndarray) -> bool:
    """Whether most rows hold a trace of what the real cells hold."""
    if len(totals) < 500:
        return False
    a_full_cell = np.partition(totals, -(rank := max(10, len(totals) // 10_000)))[-rank]
    return bool(np.median(totals) < min(100, a_full_cell / 50))


def reciprocal(backend: Backend, totals: Array) -> Array:
    """An empty sample stays zero under any factor. So does one whose total is too small to divide by."""
    return backend.fused(_reciprocal)(totals)


def _reciprocal(xp: Any, totals: Array) -> Array:
    return 1 / xp.where(xp.abs(totals) < SMALLEST_DIVISOR, 1.0, totals)


def _finite(totals: np.ndarray) -> np.ndarray:
    if not np.isfinite(totals).all():
        raise NotFiniteError
    return totals


def _add_statistics(
    backend: Backend,
    block: Block,
    sums: Sums,
    *,
    count_detected: bool,
    of_fractions: bool,
    also: Callable[..., Array | None],
    batches: Array | None = None,
    n_batches: int = 1,
    **others: Any,
) -> Array:
    totals, values = _row_totals(backend, block, sums), values_of(block)
    factors = reciprocal(backend, totals) if of_fractions else None
    add_batch_moments(backend, block, sums, factors, batches, n_batches)
    if values.size:
        sums.add("negative", backend.cast(backend.xp.reshape(backend.xp.min(values), (1,)) < 0, np.float64))
    columns = [totals, backend.row_sums(backend.nonzero(block))] if count_detected else [totals]
    rows, more = backend.xp.stack(columns, axis=1), also(backend, block, sums, **others)
    return rows if more is None else backend.xp.concat([rows, more], axis=1)


def _row_totals(backend: Backend, block: Block, sums: Sums) -> Array:
    return backend.row_sums(block)


def _nothing(backend: Backend, block: Block, sums: Sums) -> None:
    pass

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
    """The batch of each sample, and the batches' names. By default all samples are in one."""

    codes: np.ndarray | None = None  # (n_samples,) int32 positions in `names`; None for one batch
    names: tuple[str, ...] = ("all",)

    def run(self, matrix: Matrix, task: Pass) -> PassResult:
        """Make the pass. If there are batches, its function is given `batches`, for `add_batch_moments`."""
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
        """Measure the genes in each batch, by a pass."""
        return self.finite_moments(matrix, self.run(matrix, Pass("Measuring genes", add_batch_moments)))

    def finite_moments(self, matrix: Matrix, outcome: PassResult) -> list[Moments]:
        """Each batch's moments, as a pass gathered them with `add_batch_moments`. They must be finite."""
        if self.codes is None:
            return [matrix.finite_moments(outcome)]
        sums, squares = (matrix.backend.to_host(outcome.sums[name]) for name in ("sums", "squares"))
        if not np.isfinite(squares).all():
            raise NotFiniteError
        sizes = np.bincount(self.codes)
        means = sums / sizes[:, None]
        squared_deviations = squares - sums * means
        above_rounding = squared_deviations > _ROUNDING * squares
        squared_deviations *= above_rounding
        return list(map(Moments, sizes.tolist(), means, squared_deviations))


ONE_BATCH = Batches()


def add_batch_moments(
    backend: Backend,
    block: Block,
    sums: Sums,
    row_factors: Array | None = None,
    batches: Array | None = None,
    n_batches: int = 1,
) -> None:
    """Add a block's terms of the genes' moments in each batch to `sums`.

    `row_factors` (n_rows,) multiply the rows first. `batches` (n_rows,) is each row's batch, or None for one.
    """
    if batches is None:
        add_moments(backend, block, sums, row_factors)
        return
    weights = backend.membership(batches, n_batches)
    weights = weights if row_factors is None else weights.with_data(row_factors)
    add_totals(backend, block, sums, weights, "sums")
    squared = backend.map_values(backend.cast(block, np.float64), backend.xp.square)
    add_totals(backend, squared, sums, weights.with_data(weights.data**2), "squares")


def by_batch(backend: Backend, block: Block, table: Array, batches: Array | None) -> Array:
    """Look up each of the block's values in `table` (n_batches, n_genes), by its row's batch and its gene.

    The result is shaped to combine with the block's values. `batches` is (n_rows,), or None for one batch.
    """
    xp = backend.xp
    if batches is None:
        return backend.by_column(block, table[0, :])
    if not isinstance(block, Csr):
        return xp.take(table, batches, axis=0)
    starts = backend.by_row(block, backend.cast(batches, np.float64) * table.shape[1])
    return xp.take(xp.reshape(table, (-1,)), backend.cast(starts, np.int64) + block.indices)


@dataclass(frozen=True, eq=False)
class CountStatistics:
    """What the first pass over counts measured of each sample and each gene."""

    totals: np.ndarray  # (n_samples,)
    detected: np.ndarray | None  # (n_samples,): how many genes are not zero, if asked for
    has_negatives: bool
    by_batch: list[Moments]  # of each gene's counts, or of their fractions of the sample's total
    of_fractions: bool
    also: PassResult | None = None  # of the pass that was made with this one

    @cached_property
    def genes(self) -> Moments:
        """The genes' moments over all samples: those of `by_batch` together."""
        return reduce(add, self.by_batch)

    @property
    def fractions(self) -> Moments:
        """The moments of each gene's fraction of the sample's total, or failing that of the mean total."""
        return self.genes if self.of_fractions else scaled(self.genes, 1 / self.totals.mean())


def count_statistics(
    raw: Matrix,
    *,
    count_detected: bool,
    of_fractions: bool = True,
    batches: Batches = ONE_BATCH,
    also: Pass | None = None,
) -> CountStatistics:
    """Make the first pass over counts (n_samples, n_genes).

    With `of_fractions`, the genes' moments are those of counts over their sample's total. The pass `also` is
    made on the same blocks. Its function returns float64 columns, or None.
    """
    task = also or Pass("", _nothing)
    own = {"count_detected": count_detected, "of_fractions": of_fractions, "also": task.function}
    task = replace(
        task, label="Reading counts", function=_add_statistics, arguments={**task.arguments, **own}
    )
    outcome = batches.run(raw, task)
    totals = _finite(outcome.rows[:, 0])
    sums = outcome.sums
    n_own_columns = 2 if count_detected else 1
    return CountStatistics(
        totals=totals,
        detected=outcome.rows[:, 1].astype(np.int64) if count_detected else None,
        has_negatives="negative" in sums and bool(raw.backend.to_host(sums["negative"]).any()),
        by_batch=batches.finite_moments(raw, outcome),
        of_fractions=of_fractions,
        also=PassResult(sums, outcome.rows[:, n_own_columns:]) if also else None,
    )


def scaled(moments: Moments, factor: float) -> Moments:
    """The moments that the values would have if each were multiplied by `factor`."""
    return Moments(moments.count, moments.mean * factor, moments.squared_deviations * factor**2)


def sample_totals(raw: Matrix) -> np.ndarray:
    """Each sample's total, (n_samples,), for a job that needs no more of the first pass."""
    return _finite(raw.run("Summing samples", _row_totals).rows)


def looks_like_droplets(totals: np.ndarray) -> bool:
    """Whether most rows hold a trace of what the real cells hold, by their totals (n_samples,)."""
    if len(totals) < 500:
        return False
    rank = max(10, len(totals) // 10_000)
    a_full_cell = np.partition(totals, -rank)[-rank]
    return bool(np.median(totals) < min(100, a_full_cell / 50))


def reciprocal(backend: Backend, totals: Array) -> Array:
    """1 / totals, in the same shape, with 1 for a total that is 0 or too small to divide by.

    An empty sample stays zero under any factor, and so in effect does one with so small a total.
    """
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
    """Add the block's moments to `sums`. Gives columns: totals, detected genes if asked, and `also`'s."""
    totals = _row_totals(backend, block, sums)
    values = values_of(block)
    factors = reciprocal(backend, totals) if of_fractions else None
    add_batch_moments(backend, block, sums, factors, batches, n_batches)
    if values.size:
        sums.add("negative", backend.cast(backend.xp.reshape(backend.xp.min(values), (1,)) < 0, np.float64))
    columns = [totals, backend.row_sums(backend.nonzero(block))] if count_detected else [totals]
    rows = backend.xp.stack(columns, axis=1)
    more = also(backend, block, sums, **others)
    return rows if more is None else backend.xp.concat([rows, more], axis=1)


def _row_totals(backend: Backend, block: Block, sums: Sums) -> Array:
    return backend.row_sums(block)


def _nothing(backend: Backend, block: Block, sums: Sums) -> None:
    pass

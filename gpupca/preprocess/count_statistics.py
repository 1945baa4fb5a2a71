"""The first pass over counts: all that is needed to fit `lognorm` and choose its genes."""

from dataclasses import dataclass

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, values_of
from gpupca.blocks.matrix import Matrix, NotFiniteError
from gpupca.blocks.moments import Moments, add_moments
from gpupca.blocks.passes import Sums

SMALLEST_DIVISOR = 1e-290  # Cufflinks writes values such as 4e-320, whose reciprocals overflow


@dataclass(frozen=True, eq=False)
class CountStatistics:
    totals: np.ndarray  # of each sample
    detected: np.ndarray | None  # genes above zero in each sample, if asked for
    fractions: Moments  # of each gene's value over its sample's total
    has_negatives: bool


def count_statistics(raw: Matrix, *, count_detected: bool) -> CountStatistics:
    outcome = raw.run("Reading counts", _add_statistics, count_detected=count_detected)
    totals = _finite(outcome.rows[:, 0])
    detected = outcome.rows[:, 1].astype(np.int64) if count_detected else None
    has_negatives = "negative" in outcome.sums and bool(raw.backend.to_host(outcome.sums["negative"]).any())
    return CountStatistics(totals, detected, outcome.sums["moments"].on_host(raw.backend), has_negatives)


def sample_totals(raw: Matrix) -> np.ndarray:
    return _finite(raw.run("Summing samples", _row_totals).rows)


def looks_like_droplets(totals: np.ndarray) -> bool:
    """Whether most rows hold a trace of what the real cells hold."""
    if len(totals) < 500:
        return False
    a_full_cell = np.partition(totals, -(rank := max(10, len(totals) // 10_000)))[-rank]
    return bool(np.median(totals) < min(100, a_full_cell / 50))


def reciprocal(backend: Backend, totals: Array) -> Array:
    """An empty sample stays zero under any factor. So does one whose total is too small to divide by."""
    return 1 / backend.xp.where(
        backend.xp.abs(totals) < SMALLEST_DIVISOR, backend.xp.ones_like(totals), totals
    )


def _finite(totals: np.ndarray) -> np.ndarray:
    if not np.isfinite(totals).all():
        raise NotFiniteError
    return totals


def _add_statistics(backend: Backend, block: Block, sums: Sums, count_detected: bool) -> Array:
    totals, values = backend.row_sums(block), values_of(block)
    add_moments(backend, block, sums, reciprocal(backend, totals))
    if values.size:
        sums.add("negative", backend.cast(backend.xp.reshape(backend.xp.min(values), (1,)) < 0, np.float64))
    columns = [totals, backend.row_sums(backend.nonzero(block))] if count_detected else [totals]
    return backend.xp.stack(columns, axis=1)


def _row_totals(backend: Backend, block: Block, sums: Sums) -> Array:
    return backend.row_sums(block)

"""Working on a few rows at a time, and the order statistics that the bulk normalisations are built on."""

from collections.abc import Callable, Iterator

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, Csr, values_of

# Sorting and masking make many copies. On a CPU those of a tile stay in cache; a GPU needs larger ones.
_CPU_TILE, _GPU_TILE = 2**16, 2**23
_BUDGET_PER_VALUE = 512  # bytes, so that a tile's copies take a small part of a card's budget


def by_tiles(backend: Backend, block: Block, function: Callable[..., Array], *per_row: Array) -> Array:
    """`function` of a few dense float64 rows at a time, and of `per_row` as columns; its results stacked."""
    profile, (n_rows, n_columns) = backend.profile, block.shape
    dense = backend.dense(block, np.float32 if block.dtype == backend.xp.float32 else np.float64)
    n_values = _CPU_TILE if profile.kind == "cpu" else min(_GPU_TILE, profile.memory // _BUDGET_PER_VALUE)
    step, results = max(1, n_values // n_columns), []
    with np.errstate(all="ignore"):  # zeros pass through as infinities, and are masked afterwards
        for start in range(0, n_rows, step):
            rows = slice(start, min(start + step, n_rows))
            tile = backend.cast(dense[rows, :], np.float64)
            results.append(function(tile, *(values[rows][:, None] for values in per_row)))
    return backend.xp.concat(results)


def row_runs(backend: Backend, block: Block) -> Iterator[tuple[slice, Block]]:
    """Runs of rows in the block's own form, whose copies stay in a CPU's cache. A GPU takes it whole."""
    n_rows = block.shape[0]
    if backend.profile.kind != "cpu":
        yield slice(0, n_rows), block
        return
    step = max(1, 2 * _CPU_TILE * n_rows // max(1, values_of(block).size))
    for start in range(0, n_rows, step):
        stop = min(start + step, n_rows)
        yield slice(start, stop), block.rows(start, stop) if isinstance(block, Csr) else block[start:stop, :]


def pick(backend: Backend, rows: Array, positions: Array) -> Array:
    """Each row's value at its own position, rounded down and kept inside the row. Both are columns."""
    inside = backend.xp.clip(positions, 0.0, rows.shape[1] - 1.0)
    return backend.xp.take_along_axis(rows, backend.cast(inside, np.int64), axis=1)


def replace_unless(backend: Backend, keep: Array, values: Array, other: float) -> Array:
    return backend.xp.where(keep, values, backend.asarray(other, np.float64))

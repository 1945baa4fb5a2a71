"""Cutting a source into blocks. The cuts depend on budgets alone, so that results repeat bit for bit."""

import math
from itertools import pairwise

import numpy as np

from gpupca.backend.base import Profile
from gpupca.blocks.source import Source, read_offsets

Span = tuple[int, int]

BLOCK_FRACTION = 0.25  # of a memory budget, for the blocks being worked on
CACHE_FRACTION = 0.6
BYTES_PER_VALUE = 32  # a stored value and its index, with the copies that transforming them makes
_BYTES_PER_ENTRY = 16  # of a sparse block that is made dense only for its products
_FEWEST_VALUES = 2**17  # smaller blocks are not worth a thread
_LEAST_ROW_LOAD = 256  # values that a row counts as, for the scores and products that it gives
_RUNS_PER_BLOCK = 128
_TALL_ROWS = 4096  # a dense symmetric product needs about this many rows to run at full speed


def cut_evenly(
    loads: np.ndarray, n_spans: int, alignment: int = 1, rows: np.ndarray | None = None
) -> list[Span]:
    """Up to `n_spans` ranges of rows with about equal load, which start at multiples of `alignment`.

    `loads` is the load before each of `rows`, which are by default all rows and the end.
    """
    cuts = np.searchsorted(loads, np.linspace(loads[0], loads[-1], n_spans + 1)[1:-1])
    cuts, end = (cuts, len(loads) - 1) if rows is None else (rows[cuts], rows[-1])
    return list(pairwise(np.unique([0, *cuts // alignment * alignment, end]).tolist()))


def plan_spans(source: Source, device: Profile, *, dense: float, shrink: int = 1) -> list[Span]:
    """Blocks of about equal work, as many for each thread."""
    n_rows, n_columns = source.shape
    most_entries = device.block_entries
    most_values: float = most_entries if most_entries and source.gpu is not None else device.block_values
    if source.nnz is None and source.in_memory:
        most_values = max(most_values, min(_TALL_ROWS * n_columns, 4 * most_values))
    affordable = device.memory / device.compute_threads * BLOCK_FRACTION / BYTES_PER_VALUE
    readable = min(device.host_memory, device.memory) / device.threads * BLOCK_FRACTION / BYTES_PER_VALUE
    most_values = min(most_values, affordable, affordable if source.gpu is not None else readable) / shrink

    # The most rows in a block, where it is made dense or its rows hold few values.
    most_rows = most_values / _LEAST_ROW_LOAD
    if most_entries is not None:
        room = affordable if dense else affordable * BYTES_PER_VALUE / _BYTES_PER_ENTRY
        most_rows = min(most_rows, min(most_entries, room) / shrink / n_columns)
    elif dense:
        most_rows = min(most_rows, most_values / (n_columns * dense))

    # Cuts fall between runs of rows that are small beside a block, since weighing each row would be slow.
    fewest_rows = min(most_rows, most_values / n_columns, n_rows / device.compute_threads)
    edges = np.append(np.arange(0, n_rows, max(1, int(fewest_rows / _RUNS_PER_BLOCK))), n_rows)
    # A run's load is its fraction of a full block, by whichever limit it meets first.
    load = np.maximum(np.diff(read_offsets(source)[edges]) / most_values, np.diff(edges) / most_rows)
    loads = np.append(0, np.cumsum(load))
    n_blocks = math.ceil(loads[-1])
    worthwhile = max(1, int(loads[-1] * most_values / _FEWEST_VALUES))
    n_blocks = max(
        n_blocks, min(device.compute_threads * math.ceil(n_blocks / device.compute_threads), worthwhile)
    )

    # Reading part of a tile costs as much as reading all of it, so blocks may grow to a whole one.
    tile_values = source.alignment * loads[-1] / n_rows * most_values
    aligned = tile_values <= max(most_values, min(affordable, readable) / shrink)
    return cut_evenly(loads, n_blocks, source.alignment if aligned else 1, edges)

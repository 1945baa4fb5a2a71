"""Cutting a source into blocks. The cuts depend on budgets alone, so that results repeat bit for bit."""

import math
from itertools import pairwise

import numpy as np

from gpupca.backend.profile import Profile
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


def plan_spans(source: Source, device: Profile, rows: Span, *, dense: bool, shrink: int = 1) -> list[Span]:
    """Blocks of about equal work that cover `rows`, as many for each thread."""
    first, last = rows
    n_columns = source.shape[1]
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
        most_rows = min(most_rows, most_values / n_columns)

    # Cuts fall between runs of rows that are small beside a block, since weighing each row would be slow.
    run = max(
        1,
        int(
            min(most_rows, most_values / n_columns, (last - first) / device.compute_threads) / _RUNS_PER_BLOCK
        ),
    )
    edges = np.append(np.arange(first, last, run), last)
    # A run's load is its fraction of a full block, by whichever limit it meets first.
    load = np.maximum(np.diff(read_offsets(source)[edges]) / most_values, np.diff(edges) / most_rows)
    loads = np.append(0, np.cumsum(load))
    n_blocks = math.ceil(loads[-1])
    worthwhile = max(1, int(loads[-1] * most_values / _FEWEST_VALUES))
    n_blocks = max(
        n_blocks, min(device.compute_threads * math.ceil(n_blocks / device.compute_threads), worthwhile)
    )
    cuts = edges[np.searchsorted(loads, np.linspace(0, loads[-1], n_blocks + 1)[1:-1])]

    # Reading part of a tile costs as much as reading all of it, so blocks may grow to a whole one.
    tile_values = source.alignment * loads[-1] / (last - first) * most_values
    if tile_values <= max(most_values, min(affordable, readable) / shrink):
        cuts = cuts // source.alignment * source.alignment
    return list(pairwise(np.unique([first, *cuts.clip(first, last), last]).tolist()))

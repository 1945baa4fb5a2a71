"""Running passes in this process."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from gpupca.backend.arrays import Array, Block, Csr
from gpupca.backend.base import Backend
from gpupca.backend.block import is_on_gpu
from gpupca.blocks.cache import BlockCache, CachedBlocks
from gpupca.blocks.passes import (
    BLOCK_FRACTION,
    CACHE_FRACTION,
    Pass,
    PassResult,
    RowRange,
    Sums,
    View,
    plan_row_ranges,
)
from gpupca.blocks.sources import Source
from gpupca.errors import RunError
from gpupca.messages import logger
from gpupca.progress import progress

_MOST_SHRINKING = 64
_TILE_VALUES = 2**19
_PLANNING_ROWS = 4096


class RowOutput:
    """A pass's rows, written in place so that the scores never exist twice."""

    def __init__(self, backend: Backend, n_rows: int, on_device: bool) -> None:
        self.backend, self.n_rows, self.on_device = backend, n_rows, on_device
        self.rows: Any = None
        self._lock = threading.Lock()

    def put(self, row_range: RowRange, rows: Array) -> None:
        backend, own = self.backend, slice(*row_range)
        with self._lock:
            if self.rows is None:
                xp = backend.xp if self.on_device else np
                self.rows = xp.empty((self.n_rows, *rows.shape[1:]), dtype=backend.host_dtype(rows))
        if self.on_device:
            self.rows[own] = rows
        else:
            backend.download(rows, self.rows[own])

    def close(self) -> None:
        self.backend.finish_downloads()


class LocalRunner:
    """Runs passes over a source. If that is a worker's partition, it starts at `first_row` of the whole."""

    n_workers = 1

    def __init__(
        self,
        source: Source,
        backend: Backend,
        *,
        dense: float = 0,
        first_row: int = 0,
        caches: bool = True,
        watch: Callable[[str, int], AbstractContextManager[Callable[[int], object]]] = progress,
    ):
        self.source, self.backend, self.worker, self._watch = source, backend, backend.profile, watch
        self._first_row, self._dense, self._shrink = first_row, dense, 1
        self._row_ranges = plan_row_ranges(source, self.worker, dense=dense)
        self._cache = BlockCache()
        self._blocks = CachedBlocks(source, backend, self._cache, first_row)
        self._cache_bytes = (
            int(min(self.worker.memory, backend.free_memory()) * CACHE_FRACTION) if caches else 0
        )
        self._reserved = 0

    def sibling(self, source: Source, *, dense: float) -> "LocalRunner":
        return LocalRunner(source, self.backend, dense=dense)

    def reserve(self, n_bytes: int) -> None:
        self._reserved = n_bytes
        self._cache.resize(self._cache_capacity(0))

    def close(self) -> None:
        self._cache.resize(0)

    def run(self, view: View, task: Pass) -> PassResult:
        while True:
            try:
                return self._attempt(view, task)
            except MemoryError as error:  # CuPy's is one too
                if self._shrink >= _MOST_SHRINKING:
                    raise out_of_memory(error) from None
            logger.info("Less memory is free than planned: going on with smaller blocks and no cache.")
            self.close()
            self.backend.release()
            self._cache_bytes, self._shrink = 0, self._shrink * 2
            self._row_ranges = plan_row_ranges(
                self.source, self.worker, dense=self._dense, shrink=self._shrink
            )

    def _attempt(self, view: View, task: Pass) -> PassResult:
        row_ranges = self._row_ranges[:1] if task.first_block_only else self._row_ranges
        if task.first_block_only and self.worker.kind == "gpu" and self.source.in_memory:
            # A GPU's block is far larger than planning needs, and a part of it is not worth caching.
            row_ranges = [(0, min(row_ranges[0][1], _PLANNING_ROWS))]
            task = replace(task, last=True)
        room = self.worker.memory * (1 - BLOCK_FRACTION) - task.reserved
        n_threads = max(
            1, min(self.worker.compute_threads, len(row_ranges), int(room // max(task.scratch, 1)))
        )
        self._blocks.evict_others(view, self._row_ranges)
        self._cache.resize(self._cache_capacity(task.reserved + n_threads * task.scratch))
        stop = threading.Event()
        # What is not cached is transformed a tile at a time, which spares large temporary arrays.
        late = (
            self.source.nnz is None and self._cuts_tiles(task) and not any(each.keep for each in view.chain)
        )
        with (
            self.backend.activate(n_threads),
            self._watch(task.label, len(row_ranges)) as advance,
            closing(RowOutput(self.backend, row_ranges[-1][1], task.rows_stay)) as output,
        ):
            arguments = {name: self._on_device(value) for name, value in task.arguments.items()}

            def work_through(own_ranges: list[RowRange]) -> Sums:
                sums = Sums()
                blocks = self._blocks.iter_blocks(View() if late else view, own_ranges, last=task.last)
                with closing(blocks), np.errstate(all="ignore"):
                    for row_range, block in zip(own_ranges, blocks, strict=True):
                        if stop.is_set():
                            break
                        for rows, tile in self._tiles(row_range, block, task):
                            if late:
                                tile = view.apply(self.backend, tile, slice(*np.add(rows, self._first_row)))
                            per_row = {k: self._on_device(v[slice(*rows)]) for k, v in task.per_row.items()}
                            made = task.function(self.backend, tile, sums, **arguments, **per_row)
                            if made is not None:
                                output.put(rows, made)
                        advance(1)
                return sums

            partial_sums = _in_parallel(
                work_through, [row_ranges[i::n_threads] for i in range(n_threads)], stop
            )
            # Values that are not finite are reported by whoever reads the sums.
            with np.errstate(all="ignore"):
                return PassResult(reduce(Sums.merge, partial_sums), output.rows)

    def _cuts_tiles(self, task: Pass) -> bool:
        return task.tile_rows is not None and self.worker.kind == "cpu"

    def _tiles(self, row_range: RowRange, block: Block, task: Pass) -> list[tuple[RowRange, Block]]:
        """Runs of a dense block's rows, each of which stays in a CPU's cache while it is worked on."""
        if isinstance(block, Csr) or not self._cuts_tiles(task):
            return [(row_range, block)]
        step = max(task.tile_rows or 1, _TILE_VALUES // block.shape[1])
        tiles = pairwise([*range(*row_range, step), row_range[1]])
        return [
            ((start, stop), block[start - row_range[0] : stop - row_range[0], :]) for start, stop in tiles
        ]

    def _on_device(self, value: Any) -> Any:
        return self.backend.asarray(value) if isinstance(value, np.ndarray) else value

    def _cache_capacity(self, used_by_pass: int) -> int:
        room = self.worker.memory * (1 - BLOCK_FRACTION) - max(used_by_pass, self._reserved)
        return int(min(self._cache_bytes, room))


def out_of_memory(error: MemoryError) -> RunError:
    if is_on_gpu(error):
        advice = "Raise gpu_memory (--gpu-memory), free the GPU of other work, or use fewer genes"
        return RunError(f"Out of memory on the GPU ({error}). {advice}")
    return RunError(f"Out of memory ({error}). Give the job more, or set a lower memory (--memory)")


def _in_parallel(
    work_through: Callable[[list[RowRange]], Sums], work: list[list[RowRange]], stop: threading.Event
) -> list[Sums]:
    if len(work) == 1:
        return [work_through(work[0])]
    with ThreadPoolExecutor(len(work)) as pool:
        try:
            futures = [pool.submit(work_through, row_ranges) for row_ranges in work]
            wait(futures, return_when=FIRST_EXCEPTION)
        finally:
            stop.set()  # after a failure or Ctrl-C, the other threads end at their next block
        return [future.result() for future in futures]

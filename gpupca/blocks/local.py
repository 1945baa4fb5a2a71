"""Running passes in this process."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import partial, reduce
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

_MOST_SHRINKING = 64  # times smaller than planned that blocks may become, when memory runs out
_TILE_VALUES = 2**19  # a tile is some rows of a dense block, few enough to stay in a CPU's cache
_PLANNING_ROWS = 4096  # of a GPU's first block, for a pass that looks at that block only


class RowOutput:
    """The rows (n_rows, ...) that a pass returns, written in place so that the scores never exist twice."""

    def __init__(self, backend: Backend, n_rows: int, on_device: bool) -> None:
        self.backend = backend
        self.n_rows = n_rows
        self.on_device = on_device
        self.rows: Any = None
        self._lock = threading.Lock()

    def put(self, row_range: RowRange, rows: Array) -> None:
        """Write the rows of one range. The first call sets the type and the width of all."""
        backend = self.backend
        place = slice(*row_range)
        with self._lock:
            if self.rows is None:
                xp = backend.xp if self.on_device else np
                self.rows = xp.empty((self.n_rows, *rows.shape[1:]), dtype=backend.host_dtype(rows))
        if self.on_device:
            self.rows[place] = rows
        else:
            backend.download(rows, self.rows[place])

    def close(self) -> None:
        """Wait until every row has arrived."""
        self.backend.finish_downloads()


class LocalRunner:
    """A `Runner` in this process, which holds a source's row ranges and its cached blocks.

    If the source is a worker's partition, it starts at `first_row` of the whole. `dense` is the fraction of
    columns made dense, and `watch(label, n_blocks)` reports a pass's progress.
    """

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
        self.source = source
        self.backend = backend
        self.worker = backend.profile
        self._watch = watch
        self._first_row = first_row
        self._dense = dense
        self._shrink = 1
        self._row_ranges = plan_row_ranges(source, self.worker, dense=dense)
        self._cache = BlockCache()
        self._blocks = CachedBlocks(source, backend, cache=self._cache, first_row=first_row)
        self._cache_bytes = 0
        if caches:
            self._cache_bytes = int(min(self.worker.memory, backend.free_memory()) * CACHE_FRACTION)
        self._reserved = 0

    def sibling(self, source: Source, *, dense: float) -> "LocalRunner":
        """Make a runner for another source on the same backend."""
        return LocalRunner(source, self.backend, dense=dense)

    def reserve(self, n_bytes: int) -> None:
        """Keep that much of the backend's budget free of cached blocks, for the work between passes."""
        self._reserved = n_bytes
        self._cache.resize(self._cache_capacity(0))

    def close(self) -> None:
        """Free what is cached. Passes may still follow."""
        self._cache.resize(0)

    def run(self, view: View, task: Pass) -> PassResult:
        """Run a pass over the blocks of `view`, starting again with smaller ones if memory runs out."""
        while True:
            try:
                return self._attempt(view, task)
            except MemoryError as error:  # CuPy's is one too
                if self._shrink >= _MOST_SHRINKING:
                    raise out_of_memory(error) from None
            logger.info("Less memory is free than planned: going on with smaller blocks and no cache.")
            self._use_less_memory()

    def _use_less_memory(self) -> None:
        """Give up the cache, and halve the blocks."""
        self.close()
        self.backend.release()
        self._cache_bytes = 0
        self._shrink *= 2
        self._row_ranges = plan_row_ranges(self.source, self.worker, dense=self._dense, shrink=self._shrink)

    def _attempt(self, view: View, task: Pass) -> PassResult:
        """Run the pass once with the present blocks, which the threads take in turn."""
        row_ranges = self._row_ranges[:1] if task.first_block_only else self._row_ranges
        if task.first_block_only and self.worker.kind == "gpu" and self.source.in_memory:
            # A GPU's block is far larger than planning needs, and a part of it is not worth caching.
            row_ranges = [(0, min(row_ranges[0][1], _PLANNING_ROWS))]
            task = replace(task, last=True)
        n_threads = self._count_threads(task, len(row_ranges))
        self._blocks.evict_others(view, self._row_ranges)
        self._cache.resize(self._cache_capacity(task.reserved + n_threads * task.scratch))
        stop = threading.Event()
        with (
            self.backend.activate(n_threads),
            self._watch(task.label, len(row_ranges)) as advance,
            closing(RowOutput(self.backend, n_rows=row_ranges[-1][1], on_device=task.rows_stay)) as output,
        ):
            arguments = {name: self._on_device(value) for name, value in task.arguments.items()}
            task = replace(task, arguments=arguments)
            work_through = partial(self._work_through, view, task, output=output, advance=advance, stop=stop)
            ranges_by_thread = [row_ranges[thread::n_threads] for thread in range(n_threads)]
            partial_sums = _in_parallel(work_through, ranges_by_thread, stop)
            # Values that are not finite are reported by whoever reads the sums.
            with np.errstate(all="ignore"):
                return PassResult(sums=reduce(Sums.merge, partial_sums), rows=output.rows)

    def _count_threads(self, task: Pass, n_blocks: int) -> int:
        """Count the threads for a pass: each needs a block, and room for its own sums."""
        room = self.worker.memory * (1 - BLOCK_FRACTION) - task.reserved
        affordable = int(room // max(task.scratch, 1))
        return max(1, min(self.worker.compute_threads, n_blocks, affordable))

    def _work_through(
        self,
        view: View,
        task: Pass,
        row_ranges: list[RowRange],
        *,
        output: RowOutput,
        advance: Callable[[int], object],
        stop: threading.Event,
    ) -> Sums:
        """Run the pass over one thread's row ranges, and give that thread's sums."""
        sums = Sums()
        by_tile = self._transforms_by_tile(view, task)
        blocks = self._blocks.iter_blocks(View() if by_tile else view, row_ranges, last=task.last)
        with closing(blocks), np.errstate(all="ignore"):
            for row_range, block in zip(row_ranges, blocks, strict=True):
                if stop.is_set():
                    break
                for rows, tile in self._tiles(row_range, block, task):
                    if by_tile:
                        tile = view.apply(self.backend, tile, slice(*np.add(rows, self._first_row)))
                    self._run_on_tile(task, rows, tile, sums, output)
                advance(1)
        return sums

    def _run_on_tile(self, task: Pass, rows: RowRange, tile: Block, sums: Sums, output: RowOutput) -> None:
        """Call the pass's function, whose `arguments` are on the device, and store the rows it returns."""
        per_row = {name: self._on_device(values[slice(*rows)]) for name, values in task.per_row.items()}
        returned = task.function(self.backend, tile, sums, **task.arguments, **per_row)
        if returned is not None:
            output.put(rows, returned)

    def _transforms_by_tile(self, view: View, task: Pass) -> bool:
        """Whether the view is applied a tile at a time, which spares large temporary arrays.

        Blocks that are to be cached must be transformed whole.
        """
        is_dense = self.source.nnz is None
        return is_dense and self._cuts_tiles(task) and not any(step.keep for step in view.chain)

    def _cuts_tiles(self, task: Pass) -> bool:
        return task.tile_rows is not None and self.worker.kind == "cpu"

    def _tiles(self, row_range: RowRange, block: Block, task: Pass) -> list[tuple[RowRange, Block]]:
        """Cut a dense block into ranges of rows that each stay in a CPU's cache while worked on.

        A block that is sparse, or that the pass or the device needs whole, is the only tile.
        """
        if isinstance(block, Csr) or not self._cuts_tiles(task):
            return [(row_range, block)]
        step = max(task.tile_rows or 1, _TILE_VALUES // block.shape[1])
        first, end = row_range
        tile_ranges = pairwise([*range(first, end, step), end])
        return [((start, stop), block[start - first : stop - first, :]) for start, stop in tile_ranges]

    def _on_device(self, value: Any) -> Any:
        return self.backend.asarray(value) if isinstance(value, np.ndarray) else value

    def _cache_capacity(self, used_by_pass: int) -> int:
        room = self.worker.memory * (1 - BLOCK_FRACTION) - max(used_by_pass, self._reserved)
        return int(min(self._cache_bytes, room))


def out_of_memory(error: MemoryError) -> RunError:
    """Make the error that tells the user what to do about a lack of memory, on the GPU or the host."""
    if is_on_gpu(error):
        advice = "Raise gpu_memory (--gpu-memory), free the GPU of other work, or use fewer genes"
        return RunError(f"Out of memory on the GPU ({error}). {advice}")
    return RunError(f"Out of memory ({error}). Give the job more, or set a lower memory (--memory)")


def _in_parallel(
    work_through: Callable[[list[RowRange]], Sums],
    ranges_by_thread: list[list[RowRange]],
    stop: threading.Event,
) -> list[Sums]:
    """Work through each list of row ranges on a thread of its own, and give their sums in order."""
    if len(ranges_by_thread) == 1:
        return [work_through(ranges_by_thread[0])]
    with ThreadPoolExecutor(len(ranges_by_thread)) as pool:
        try:
            futures = [pool.submit(work_through, row_ranges) for row_ranges in ranges_by_thread]
            wait(futures, return_when=FIRST_EXCEPTION)
        finally:
            stop.set()  # after a failure or Ctrl-C, the other threads end at their next block
        return [future.result() for future in futures]

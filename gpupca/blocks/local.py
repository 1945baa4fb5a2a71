"""Running passes in this process."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, closing
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, Csr, is_on_card, size_in_bytes, values_of
from gpupca.blocks.cache import BlockCache
from gpupca.blocks.passes import Outcome, Pass, Sums, View
from gpupca.blocks.source import Source
from gpupca.blocks.spans import BLOCK_SHARE, CACHE_SHARE, Span, plan_spans
from gpupca.errors import RunError
from gpupca.messages import logger
from gpupca.progress import progress

_MOST_SHRINKING = 64
_SMALL_INPUT_BYTES = 2**27
_TILE_VALUES, _LEAST_TILE_ROWS = 2**19, 128


class LocalRunner:
    """Runs passes over `rows` of a source: all of them, unless this is one worker's part."""

    n_workers = 1

    def __init__(
        self,
        source: Source,
        backend: Backend,
        *,
        dense: bool = False,
        rows: Span | None = None,
        caches: bool = True,
        watch: Callable[[str, int], AbstractContextManager[Callable[[int], object]]] = progress,
    ):
        self.source, self.backend, self.worker, self._watch = source, backend, backend.profile, watch
        self._rows, self._dense, self._shrink = rows or (0, source.shape[0]), dense, 1
        self._spans = plan_spans(source, self.worker, self._rows, dense=dense)
        self._cache = BlockCache()
        self._kept_views: dict[int, str] = {}  # one for each number of transforms
        self._cache_bytes = int(min(self.worker.memory, backend.free_memory()) * CACHE_SHARE) if caches else 0
        self._reserved = 0
        # Blocks that are on the GPU already gain nothing from being read ahead or cached.
        self._resident = source.gpu is not None and self.worker.kind == "gpu"
        # A GPU has nothing better to hold. On the host, rereading a large file costs less than the memory.
        small_file = not source.in_memory and source.n_stored * 8 < _SMALL_INPUT_BYTES
        self._keeps_input = not self._resident and (self.worker.kind == "gpu" or small_file)

    def sibling(self, source: Source, *, dense: bool) -> "LocalRunner":
        return LocalRunner(source, self.backend, dense=dense)

    def reserve(self, n_bytes: int) -> None:
        self._reserved = n_bytes
        self._cache.resize(self._cache_capacity(0))

    def close(self) -> None:
        self._cache.resize(0)

    def run(self, view: View, task: Pass) -> Outcome:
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
            self._spans = plan_spans(
                self.source, self.worker, self._rows, dense=self._dense, shrink=self._shrink
            )

    def _attempt(self, view: View, task: Pass) -> Outcome:
        spans = self._spans[:1] if task.first_block_only else self._spans
        room = self.worker.memory * (1 - BLOCK_SHARE) - task.reserved
        n_lanes = max(1, min(self.worker.lanes, len(spans), int(room // max(task.scratch, 1))))
        views = self._evict_others(view)
        self._cache.resize(self._cache_capacity(task.reserved + n_lanes * task.scratch))
        stop = threading.Event()
        with (
            self.backend.activate(n_lanes),
            self._watch(task.label, len(spans)) as advance,
            closing(_Output(self.backend, (spans[0][0], spans[-1][1]), task.rows_stay)) as output,
        ):
            arguments = {name: self._on_device(value) for name, value in task.arguments.items()}

            def lane(own_spans: list[Span]) -> Sums:
                sums = Sums()
                with closing(self._blocks(views, own_spans, task.last)) as blocks, np.errstate(all="ignore"):
                    for span, block in zip(own_spans, blocks, strict=True):
                        if stop.is_set():
                            break
                        for rows, tile in self._tiles(span, block) if task.tiled else [(span, block)]:
                            per_row = {k: self._on_device(v[slice(*rows)]) for k, v in task.per_row.items()}
                            made = task.function(self.backend, tile, sums, **arguments, **per_row)
                            if made is not None:
                                output.put(rows, made)
                        advance(1)
                return sums

            shares = _in_parallel(lane, [spans[i::n_lanes] for i in range(n_lanes)], stop)
            # Values that are not finite are reported by whoever reads the sums.
            with np.errstate(all="ignore"):
                return Outcome(reduce(Sums.merge, shares), output.rows)

    def _tiles(self, span: Span, block: Block) -> list[tuple[Span, Block]]:
        """Runs of a dense block's rows, each of which stays in a CPU's cache while it is worked on."""
        if isinstance(block, Csr) or self.worker.kind != "cpu":
            return [(span, block)]
        step = max(_LEAST_TILE_ROWS, _TILE_VALUES // block.shape[1])
        tiles = pairwise([*range(*span, step), span[1]])
        return [((start, stop), block[start - span[0] : stop - span[0], :]) for start, stop in tiles]

    def _on_device(self, value: Any) -> Any:
        return self.backend.asarray(value) if isinstance(value, np.ndarray) else value

    def _cache_capacity(self, used_by_pass: int) -> int:
        room = self.worker.memory * (1 - BLOCK_SHARE) - max(used_by_pass, self._reserved)
        return int(min(self._cache_bytes, room))

    def _evict_others(self, view: View) -> list[View]:
        """Drop the cached views that this one and its bases replace. Returns them in the order applied."""
        views = [*(self._evict_others(view.base) if view.base else ()), view]
        if view.keep and (kept := self._kept_views.get(len(views))) != view.key:
            for span in self._spans:
                self._cache.discard((kept, span))
            self._kept_views[len(views)] = view.key
        return views

    def _blocks(self, views: list[View], spans: list[Span], last: bool) -> Generator[Block, None, None]:
        """Each span's block, taken up from the latest of its transforms that is cached."""
        cache, keys = self._cache, [None, *(view.key for view in views)]
        cached = [
            max((i for i, key in enumerate(keys) if (key, span) in cache), default=None) for span in spans
        ]
        unread = [span for span, done in zip(spans, cached, strict=True) if done is None]

        def read(span: Span) -> Block:
            return self.source.read(*span)

        stream = (read(span) for span in unread) if self._resident else self.backend.stream(read, unread)
        with closing(stream) as fresh:
            for span, done in zip(spans, cached, strict=True):
                block = next(fresh) if done is None else cache[keys[done], span]
                if views[0].keep:
                    cache.discard((None, span))
                elif self._keeps_input and not done and not last:
                    cache.offer((None, span), block)
                for view in views[done or 0 :]:
                    given = values_of(block)
                    if view.transform is not None:
                        block = view.transform(self.backend, block, slice(*span))
                    if view.keep and not last and not (self._resident and values_of(block) is given):
                        block = self._offer((view.key, span), block)
                yield block

    def _offer(self, key: object, block: Block) -> Block:
        # Compacting stalls a GPU, so it is done only if the blocks would not all fit without it.
        if size_in_bytes(block) * len(self._spans) > self._cache.capacity > self._cache.size:
            block = self.backend.compact(block)
        self._cache.offer(key, block)
        return block


def out_of_memory(error: MemoryError) -> RunError:
    if is_on_card(error):
        advice = "Raise gpu_memory (--gpu-memory), free the GPU of other work, or use fewer genes"
        return RunError(f"Out of memory on the GPU ({error}). {advice}")
    return RunError(f"Out of memory ({error}). Give the job more, or set a lower memory (--memory)")


class _Output:
    """A pass's rows, written in place so that the scores never exist twice."""

    def __init__(self, backend: Backend, covered: Span, on_device: bool) -> None:
        self.backend, self.on_device = backend, on_device
        self.first, self.n_rows = covered[0], covered[1] - covered[0]
        self.rows: Any = None
        self._lock = threading.Lock()

    def put(self, span: Span, rows: Array) -> None:
        backend, own = self.backend, slice(span[0] - self.first, span[1] - self.first)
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


def _in_parallel(
    lane: Callable[[list[Span]], Sums], work: list[list[Span]], stop: threading.Event
) -> list[Sums]:
    if len(work) == 1:
        return [lane(work[0])]
    with ThreadPoolExecutor(len(work)) as pool:
        try:
            futures = [pool.submit(lane, spans) for spans in work]
            wait(futures, return_when=FIRST_EXCEPTION)
        finally:
            stop.set()  # after a failure or Ctrl-C, the other lanes end at their next block
        return [future.result() for future in futures]

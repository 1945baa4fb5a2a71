"""Running passes on a Dask cluster: a task for each partition of the rows, then a fixed tree of sums."""

import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from gpupca.backend.arrays import Csr
from gpupca.blocks.cluster import tasks
from gpupca.blocks.cluster.tasks import TRANSFER_BYTES, ResubmitError
from gpupca.blocks.cluster.workers import Workers
from gpupca.blocks.passes import Pass, PassResult, RowRange, View, cut_evenly
from gpupca.blocks.sources import (
    Columns,
    CsrSource,
    DenseSource,
    Filled,
    Rows,
    RowSlice,
    Source,
    Stack,
    read_offsets,
)
from gpupca.blocks.wrap import DaskSource
from gpupca.errors import RunError
from gpupca.progress import progress

# The values of an in-memory source that are sent at once: more than a block, so few blocks span two sends.
_VALUES_PER_TRANSFER = TRANSFER_BYTES // 2
_MOST_ATTEMPTS = 4


class Futures:
    """The futures of one pass. Closing releases them, even while a traceback still refers to them."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.keys: list[str] = []  # of the submitted tasks
        self._held: list[Any] = []

    def submit(self, worker: str | None, function: Callable[..., Any], *args: Any, keep: bool = False) -> Any:
        """Run a function on `worker`, or wherever Dask chooses if that one is lost, paused or None.

        With `keep`, the future outlives the pass, and the caller releases it.
        """
        key = f"gpupca_{function.__name__}-{uuid.uuid4().hex}"
        self.keys.append(key)
        future = self.client.submit(
            function, *args, key=key, workers=worker, allow_other_workers=bool(worker)
        )
        if not keep:
            self._held.append(future)
        return future

    def scatter(self, worker: str | None, value: Any, key: str | None = None) -> Any:
        """Send a value that may be large. The scheduler would keep a task's arguments."""
        key = key or f"gpupca_data-{uuid.uuid4().hex}"
        workers = [worker] if worker else None
        try:
            self._held.append(self.client.scatter({key: value}, workers=workers)[key])
        except (OSError, KeyError) as error:  # the worker has just left or paused
            raise ResubmitError from error
        return self._held[-1]

    def close(self) -> None:
        """Release the futures, so that the workers can drop their values."""
        while self._held:
            self._held.pop().release()


def split_rows(source: Source, n_partitions: int) -> list[RowRange]:
    """Cut a source's rows into up to `n_partitions` ranges with about as many values to read."""
    n_rows = source.shape[0]
    alignment = source.alignment if 10 * source.alignment * n_partitions <= n_rows else 1
    return cut_evenly(read_offsets(source) + np.arange(n_rows + 1), n_partitions, alignment)


def ship(source: Source, start: int, stop: int, worker: str | None, futures: Futures) -> Any:
    """Give a source of rows `start:stop` alone that a worker can read, or a future of one."""
    if source.in_memory:
        offsets = read_offsets(source)[start : stop + 1]
        row_ranges = cut_evenly(offsets, int(offsets[-1] - offsets[0]) // _VALUES_PER_TRANSFER + 1)
        parts = [
            futures.scatter(worker, _host_copy(source, start + low, start + high)) for low, high in row_ranges
        ]
        return futures.submit(worker, Stack, parts)
    if isinstance(source, DaskSource):
        shell, chunks = source.detached(start, stop, futures.client)
        whole = futures.submit(worker, DaskSource.attached, futures.scatter(worker, shell), chunks)
        return futures.submit(worker, RowSlice, whole, start, stop)
    if isinstance(source, Columns):
        inner = ship(source.source, start, stop, worker, futures)
        return futures.submit(worker, Columns, inner, futures.scatter(worker, source.positions))
    if isinstance(source, Filled):
        inner = ship(source.source, start, stop, worker, futures)
        return futures.submit(worker, Filled, inner, futures.scatter(worker, source.fill), source.zeros)
    if isinstance(source, Rows):
        wanted = source.positions[start:stop]
        inner = ship(source.source, int(wanted[0]), int(wanted[-1]) + 1, worker, futures)
        mask = futures.scatter(worker, np.bincount(wanted - wanted[0]) > 0)
        return futures.submit(worker, Rows, inner, mask)
    if isinstance(source, Stack):
        parts = [
            ship(part, max(start, low) - low, min(stop, high) - low, worker, futures)
            for part, (low, high) in zip(source.sources, pairwise(source.starts), strict=True)
            if max(low, start) < min(high, stop)
        ]
        return futures.submit(worker, Stack, parts, source.dtype, source.nnz is not None)
    import cloudpickle

    cloudpickle.dumps(source)  # a source that cannot be sent says why, and Dask would hide that
    return RowSlice(source, start, stop)


def _host_copy(source: Source, start: int, stop: int) -> Source:
    block = source.read_on_host(start, stop)
    return CsrSource(block.to_scipy()) if isinstance(block, Csr) else DenseSource(np.ascontiguousarray(block))


class ClusterRunner:
    """A `Runner` on Dask workers, which holds a future of each worker's partition of the rows."""

    def __init__(self, source: Source, *, dense: float, cluster: Workers) -> None:
        self.source = source
        self._dense = dense
        self._cluster = cluster
        self.backend = cluster.backend
        self.worker = cluster.profile
        self.n_workers = len(cluster.preferred)
        self._rows = split_rows(source, self.n_workers)
        self._partitions: dict[RowRange, Any] = {}

    def sibling(self, source: Source, *, dense: float) -> "ClusterRunner":
        """Make a runner for another source on the same workers."""
        return ClusterRunner(source, dense=dense, cluster=self._cluster)

    def reserve(self, n_bytes: int) -> None:
        """Do nothing, because the driver caches no blocks."""

    def close(self) -> None:
        """Release the partitions and their cached blocks. Passes may still follow."""
        while self._partitions:
            self._partitions.popitem()[1].release()

    def run(self, view: View, task: Pass) -> PassResult:
        """Run a pass over the blocks of `view`, submitting it again if workers are lost or paused."""
        from distributed import KilledWorker

        # Dask reruns a lost worker's tasks, but cancels those that need scattered data which was lost too.
        with suppress(KilledWorker):
            for _ in range(_MOST_ATTEMPTS):
                futures = Futures(self._cluster.client)
                with suppress(tasks.ResubmitError, CancelledError), closing(futures):
                    return self._attempt(view, task, futures)
        raise RunError(
            f"Dask workers were lost or paused too often in one pass ({task.label}). If they ran out of "
            "memory, set a lower memory or give them more"
        )

    def _attempt(self, view: View, task: Pass, futures: Futures) -> PassResult:
        """Submit the pass once, a task for each partition, and wait for its sums and its rows."""
        cluster = self._cluster
        key = f"gpupca_request-{uuid.uuid4().hex}"
        cluster.refresh()
        row_ranges = self._rows[:1] if task.first_block_only else self._rows
        preferred = dict(zip(row_ranges, cluster.preferred, strict=False))
        common = tasks.Request(
            key=key,
            view=view,
            task=replace(task, per_row={}),
            devices=cluster.devices,
            profile=self.worker,
            preferred=preferred,
        )
        request = futures.scatter(None, common, key)
        outcomes = []
        sums = []
        for rows, worker in preferred.items():
            per_row = {name: values[slice(*rows)] for name, values in task.per_row.items()}
            partition = self._partition(rows, worker, futures)
            if per_row:
                per_row = futures.scatter(worker, per_row)
            outcomes.append(futures.submit(worker, tasks.run_partition, partition, request, per_row))
            sums.append(futures.submit(worker, getattr, outcomes[-1], "sums"))
        total = _summed(sums, futures)
        with progress(task.label, 100) as advance:
            shown = 0
            for reports in self._until_done(total, futures):
                done = {first_row: fraction for pass_key, first_row, fraction in reports if pass_key == key}
                percent = int(100 * sum(done.values()) / len(row_ranges))
                steps = max(0, percent - shown)
                advance(steps)
                shown += steps
            return PassResult(sums=total.result(), rows=self._gather_rows(preferred, outcomes, futures))

    def _until_done(self, future: Any, futures: Futures) -> Iterator[list[Any]]:
        """Wait for a future, yielding the workers' progress reports now and then."""
        while not future.done():
            try:
                future.exception(tasks.POLL_SECONDS)
            except TimeoutError:
                reports = self._cluster.on_scheduler(_poll, futures.keys)
                if reports is None:
                    raise tasks.ResubmitError from None
                yield reports

    def _partition(self, rows: RowRange, worker: str | None, futures: Futures) -> Any:
        """Give the future of a partition, sending its rows to `worker` unless the cluster has them."""
        held = self._partitions.get(rows)
        if held is None or held.status != "finished":
            if held is not None:
                held.release()
            source = ship(self.source, *rows, worker, futures)
            sizes = tasks.file_sizes(self.source)
            inputs = source, rows, self._dense, sizes
            self._partitions[rows] = futures.submit(worker, tasks.open_partition, *inputs, keep=True)
        return self._partitions[rows]

    def _gather_rows(
        self, preferred: dict[RowRange, str | None], outcomes: list[Any], futures: Futures
    ) -> Any:
        """Fetch the rows that the partitions returned into one array; None if they returned none."""
        rows = None
        filled = 0
        for ((start, stop), worker), outcome in zip(preferred.items(), outcomes, strict=True):
            while filled < stop:
                future = futures.submit(worker, tasks.get_rows, outcome, filled - start)
                for _ in self._until_done(future, futures):
                    pass
                block = future.result()
                if block is None or not len(block):  # no rows, or a first block's
                    return None if rows is None else rows[:filled]
                if rows is None:
                    rows = np.empty((max(preferred)[1], *block.shape[1:]), block.dtype)
                rows[filled : filled + len(block)] = block
                filled += len(block)
        return rows


def _summed(sums: list[Any], futures: Futures) -> Any:
    """Add halves in a fixed order, so that the bits do not depend on where or when tasks run."""
    middle = len(sums) // 2
    if middle == 0:
        return sums[0]
    halves = _summed(sums[:middle], futures), _summed(sums[middle:], futures)
    return futures.submit(None, tasks.add_sums, *halves)


def _poll(keys: list[str], dask_scheduler: Any) -> list[Any] | None:
    """Give the progress reports, or None if the tasks are stuck: Dask leaves a paused worker's with it."""
    workers = dask_scheduler.workers.values()
    paused = [w for w in workers if w.status.name != "running" and not w.executing]
    if len(paused) == len(workers) or any(task.key in keys for w in paused for task in w.processing):
        return None
    return [report for _, report in dask_scheduler.get_events(tasks.PROGRESS_TOPIC)]

"""A pass on a cluster: a task for each partition, a fixed tree of sums, and the rows."""

import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.blocks.cluster import tasks
from gpupca.blocks.cluster.futures import Futures
from gpupca.blocks.cluster.partitions import ship, split_rows
from gpupca.blocks.cluster.workers import Workers
from gpupca.blocks.passes import Pass, PassResult, View
from gpupca.blocks.source import Source
from gpupca.blocks.spans import Span
from gpupca.errors import RunError
from gpupca.progress import progress

_MOST_ATTEMPTS = 4


class ClusterRunner:
    def __init__(self, source: Source, *, dense: float, cluster: Workers) -> None:
        self.source, self._dense, self._cluster = source, dense, cluster
        self.backend, self.worker, self.n_workers = cluster.backend, cluster.profile, len(cluster.preferred)
        self._rows = split_rows(source, self.n_workers)
        self._partitions: dict[Span, Any] = {}

    def sibling(self, source: Source, *, dense: float) -> "ClusterRunner":
        return ClusterRunner(source, dense=dense, cluster=self._cluster)

    def reserve(self, n_bytes: int) -> None:
        """The driver caches nothing."""

    def close(self) -> None:
        while self._partitions:
            self._partitions.popitem()[1].release()

    def run(self, view: View, task: Pass) -> PassResult:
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
        cluster, key = self._cluster, f"gpupca_request-{uuid.uuid4().hex}"
        cluster.refresh()
        spans = self._rows[:1] if task.first_block_only else self._rows
        preferred = dict(zip(spans, cluster.preferred, strict=False))
        common = tasks.Request(key, view, replace(task, per_row={}), cluster.devices, self.worker, preferred)
        request, outcomes, sums = futures.scatter(None, common, key), [], []
        for rows, worker in preferred.items():
            per_row = {name: values[slice(*rows)] for name, values in task.per_row.items()}
            partition = self._partition(rows, worker, futures)
            per_row = per_row and futures.scatter(worker, per_row)
            outcomes.append(futures.submit(worker, tasks.run_partition, partition, request, per_row))
            sums.append(futures.submit(worker, getattr, outcomes[-1], "sums"))
        total = _summed(sums, futures)
        with progress(task.label, 100) as advance:
            shown = 0
            for reports in self._until_done(total, futures):
                done = {first_row: fraction for of, first_row, fraction in reports if of == key}
                advance(steps := max(0, int(100 * sum(done.values()) / len(spans)) - shown))
                shown += steps
            return PassResult(total.result(), self._stacked(preferred, outcomes, futures))

    def _until_done(self, future: Any, futures: Futures) -> Iterator[list[Any]]:
        """Wait for a future, yielding the workers' progress reports now and then."""
        while not future.done():
            try:
                future.exception(tasks.POLL_SECONDS)
            except TimeoutError:
                if (reports := self._cluster.on_scheduler(_poll, futures.keys)) is None:
                    raise tasks.ResubmitError from None
                yield reports

    def _partition(self, rows: Span, worker: str | None, futures: Futures) -> Any:
        held = self._partitions.get(rows)
        if held is None or held.status != "finished":
            if held is not None:
                held.release()
            source, sizes = ship(self.source, *rows, worker, futures), tasks.file_sizes(self.source)
            inputs = source, rows, self._dense, sizes
            self._partitions[rows] = futures.submit(worker, tasks.open_partition, *inputs, keep=True)
        return self._partitions[rows]

    def _stacked(self, preferred: dict[Span, str | None], outcomes: list[Any], futures: Futures) -> Any:
        rows, filled = None, 0
        for ((start, stop), worker), outcome in zip(preferred.items(), outcomes, strict=True):
            while filled < stop:
                future = futures.submit(worker, tasks.get_slab, outcome, filled - start)
                for _ in self._until_done(future, futures):
                    pass
                if (slab := future.result()) is None or not len(slab):  # no rows, or a first block's
                    return None if rows is None else rows[:filled]
                if rows is None:
                    rows = np.empty((max(preferred)[1], *slab.shape[1:]), slab.dtype)
                rows[filled : filled + len(slab)] = slab
                filled += len(slab)
        return rows


def _summed(sums: list[Any], futures: Futures) -> Any:
    """Add halves in a fixed order, so that the bits do not depend on where or when tasks run."""
    if (middle := len(sums) // 2) == 0:
        return sums[0]
    halves = _summed(sums[:middle], futures), _summed(sums[middle:], futures)
    return futures.submit(None, tasks.add_sums, *halves)


def _poll(keys: list[str], dask_scheduler: Any) -> list[Any] | None:
    """The progress reports, or None if the tasks are stuck. Dask leaves a paused worker's tasks with it."""
    workers = dask_scheduler.workers.values()
    paused = [w for w in workers if w.status.name != "running" and not w.executing]
    if len(paused) == len(workers) or any(task.key in keys for w in paused for task in w.processing):
        return None
    return [report for _, report in dask_scheduler.get_events(tasks.PROGRESS_TOPIC)]

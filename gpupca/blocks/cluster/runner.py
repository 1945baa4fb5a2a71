"""A pass on a cluster: each worker's part, a fixed tree of sums, and the rows."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from gpupca.backend.base import Backend
from gpupca.blocks.cluster import station
from gpupca.blocks.cluster.errands import Errands, WorkerLostError
from gpupca.blocks.cluster.roster import Cluster, Seat
from gpupca.blocks.cluster.shipping import ship
from gpupca.blocks.passes import Outcome, Pass, View
from gpupca.blocks.source import Source, read_offsets
from gpupca.blocks.spans import Span
from gpupca.errors import RunError
from gpupca.progress import progress

_MOST_ATTEMPTS = 4
_PROGRESS_STEPS, _PROGRESS_SECONDS = 1000, 1.0


class ClusterRunner:
    def __init__(self, source: Source, *, dense: bool, cluster: Cluster) -> None:
        self.source, self._dense, self._cluster = source, dense, cluster
        self.backend: Backend = cluster.backend
        self.worker, self.n_workers = cluster.profile, len(cluster.seats)
        self._rows = split_rows(source, self.n_workers)
        self._parts: dict[int, tuple[Seat, Any]] = {}

    def sibling(self, source: Source, *, dense: bool) -> "ClusterRunner":
        return ClusterRunner(source, dense=dense, cluster=self._cluster)

    def reserve(self, n_bytes: int) -> None:
        """The driver caches nothing."""

    def close(self) -> None:
        while self._parts:
            self._parts.popitem()[1][1].release()

    def run(self, view: View, task: Pass) -> Outcome:
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        cluster = self._cluster
        for _ in range(_MOST_ATTEMPTS):
            try:
                cluster.refill()
                with closing(Errands(cluster.client, [seat.address for seat in cluster.seats])) as errands:
                    return self._attempt(view, task, errands)
            except (WorkerLostError, KilledWorker, CancelledError, CommClosedError):
                pass
            except Exception as error:  # Dask has many ways to say that a peer went away
                if not self._lost_anyone(error):
                    raise
        raise RunError(
            f"Dask workers were lost {_MOST_ATTEMPTS} times in one pass ({task.label}). If they ran out of "
            "memory, set a lower memory or give them more"
        )

    def _lost_anyone(self, error: Exception) -> bool:
        client = self._cluster.client
        try:
            present = client.nthreads()
        except Exception:
            raise RunError("Lost the connection to the Dask scheduler") from error
        return not isinstance(error, RunError) and any(s.address not in present for s in self._cluster.seats)

    def _attempt(self, view: View, task: Pass, errands: Errands) -> Outcome:
        rows = self._rows[:1] if task.first_block_only else self._rows
        seats = self._cluster.seats[: len(rows)]
        parts = [self._part(number, errands) for number in range(len(rows))]
        # The workers copy these from one another.
        common = [errands.send(seats[0].address, value) for value in (view, replace(task, per_row={}))]
        outcomes = []
        for seat, part, span in zip(seats, parts, rows, strict=True):
            per_row = {name: values[slice(*span)] for name, values in task.per_row.items()}
            per_row = per_row and errands.send(seat.address, per_row)
            outcomes.append(
                errands.submit(seat.address, station.run_part, seat.station, part, *common, per_row)
            )
        addresses = [seat.address for seat in seats]
        total = _summed(addresses, outcomes, errands)
        with progress(task.label, _PROGRESS_STEPS) as advance:
            errands.meanwhile = _Meter(outcomes, errands, advance)
            sums = errands.fetch(total)
            return Outcome(sums, _stacked(addresses, outcomes, rows, errands))

    def _part(self, number: int, errands: Errands) -> Any:
        seat, rows = self._cluster.seats[number], self._rows[number]
        held_at, part = self._parts.get(number, (None, None))
        if part is not None:
            if held_at is seat and part.status in ("pending", "finished"):
                return part
            part.release()
        source, sizes = ship(self.source, rows, seat.address, errands), station.file_sizes(self.source)
        part = errands.submit(seat.address, station.open_part, source, rows, self._dense, seat.guest, sizes)
        self._parts[number] = seat, errands.keep(part)
        return part


def split_rows(source: Source, n_parts: int) -> list[Span]:
    """Up to `n_parts` ranges with about as many values to read."""
    n_rows = source.shape[0]
    work = read_offsets(source) + np.arange(n_rows + 1)
    cuts = np.searchsorted(work, np.linspace(work[0], work[-1], n_parts + 1)[1:-1])
    if 10 * source.alignment * n_parts <= n_rows:
        cuts = cuts // source.alignment * source.alignment
    return list(pairwise(np.unique([0, *cuts, n_rows]).tolist()))


def _summed(addresses: list[str], outcomes: list[Any], errands: Errands) -> Any:
    """Halves are added on the worker of the first half, whatever order they finish in."""
    if len(outcomes) == 1:
        return errands.submit(addresses[0], getattr, outcomes[0], "sums")
    middle = len(outcomes) // 2
    halves = [
        _summed(addresses[half], outcomes[half], errands) for half in (slice(middle), slice(middle, None))
    ]
    return errands.submit(addresses[0], station.merged, *halves)


def _stacked(addresses: list[str], outcomes: list[Any], spans: list[Span], errands: Errands) -> Any:
    rows, filled = None, 0
    for address, outcome, (start, stop) in zip(addresses, outcomes, spans, strict=True):
        while filled < stop:
            slab = errands.fetch(errands.submit(address, station.slab, outcome, filled - start))
            if slab is None:
                return None
            if not len(slab):  # the pass stopped after its first block
                return np.asarray(rows)[:filled]
            if rows is None:
                rows = np.empty((spans[-1][1], *slab.shape[1:]), slab.dtype)
            rows[filled : filled + len(slab)] = slab
            filled += len(slab)
    return rows


class _Meter:
    """Asks the workers how far they are, and never waits for the answer."""

    def __init__(self, outcomes: list[Any], errands: Errands, advance: Callable[[int], object]) -> None:
        self._outcomes, self._errands, self._advance = outcomes, errands, advance
        self._answer: Any = None
        self._shown, self._asked_at = 0, time.monotonic()

    def __call__(self) -> None:
        errands = self._errands
        if self._answer is not None and self._answer.done():
            answers = {} if self._answer.exception() else self._answer.result()
            shares = {key: share for answer in answers.values() for key, share in answer.items()}
            done = np.mean([1 if one.done() else shares.get(one.key, 0) for one in self._outcomes])
            steps = max(0, int(done * _PROGRESS_STEPS) - self._shown)
            self._advance(steps)
            self._answer, self._shown = None, self._shown + steps
        if self._answer is None and time.monotonic() - self._asked_at >= _PROGRESS_SECONDS:
            self._asked_at = time.monotonic()
            self._answer = errands.start(
                errands.client.run, station.done_shares, workers=list(errands.needed)
            )

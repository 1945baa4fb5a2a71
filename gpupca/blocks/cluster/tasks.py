"""What runs on a worker. Caches are held by the values of tasks, so they go when the driver lets go."""

import asyncio
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from array_api_compat import is_array_api_obj

from gpupca.backend.base import Backend, Profile
from gpupca.backend.choose import choose_backend
from gpupca.backend.limits import Resources
from gpupca.blocks.local import LocalRunner
from gpupca.blocks.passes import Moments, Pass, PassResult, RowRange, Sums, View
from gpupca.blocks.sources import Source
from gpupca.errors import InputError, RunError

TRANSFER_BYTES = 2**24  # rows travel in blocks of this size, so that nobody holds a large array twice
PROGRESS_TOPIC = "gpupca-progress"
POLL_SECONDS = 0.5

# A pass may use all of a worker's budget, so each worker runs one at a time, on one backend for each job.
_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
_backends: WeakValueDictionary[tuple[object, ...], Backend] = WeakValueDictionary()
_request_key: ContextVar[str] = ContextVar("request_key")  # a runner outlives the pass that made it


class ResubmitError(RunError):
    """A change of workers that Dask cannot recover from alone. The runner submits the pass again."""


@dataclass(frozen=True)
class Devices:
    """What a job uses on each worker."""

    quota: Resources
    gpus: dict[str, int] | None  # by the worker's address; None for CPUs
    cpu_seconds: float

    def resources(self, address: str) -> Resources:
        """Give the device and the budgets of the worker at that address."""
        if self.gpus is not None and address not in self.gpus:
            raise ResubmitError(f"The worker {address} has just joined, and has no GPU yet")
        return replace(self.quota, device="cpu" if self.gpus is None else f"gpu:{self.gpus[address]}")


@dataclass(frozen=True, repr=False)
class Request:
    """What all the tasks of a pass have in common."""

    key: str  # under which it is scattered
    view: View
    task: Pass
    devices: Devices
    profile: Profile
    preferred: dict[RowRange, str | None]  # the worker that caches each partition


@dataclass(repr=False)
class Partition:
    """A source of these `rows` of the matrix alone. Its runner caches blocks between passes."""

    source: Source
    rows: RowRange
    dense: float
    runner: LocalRunner | None = None

    def __reduce__(self) -> tuple[Any, ...]:  # Dask may move or spill it, which drops the cache
        return Partition, (self.source, self.rows, self.dense)


async def find_profile(devices: Devices, dask_worker: Any) -> Profile:
    """Choose this worker's backend, off the event loop, and give its profile."""
    resources = devices.resources(dask_worker.address)
    return (await asyncio.to_thread(choose_backend, resources, cpu_seconds=devices.cpu_seconds)).profile


def file_sizes(source: Source) -> dict[str, int | None]:
    """Give the size of each of the source's paths that this process can read; None for a folder."""
    readable = (path for path in source.paths() if os.access(path, os.R_OK))
    return {path: None if Path(path).is_dir() else Path(path).stat().st_size for path in readable}


def open_partition(
    source: Source, rows: RowRange, dense: float, driver_sizes: dict[str, int | None]
) -> Partition:
    """Make a partition on this worker, after checking that its files have the driver's sizes."""
    from distributed import get_worker

    sizes = file_sizes(source)
    for path in source.paths():
        if path not in sizes or sizes[path] != driver_sizes.get(path):
            fault = "sees a different file at" if path in sizes else "cannot read"
            fix = "Put it on a file system"
            if path.endswith(".transposed"):
                fix = "This job needs that temporary copy of the matrix, so set TMPDIR to a folder"
            raise InputError(f"The worker {get_worker().address} {fault} {path}. {fix} that all nodes share")
    return Partition(source, rows, dense)


def run_partition(partition: Partition, request: Request, per_row: dict[str, np.ndarray]) -> PassResult:
    """Run a pass over one partition. `per_row` covers only its rows, and the outcome is on the host."""
    from distributed import get_worker

    worker = get_worker()
    source = partition.source
    rows = partition.rows
    with _locks[worker.address]:
        _request_key.set(request.key)
        backend = _backend(worker.address, request)
        caches = request.preferred[rows] == worker.address
        runner = partition.runner or LocalRunner(
            source,
            backend,
            dense=partition.dense,
            first_row=rows[0],
            caches=caches,
            watch=partial(_watch, rows[0]),
        )
        partition.runner = runner if caches else None
        outcome = runner.run(request.view, replace(request.task, per_row=per_row))
        with backend.activate():
            sums = Sums({name: _on_host(total, backend) for name, total in outcome.sums.items()})
            return replace(outcome, sums=sums)


def add_sums(first: Sums, second: Sums) -> Sums:
    """Add two sets of totals, leaving the first as it is."""
    with np.errstate(all="ignore"):
        return deepcopy(first).merge(second)  # Dask may give the same value to a task again


def get_rows(outcome: PassResult, start: int) -> np.ndarray | None:
    """Give a pass's returned rows from `start` on, up to `TRANSFER_BYTES`; None if it returned none."""
    rows = outcome.rows
    if rows is None:
        return None
    row_bytes = max(1, rows[:1].nbytes)
    return rows[start : start + max(1, TRANSFER_BYTES // row_bytes)]


def _backend(address: str, request: Request) -> Backend:
    """Give this worker's backend for the job, making it on first use."""
    resources = request.devices.resources(address)
    seconds = request.devices.cpu_seconds
    key = address, resources, seconds, request.profile
    backend = _backends.get(key)
    if backend is None:
        backend = _backends[key] = choose_backend(resources, cpu_seconds=seconds)
        backend.profile = request.profile  # so that every worker cuts the same blocks
    return backend


@contextmanager
def _watch(first_row: int, label: str, total: int) -> Iterator[Callable[[int], object]]:
    """Report progress, and stop once the driver has released the request. Dask cannot stop a thread."""
    from distributed import get_worker

    worker = get_worker()
    key = _request_key.get()
    done = 0
    reported = time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, reported
        if key not in worker.data:
            raise ResubmitError("The pass was abandoned")
        done += steps
        if time.monotonic() - reported > POLL_SECONDS:
            reported = time.monotonic()
            worker.log_event(PROGRESS_TOPIC, (key, first_row, done / total))

    yield advance


def _on_host(value: Any, backend: Backend) -> Any:
    if isinstance(value, Moments):
        return value.on_host(backend)
    return backend.to_host(value) if is_array_api_obj(value) else value

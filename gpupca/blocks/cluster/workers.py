"""A Dask cluster's workers: their devices and budgets, and whether they can run the job."""

import asyncio
import os
import pkgutil
import socket
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from gpupca.backend import limits
from gpupca.backend.base import Backend, Profile
from gpupca.backend.limits import Resources, format_size
from gpupca.blocks.cluster.tasks import Devices, ResubmitError, find_profile
from gpupca.errors import InputError, RunError
from gpupca.messages import listing, logger
from gpupca.version import __version__

_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")
_PAUSE_FRACTION = 0.8  # of its memory limit, past which a Dask worker starts no more tasks

_WAIT_SECONDS = 600  # workers may be in a batch queue
_SETTLE_SECONDS = 2.0  # workers that were started together arrive within about this
_GET_VERSION = pkgutil.resolve_name, "gpupca.version:__version__"  # unpickles even where gpupca is missing


@dataclass(frozen=True)
class Hardware:
    """What one worker process may use."""

    job: tuple[str | None, ...]  # the host and the batch job
    cores: frozenset[int]
    job_threads: int
    job_memory: int
    visible_gpus: str | None
    n_gpus: int
    nthreads: int = 1  # this and the next are Dask's settings
    memory_limit: int | None = None


async def find_hardware(with_gpus: bool) -> Hardware:
    """Describe this worker. It runs on the event loop, which importing CuPy must not block."""
    job = socket.gethostname(), *map(os.environ.get, _JOB_VARIABLES)
    visible_gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    n_gpus = await asyncio.to_thread(count_gpus) if with_gpus else 0
    return Hardware(
        job=job,
        cores=limits.allowed_cores(),
        job_threads=limits.job_threads(),
        job_memory=limits.job_memory(),
        visible_gpus=visible_gpus,
        n_gpus=n_gpus,
    )


def count_gpus() -> int:
    """Count the GPUs that this process sees; 0 if CuPy or CUDA does not work."""
    try:
        from gpupca.backend import cuda

        return cuda.count_gpus()
    except Exception:  # `gpu_problem` says why
        return 0


def equal_quota(workers: Collection[Hardware], asked: Resources, *, on_gpu: bool) -> Resources:
    """Give the threads and memory of each worker. They are equal, so any worker gives the same bits."""
    on_cores = Counter((w.job, w.cores) for w in workers)
    in_job = Counter(w.job for w in workers)
    threads = [min(w.job_threads, len(w.cores) // on_cores[w.job, w.cores]) for w in workers]
    if not on_gpu:  # dask-cuda gives a worker one thread for its tasks, and reading takes more
        threads += [w.nthreads for w in workers]
    caps = [w.memory_limit for w in workers if w.memory_limit]
    if asked.memory and caps and asked.memory > min(caps) * _PAUSE_FRACTION:
        raise InputError(
            f"memory is {format_size(asked.memory)}, and Dask pauses one of the workers at "
            f"{format_size(min(caps) * _PAUSE_FRACTION)}. Lower it, or raise the workers' memory limit"
        )
    job_shares = [w.job_memory // in_job[w.job] for w in workers]
    memory = int(min(caps + job_shares) * limits.DEFAULT_MEMORY_FRACTION)
    return replace(asked, threads=asked.threads or max(1, min(threads)), memory=asked.memory or memory)


def freest_gpu(worker: Hardware, taken: Iterable[tuple[Hardware, int]], most: int | None) -> int:
    """Choose, of the worker's first `most` GPUs, the one that the fewest others have taken."""
    users = Counter(gpu for w, gpu in taken if (w.job, w.visible_gpus) == (worker.job, worker.visible_gpus))
    return min(range(min(worker.n_gpus, most or worker.n_gpus)), key=users.__getitem__, default=0)


class Workers:
    """A cluster's client, its workers' devices and budgets, and the worker that caches each partition.

    The number of partitions is that of the workers at the start, so that results repeat.
    """

    devices: Devices
    profile: Profile  # of the worker with the least memory

    def __init__(
        self, client: Any, backend: Backend, asked: Resources, most_gpus: int | None, cpu_seconds: float
    ) -> None:
        self.client = client
        self.backend = backend
        self._asked = asked
        self._most_gpus = most_gpus
        self._known: dict[str, tuple[Hardware, int]] = {}  # with the number of its GPU
        try:
            _check_versions({"the scheduler": self.on_scheduler(*_GET_VERSION)})
        except ImportError as error:  # the scheduler unpickles every task
            _check_versions({"the scheduler": error})
        self._inspect_workers()
        self.preferred: list[str | None] = list(self._known)  # the worker that caches each partition
        gpu_is_optional = asked.device == "auto"
        all_have_gpus = all(w.n_gpus for w, _ in self._known.values())
        on_gpu = all_have_gpus if gpu_is_optional else asked.device != "cpu"
        try:
            self._choose_devices(on_gpu, cpu_seconds)
        except InputError as error:
            if not (gpu_is_optional and on_gpu):
                raise
            logger.info("Using the workers' CPUs: %s.", error)
            self._choose_devices(False, cpu_seconds)
        n_workers = len(self.preferred)
        plural = "s, each" if n_workers > 1 else ""
        logger.info("Running on %d Dask worker%s with %s.", n_workers, plural, self.profile.hardware)

    def refresh(self) -> None:
        """Give the partitions of lost or paused workers to unused ones, or else leave them to Dask."""
        running = self._inspect_workers()
        self.devices = replace(self.devices, gpus=self.devices.gpus and self._gpus())
        unused = (address for address in self._known if address in running and address not in self.preferred)
        for number, address in enumerate(self.preferred):
            if address not in running:
                self.preferred[number] = next(unused, None)
                if address is not None:
                    logger.info("The worker %s is lost or paused. Another takes its rows.", address)

    def on_scheduler(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function on the scheduler. Raises `RunError` if the connection is lost."""
        try:
            return self.client.run_on_scheduler(function, *arguments)
        except (OSError, RuntimeError) as error:
            raise RunError("Lost the connection to the Dask scheduler") from error

    def _on_workers(self, addresses: list[str], *call: Any, **options: Any) -> Any:
        try:
            return self.client.run(*call, workers=addresses, **options)
        except OSError as error:
            raise ResubmitError(f"A Dask worker left as the job began ({error}). Try again") from error

    def _wait_for_workers(self) -> None:
        """Wait until some workers run, and no more are arriving."""
        cluster = f"the Dask cluster at {self.client.scheduler.address}"
        logger.info("No worker of %s is running. Waiting up to %d seconds.", cluster, _WAIT_SECONDS)
        demand = self.client.submit(int, pure=False)  # an adaptive cluster starts workers only for tasks
        deadline = time.monotonic() + _WAIT_SECONDS
        running = set[str]()
        try:
            while True:
                latest, _ = self.on_scheduler(_list_workers)
                if latest and latest == running:  # no more are arriving
                    return
                running = latest
                if not running and time.monotonic() > deadline:
                    raise RunError(f"No worker joined {cluster} or resumed in {_WAIT_SECONDS} seconds")
                time.sleep(_SETTLE_SECONDS if running else 0.2)
        finally:
            demand.release()

    def _inspect_workers(self) -> set[str]:
        """Wait until some run, look at the new ones, and give the addresses of those that run."""
        running, settings = self.on_scheduler(_list_workers)
        while not running:
            self._wait_for_workers()
            running, settings = self.on_scheduler(_list_workers)
        self._known = {address: known for address, known in self._known.items() if address in settings}
        new = sorted(settings.keys() - self._known.keys())
        if not new:
            return running
        _check_versions(self._on_workers(new, *_GET_VERSION, on_error="return"))
        found = self._on_workers(new, find_hardware, self._asked.device != "cpu")
        for address in new:
            worker = replace(found[address], **settings[address])
            gpu = self._asked.gpu_number()
            if gpu is None:
                gpu = freest_gpu(worker, self._known.values(), self._most_gpus)
            self._known[address] = worker, gpu
        return running

    def _gpus(self) -> dict[str, int]:
        return {address: gpu for address, (_, gpu) in self._known.items()}

    def _choose_devices(self, on_gpu: bool, cpu_seconds: float) -> None:
        """Set `devices` and `profile`. Workers that share a GPU share its budget."""
        known = self._known.values()
        quota = equal_quota([w for w, _ in known], self._asked, on_gpu=on_gpu)
        seconds = cpu_seconds / (len(known) * quota.thread_count())
        self.devices = Devices(quota=quota, gpus=self._gpus() if on_gpu else None, cpu_seconds=seconds)
        profiles = self._on_workers(list(self._known), find_profile, self.devices)
        self.profile = min(profiles.values(), key=lambda profile: profile.memory)
        on_one_gpu = max(Counter((w.job, w.visible_gpus, gpu) for w, gpu in known).values())
        if on_gpu and on_one_gpu > 1:
            self.profile = replace(self.profile, memory=self.profile.memory // on_one_gpu)
            self.devices = replace(self.devices, quota=replace(quota, gpu_memory=self.profile.memory))


def _check_versions(versions: dict[str, str | Exception]) -> None:
    """Raise `InputError` if any of the named processes has another gpupca than this one, or none."""
    mismatched = {name: v for name, v in versions.items() if v != __version__ and not isinstance(v, OSError)}
    first = next(iter(mismatched.values()), None)
    if first:
        fault = f"it is {first}" if isinstance(first, str) else f"it cannot be loaded ({first})"
        raise InputError(
            f"gpupca is {__version__} here, and on {listing(mismatched, 3)} {fault}. "
            "Start the Dask cluster from the same environment"
        )


def _list_workers(dask_scheduler: Any) -> tuple[set[str], dict[str, dict[str, int]]]:
    """Give the addresses of the running workers, and the settings of all."""
    workers = dask_scheduler.workers.values()
    settings = {w.address: {"nthreads": w.nthreads, "memory_limit": w.memory_limit} for w in workers}
    return {w.address for w in workers if w.status.name == "running"}, settings

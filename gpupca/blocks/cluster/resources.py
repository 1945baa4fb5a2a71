"""How workers on one machine divide its threads, memory and GPUs."""

import asyncio
import os
import socket
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from gpupca.backend import limits
from gpupca.backend.limits import Resources, format_size
from gpupca.errors import InputError

_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")
_PAUSE_FRACTION = 0.8  # of its memory limit, past which a Dask worker starts no more tasks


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
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES"), await asyncio.to_thread(count_gpus) if with_gpus else 0
    return Hardware(job, limits.allowed_cores(), limits.job_threads(), limits.job_memory(), *gpus)


def count_gpus() -> int:
    try:
        from gpupca.backend import cuda

        return cuda.count_gpus()
    except Exception:  # `gpu_problem` says why
        return 0


def equal_quota(workers: Collection[Hardware], asked: Resources, *, on_gpu: bool) -> Resources:
    """The threads and memory that each worker gets. They are equal, so any worker gives the same bits."""
    on_cores, in_job = Counter((w.job, w.cores) for w in workers), Counter(w.job for w in workers)
    threads = [min(w.job_threads, len(w.cores) // on_cores[w.job, w.cores]) for w in workers]
    if not on_gpu:  # dask-cuda gives a worker one thread for its tasks, and reading takes more
        threads += [w.nthreads for w in workers]
    caps = [w.memory_limit for w in workers if w.memory_limit]
    if asked.memory and caps and asked.memory > min(caps) * _PAUSE_FRACTION:
        raise InputError(
            f"memory is {format_size(asked.memory)}, and Dask pauses one of the workers at "
            f"{format_size(min(caps) * _PAUSE_FRACTION)}. Lower it, or raise the workers' memory limit"
        )
    memory = int(
        min(caps + [w.job_memory // in_job[w.job] for w in workers]) * limits.DEFAULT_MEMORY_FRACTION
    )
    return replace(asked, threads=asked.threads or max(1, min(threads)), memory=asked.memory or memory)


def freest_gpu(worker: Hardware, taken: Iterable[tuple[Hardware, int]], most: int | None) -> int:
    """Of the worker's first `most` GPUs, the one that the fewest others have taken."""
    users = Counter(gpu for w, gpu in taken if (w.job, w.visible_gpus) == (worker.job, worker.visible_gpus))
    return min(range(min(worker.n_gpus, most or worker.n_gpus)), key=users.__getitem__, default=0)

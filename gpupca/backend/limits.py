"""The threads and memory that this job may use, which on a cluster are not the node's."""

import math
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from pathlib import Path

import psutil
from threadpoolctl import LibController, ThreadpoolController

from gpupca.errors import InputError

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CPU_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",
    "LSB_DJOB_NUMPROC",
    "NCPUS",
    "PBS_NUM_PPN",
)
DEFAULT_MEMORY_FRACTION = 0.6  # the rest is for the interpreter, the caller's own data and the scores
# What a job maps after its budget is set: numba and BLAS's buffers, and each thread's stack, heap and buffer.
_MAPPED_BY_LIBRARIES = {"vms": 250_000_000, "data": 100_000_000}
_MAPPED_BY_THREAD = {"vms": 110_000_000, "data": 45_000_000}
_INTERPRETER_BYTES = 200_000_000  # resident bytes, with the libraries

_blas_lock = threading.Lock()
_blas_requests: list[int] = []  # of the calls in progress
_blas_originals: list[int] = []  # each library's threads before the first of them


@dataclass(frozen=True)
class Resources:
    """The device, threads and bytes that the caller asked for.

    None follows the limits of the process that does the work.
    """

    device: str = "auto"
    threads: int | None = None
    memory: int | None = None
    gpu_memory: int | None = None

    def gpu_number(self) -> int | None:
        """Give the number of the GPU that `device` names, if any. Raises `InputError` if it is misspelt."""
        match = re.fullmatch(r"auto|cpu|gpu(?::(\d+))?", str(self.device))
        if not match:
            raise InputError(f"device should be 'auto', 'cpu', 'gpu' or like 'gpu:1', not {self.device!r}")
        return int(match[1]) if match[1] else None

    def thread_count(self) -> int:
        """Give the number of threads that was asked for, or else all that the job may use."""
        return self.threads or job_threads()

    def memory_budget(self) -> int:
        """Give the bytes of host memory that were asked for, or else a fraction of what the job may use."""
        # Libraries abort when they cannot map memory.
        if _mapping_limits() and job_memory() < _INTERPRETER_BYTES:
            raise InputError(
                "This job's ulimit (-v or -d) leaves no memory beside Python and its libraries. Raise it by "
                f"{format_size(_INTERPRETER_BYTES + _MAPPED_BY_LIBRARIES['vms'])} or more"
            )
        return self.memory or int(job_memory() * DEFAULT_MEMORY_FRACTION)


def allowed_cores() -> frozenset[int]:
    """Give the numbers of the cores that this process may run on."""
    return frozenset(
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    )


def job_threads() -> int:
    """Count the threads that the job may use, by its cores, scheduler, OpenMP, cgroups and ulimit."""
    limits = [len(allowed_cores())]
    limits += filter(None, map(_environment_number, _CPU_VARIABLES))
    # Dask sets OMP_NUM_THREADS to 1, along with this variable, in its workers and in whatever starts them.
    openmp = _environment_number("OMP_NUM_THREADS")
    if openmp > 1 or (openmp == 1 and "MALLOC_TRIM_THRESHOLD_" not in os.environ):
        limits.append(openmp)
    quotas = [text.split() for text in _cgroup_values("cpu", "cpu.max")]
    # Version 1 of cgroups has a file for each of the two numbers.
    v1_quotas = _cgroup_values("cpu", "cpu.cfs_quota_us")
    v1_periods = _cgroup_values("cpu", "cpu.cfs_period_us")
    quotas += map(list, zip(v1_quotas, v1_periods, strict=False))
    limits += [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    # Under ulimit, threads may take a quarter of what can be mapped.
    limits += [max(limit // 4 // _MAPPED_BY_THREAD[field], 1) for field, limit in _mapping_limits().items()]
    return min(limits)


def job_memory() -> int:
    """Count the bytes that the job may use, by the node's memory, its cgroups, Slurm and ulimit."""
    limits = [psutil.virtual_memory().total]
    for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
        limits += [int(text) for text in _cgroup_values("memory", name) if text.isdigit()]
    per_cpu = _environment_number("SLURM_MEM_PER_CPU") * (
        _environment_number("SLURM_CPUS_ON_NODE") or job_threads()
    )
    per_gpu = _environment_number("SLURM_MEM_PER_GPU") * _environment_number("SLURM_GPUS_ON_NODE")
    limits += [size * 2**20 for size in (_environment_number("SLURM_MEM_PER_NODE"), per_cpu, per_gpu) if size]
    limits += filter(None, [_ulimit("RLIMIT_RSS")])  # `ulimit -m`, which LSF sets and watches
    limits += [max(limit - _mapped_overhead(field), 0) for field, limit in _mapping_limits().items()]
    return min(limits)


def free_memory() -> int:
    """Count the bytes that could be allocated now. They decide what is cached, never how blocks are cut."""
    used = psutil.Process().memory_info()
    unmapped = [limit - getattr(used, field) for field, limit in _mapping_limits().items()]
    return int(min(psutil.virtual_memory().available, job_memory() - used.rss, *unmapped))


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS to `count` threads, and never to more than it had.

    The setting belongs to the process, so overlapping calls share it: the lowest count holds, and the last
    call to end restores the original, in whatever order they end.
    """
    with _blas_lock:
        if not _blas_requests:
            _blas_originals[:] = [library.num_threads for library in _blas_libraries()]
        _blas_requests.append(count)
        _apply_blas_requests()
    try:
        yield
    finally:
        with _blas_lock:
            _blas_requests.remove(count)
            _apply_blas_requests()


def _apply_blas_requests() -> None:
    for library, original in zip(_blas_libraries(), _blas_originals, strict=True):
        library.set_num_threads(max(1, min([original, *_blas_requests])))


@cache  # finding them is slow
def _blas_libraries() -> list[LibController]:
    import scipy.linalg  # noqa: F401 (which loads a BLAS of its own)

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _ulimit(name: str) -> int | None:
    """This process's limit in bytes, by its name in `setrlimit`; None if it has none."""
    if sys.platform != "linux":  # where schedulers set these limits
        return None
    import resource

    limit, _ = resource.getrlimit(getattr(resource, name))
    return None if limit == resource.RLIM_INFINITY else limit


def _mapping_limits() -> dict[str, int]:
    """Give `ulimit -v` and `-d` in bytes, as PBS and SGE set them.

    Each key names the field of psutil's `memory_info` that the limit applies to.
    """
    limits = {"vms": _ulimit("RLIMIT_AS"), "data": _ulimit("RLIMIT_DATA")}
    return {field: limit for field, limit in limits.items() if limit is not None}


@cache  # so that the budget, and with it the blocks and the bits of a result, stay the same
def _mapped_overhead(field: str) -> int:
    """Mapped bytes that hold no data: libraries and threads' heaps, with those that are still to come."""
    # Arrow's usual allocator maps a gigabyte at its first use. Once it is loaded, that can only be counted.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    import pyarrow

    pyarrow.allocate_buffer(1)
    _blas_libraries()
    used = psutil.Process().memory_info()
    to_come = _MAPPED_BY_LIBRARIES[field] + job_threads() * _MAPPED_BY_THREAD[field]
    return int(getattr(used, field) - used.rss + to_come)


def parse_size(size: str | float | None, option: str) -> int | None:
    """Read a size in bytes from a number, or from text such as '4GB', '512 MiB' or Slurm's '8G'."""
    if size is None:
        return None
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*(?:([kmgt])(i?)b?|b)?\s*", str(size).lower())
    if not match or not float(match[1]):
        raise InputError(f"{option} should be a size such as '4GB', not {size!r}")
    number, prefix, binary = match.groups()
    base = 1024 if binary else 1000
    return math.ceil(Decimal(number) * base ** " kmgt".index(prefix or " "))


def format_size(n_bytes: float) -> str:
    """Write bytes as MB or GB, rounded up so that a stated need is enough when given back as a budget."""
    return f"{math.ceil(n_bytes / 1e8) / 10:g}GB" if n_bytes >= 1e9 else f"{math.ceil(n_bytes / 1e6)}MB"


def _environment_number(name: str) -> int:
    """Read a whole number from an environment variable; 0 if it holds none."""
    text = os.environ.get(name, "").split(",")[0].strip()  # OpenMP lists a number for each level of nesting
    return int(text) if text.isdigit() else 0


def _cgroup_values(controller: str, name: str) -> list[str]:
    """A setting of this process's cgroup and of each ancestor: Slurm sets limits on the job, not the task."""
    return _read_cgroups(_CGROUP_ROOT, _OWN_CGROUPS, controller, name)


@cache  # looking takes as long as a small PCA
def _read_cgroups(root: Path, memberships: Path, controller: str, name: str) -> list[str]:
    values = []
    with suppress(OSError):
        for line in memberships.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            group = Path(path.lstrip("/"))
            # CentOS 7 lists `cpuacct,cpu`, and mounts it as `cpu,cpuacct` with a link for each.
            mount = root / controllers if (root / controllers).exists() else root / controller
            for folder in (group, *group.parents):
                with suppress(OSError):
                    values.append((mount / folder / name).read_text().strip())
    return values

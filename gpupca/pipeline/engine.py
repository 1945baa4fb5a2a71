"""Where a job's passes run: on a device of this process, or on a cluster."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import numpy as np

from gpupca.backend.base import Profile
from gpupca.backend.choose import choose_backend
from gpupca.backend.cpu import CORE_RATES, Cpu
from gpupca.backend.limits import Resources, format_size, job_memory
from gpupca.blocks.local import LocalRunner, out_of_memory
from gpupca.blocks.passes import Matrix, Runner
from gpupca.blocks.sources import Source
from gpupca.errors import InputError
from gpupca.pipeline.options import InputOptions
from gpupca.solvers.plan import THREAD_SCALING, Workload, rough_seconds


class Engine:
    """A job's way to run passes, with its memory budget and the log of its passes.

    It opens one matrix at a time, so that two caches never share the budget.
    """

    def __init__(self, make_runner: Callable[..., Runner], host_memory: int) -> None:
        self.host_memory = host_memory  # this process's budget, in bytes
        self._make_runner = make_runner
        self._open = ExitStack()
        self._current: tuple[Source, float, Matrix] | None = None
        self.log: list[str] = []

    def open(self, source: Source, *, dense: float = 0) -> Matrix:
        """Close the open matrix, and open this source.

        `dense` is the fraction of a sparse block's columns that will be made dense.
        """
        self.close()
        runner = self._open.enter_context(closing(self._make_runner(source, dense=dense)))
        matrix = Matrix.from_runner(runner, self.log)
        self._current = source, dense, matrix
        return matrix

    def keep_open(self, source: Source, *, dense: float) -> Matrix:
        """Open a source unless it is already open in that way, in which case it keeps its cache."""
        if self._current is not None:
            open_source, open_dense, matrix = self._current
            if open_source is source and open_dense == dense:
                return matrix
        return self.open(source, dense=dense)

    def close(self) -> None:
        """Close the open matrix, if any, which frees its cache. Another may be opened afterwards."""
        self._current = None
        self._open.close()


@contextmanager
def start_engine(
    options: InputOptions, source: Source, *, n_genes: int, n_comps: int, prepares: bool = True
) -> Iterator[Engine]:
    """The engine for a job of about `n_genes` and `n_comps`. With `prepares` it normalises or selects."""
    seconds_on = partial(_job_seconds, source=source, n_genes=n_genes, n_comps=n_comps, prepares=prepares)
    with ExitStack() as stack:
        if options.on_cluster:
            from gpupca.blocks.cluster import ClusterRunner, connect

            seconds = seconds_on(Cpu(Resources(threads=1)).profile)
            cluster = stack.enter_context(
                connect(options.client, options.workers, options.gpus, options.resources, seconds)
            )
            make_runner: Callable[..., Runner] = partial(ClusterRunner, cluster=cluster)
        else:
            seconds = seconds_on(Cpu(options.resources).profile)
            backend = choose_backend(
                options.resources, cpu_seconds=seconds, gpu_seconds=seconds_on, data_on=source.gpu
            )
            stack.enter_context(backend.activate())
            stack.callback(backend.release)
            make_runner = partial(LocalRunner, backend=backend)
        try:
            yield stack.enter_context(closing(Engine(make_runner, options.resources.memory_budget())))
        except MemoryError as error:
            raise out_of_memory(error) from None


def refuse_oversized_scores(n_samples: int, n_comps: int, dtype: np.dtype) -> None:
    """Raise InputError if scores (n_samples, n_comps) would take most of the job's memory."""
    size = n_samples * n_comps * dtype.itemsize
    if size > job_memory() * 0.8:
        raise InputError(
            f"The scores of {n_samples:,} samples on {n_comps} components need "
            f"{format_size(size)} of memory, and "
            f"this job has {format_size(job_memory())} in all. Ask for more memory or for fewer components"
        )


def _job_seconds(device: Profile, source: Source, n_genes: int, n_comps: int, prepares: bool) -> float:
    """About how long that device takes to fetch the source, prepare it, and solve for `n_genes`."""
    n_values = source.n_stored
    density = None if source.nnz is None else np.full(n_genes, n_values / math.prod(source.shape))
    work = Workload(n_rows=source.shape[0], n_columns=n_genes, n_comps=n_comps, density=density)
    # The host's threads check or read every value, whichever device they hand it to.
    fetching = 10 * CORE_RATES.touch if source.in_memory else CORE_RATES.read
    fetching /= device.threads**THREAD_SCALING
    preparing = device.rates.prepare / device.compute_threads**THREAD_SCALING if prepares else 0
    return rough_seconds(work, device) + n_values * (fetching + preparing)

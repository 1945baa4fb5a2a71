"""How long the parts of a solver take: counts of operations, priced by a device's rates."""

import math
from dataclasses import dataclass

import numpy as np

from gpupca.backend.base import DOUBLE, SINGLE, Profile
from gpupca.blocks.passes import CACHE_FRACTION
from gpupca.solvers.krylov import basis_size, expected_steps

THREAD_SCALING = 0.8  # n cores are n to this power as fast as one, since they share the memory's bandwidth
_LAUNCHES_PER_BLOCK, _LAUNCHES_PER_STEP, _STALLS_PER_STEP = 8, 25, 2  # roughly, on a GPU


@dataclass(frozen=True, eq=False)
class Workload:
    n_rows: int
    n_columns: int
    n_comps: int
    density: np.ndarray | None = None  # of each column; None for dense blocks
    tolerance: float = 1e-4  # of the vectors
    in_double: bool = False  # even the first products are in float64
    may_use_half: bool = False
    file_values: int = 0  # how many a pass must read when its blocks are not cached
    recomputed: bool = False  # each pass computes the blocks again from cached ones
    transposes_freely: bool = False  # columns can be read without a transposed copy

    @property
    def entries(self) -> int:
        return self.n_rows * self.n_columns

    @property
    def stored(self) -> float:
        return self.entries if self.density is None else self.n_rows * float(self.density.sum())

    def size(self, by_rows: bool) -> int:
        """Of the eigenproblem."""
        return self.n_rows if by_rows else self.n_columns


class Costs:
    """Each method gives seconds. Blocks are multiplied on `device`, and all else is done on `driver`."""

    def __init__(self, work: Workload, device: Profile, driver: Profile, n_workers: int) -> None:
        self.work, self.rates, self.driver = work, device.rates, driver
        self._parallel = device.compute_threads**THREAD_SCALING * n_workers
        self._precision = DOUBLE if work.in_double else SINGLE
        self._double = 2 if work.in_double else 1
        cache = device.memory * n_workers * CACHE_FRACTION
        cached = work.stored * (4 if work.density is None else 8) <= cache
        self._half_uncached = max(0, 1 - cache / (2 * work.entries))  # the fraction of the float16 blocks
        read = self.rates.read / device.threads
        self.rereading = 0 if cached else work.file_values * read / n_workers
        self.transposing = (
            0 if work.transposes_freely else work.stored * read + 3 * self.rereading * n_workers
        )
        n_blocks = math.ceil(work.entries / (device.block_entries or work.entries))
        self._overhead = _LAUNCHES_PER_BLOCK * self.rates.launch * n_blocks
        self._overhead += work.recomputed * 10 * work.entries * self.rates.touch

    def thin_pass(self, width: int, half: bool = False, *, exact: bool = False) -> float:
        """Both products with a thin matrix, in float16, in float64 if `exact`, or as the work begins."""
        work, rates = self.work, self.rates
        precision = DOUBLE if exact else self._precision
        if half:
            making = work.entries * rates.touch / 2 + work.stored * rates.touch
            if work.density is not None:
                making += work.stored * (rates.touch + rates.scatter)
            seconds = work.entries * (width * rates.half + rates.touch / 2) + self._half_uncached * making / 2
        elif work.density is not None and rates.keeps_sparse(work.stored / work.entries, precision):
            columns = max(width, rates.narrowest)
            seconds = (work.stored * (rates.sparse or 0) + 4 * work.n_rows * rates.touch) * columns
        else:
            sweeps = 1 if work.density is None else 3
            seconds = work.entries * (width * rates.thin + sweeps * rates.touch) * self._double
            seconds += work.entries * width * rates.slowdown(precision)
        return self._pass(2 * seconds)

    def cross_product(self, by_rows: bool, half: bool) -> float:
        """The pass that sums it, and completing it afterwards."""
        work, rates, size = self.work, self.rates, self.work.size(by_rows)
        length, stored, common = work.size(not by_rows), 0.0, size
        if work.density is not None:
            density = np.full(size, work.density.mean()) if by_rows else work.density
            rare = rates.rare_columns(density, length)
            stored, common = float(density[rare].sum()), size - len(rare)
        if half:
            row = size**2 * rates.half
        else:
            row = rates.square_row(stored, common) * self._double
            row += size**2 / 2 * rates.slowdown(self._precision)
        seconds = length * (row + 2 * common * rates.touch)
        if common < size:  # parting rare columns from common ones, and sorting them by column
            seconds += 40 * work.stored * rates.touch
        return self._pass(seconds) + 100 * size**2 * rates.touch

    def square_product(self, size: int, width: int) -> float:
        """A cross-product that has been summed, times a thin matrix."""
        return self.algebra(width * size**2) + 2 * size**2 * self.driver.rates.touch

    def step(self, size: int, width: int) -> float:
        """Lanczos's own work in a step, which is mostly keeping its basis orthogonal."""
        rates = self.driver.rates
        waiting = _LAUNCHES_PER_STEP * rates.launch + _STALLS_PER_STEP * rates.stall
        return self.algebra(size * width * (3 * self._mean_basis(size, width) + 10 * width)) + waiting

    def lanczos(self, size: int, width: int, step_seconds: float, more_steps: int = 0) -> float:
        """All steps, and the tests for convergence, which never take longer than the steps."""
        test = min(self.driver.rates.eigh_seconds(self._mean_basis(size, width)), step_seconds)
        return (self._steps(width) + more_steps) * (step_seconds + test)

    def algebra(self, multiply_adds: float) -> float:
        """Products in float64 between passes."""
        rates = self.driver.rates
        return (
            multiply_adds * (2 * rates.thin + rates.slow_double) / self.driver.compute_threads**THREAD_SCALING
        )

    def _pass(self, seconds_on_a_thread: float) -> float:
        return (seconds_on_a_thread + self._overhead) / self._parallel + self.rereading

    def _steps(self, width: int) -> float:
        return expected_steps(self.work.n_comps, width, self.work.tolerance)

    def _mean_basis(self, size: int, width: int) -> float:
        return min(basis_size(self.work.n_comps, width), size, self._steps(width) * width) / 2

"""The rule that picks a solver: the least estimated time among those that fit in memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from gpupca.backend.base import DOUBLE, SINGLE, Profile
from gpupca.backend.limits import format_size
from gpupca.blocks.passes import BLOCK_FRACTION, CACHE_FRACTION, Runner
from gpupca.errors import InputError
from gpupca.solvers.eigenpairs import basis_size, expected_steps

THREAD_SCALING = 0.8  # n cores are n to this power as fast as one, since they share the memory's bandwidth
_LAUNCHES_PER_BLOCK, _LAUNCHES_PER_STEP, _STALLS_PER_STEP = 8, 25, 2  # roughly, on a GPU

_WIDTHS = (8, 16, 32, 64, 128, 256)
_USUAL_WIDTH = 16
_USABLE = 1 - BLOCK_FRACTION  # of a memory budget, for a solver's state
_HALF_WIDTH = 64
_FILTER_PRODUCTS = 45  # with as many vectors as Lanczos has, that subspace iteration usually comes to
_REFINING_STEPS = 5  # that follow a solve in float16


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

    def matvec_pass(self, width: int, half: bool = False, *, exact: bool = False) -> float:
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

    def cross_product_matvec(self, size: int, width: int) -> float:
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


@dataclass(frozen=True)
class Plan:
    solver: str
    by_rows: bool  # the eigenproblem is as large as the number of rows, not of columns
    half: bool  # the first products are in float16
    width: int  # vectors in a Lanczos step
    n_vectors: int  # the components, and any extra ones that help to refine them
    state_bytes: int
    subspace_iteration: bool = False  # it is tried before Lanczos


def choose_plan(work: Workload, solver: str, runner: Runner) -> tuple[Plan, float]:
    """The quickest plan that fits, and the seconds that a Lanczos step takes in it."""
    costs = Costs(work, runner.worker, runner.backend.profile, runner.n_workers)
    plans = plans_that_fit(work, solver, runner)
    # Float16 needs more passes, which is a poor trade only if each reads a file or is no quicker.
    if not costs.rereading and costs.matvec_pass(_HALF_WIDTH, half=True) < costs.matvec_pass(_HALF_WIDTH):
        plans = [plan for plan in plans if plan.half] or plans
    best = min(plans, key=lambda plan: _seconds(plan, costs))
    step_seconds = _step_seconds(best, costs)
    is_quicker = False
    if best.half and best.solver != "randomized":
        size = work.size(best.by_rows)
        lanczos_seconds = costs.lanczos(size, best.width, step_seconds, _REFINING_STEPS)
        is_quicker = _FILTER_PRODUCTS * costs.cross_product_matvec(size, best.width) < lanczos_seconds
    return replace(best, subspace_iteration=is_quicker), step_seconds


def plans_that_fit(work: Workload, solver: str, runner: Runner) -> list[Plan]:
    """Those of `solver` within the memory budget. The shape tells that, so a job can be refused at once."""
    plans = [
        plan
        for plan in _plans(work, runner.worker, runner.backend.profile)
        if solver in ("auto", plan.solver)
    ]
    device = min(runner.worker, runner.backend.profile, key=lambda profile: profile.memory)
    if fitting := [plan for plan in plans if plan.state_bytes <= device.memory * _USABLE]:
        return fitting
    raise InputError(
        f"{work.n_comps} components of {work.n_rows:,} x {work.n_columns:,} values"
        f"{'' if solver == 'auto' else f' by the {solver} solver'} need "
        f"{'gpu_memory' if device.kind == 'gpu' else 'memory'} of "
        f"{format_size(min(plan.state_bytes for plan in plans) / _USABLE)}, and the budget is "
        f"{format_size(device.memory)}. Raise it, or use fewer genes or components"
        f"{'' if solver == 'auto' else ', or another solver'}"
    )


def rough_seconds(work: Workload, device: Profile) -> float:
    """About how long the job takes on that device, which decides whether a faster one is worth starting."""
    costs, by_rows = Costs(work, device, device, 1), work.n_rows < work.n_columns
    if device.kind == "gpu":  # whose plans are few, and may all be too large for what is free
        plans = _plans(replace(work, may_use_half=True), device, device)
        seconds = [_seconds(plan, costs) for plan in plans if plan.state_bytes <= device.memory * _USABLE]
        return min(seconds, default=math.inf) + costs.matvec_pass(work.n_comps, exact=True)
    size = work.size(by_rows)
    step = costs.step(size, _USUAL_WIDTH)
    iterating = costs.lanczos(size, _USUAL_WIDTH, costs.matvec_pass(_USUAL_WIDTH) + step)
    if size**2 > work.stored * work.n_comps:  # no cross-product can win, and pricing one takes a while
        return iterating
    return min(iterating, costs.cross_product(by_rows, False) + costs.matvec_pass(work.n_comps))


def _plans(work: Workload, device: Profile, driver: Profile) -> Iterator[Plan]:
    for by_rows, half in product((False, True), (False, True) if work.may_use_half else (False,)):
        size = work.size(by_rows)
        # Tensor cores take 16 columns at a time.
        n_vectors = 16 * math.ceil((work.n_comps + 8) / 16) if half else work.n_comps
        # By rows, a GPU also holds the loadings while they are made. On the host they are the result.
        loadings = 3 * 8 * work.n_columns * work.n_comps if by_rows and driver.kind == "gpu" else 0
        state = (6 if driver.rates.decomposes_fully(size, work.n_comps) else 4) * 8 * size**2
        if half:
            state = max(state, 8 * size**2 + _lanczos_bytes(size, n_vectors, n_vectors))
        width = n_vectors if driver.rates.stall else _USUAL_WIDTH  # a GPU's steps cost the same at any width
        yield Plan("gram" if by_rows else "covariance", by_rows, half, width, n_vectors, state + loadings)
        for width in [n_vectors] if half else _WIDTHS[_WIDTHS.index(device.rates.narrowest) :]:
            state = _lanczos_bytes(size, n_vectors, width) + loadings
            yield Plan("randomized", by_rows, half, width, n_vectors, state)


def _lanczos_bytes(size: int, n_vectors: int, width: int) -> int:
    """The basis, the blocks of vectors beside it, and the projected matrix while it is decomposed."""
    basis = min(basis_size(n_vectors, width), size)
    return 8 * (size * (basis + basis // 3 + 2 * n_vectors + 8 * width) + 5 * basis**2)


def _step_seconds(plan: Plan, costs: Costs) -> float:
    size = costs.work.size(plan.by_rows)
    if plan.solver == "randomized":
        return costs.matvec_pass(plan.width, plan.half) + costs.step(size, plan.width)
    return costs.cross_product_matvec(size, plan.width) + costs.step(size, plan.width)


def _seconds(plan: Plan, costs: Costs) -> float:
    """Without the pass for the scores, which every plan makes."""
    work, rates, size = costs.work, costs.driver.rates, costs.work.size(plan.by_rows)
    step, refining = _step_seconds(plan, costs), _REFINING_STEPS * plan.half
    seconds = costs.matvec_pass(plan.n_vectors) if plan.half else 0.0
    if plan.by_rows:
        seconds += costs.transposing + costs.algebra(4 * work.n_columns * work.n_comps**2)
        # The last pass multiplies both ways in full, as it does for float16 in any case.
        if not plan.half:
            seconds += costs.matvec_pass(1, exact=True) + costs.matvec_pass(work.n_comps, exact=True) / 2
    if plan.solver == "randomized":
        return seconds + costs.matvec_pass(1) + costs.lanczos(size, plan.width, step, refining)
    seconds += costs.cross_product(plan.by_rows, plan.half)
    if rates.decomposes_fully(size, work.n_comps):
        return seconds + rates.eigh_seconds(size) + refining * step
    return seconds + costs.lanczos(size, plan.width, step, refining)

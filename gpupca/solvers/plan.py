"""The rule that picks a solver: the least estimated time among those that fit in memory.

A `Workload` describes the job, `Costs` prices each kind of work in it, and a `Plan` is one way to do it.
"""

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
_USABLE = 1 - BLOCK_FRACTION  # of a memory budget, for a solver's state

# Rough counts on a GPU
_LAUNCHES_PER_BLOCK = 8
_LAUNCHES_PER_STEP = 25
_STALLS_PER_STEP = 2

# Vectors in a Lanczos step
_WIDTHS = (8, 16, 32, 64, 128, 256)
_USUAL_WIDTH = 16
_HALF_WIDTH = 64  # at which a pass in float16 is compared with one in the usual precision

_FILTER_PRODUCTS = 45  # with as many vectors as Lanczos has, that subspace iteration usually comes to
_REFINING_STEPS = 5  # that follow a solve in float16


@dataclass(frozen=True, eq=False)
class Workload:
    """The shape, density and storage of a matrix and what is asked of it, which decide a plan's cost."""

    n_rows: int
    n_columns: int
    n_comps: int
    density: np.ndarray | None = None  # (n_columns,); None for dense blocks
    tolerance: float = 1e-4  # of the vectors
    in_double: bool = False  # even the first products are in float64
    may_use_half: bool = False
    file_values: int = 0  # how many a pass must read when its blocks are not cached
    recomputed: bool = False  # each pass computes the blocks again from cached ones
    transposes_freely: bool = False  # columns can be read without a transposed copy

    @property
    def entries(self) -> int:
        """The number of values, zeros included."""
        return self.n_rows * self.n_columns

    @property
    def stored(self) -> float:
        """About how many values the blocks store."""
        return self.entries if self.density is None else self.n_rows * float(self.density.sum())

    def size(self, by_rows: bool) -> int:
        """The length of the eigenvectors: the number of rows if `by_rows`, and otherwise of columns."""
        return self.n_rows if by_rows else self.n_columns


class Costs:
    """Estimates of the seconds that each kind of work takes on a workload.

    Blocks are multiplied on `device`, and all else is done on `driver`.
    """

    def __init__(self, work: Workload, device: Profile, driver: Profile, n_workers: int) -> None:
        self.work = work
        self.rates = device.rates
        self.driver = driver
        self._parallel = device.compute_threads**THREAD_SCALING * n_workers
        self._precision = DOUBLE if work.in_double else SINGLE
        self._precision_factor = 2 if work.in_double else 1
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
        if work.recomputed:
            self._overhead += 10 * work.entries * self.rates.touch

    def matvec_pass(self, width: int, half: bool = False, *, exact: bool = False) -> float:
        """Seconds for a pass that makes both products with `width` vectors.

        It is in float16 if `half`, in float64 if `exact`, and otherwise in the precision that the work begins
        in.
        """
        work = self.work
        rates = self.rates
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
            seconds = work.entries * (width * rates.thin + sweeps * rates.touch) * self._precision_factor
            seconds += work.entries * width * rates.slowdown(precision)
        return self._pass(2 * seconds)

    def cross_product(self, by_rows: bool, half: bool) -> float:
        """Seconds for the pass that sums the cross-product, and for completing it afterwards."""
        work = self.work
        rates = self.rates
        size = self.work.size(by_rows)
        length = work.size(not by_rows)
        stored = 0.0
        common = size
        if work.density is not None:
            density = np.full(size, work.density.mean()) if by_rows else work.density
            rare = rates.rare_columns(density, length)
            stored = float(density[rare].sum())
            common = size - len(rare)
        if half:
            row = size**2 * rates.half
        else:
            row = rates.square_row(stored, common) * self._precision_factor
            row += size**2 / 2 * rates.slowdown(self._precision)
        seconds = length * (row + 2 * common * rates.touch)
        if common < size:  # parting rare columns from common ones, and sorting them by column
            seconds += 40 * work.stored * rates.touch
        return self._pass(seconds) + 100 * size**2 * rates.touch

    def cross_product_matvec(self, size: int, width: int) -> float:
        """Seconds to multiply a cross-product that has been summed by `width` vectors."""
        return self.algebra(width * size**2) + 2 * size**2 * self.driver.rates.touch

    def step(self, size: int, width: int) -> float:
        """Seconds for Lanczos's own work in a step, which is mostly keeping its basis orthogonal."""
        rates = self.driver.rates
        waiting = _LAUNCHES_PER_STEP * rates.launch + _STALLS_PER_STEP * rates.stall
        return self.algebra(size * width * (3 * self._mean_basis(size, width) + 10 * width)) + waiting

    def lanczos(self, size: int, width: int, step_seconds: float, more_steps: int = 0) -> float:
        """Seconds for all steps and the tests for convergence, which never take longer than the steps."""
        test = min(self.driver.rates.eigh_seconds(self._mean_basis(size, width)), step_seconds)
        return (self._steps(width) + more_steps) * (step_seconds + test)

    def algebra(self, multiply_adds: float) -> float:
        """Seconds for products in float64 between passes."""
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
    """One way to find the components: a solver, the side it works on, and the memory it needs."""

    solver: str
    by_rows: bool  # the eigenproblem is as large as the number of rows, not of columns
    half: bool  # the first products are in float16
    width: int  # vectors in a Lanczos step
    n_vectors: int  # the components, and any extra ones that help to refine them
    state_bytes: int  # what the solver holds, beside the blocks
    subspace_iteration: bool = False  # it is tried before Lanczos


def choose_plan(work: Workload, solver: str, runner: Runner) -> tuple[Plan, float]:
    """The quickest plan that fits, and the seconds that a Lanczos step takes in it."""
    costs = Costs(work, device=runner.worker, driver=runner.backend.profile, n_workers=runner.n_workers)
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
    """The plans of `solver` that fit in the memory budget. It raises `InputError` if none does.

    The shape tells that, so a job can be refused at once.
    """
    plans = [
        plan
        for plan in _plans(work, runner.worker, runner.backend.profile)
        if solver in ("auto", plan.solver)
    ]
    device = min(runner.worker, runner.backend.profile, key=lambda profile: profile.memory)
    fitting = [plan for plan in plans if plan.state_bytes <= device.memory * _USABLE]
    if fitting:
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
    costs = Costs(work, device=device, driver=device, n_workers=1)
    by_rows = work.n_rows < work.n_columns
    if device.kind == "gpu":  # whose plans are few, and may all be too large for what is free
        plans = _plans(replace(work, may_use_half=True), device, device)
        seconds = [_seconds(plan, costs) for plan in plans if plan.state_bytes <= device.memory * _USABLE]
        return min(seconds, default=math.inf) + costs.matvec_pass(work.n_comps, exact=True)
    size = work.size(by_rows)
    step = costs.step(size, _USUAL_WIDTH)
    iterating = costs.lanczos(size, _USUAL_WIDTH, costs.matvec_pass(_USUAL_WIDTH) + step)
    if size**2 > work.stored * work.n_comps:  # no cross-product can win, and pricing one takes a while
        return iterating
    return min(iterating, costs.cross_product(by_rows, half=False) + costs.matvec_pass(work.n_comps))


def _plans(work: Workload, device: Profile, driver: Profile) -> Iterator[Plan]:
    """Yield every plan for the work, whether or not it fits in memory."""
    half_choices = (False, True) if work.may_use_half else (False,)
    for by_rows, half in product((False, True), half_choices):
        size = work.size(by_rows)
        # Tensor cores take 16 columns at a time.
        n_vectors = 16 * math.ceil((work.n_comps + 8) / 16) if half else work.n_comps
        # By rows, a GPU also holds the loadings while they are made. On the host they are the result.
        loadings_bytes = 3 * 8 * work.n_columns * work.n_comps if by_rows and driver.kind == "gpu" else 0
        state_bytes = (6 if driver.rates.decomposes_fully(size, work.n_comps) else 4) * 8 * size**2
        if half:
            state_bytes = max(state_bytes, 8 * size**2 + _lanczos_bytes(size, n_vectors, n_vectors))
        width = n_vectors if driver.rates.stall else _USUAL_WIDTH  # a GPU's steps cost the same at any width
        direct = Plan(
            solver="gram" if by_rows else "covariance",
            by_rows=by_rows,
            half=half,
            width=width,
            n_vectors=n_vectors,
            state_bytes=state_bytes + loadings_bytes,
        )
        yield direct
        widths = [n_vectors] if half else _WIDTHS[_WIDTHS.index(device.rates.narrowest) :]
        for width in widths:
            state_bytes = _lanczos_bytes(size, n_vectors, width)
            yield replace(direct, solver="randomized", width=width, state_bytes=state_bytes + loadings_bytes)


def _lanczos_bytes(size: int, n_vectors: int, width: int) -> int:
    """Bytes for the basis, the vectors beside it, and the projected matrix while it is decomposed."""
    basis = min(basis_size(n_vectors, width), size)
    return 8 * (size * (basis + basis // 3 + 2 * n_vectors + 8 * width) + 5 * basis**2)


def _step_seconds(plan: Plan, costs: Costs) -> float:
    size = costs.work.size(plan.by_rows)
    if plan.solver == "randomized":
        return costs.matvec_pass(plan.width, plan.half) + costs.step(size, plan.width)
    return costs.cross_product_matvec(size, plan.width) + costs.step(size, plan.width)


def _seconds(plan: Plan, costs: Costs) -> float:
    """The estimated time of a plan, without the pass for the scores, which every plan makes."""
    work = costs.work
    rates = costs.driver.rates
    size = costs.work.size(plan.by_rows)
    step = _step_seconds(plan, costs)
    refining = _REFINING_STEPS if plan.half else 0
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

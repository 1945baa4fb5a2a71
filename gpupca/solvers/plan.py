"""The rule that picks a solver: the least estimated time among those that fit in memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from gpupca.backend.limits import format_size
from gpupca.backend.profile import Profile
from gpupca.blocks.passes import Runner
from gpupca.blocks.spans import BLOCK_FRACTION, CACHE_FRACTION
from gpupca.errors import InputError
from gpupca.solvers.krylov import basis_size

_WIDTHS = (8, 16, 32, 64, 128, 256)
_EXPLICIT_WIDTH = 16
_REFINING_STEPS = 5
_LAUNCHES_PER_BLOCK, _LAUNCHES_PER_STEP, _STALLS_PER_STEP = 8, 25, 2


@dataclass(frozen=True, eq=False)
class Workload:
    n_rows: int
    n_columns: int
    n_comps: int
    density: np.ndarray | None  # of each column; None for dense blocks
    file_values: int  # how many a pass must read when its blocks are not cached
    transposes_freely: bool = False  # columns can be read without a transposed copy
    may_use_half: bool = False

    @property
    def stored(self) -> float:
        return self.n_rows * (self.n_columns if self.density is None else float(self.density.sum()))


@dataclass(frozen=True)
class Plan:
    solver: str
    by_rows: bool  # the eigenproblem is as large as the number of rows, not of columns
    half: bool  # the first products are in float16
    width: int  # vectors in a Lanczos step
    n_vectors: int  # the components, and any extra ones that help to refine them
    seconds: float
    step_seconds: float
    state_bytes: int


def choose_plan(work: Workload, solver: str, runner: Runner) -> Plan:
    estimates = _Estimates(work, runner.worker, runner.backend.profile, runner.n_workers)
    plans = [plan for plan in estimates.plans() if solver in ("auto", plan.solver)]
    device = min(runner.worker, runner.backend.profile, key=lambda profile: profile.memory)
    share = 1 - BLOCK_FRACTION
    if fitting := [plan for plan in plans if plan.state_bytes <= device.memory * share]:
        return min(fitting, key=lambda plan: (estimates.prefers_half and not plan.half, plan.seconds))
    raise InputError(
        f"{work.n_comps} components of {work.n_rows:,} x {work.n_columns:,} values"
        f"{'' if solver == 'auto' else f' by the {solver} solver'} need "
        f"{'gpu_memory' if device.kind == 'gpu' else 'memory'} of "
        f"{format_size(min(plan.state_bytes for plan in plans) / share)}, and the budget is "
        f"{format_size(device.memory)}. Raise it, or use fewer genes or components"
        f"{'' if solver == 'auto' else ', or another solver'}"
    )


def quickest_seconds(work: Workload, device: Profile) -> float:
    return min(plan.seconds for plan in _Estimates(work, device, device, 1).plans())


class _Estimates:
    def __init__(self, work: Workload, device: Profile, driver: Profile, n_workers: int) -> None:
        """Blocks are multiplied on `device`, and the algebra between passes is done on `driver`."""
        self.work, self.rates, self.driver = work, device.rates, driver
        self.parallel = device.compute_threads**0.85 * n_workers  # cores share the bandwidth of memory
        cached = (
            work.stored * (4 if work.density is None else 8) <= device.memory * n_workers * CACHE_FRACTION
        )
        self.reread = 0 if cached else work.file_values * self.rates.read / (device.threads * n_workers)
        transposing = (
            0 if work.transposes_freely else work.stored * self.rates.read / device.threads + 3 * self.reread
        )
        entries = work.n_rows * work.n_columns
        self.launches = (
            _LAUNCHES_PER_BLOCK * self.rates.launch * math.ceil(entries / (device.block_entries or entries))
        )
        self.half_cached = 2 * entries <= device.memory * n_workers * CACHE_FRACTION
        # Float16 needs more passes, which is a poor trade only if each of them reads a file again.
        self.prefers_half = work.may_use_half and not self.reread
        self.transposing = transposing * n_workers

    def plans(self) -> Iterator[Plan]:
        for by_rows, half in product((False, True), (False, True) if self.work.may_use_half else (False,)):
            yield from self._plans(by_rows, half)

    def _plans(self, by_rows: bool, half: bool) -> Iterator[Plan]:
        work, rates = self.work, self.driver.rates
        size, n_vectors, fixed, refining = work.n_rows if by_rows else work.n_columns, work.n_comps, 0.0, 0
        if half:
            n_vectors = 16 * math.ceil((work.n_comps + 8) / 16)  # tensor cores take 16 columns at a time
            fixed, refining = self._pass(n_vectors), _REFINING_STEPS
        if by_rows:
            fixed += self.transposing + self._dense(4 * work.n_columns * work.n_comps**2)
            # The last pass multiplies both ways in full, as it does for float16 in any case.
            fixed += 0 if half else self._pass(1) + self._pass(work.n_comps) / 2
        # By rows, a GPU also holds the loadings while they are made. On the host they are the result.
        loadings = 3 * 8 * work.n_columns * work.n_comps if by_rows and self.driver.kind == "gpu" else 0
        plan = partial(Plan, by_rows=by_rows, half=half, n_vectors=n_vectors)

        width = (
            n_vectors if rates.stall else _EXPLICIT_WIDTH
        )  # a GPU's steps cost about the same at any width
        step = self._dense(1.5 * width * size**2) + self._step(size, width)
        fully = rates.decomposes_fully(size, work.n_comps)
        eigen = rates.eigh_seconds(size) if fully else self._steps(width) * (step + self._check(size, width))
        state = (6 if fully else 4) * 8 * size**2
        if half:
            state = max(state, 8 * size**2 + self._krylov_bytes(size, n_vectors, n_vectors))
        # Estimating the cross-product takes time in proportion to its size, so one that cannot fit is not.
        square = self._square(by_rows, half) if state <= self.driver.memory else math.inf
        solver, seconds = "gram" if by_rows else "covariance", fixed + square + eigen + refining * step
        yield plan(solver, width=width, seconds=seconds, step_seconds=step, state_bytes=state + loadings)

        for width in [n_vectors] if half else _WIDTHS[_WIDTHS.index(self.rates.narrowest) :]:
            step = self._pass(width, half) + self._step(size, width)
            seconds = (
                fixed + self._pass(1) + (self._steps(width) + refining) * (step + self._check(size, width))
            )
            state = self._krylov_bytes(size, n_vectors, width) + loadings
            yield plan("randomized", width=width, seconds=seconds, step_seconds=step, state_bytes=state)

    def _krylov_bytes(self, size: int, n_vectors: int, width: int) -> int:
        """The basis, the blocks of vectors beside it, and the projected matrix while it is decomposed."""
        basis = min(basis_size(n_vectors, width), size)
        return 8 * (size * (basis + basis // 3 + 2 * n_vectors + 8 * width) + 5 * basis**2)

    def _steps(self, width: int) -> float:
        """Between what structured and flat spectra take, which cannot be told apart beforehand."""
        return 6 + (100 + 3 * self.work.n_comps) / width

    def _dense(self, multiply_adds: float) -> float:
        """Float64 algebra between passes, which gains less from more cores."""
        return 2 * multiply_adds * self.driver.rates.thin / self.driver.compute_threads**0.7

    def _pass(self, width: int, half: bool = False) -> float:
        """Both products with a thin matrix."""
        work, rates = self.work, self.rates
        entries = work.n_rows * work.n_columns
        if half:
            seconds = 2 * entries * (width * rates.half + rates.touch * (0.5 if self.half_cached else 1.5))
        elif work.density is not None and rates.keeps_sparse(work.stored / entries):
            seconds = 2 * work.stored * (width * (rates.sparse or 0) + 2 * rates.touch)
        else:
            seconds = 2 * entries * (width * rates.thin + rates.touch * (1 if work.density is None else 3))
        return (seconds + self.launches) / self.parallel + self.reread

    def _square(self, by_rows: bool, half: bool) -> float:
        work = self.work
        length, size = (work.n_columns, work.n_rows) if by_rows else (work.n_rows, work.n_columns)
        stored, common = 0.0, size
        if work.density is not None:
            density = np.full(size, work.density.mean()) if by_rows else work.density
            rare = self.rates.rare_columns(density, length)
            stored, common = float(density[rare].sum()), size - len(rare)
        row = size**2 * self.rates.half if half else self.rates.square_row(stored, common)
        row += 2 * common * self.rates.touch
        if common < size:  # parting rare columns from common ones
            row += 30 * work.stored / length * self.rates.touch
        return (length * row + self.launches) / self.parallel + 80 * size**2 * self.rates.touch + self.reread

    def _step(self, size: int, width: int) -> float:
        """Lanczos's own work in a step, apart from its product with the matrix."""
        rates = self.driver.rates
        waiting = _LAUNCHES_PER_STEP * rates.launch + _STALLS_PER_STEP * rates.stall
        return self._dense(size * width * (4 * self._basis(size, width) + 10 * width)) + waiting

    def _check(self, size: int, width: int) -> float:
        return self.driver.rates.eigh_seconds(self._basis(size, width))

    def _basis(self, size: int, width: int) -> float:
        """Its size in a typical step."""
        return 0.6 * min(basis_size(self.work.n_comps, width), size, self._steps(width) * width)

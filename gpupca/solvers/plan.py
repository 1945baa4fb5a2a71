"""The rule that picks a solver: the least estimated time among those that fit in memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from gpupca.backend.base import Profile
from gpupca.backend.limits import format_size
from gpupca.blocks.passes import BLOCK_FRACTION, Runner
from gpupca.errors import InputError
from gpupca.solvers.cost import Costs, Workload
from gpupca.solvers.krylov import basis_size

_WIDTHS = (8, 16, 32, 64, 128, 256)
_USUAL_WIDTH = 16
_USABLE = 1 - BLOCK_FRACTION  # of a memory budget, for a solver's state
_HALF_WIDTH = 64
_FILTER_PRODUCTS = 45  # with as many vectors as Lanczos has, that subspace iteration usually comes to
_REFINING_STEPS = 5  # that follow a solve in float16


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
    if not costs.rereading and costs.thin_pass(_HALF_WIDTH, half=True) < costs.thin_pass(_HALF_WIDTH):
        plans = [plan for plan in plans if plan.half] or plans
    best = min(plans, key=lambda plan: _seconds(plan, costs))
    step_seconds = _step_seconds(best, costs)
    is_quicker = False
    if best.half and best.solver != "randomized":
        size = work.size(best.by_rows)
        lanczos_seconds = costs.lanczos(size, best.width, step_seconds, _REFINING_STEPS)
        is_quicker = _FILTER_PRODUCTS * costs.square_product(size, best.width) < lanczos_seconds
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
        return min(seconds, default=math.inf) + costs.thin_pass(work.n_comps, exact=True)
    size = work.size(by_rows)
    step = costs.step(size, _USUAL_WIDTH)
    iterating = costs.lanczos(size, _USUAL_WIDTH, costs.thin_pass(_USUAL_WIDTH) + step)
    if size**2 > work.stored * work.n_comps:  # no cross-product can win, and pricing one takes a while
        return iterating
    return min(iterating, costs.cross_product(by_rows, False) + costs.thin_pass(work.n_comps))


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
        return costs.thin_pass(plan.width, plan.half) + costs.step(size, plan.width)
    return costs.square_product(size, plan.width) + costs.step(size, plan.width)


def _seconds(plan: Plan, costs: Costs) -> float:
    """Without the pass for the scores, which every plan makes."""
    work, rates, size = costs.work, costs.driver.rates, costs.work.size(plan.by_rows)
    step, refining = _step_seconds(plan, costs), _REFINING_STEPS * plan.half
    seconds = costs.thin_pass(plan.n_vectors) if plan.half else 0.0
    if plan.by_rows:
        seconds += costs.transposing + costs.algebra(4 * work.n_columns * work.n_comps**2)
        # The last pass multiplies both ways in full, as it does for float16 in any case.
        if not plan.half:
            seconds += costs.thin_pass(1, exact=True) + costs.thin_pass(work.n_comps, exact=True) / 2
    if plan.solver == "randomized":
        return seconds + costs.thin_pass(1) + costs.lanczos(size, plan.width, step, refining)
    seconds += costs.cross_product(plan.by_rows, plan.half)
    if rates.decomposes_fully(size, work.n_comps):
        return seconds + rates.eigh_seconds(size) + refining * step
    return seconds + costs.lanczos(size, plan.width, step, refining)

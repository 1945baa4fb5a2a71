"""From a matrix to its components, within the accuracy contract."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from gpupca.backend.arrays import Array
from gpupca.backend.base import DOUBLE, HALF, SINGLE
from gpupca.blocks.passes import Matrix, Moments, is_narrow
from gpupca.blocks.sources import Source
from gpupca.blocks.transpose import transposes_freely
from gpupca.errors import ConvergenceError, InputError
from gpupca.messages import logger
from gpupca.solvers.centering import FittedCoefficients, Regression, Scaling
from gpupca.solvers.certificate import COVERED, StoppingCriteria
from gpupca.solvers.cross_product import CrossProduct
from gpupca.solvers.eigenpairs import MOST_STEPS, inverse_cholesky
from gpupca.solvers.operator import FirstBlock, Operator, first_block_statistics
from gpupca.solvers.plan import Plan, Workload, choose_plan
from gpupca.solvers.refine import Certified, Refinement, signs

_SMALL_ENTRIES = 10**7
# What iterations aim at, which leaves room for rounding within the certificate's tolerance.
_VECTOR_TOLERANCE = 6e-5
_SMALL_VECTOR_TOLERANCE = 5e-11
_WORTH_BLAS_THREADS = 5e8  # multiply-adds in a product with the Krylov basis
_MOST_SIZE_OVER_SPREAD = 100  # of values stored as float32, to a covered component's standard deviation


@dataclass(frozen=True)
class SolverOptions:
    """What to solve for, and how. `center`, `scale` and `resolution` are as for `Scaling.from_moments`."""

    n_comps: int
    center: bool = True
    scale: bool | np.ndarray = False
    resolution: float = float(np.finfo(np.float64).eps)
    solver: str = "auto"
    seed: int = 0
    precision: str = "auto"

    @property
    def scales(self) -> bool:
        """Whether genes are divided by anything."""
        return isinstance(self.scale, np.ndarray) or self.scale


@dataclass(frozen=True, eq=False)
class Solution:
    """The certified components of a matrix, how its genes were scaled, and how they were found."""

    scores: np.ndarray  # (n_samples, n_comps)
    loadings: np.ndarray  # (n_genes, n_comps), float64
    variance: np.ndarray  # (n_comps,)
    scaling: Scaling
    gene_variance: np.ndarray  # (n_genes,), as decomposed
    solver: str
    precision: str  # of the products that found the components
    residual: float  # see `Certificate.residual`
    effects: FittedCoefficients | None  # of the covariates that were removed


def is_small(shape: tuple[int, int]) -> bool:
    """Whether a matrix of this shape has so few entries that it is computed in float64 throughout."""
    return shape[0] * shape[1] <= _SMALL_ENTRIES


def score_dtype(source: Source, n_columns: int) -> np.dtype:
    """The type of the scores, and of the prepared blocks."""
    wide = source.dtype.kind == "f" and source.dtype.itemsize >= 8
    return DOUBLE if wide or is_small((source.shape[0], n_columns)) else SINGLE


def solve(
    matrix: Matrix,
    moments: Moments | None,
    options: SolverOptions,
    regression: Regression | None = None,
) -> Solution:
    """Plan the job, find the components and certify them. `moments` are the columns', if they are known."""
    runner = matrix.runner
    backend = matrix.backend
    small = is_small(matrix.shape)
    precisions = (DOUBLE,) if small else runner.worker.precisions
    if options.precision != "auto":
        precisions = tuple(dict.fromkeys([np.dtype(options.precision), DOUBLE]))
    first = first_block_statistics(matrix)
    tolerance = _SMALL_VECTOR_TOLERANCE if small else _VECTOR_TOLERANCE
    work = Workload(
        n_rows=matrix.shape[0],
        n_columns=matrix.shape[1],
        n_comps=options.n_comps,
        density=first.density,
        tolerance=tolerance,
        in_double=precisions[0] == DOUBLE,
        may_use_half=HALF in precisions,
        file_values=0 if runner.source.in_memory and not matrix.rearranges else runner.source.n_stored,
        recomputed=matrix.view.base is not None,
        transposes_freely=transposes_freely(matrix),
    )
    plan, step_seconds = choose_plan(work, options.solver, runner)

    def solve_by(plan: Plan, step_seconds: float) -> Solution:
        usable = tuple(precision for precision in precisions if plan.half or precision != HALF)
        criteria = StoppingCriteria(
            n_pairs=options.n_comps,
            n_vectors=plan.n_vectors,
            tolerance=tolerance,
            seed=options.seed,
            patience=MOST_STEPS,
            step_seconds=step_seconds,
        )
        attempt = _Attempt(
            options=options, regression=regression, plan=plan, criteria=criteria, dtype=matrix.dtype
        )
        # After a threaded call, BLAS threads spin for a while and take the cores from the next pass.
        light = plan.solver == "randomized" and plan.state_bytes / 8 * plan.width < _WORTH_BLAS_THREADS
        with backend.activate(backend.profile.compute_threads if light else 1):
            solution = attempt.solve(matrix, first, moments, usable)
            if _rounding_held(matrix, solution, options):
                return solution
            del solution
            wide = matrix.widened()
            return attempt.solve(wide, first_block_statistics(wide), None, [DOUBLE])

    try:
        return solve_by(plan, step_seconds)
    except ConvergenceError as error:
        if options.solver != "auto" or plan.solver != "randomized":
            raise
        # Iterations crawl through a cluster of nearly equal eigenvalues. A full decomposition does not.
        direct_solver = "gram" if work.n_rows < work.n_columns else "covariance"
        try:
            plan, step_seconds = choose_plan(work, direct_solver, runner)
        except InputError:  # it does not fit in memory
            raise error from None
    logger.info(f"The iterations do not converge, so the {plan.solver} solver takes over.")
    return solve_by(plan, step_seconds)


@dataclass(frozen=True)
class _Attempt:
    """One plan's way from a matrix to its solution."""

    options: SolverOptions
    regression: Regression | None
    plan: Plan
    criteria: StoppingCriteria
    dtype: np.dtype  # of the scores

    def solve(
        self, matrix: Matrix, first: FirstBlock, moments: Moments | None, precisions: Sequence[np.dtype]
    ) -> Solution:
        """Follow the plan, and start again without a cache if memory runs out."""
        try:
            return self._solve(matrix, first, moments, precisions, self.plan.state_bytes)
        except MemoryError:
            logger.info("Less memory is free than planned: starting again with no cache.")
        matrix.runner.close()
        matrix.backend.release()
        return self._solve(matrix, first, moments, precisions, matrix.backend.profile.memory)

    def _solve(
        self,
        matrix: Matrix,
        first: FirstBlock,
        moments: Moments | None,
        precisions: Sequence[np.dtype],
        reserved: int,
    ) -> Solution:
        matrix.runner.reserve(reserved)
        measured = moments is not None and self.regression is None
        summed = None if measured else self._early_cross_product(matrix, first, precisions[0])
        effects = self._effects(matrix, summed)
        if effects:
            moments = effects.before
        elif moments is None:
            moments = summed.moments if summed and summed.moments else matrix.moments()
        corrected = effects.after if effects else moments
        center = self.options.center
        scaling = Scaling.from_moments(
            corrected, center=center, scale=self.options.scale, resolution=self.options.resolution
        )
        operator = Operator(
            matrix=matrix,
            moments=moments,
            inverse_scale=scaling.inverse_scale,
            center=center,
            effects=effects,
            density=first.density,
        )
        criteria = self._criteria_for(operator)
        n_pairs = criteria.n_pairs

        backend = matrix.backend
        if self.plan.by_rows:
            transposed = operator.transposed(reserved)
            with closing(transposed.matrix.runner):
                found = Refinement(transposed, self.plan, criteria, rows_dtype=DOUBLE).run(precisions)
            del transposed
            loadings, scores = _from_left_vectors(found, operator, self.dtype)
        else:
            refinement = Refinement(operator, self.plan, criteria, rows_dtype=self.dtype, summed=summed)
            del summed  # so that it can be freed once it is used
            found = refinement.run(precisions)
            loadings = operator.for_all_genes(found.vectors[:, :n_pairs])
            scores = found.exact.rows
        loadings = backend.to_host(loadings + 0.0)  # which makes -0.0 into 0.0
        variance = np.linalg.eigvalsh(found.exact.inner)[::-1][:n_pairs].clip(min=0) / (matrix.shape[0] - 1)
        solution = Solution(
            scores=scores,
            loadings=loadings,
            variance=variance,
            scaling=scaling,
            gene_variance=scaling.variance(corrected),
            solver=self.plan.solver,
            precision=found.precision.name,
            residual=found.residual,
            effects=effects,
        )
        return _padded(solution, self.criteria.n_pairs)

    def _criteria_for(self, operator: Operator) -> StoppingCriteria:
        """The stopping criteria, asking for no more pairs and extra vectors than the operator can give."""
        n_pairs = min(self.criteria.n_pairs, operator.size)
        most_rank = min(operator.size, operator.matrix.shape[0])
        n_vectors = max(n_pairs, min(self.criteria.n_vectors, most_rank))
        return replace(self.criteria, n_pairs=n_pairs, n_vectors=n_vectors)

    def _early_cross_product(
        self, matrix: Matrix, first: FirstBlock, precision: np.dtype
    ) -> CrossProduct | None:
        """Sum the covariance in a pass that measures the columns too.

        None if the plan has no covariance, or needs the columns' scales before that pass.
        """
        if self.plan.solver != "covariance" or (precision == HALF and self.options.scales):
            return None
        n_rows = matrix.shape[0]
        estimate = Moments(n_rows, first.moments.mean, first.moments.variance * (n_rows - 1))
        design = self.regression.design if self.regression else None
        operator = Operator(
            matrix=matrix,
            moments=estimate,
            inverse_scale=np.ones(matrix.shape[1]),
            center=self.options.center,
            density=first.density,
        )
        return operator.sum_cross_product(precision, moments=True, design=design)

    def _effects(self, matrix: Matrix, summed: CrossProduct | None) -> FittedCoefficients | None:
        """The covariates' coefficients, from what `summed` gathered or else by a pass. None without any."""
        if self.regression is None:
            return None
        if summed is None or summed.moments is None or summed.totals is None:
            return self.regression.fit(matrix)
        return self.regression.effects(summed.moments, summed.totals)


def _from_left_vectors(found: Certified, operator: Operator, dtype: np.dtype) -> tuple[Array, np.ndarray]:
    """Loadings (n_genes, n_comps) and scores (n_samples, n_comps) from eigenvectors Q of AAᵀ.

    The loadings are AᵀQ, made orthonormal. That makes no error larger, so Q's certificate holds for them.
    """
    backend = operator.matrix.backend
    scaled = backend.asarray(found.exact.rows)
    n_comps = scaled.shape[1]
    inverse = inverse_cholesky(found.exact.inner[:n_comps, :n_comps], most_growth=10)
    if inverse is not None:
        loadings = (backend.asarray(inverse).T @ scaled.T).T  # stored by columns, which `signs` scans
        chosen_signs = signs(loadings, backend)
        loadings *= backend.asarray(chosen_signs)
        scores = found.exact.multiplied[:, :n_comps] @ backend.asarray(inverse * chosen_signs)
        return loadings, backend.to_host(backend.cast(scores, dtype))
    # Past the matrix's rank AᵀQ is only rounding. Householder QR still gives sound axes, which need a pass.
    axes = backend.xp.linalg.qr(backend.xp.take(scaled, backend.asarray(operator.non_constant), axis=0))[0]
    axes = axes * backend.asarray(signs(axes, backend))
    return operator.for_all_genes(axes), operator.products(axes, "Scores", rows=(n_comps, dtype)).rows


def _padded(solution: Solution, n_comps: int) -> Solution:
    """The solution with `n_comps` components, of which any that it lacked each load on one constant column.

    Constant columns load on no component, unless more were asked for than the others can give.
    """
    loadings = solution.loadings
    n_extra = n_comps - loadings.shape[1]
    if not n_extra:
        return solution
    constant = np.flatnonzero(solution.scaling.inverse_scale == 0)
    extra = np.arange(len(loadings))[:, None] == constant[:n_extra]
    scores = np.pad(solution.scores, ((0, 0), (0, n_extra)))
    variance = np.pad(solution.variance, (0, n_extra))
    return replace(solution, scores=scores, loadings=np.hstack([loadings, extra]), variance=variance)


def _rounding_held(matrix: Matrix, solution: Solution, options: SolverOptions) -> bool:
    """Whether storing computed values or wide integers as float32 kept their spread.

    The certificate cannot tell, because the exact pass sees the stored values too.
    """
    if matrix.dtype == DOUBLE or (not matrix.rearranges and is_narrow(matrix.runner.source.dtype)):
        return True
    scaling = solution.scaling
    variance = solution.variance
    size = np.abs(scaling.mean)
    constant = scaling.inverse_scale == 0
    effects = solution.effects
    if effects is not None:  # what was removed was stored too
        size = np.hypot(
            effects.before.mean, np.sqrt(np.abs(effects.before.variance - effects.after.variance))
        )
    if options.scales and size[constant].any():
        # Scaling would blow up any spread that rounding hid, so look for it.
        wide = first_block_statistics(matrix.widened()).moments
        if (np.sqrt(wide.variance) > options.resolution * size)[constant].any():
            return False
    inverse_scale = scaling.inverse_scale if options.scales else 1
    least_covered_variance = variance[variance >= COVERED * variance[0]][-1]
    return bool((size * inverse_scale).max() <= _MOST_SIZE_OVER_SPREAD * np.sqrt(least_covered_variance))

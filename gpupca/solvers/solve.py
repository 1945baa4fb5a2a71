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
_VECTOR_TOLERANCE, _SMALL_VECTOR_TOLERANCE = 6e-5, 5e-11
_WORTH_BLAS_THREADS = 5e8  # multiply-adds in a product with the Krylov basis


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
    scores: np.ndarray
    loadings: np.ndarray  # float64
    variance: np.ndarray
    scaling: Scaling
    gene_variance: np.ndarray  # (n_genes,), as decomposed
    solver: str
    precision: str
    residual: float
    effects: FittedCoefficients | None


def is_small(shape: tuple[int, int]) -> bool:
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
    runner, backend, small = matrix.runner, matrix.backend, is_small(matrix.shape)
    precisions = (DOUBLE,) if small else runner.worker.precisions
    if options.precision != "auto":
        precisions = tuple(dict.fromkeys([np.dtype(options.precision), DOUBLE]))
    first = first_block_statistics(matrix)
    tolerance = _SMALL_VECTOR_TOLERANCE if small else _VECTOR_TOLERANCE
    work = Workload(
        *matrix.shape,
        options.n_comps,
        first.density,
        tolerance,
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
            options.n_comps, plan.n_vectors, tolerance, options.seed, MOST_STEPS, step_seconds
        )
        attempt = _Attempt(options, regression, plan, criteria, matrix.dtype)
        # After a threaded call, BLAS threads spin for a while and take the cores from the next pass.
        light = plan.solver == "randomized" and plan.state_bytes / 8 * plan.width < _WORTH_BLAS_THREADS
        with backend.activate(backend.profile.compute_threads if light else 1):
            solution = attempt.solve(matrix, first, moments, usable)
            if _rounding_held(matrix, solution, options):
                return solution
            del solution
            return attempt.solve(wide := matrix.widened(), first_block_statistics(wide), None, [DOUBLE])

    try:
        return solve_by(plan, step_seconds)
    except ConvergenceError as error:
        if options.solver != "auto" or plan.solver != "randomized":
            raise
        # Iterations crawl through a cluster of nearly equal eigenvalues. A full decomposition does not.
        try:
            direct = choose_plan(work, "gram" if work.n_rows < work.n_columns else "covariance", runner)
        except InputError:  # it does not fit in memory
            raise error from None
    logger.info(f"The iterations do not converge, so the {direct[0].solver} solver takes over.")
    return solve_by(*direct)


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
        moments = effects.before if effects else moments or (summed and summed.moments) or matrix.moments()
        corrected = effects.after if effects else moments
        center = self.options.center
        scaling = Scaling.from_moments(
            corrected, center=center, scale=self.options.scale, resolution=self.options.resolution
        )
        operator = Operator(matrix, moments, scaling.inverse_scale, center, effects, first.density)
        n_pairs, size = min(self.criteria.n_pairs, operator.size), min(operator.size, matrix.shape[0])
        criteria = replace(
            self.criteria, n_pairs=n_pairs, n_vectors=max(n_pairs, min(self.criteria.n_vectors, size))
        )

        backend = matrix.backend
        if self.plan.by_rows:
            transposed = operator.transposed(reserved)
            with closing(transposed.matrix.runner):
                found = Refinement(transposed, self.plan, criteria, DOUBLE).run(precisions)
            del transposed
            loadings, scores = _from_left_vectors(found, operator, self.dtype)
        else:
            refinement = Refinement(operator, self.plan, criteria, self.dtype, summed)
            del summed  # so that it can be freed once it is used
            found = refinement.run(precisions)
            loadings, scores = operator.for_all_genes(found.vectors[:, :n_pairs]), found.exact.rows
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
        return _completed(solution, self.criteria.n_pairs)

    def _early_cross_product(
        self, matrix: Matrix, first: FirstBlock, precision: np.dtype
    ) -> CrossProduct | None:
        """The covariance's pass can measure the columns too, unless it needs their scales beforehand."""
        if self.plan.solver != "covariance" or (precision == HALF and self.options.scales):
            return None
        n_rows = matrix.shape[0]
        estimate = Moments(n_rows, first.moments.mean, first.moments.variance * (n_rows - 1))
        center, design = (
            self.options.center,
            self.regression.design if self.regression else None,
        )
        operator = Operator(matrix, estimate, np.ones(matrix.shape[1]), center, density=first.density)
        return operator.sum_cross_product(precision, moments=True, design=design)

    def _effects(self, matrix: Matrix, summed: CrossProduct | None) -> FittedCoefficients | None:
        if self.regression is None:
            return None
        if summed is None or summed.moments is None or summed.totals is None:
            return self.regression.fit(matrix)
        return self.regression.effects(summed.moments, summed.totals)


def _from_left_vectors(found: Certified, operator: Operator, dtype: np.dtype) -> tuple[Array, np.ndarray]:
    """Loadings and scores from eigenvectors Q of AAᵀ. The loadings are AᵀQ, made orthonormal.

    That makes no error larger, so Q's certificate holds for them.
    """
    backend = operator.matrix.backend
    scaled = backend.asarray(found.exact.rows)
    k = scaled.shape[1]
    if (inverse := inverse_cholesky(found.exact.inner[:k, :k], most_growth=10)) is not None:
        loadings = (backend.asarray(inverse).T @ scaled.T).T  # stored by columns, which `signs` scans
        loadings *= backend.asarray(chosen := signs(loadings, backend))
        scores = found.exact.multiplied[:, :k] @ backend.asarray(inverse * chosen)
        return loadings, backend.to_host(backend.cast(scores, dtype))
    # Past the matrix's rank AᵀQ is only rounding. Householder QR still gives sound axes, which need a pass.
    axes = backend.xp.linalg.qr(backend.xp.take(scaled, backend.asarray(operator.non_constant), axis=0))[0]
    axes = axes * backend.asarray(signs(axes, backend))
    return operator.for_all_genes(axes), operator.products(axes, "Scores", rows=(k, dtype)).rows


def _completed(solution: Solution, n_comps: int) -> Solution:
    """Constant columns load on no component, unless more were asked for than the others can give."""
    loadings = solution.loadings
    if not (n_extra := n_comps - loadings.shape[1]):
        return solution
    extra = np.arange(len(loadings))[:, None] == np.flatnonzero(solution.scaling.inverse_scale == 0)[:n_extra]
    scores, variance = (
        np.pad(solution.scores, ((0, 0), (0, n_extra))),
        np.pad(solution.variance, (0, n_extra)),
    )
    return replace(solution, scores=scores, loadings=np.hstack([loadings, extra]), variance=variance)


def _rounding_held(matrix: Matrix, solution: Solution, options: SolverOptions) -> bool:
    """Whether storing computed values or wide integers as float32 kept their spread.

    The certificate cannot tell, because the exact pass sees the stored values too.
    """
    if matrix.dtype == DOUBLE or (not matrix.rearranges and is_narrow(matrix.runner.source.dtype)):
        return True
    scaling, variance = solution.scaling, solution.variance
    size, constant = np.abs(scaling.mean), scaling.inverse_scale == 0
    if (effects := solution.effects) is not None:  # what was removed was stored too
        size = np.hypot(
            effects.before.mean, np.sqrt(np.abs(effects.before.variance - effects.after.variance))
        )
    if options.scales and size[constant].any():
        # Scaling would blow up any spread that rounding hid, so look for it.
        wide = first_block_statistics(matrix.widened()).moments
        if (np.sqrt(wide.variance) > options.resolution * size)[constant].any():
            return False
    inverse_scale = scaling.inverse_scale if options.scales else 1
    return bool(
        (size * inverse_scale).max() <= 100 * np.sqrt(variance[variance >= COVERED * variance[0]][-1])
    )

"""Fitting components: the stages in their order, and the last of them, which solves."""

from dataclasses import replace

import numpy as np

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend
from gpupca.blocks.passes import Matrix, Sums
from gpupca.decomposition import Decomposition, Method
from gpupca.io.dataset import Dataset
from gpupca.pipeline.job import Job, on_finite_values, start_job
from gpupca.pipeline.model import Baseline, InputValues, Model, variance_floor
from gpupca.pipeline.options import Options
from gpupca.pipeline.prepare import measure, prepare, resolution
from gpupca.pipeline.values import inspect_values
from gpupca.preprocess.gene_selection import top_positions
from gpupca.solvers.projection import scores_and_residuals
from gpupca.solvers.solve import SolverOptions, is_small, solve

_BASELINE_GENES = 2000
_NOTHING_LEFT = 1e-12  # of the total variance


def fit(dataset: Dataset, options: Options, *, will_project: bool = True) -> tuple[Decomposition, Model]:
    """Run every stage. Without `will_project`, the model need not know what kind of values it was given."""

    def stages(job: Job) -> tuple[Decomposition, Model]:
        decomposition, model = solve_components(prepare(measure(job)))
        source = job.dataset.matrix
        # Reading a few rows of a Dask array would compute whole chunks.
        if will_project and job.recipe.inspection is None and (source.in_memory or source.paths()):
            inspection = inspect_values(job.dataset, options, quick=True)
            model = replace(model, input_values=inspection.input_values(model.preparation))
        return decomposition, model

    automatic = options.normalize == "auto"
    with start_job(dataset, options, automatic=automatic) as job:
        return on_finite_values(stages, job, unasked=automatic)


def solve_components(job: Job) -> tuple[Decomposition, Model]:
    """The components of a prepared job, and the model that places new samples on them."""
    dataset = job.dataset
    recipe = job.recipe
    options = recipe.options
    matrix = job.matrix
    covariate_model = job.covariate_model
    # Clipping brings some variance back to the dimensions that were removed.
    n_removed = covariate_model.dimensions if covariate_model and job.regression else 0
    solver_options = SolverOptions(
        n_comps=recipe.n_comps(*matrix.shape, n_removed),
        center=bool(options.center),
        scale=bool(options.scale) if job.inverse_scale is None else job.inverse_scale,
        resolution=resolution(dataset),
        solver=options.solver,
        seed=options.seed,
        precision=options.precision,
    )
    solution = solve(matrix, job.moments, solver_options, job.regression)

    preparation = job.preparation
    if covariate_model is not None and solution.effects is not None:
        preparation = replace(preparation, residualize=covariate_model.residualize(solution.effects))
    model = Model(
        input_genes=dataset.genes,
        named_genes=dataset.named_genes,
        preparation=preparation.for_new_samples(),
        scaling=solution.scaling,
        pseudobulk=options.pseudobulk,
        input_values=recipe.inspection.input_values(preparation) if recipe.inspection else InputValues(),
        covariates=covariate_model.covariates if covariate_model else (),
        excluded_genes=dataset.excluded_genes,
        missing=dataset.missing,
    )
    if solution.variance.sum() >= (1 - _NOTHING_LEFT) * solution.gene_variance.sum():
        model = replace(model, residuals=np.zeros(matrix.shape[0]))
    is_bulk = recipe.inspection is not None and not recipe.inspection.cells
    if not covariate_model and is_small(dataset.matrix.shape) and is_bulk:
        model = as_reference(job, model, solution.loadings)  # for a small study it costs next to nothing
    given = recipe.given_genes
    method = Method(
        normalize=recipe.normalize,
        gene_selection=recipe.gene_selection,
        n_input_genes=len(dataset.genes),
        center=bool(options.center),
        scale=bool(options.scale),
        max_value=options.max_value,
        solver=solution.solver,
        device=matrix.runner.worker.kind,
        hardware=_hardware(matrix),
        precision=solution.precision,
        passes=len(job.engine.log),
        residual=solution.residual,
        target_sum=getattr(model.preparation.normalization, "target_sum", None),
        n_given_genes=None if options.genes is None or given is None else len(given),
        batch_key=options.batch_key if recipe.top_genes else None,
        regress_out=options.regress_out,
        preserve=options.preserve,
    )
    decomposition = Decomposition(
        scores=solution.scores,
        loadings=solution.loadings,
        variance=solution.variance,
        gene_variance=solution.gene_variance,
        samples=dataset.samples,
        genes=dataset.genes.iloc[model.used],
        method=method,
    )
    return decomposition, model


def as_reference(job: Job, model: Model, loadings: np.ndarray) -> Model:
    """The model of a job without covariates, with what `qc` needs to judge new samples by it.

    `loadings` is (n_used, n_comps). What the model still lacks takes a pass or two.
    """
    if model.residuals is None:
        genes = np.arange(len(loadings))
        _, residuals = scores_and_residuals(job.matrix, genes, model.scaling, loadings, job.matrix.dtype)
        model = replace(model, residuals=residuals)
    return replace(model, baseline=model.baseline or _fit_baseline(job))


def _fit_baseline(job: Job) -> Baseline | None:
    """Measure the baseline in one pass. Two samples are too few, as leaving one out leaves no variance."""
    n_samples = job.raw.shape[0]
    if n_samples < 3:
        return None
    given = job.recipe.given_genes
    normalized = job.preparation.normalization_only(given)
    moments = job.candidate_moments or normalized.apply_to(job.raw, np.float64).moments()
    varying = np.flatnonzero(moments.variance > 0)
    if not varying.size:
        return None
    chosen = varying[top_positions(moments.mean[varying], _BASELINE_GENES)]
    genes = chosen if given is None else given[chosen]
    moments = moments.take(chosen)
    matrix = replace(normalized, columns=genes).apply_to(job.raw, np.float64)
    left_out = matrix.run(
        "Leaving samples out",
        _left_out_deviations,
        n_samples=n_samples,
        mean=moments.mean,
        squared_deviations=moments.squared_deviations,
        floor=variance_floor(moments.variance),
    ).rows
    return Baseline(genes=genes, mean=moments.mean, variance=moments.variance, left_out=left_out)


def _left_out_deviations(
    backend: Backend,
    block: Block,
    sums: Sums,
    n_samples: int,
    mean: Array,
    squared_deviations: Array,
    floor: float,
) -> Array:
    """Give each row's root mean square z-score among the other samples, (n_rows,).

    `mean` and `squared_deviations` (n_chosen,) are over all samples.
    """
    # A distance from the mean grows by this factor once the sample is no part of that mean.
    growth = n_samples / (n_samples - 1)
    own_share = (backend.dense(block, np.float64) - mean) ** 2 * growth
    others_share = backend.xp.abs(squared_deviations - own_share)  # rounding may leave it below 0
    others_variance = others_share / (n_samples - 2)
    squared_z = own_share * growth / (others_variance + floor)
    return backend.xp.sqrt(backend.row_sums(squared_z) / squared_z.shape[1])


def _hardware(matrix: Matrix) -> str:
    runner = matrix.runner
    if runner.n_workers > 1:
        return f"{runner.worker.hardware} on each of {runner.n_workers} workers"
    return runner.worker.hardware

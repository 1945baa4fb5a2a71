"""Fitting components: the stages in their order, and the last of them, which solves."""

from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from gpupca.blocks.passes import Matrix
from gpupca.decomposition import Decomposition, Method
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.pipeline.baseline import fit_baseline
from gpupca.pipeline.covariates import check_columns
from gpupca.pipeline.defaults import (
    CELL_GENES,
    DEFAULT_COMPONENTS,
    Recipe,
    depends_on_values,
    resolve_defaults,
)
from gpupca.pipeline.engine import Engine, start_engine
from gpupca.pipeline.load import given_genes, select_samples
from gpupca.pipeline.model import Model
from gpupca.pipeline.options import Options
from gpupca.pipeline.prepare import Prepared, measure, on_finite_values, prepare
from gpupca.pipeline.pseudobulk import columns_after_summing
from gpupca.pipeline.values import Inspection
from gpupca.solvers.projection import scores_and_residuals
from gpupca.solvers.solve import SolverOptions, is_small, solve

_NOTHING_LEFT = 1e-12  # of the total variance


def fit(dataset: Dataset, options: Options, *, will_project: bool = True) -> tuple[Decomposition, Model]:
    """Run every stage. Without `will_project`, the model need not know what kind of values it was given."""
    automatic = options.normalize == "auto"
    given = given_genes(dataset, options.genes)
    with start_fitting(dataset, options, automatic=automatic) as engine:
        dataset = samples_to_fit(dataset, options, engine)
        inspection = Inspection.of(dataset, options) if depends_on_values(dataset, options) else None
        recipe = resolve_defaults(dataset, options, inspection, given, engine, automatic=automatic)

        def decompose(dataset: Dataset, recipe: Recipe) -> tuple[Decomposition, Model]:
            refuse_lone_sample(dataset)
            decomposition, model = solve_components(prepare(measure(dataset, recipe, engine)), engine)
            # Reading a few rows of a Dask array would compute whole chunks.
            if inspection is None and will_project and (dataset.matrix.in_memory or dataset.matrix.paths()):
                model = Inspection.of(dataset, options, quick=True).recorded_in(model)
            return decomposition, model

        return on_finite_values(decompose, dataset, recipe, engine, unasked=automatic)


def start_fitting(dataset: Dataset, options: Options, *, automatic: bool) -> AbstractContextManager[Engine]:
    """The engine for a job of about this size. With `automatic`, variable genes are chosen unasked."""
    n_genes = min(options.top_genes or (CELL_GENES if automatic else len(dataset.genes)), len(dataset.genes))
    n_comps = options.n_comps or DEFAULT_COMPONENTS
    prepares = automatic or options.normalize not in (None, "none") or n_genes < len(dataset.genes)
    return start_engine(options, dataset.matrix, n_genes=n_genes, n_comps=n_comps, prepares=prepares)


def samples_to_fit(dataset: Dataset, options: Options, engine: Engine) -> Dataset:
    summed = options.pseudobulk
    check_columns(columns_after_summing(dataset) if summed else dataset.samples.columns, options)
    dataset = select_samples(dataset, options, engine)
    refuse_lone_sample(dataset)
    return dataset


def refuse_lone_sample(dataset: Dataset) -> None:
    if len(dataset.samples) < 2:
        raise InputError(
            f"PCA needs at least 2 samples, and {dataset.name} has 1: {dataset.samples.index[0]}"
        )


def solve_components(prepared: Prepared, engine: Engine) -> tuple[Decomposition, Model]:
    dataset, recipe = prepared.measured.dataset, prepared.measured.recipe
    options, matrix, removal = recipe.options, prepared.matrix, prepared.measured.removal
    # Clipping brings some variance back to the dimensions that were removed.
    n_comps = recipe.n_comps(*matrix.shape, removal.dimensions if removal and prepared.regression else 0)
    solving = SolverOptions(n_comps, options.solver, options.seed, options.precision)
    solution = solve(matrix, prepared.standardization, prepared.moments, solving, prepared.regression)

    scaling, preparation = solution.scaling, prepared.preparation
    if removal is not None and solution.effects is not None:
        preparation = replace(preparation, correction=removal.correction(solution.effects))
    model = Model(
        input_genes=dataset.genes,
        named_genes=dataset.named_genes,
        preparation=preparation.for_new_samples(),
        covariates=removal.covariates if removal else (),
        mean=scaling.moments.mean,
        shift=scaling.shift,
        inverse_scale=scaling.inverse_scale,
        pseudobulk=options.pseudobulk,
        excluded_genes=dataset.excluded_genes,
        missing=dataset.missing,
    )
    if recipe.inspection is not None:
        model = recipe.inspection.recorded_in(model)
    if solution.variance.sum() >= (1 - _NOTHING_LEFT) * scaling.variance.sum():
        model = replace(model, residuals=np.zeros(matrix.shape[0]))
    if not removal and is_small(dataset.matrix.shape) and recipe.inspection and not recipe.inspection.cells:
        model = _as_reference(prepared, model, solution.loadings)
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
        passes=len(engine.log),
        residual=solution.residual,
        target_sum=getattr(model.preparation.normalization, "target_sum", None),
        n_given_genes=None if options.genes is None or given is None else len(given),
        batch_key=options.batch_key if recipe.top_genes else None,
        regress_out=options.regress_out,
        preserve=options.preserve,
    )
    numbers = solution.scores, solution.loadings, solution.variance, scaling.variance
    return Decomposition(*numbers, dataset.samples, dataset.genes.iloc[model.used], method), model


def training_residuals(prepared: Prepared, model: Model, loadings: np.ndarray) -> np.ndarray:
    """How far each fitted sample lies off the components. It takes a pass."""
    matrix, removal, correction = prepared.matrix, prepared.measured.removal, model.preparation.correction
    if prepared.regression and removal and correction:
        matrix = matrix.then(replace(correction, design=removal.design), keep=False)
    return scores_and_residuals(matrix, np.arange(len(loadings)), model.components(loadings), matrix.dtype)[1]


def _as_reference(prepared: Prepared, model: Model, loadings: np.ndarray) -> Model:
    """With what `qc` needs to judge new samples by it. For a small study the passes cost next to nothing."""
    if model.residuals is None:
        model = replace(model, residuals=training_residuals(prepared, model, loadings))
    return replace(model, baseline=fit_baseline(prepared))


def _hardware(matrix: Matrix) -> str:
    runner = matrix.runner
    return runner.worker.hardware + (
        f" on each of {runner.n_workers} workers" if runner.n_workers > 1 else ""
    )

"""Fitting and judging samples among themselves, with the stages that cells and references share."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend
from gpupca.backend.block import take_columns
from gpupca.blocks.passes import Matrix, Pass, Sums
from gpupca.decomposition import Decomposition, Method
from gpupca.io.dataset import Dataset
from gpupca.pipeline.fit import as_reference, solve_components
from gpupca.pipeline.job import Job, on_finite_values
from gpupca.pipeline.model import Model
from gpupca.pipeline.prepare import measure, prepare
from gpupca.pipeline.qc.study import study_of
from gpupca.preprocess.preparation import Preparation
from gpupca.preprocess.values.detect import UNLOGGED
from gpupca.quality.assess import assess, assess_lone_sample
from gpupca.quality.columns import Design
from gpupca.quality.results import Assessment, Evaluation
from gpupca.quality.study import Study

# The report can colour by the genes at the ends of the first components. Cells have many rows, so fewer.
_COLOURED_COMPONENTS = 5
_GENES_PER_END_FOR_SAMPLES = 12
_GENES_PER_END_FOR_CELLS = 3
_MOST_COLOURED_GENES = 200


def fit_for_checks(
    job: Job, also: Callable[[Dataset], Pass] | None = None
) -> tuple[Job, Decomposition, Model]:
    """Prepare and solve a job that has just started. Its first pass measures what the checks will need.

    `also` makes a pass that shares that read, for the dataset as it is once missing values are dealt with.
    """

    def stages(job: Job) -> tuple[Job, Decomposition, Model]:
        if job.recipe.normalization is not None or job.recipe.value_kind in UNLOGGED:
            job = measure(job, count_detected=True, also=also(job.dataset) if also else None)
        else:
            job = measure(job)
            candidates = Preparation(columns=job.recipe.given_genes).apply_to(job.raw, np.float64)
            job = replace(job, candidate_moments=candidates.moments())
        job = prepare(job)
        return job, *solve_components(job)

    return on_finite_values(stages, job, unasked=True)


def evaluation_of(study: Study, assessment: Assessment, job: Job) -> Evaluation:
    """The verdicts, with the steps that led to them and the genes that the report can colour by."""
    steps = job.dataset.steps
    if job.floored:
        steps += ("Negative values were set to 0.",)
    expression = _cell_genes(study.pca, job.matrix) if study.cells else _sample_genes(study, assessment)
    evaluation = Evaluation(study.pca, assessment, steps=steps, expression=expression)
    if (normalization := job.preparation.normalization) is None:
        return evaluation
    return replace(evaluation, normalization=normalization.description)


def with_passes(evaluation: Evaluation, passes: int) -> Evaluation:
    """The evaluation with the passes of the whole run in its method."""
    assert evaluation.fit is not None
    pca, model = evaluation.fit
    method = replace(pca.method, passes=passes)
    return replace(
        evaluation, pca=replace(evaluation.pca, method=method), fit=(replace(pca, method=method), model)
    )


def _leading_genes(pca: Decomposition, per_end: int) -> np.ndarray:
    """The positions of the genes at both ends of each first component, the strongest first."""
    order = np.argsort(pca.loadings[:, :_COLOURED_COMPONENTS], axis=0)
    return pd.unique(np.stack([order[::-1][:per_end], order[:per_end]], axis=2).ravel())


def _sample_genes(study: Study, assessment: Assessment) -> pd.DataFrame:
    """The expression (n_samples, n_shown) of the leading genes, and of those that findings cite."""
    cited = [gene for finding in assessment.findings for gene in finding.genes]
    leading = study.pca.gene_labels[_leading_genes(study.pca, _GENES_PER_END_FOR_SAMPLES)]
    # Of the genes that share a symbol, the first is the most variable.
    positions = {gene: position for position, gene in reversed(list(enumerate(study.genes)))}
    genes = [gene for gene in dict.fromkeys([*leading, *cited]) if gene in positions][:_MOST_COLOURED_GENES]
    values = study.expression[:, [positions[gene] for gene in genes]]
    return pd.DataFrame(values, index=study.pca.samples.index, columns=genes)


def _cell_genes(pca: Decomposition, matrix: Matrix) -> pd.DataFrame:
    """The prepared values (n_cells, n_shown) of the leading genes.

    It takes a pass, over the blocks that the solver has cached.
    """
    genes = _leading_genes(pca, _GENES_PER_END_FOR_CELLS)
    genes = genes[~pca.gene_labels[genes].duplicated()]
    task = Pass(
        "Collecting genes",
        _dense_columns,
        {"columns": tuple(genes)},
        reserved=4 * len(genes) * len(pca.scores),
    )
    return pd.DataFrame(
        matrix.run_pass(task).rows, index=pca.samples.index, columns=pca.gene_labels[genes], copy=False
    )


def _dense_columns(backend: Backend, block: Block, sums: Sums, columns: tuple[int, ...]) -> Array:
    return backend.dense(take_columns(block, np.array(columns)), np.float32)


def evaluate_samples(job: Job, design: Design) -> tuple[Evaluation, Job]:
    """Fit and check. The model also gets what it needs to be the reference of a later run."""
    job, pca, model = fit_for_checks(job)
    model = replace(
        as_reference(job, model, pca.loadings), groups=tuple(design.groups), subject=design.subject
    )
    # Equal sizes would pass for labels.
    if job.recipe.options.pseudobulk and "n_cells" not in design.categories:
        design = replace(design, numeric=(*design.numeric, "n_cells"))
    study = study_of(job, pca, design, cells=False)
    return replace(evaluation_of(study, assess(study), job), fit=(pca, model)), job


def evaluate_lone_sample(job: Job, design: Design) -> Evaluation:
    """Judge a single sample, which has no components and only its own counts to show."""
    dataset = job.dataset
    worker = job.raw.runner.worker
    method = Method(
        normalize="none",
        gene_selection="all",
        n_input_genes=len(dataset.genes),
        center=job.recipe.options.center,
        scale=False,
        max_value=None,
        solver="none",
        device=worker.kind,
        hardware=worker.hardware,
        precision="float64",
        passes=len(job.engine.log),
    )
    samples = dataset.samples.set_axis(dataset.samples.index.astype(str))
    pca = Decomposition(
        scores=np.empty((1, 0)),
        loadings=np.empty((0, 0)),
        variance=np.empty(0),
        gene_variance=np.empty(0),
        samples=samples,
        genes=dataset.genes.iloc[:0],
        method=method,
    )
    assessment = assess_lone_sample(samples, dataset.matrix.dense_row(0), design)
    return Evaluation(pca, assessment, steps=dataset.steps)

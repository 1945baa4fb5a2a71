"""Fitting and judging samples among themselves, with the stages that cells and references share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, take_columns
from gpupca.blocks.passes import Pass, Sums
from gpupca.decomposition import Decomposition, Method
from gpupca.io.dataset import Dataset
from gpupca.pipeline.baseline import fit_baseline
from gpupca.pipeline.defaults import Recipe
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.fit import refuse_lone_sample, solve_components, training_residuals
from gpupca.pipeline.model import Model
from gpupca.pipeline.options import Options
from gpupca.pipeline.prepare import Measured, Prepared, measure, on_finite_values, prepare
from gpupca.pipeline.qc.study import study_of
from gpupca.preprocess.preparation import Preparation
from gpupca.preprocess.values.detect import UNLOGGED
from gpupca.quality.assess import assess, assess_lone_sample
from gpupca.quality.columns import Design
from gpupca.quality.results import Assessment, Evaluation
from gpupca.quality.study import Study

# Makes, for the dataset as it is when it is first read, a pass that shares that read.
ExtraPass = Callable[[Dataset], Pass]
# The report can colour by the genes at the ends of the first components. Cells have many rows, so fewer.
_COMPONENTS, _SAMPLE_GENES, _CELL_GENES = 5, 12, 3


@dataclass(frozen=True, eq=False)
class Run:
    """An evaluation, with the fits that it shows. A lone sample has none."""

    evaluation: Evaluation
    fit: tuple[Decomposition, Model] | None = None
    corrected_fit: tuple[Decomposition, Model] | None = None

    def having(self, **parts: Any) -> "Run":
        return replace(self, evaluation=replace(self.evaluation, **parts))

    def after_passes(self, passes: int) -> "Run":
        """With the passes of the whole run in its method."""
        assert self.fit is not None
        pca, model = self.fit
        method = replace(pca.method, passes=passes)
        run = self.having(pca=replace(self.evaluation.pca, method=method))
        return replace(run, fit=(replace(pca, method=method), model))


def fit_finite_genes(
    dataset: Dataset, recipe: Recipe, engine: Engine, extra: ExtraPass | None = None
) -> tuple[Prepared, Decomposition, Model]:
    """Fit the components. Missing values are dealt with before anything is fitted."""

    def decompose(dataset: Dataset, recipe: Recipe) -> tuple[Prepared, Decomposition, Model]:
        refuse_lone_sample(dataset)
        prepared = prepare(_first_pass(dataset, recipe, engine, extra))
        return prepared, *solve_components(prepared, engine)

    return on_finite_values(decompose, dataset, recipe, engine, unasked=True)


def evaluation_of(study: Study, assessment: Assessment, prepared: Prepared) -> Evaluation:
    measured, normalization = prepared.measured, prepared.preparation.normalization
    steps = measured.dataset.steps + ("Negative values were set to 0.",) * measured.floored
    expression = _cell_genes(study.pca, prepared) if study.cells else _sample_genes(study, assessment)
    evaluation = Evaluation(study.pca, assessment, steps=steps, expression=expression)
    return (
        evaluation if normalization is None else replace(evaluation, normalization=normalization.description)
    )


def _first_pass(dataset: Dataset, recipe: Recipe, engine: Engine, extra: ExtraPass | None) -> Measured:
    if recipe.normalization is not None or recipe.held in UNLOGGED:
        return measure(dataset, recipe, engine, count_detected=True, also=extra(dataset) if extra else None)
    measured = measure(dataset, recipe, engine)
    return replace(
        measured, moments=Preparation(columns=recipe.given_genes).of(measured.raw, np.float64).moments()
    )


def _leading_genes(pca: Decomposition, per_end: int) -> np.ndarray:
    """The positions of the genes at both ends of each first component, the strongest first."""
    order = np.argsort(pca.loadings[:, :_COMPONENTS], axis=0)
    return pd.unique(np.stack([order[::-1][:per_end], order[:per_end]], axis=2).ravel())


def _sample_genes(study: Study, assessment: Assessment) -> pd.DataFrame:
    cited = [gene for finding in assessment.findings for gene in finding.genes]
    leading = study.pca.gene_labels[_leading_genes(study.pca, _SAMPLE_GENES)]
    # Of the genes that share a symbol, the first is the most variable.
    positions = {gene: position for position, gene in reversed(list(enumerate(study.genes)))}
    genes = [gene for gene in dict.fromkeys([*leading, *cited]) if gene in positions][:200]
    return pd.DataFrame(study.expression[:, [positions[g] for g in genes]], study.pca.samples.index, genes)


def _cell_genes(pca: Decomposition, prepared: Prepared) -> pd.DataFrame:
    """It takes a pass, over the blocks that the solver has cached."""
    genes = _leading_genes(pca, _CELL_GENES)
    genes = genes[~pca.gene_labels[genes].duplicated()]
    task = Pass(
        "Collecting genes", _columns, {"columns": tuple(genes)}, reserved=4 * len(genes) * len(pca.scores)
    )
    return pd.DataFrame(
        prepared.matrix.run_pass(task).rows, pca.samples.index, pca.gene_labels[genes], copy=False
    )


def _columns(backend: Backend, block: Block, sums: Sums, columns: tuple[int, ...]) -> Array:
    return backend.dense(take_columns(block, np.array(columns)), np.float32)


def evaluate_samples(
    dataset: Dataset, recipe: Recipe, design: Design, engine: Engine
) -> tuple[Run, Prepared]:
    """Fit and check. The model also gets what it needs to be the reference of a later run."""
    prepared, pca, model = fit_finite_genes(dataset, recipe, engine)
    if model.residuals is None:
        model = replace(model, residuals=training_residuals(prepared, model, pca.loadings))
    baseline = model.baseline or fit_baseline(prepared)
    model = replace(model, baseline=baseline, groups=tuple(design.groups), subject=design.subject)
    if recipe.options.pseudobulk and "n_cells" not in design.categories:  # equal sizes would pass for labels
        design = replace(design, numeric=(*design.numeric, "n_cells"))
    study = study_of(prepared, pca, design, cells=False)
    return Run(evaluation_of(study, assess(study), prepared), (pca, model)), prepared


def evaluate_lone_sample(dataset: Dataset, options: Options, design: Design, engine: Engine) -> Run:
    """One sample has no components, and only its own counts to show."""
    hardware = engine.open(dataset.matrix).runner.worker
    method = Method(
        normalize="none",
        gene_selection="all",
        n_input_genes=len(dataset.genes),
        center=options.center,
        scale=False,
        max_value=None,
        solver="none",
        device=hardware.kind,
        hardware=hardware.hardware,
        precision="float64",
        passes=len(engine.log),
    )
    samples, nothing = dataset.samples.set_axis(dataset.samples.index.astype(str)), np.empty(0)
    pca = Decomposition(
        np.empty((1, 0)), np.empty((0, 0)), nothing, nothing, samples, dataset.genes.iloc[:0], method
    )
    assessment = assess_lone_sample(samples, dataset.matrix.dense_row(0), design)
    return Run(Evaluation(pca, assessment, steps=dataset.steps))

"""Judging samples among themselves."""

from dataclasses import replace

import numpy as np

from gpupca.decomposition import Decomposition, Method
from gpupca.io.dataset import Dataset
from gpupca.pipeline.baseline import fit_baseline
from gpupca.pipeline.defaults import Recipe
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.expression import study_of
from gpupca.pipeline.fit import training_residuals
from gpupca.pipeline.options import Options
from gpupca.pipeline.prepare import Prepared
from gpupca.pipeline.qc.stages import Run, evaluation_of, fit_finite_genes
from gpupca.quality.assess import assess, assess_lone_sample
from gpupca.quality.columns import Design
from gpupca.quality.results import Evaluation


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

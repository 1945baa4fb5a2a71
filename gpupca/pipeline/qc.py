"""The stages as `qc` runs them, and what it collects for the checks beyond the components."""

from dataclasses import replace

import numpy as np

from gpupca.blocks.matrix import NotFiniteError
from gpupca.decomposition import Decomposition
from gpupca.io.dataset import Dataset
from gpupca.pipeline.defaults import Recipe, resolve_defaults
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.expression import study_of
from gpupca.pipeline.fit import samples_to_fit, solve_components, start_fitting
from gpupca.pipeline.given_genes import given_genes
from gpupca.pipeline.model import Model
from gpupca.pipeline.non_finite import finite_genes, locating_non_finite, with_genes
from gpupca.pipeline.options import Options
from gpupca.pipeline.prepare import Measured, measure, prepare, refusing_constant
from gpupca.pipeline.values import Inspection
from gpupca.preprocess.preparation import Preparation
from gpupca.preprocess.values.detect import UNLOGGED
from gpupca.quality.study import Design, Study


def fit_study(dataset: Dataset, options: Options, design: Design) -> tuple[Decomposition, Model, Study]:
    """Run the stages of `fit`, setting aside genes with missing values, and collect the checks' input."""
    given = given_genes(dataset, options.genes)
    with start_fitting(dataset, options, automatic=True) as engine:
        dataset = samples_to_fit(dataset, options, engine)
        inspection = Inspection.of(dataset, options)
        recipe = resolve_defaults(dataset, options, inspection, given, engine, automatic=True)
        with refusing_constant(dataset, recipe):
            measured = _measure_finite_genes(dataset, recipe, engine)
            with locating_non_finite(measured.dataset, engine):
                prepared = prepare(measured)
                pca, model = solve_components(prepared, engine)
        study = study_of(prepared, pca, design, cells=bool(inspection.cells))
        pca = replace(pca, method=replace(pca.method, passes=len(engine.log)))
    return pca, model, replace(study, pca=replace(study.pca, method=pca.method))


def _measure_finite_genes(dataset: Dataset, recipe: Recipe, engine: Engine) -> Measured:
    """The first pass. If it meets missing values, their genes are set aside before anything is fitted."""
    try:
        return _first_pass(dataset, recipe, engine)
    except NotFiniteError:
        kept = finite_genes(dataset, engine)
    recipe, dataset = recipe.with_genes(kept, dataset), with_genes(dataset, kept)
    with locating_non_finite(dataset, engine):
        return _first_pass(dataset, recipe, engine)


def _first_pass(dataset: Dataset, recipe: Recipe, engine: Engine) -> Measured:
    if recipe.normalization is not None or recipe.held in UNLOGGED:
        return measure(dataset, recipe, engine, count_detected=True)
    measured = measure(dataset, recipe, engine)
    return replace(
        measured, moments=Preparation(columns=recipe.given_genes).of(measured.raw, np.float64).moments()
    )

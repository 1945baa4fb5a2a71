"""The stages as `qc` runs them, and what it collects for the checks beyond the components."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.blocks.matrix import NotFiniteError
from gpupca.decomposition import Decomposition
from gpupca.io.dataset import Dataset
from gpupca.io.genes.names import gene_symbols
from gpupca.pipeline.defaults import Recipe, resolve_defaults
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.expression import expression_and_markers
from gpupca.pipeline.fit import samples_to_fit, solve_components, start_fitting
from gpupca.pipeline.given_genes import given_genes
from gpupca.pipeline.model import Model
from gpupca.pipeline.non_finite import finite_genes, locating_non_finite, with_genes
from gpupca.pipeline.options import Options
from gpupca.pipeline.prepare import Measured, measure, prepare, refusing_constant
from gpupca.pipeline.values import Inspection
from gpupca.preprocess.preparation import Preparation
from gpupca.preprocess.values.detect import UNLOGGED
from gpupca.quality.evidence import Evidence


def fit_with_evidence(dataset: Dataset, options: Options) -> tuple[Decomposition, Model, Evidence]:
    """Run the stages of `fit`, setting aside genes with missing values, and then collect the evidence."""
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
        expression, markers = (None, None) if inspection.cells else expression_and_markers(prepared)
        pca = replace(pca, method=replace(pca.method, passes=len(engine.log)))

    counts, kind = measured.counts, inspection.values.kind
    evidence = Evidence(
        pca=replace(
            pca, genes=with_symbols(_with_text_index(pca.genes)), samples=_with_text_index(pca.samples)
        ),
        cells=bool(inspection.cells),
        expression=expression,
        depth=counts.totals if counts and kind == "counts" else None,
        detected=counts.detected if counts else None,
        markers=markers,
        log_scale=recipe.normalize != "none" or kind == "logged",
    )
    return pca, model, evidence


def with_symbols(genes: pd.DataFrame) -> pd.DataFrame:
    """The gene table with its symbols, under whichever title it has them, as `gene_name`."""
    symbols = gene_symbols(genes)
    if symbols is None or symbols.equals(genes.index.astype(str)):
        return genes
    return genes.assign(gene_name=symbols.to_numpy())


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


def _with_text_index(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(table.index.astype(str))

"""The stages as `qc` runs them, and what it collects for the checks beyond the components."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block
from gpupca.blocks.matrix import Matrix, NotFiniteError
from gpupca.blocks.passes import Pass, Sums
from gpupca.io.dataset import Dataset
from gpupca.io.genes.names import gene_ids, gene_symbols
from gpupca.messages import say
from gpupca.pipeline.defaults import Recipe, resolve_defaults
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.fit import samples_to_fit, solve_components, start_fitting
from gpupca.pipeline.given_genes import given_genes
from gpupca.pipeline.model import Model
from gpupca.pipeline.non_finite import finite_genes, locating_non_finite, with_genes
from gpupca.pipeline.options import Options
from gpupca.pipeline.prepare import Measured, Prepared, measure, prepare, refusing_constant
from gpupca.pipeline.values import inspect_values
from gpupca.preprocess.gene_selection import top_positions
from gpupca.preprocess.preparation import Preparation
from gpupca.preprocess.values.detect import UNLOGGED
from gpupca.quality.checks.sex import marker_genes
from gpupca.quality.evidence import Evidence
from gpupca.result import Decomposition

_EXPRESSION_GENES, _FEWEST_GENES = 2000, 200


def fit_with_evidence(dataset: Dataset, options: Options) -> tuple[Decomposition, Model, Evidence]:
    """Run the stages of `fit`, setting aside genes with missing values, and then collect the evidence."""
    given = given_genes(dataset, options.genes)
    with start_fitting(dataset, options, automatic=True) as engine:
        dataset = samples_to_fit(dataset, options, engine)
        inspection = inspect_values(dataset, options)
        recipe = resolve_defaults(dataset, options, inspection, given, engine, automatic=True)
        with refusing_constant(dataset, recipe):
            measured = _measure_finite_genes(dataset, recipe, engine)
            with locating_non_finite(measured.dataset, engine):
                prepared = prepare(measured)
                pca, model = solve_components(prepared, engine)
        expression, markers = (None, None) if inspection.cells else _expression_and_markers(prepared)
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


def _expression_and_markers(prepared: Prepared) -> tuple[np.ndarray, pd.DataFrame]:
    measured = prepared.measured
    raw, given, genes = measured.raw, measured.recipe.given_genes, measured.dataset.genes
    normalised = replace(prepared.preparation, columns=given, clip=None)
    variance = (measured.moments or normalised.of(raw, np.float64).moments()).variance
    top = top_positions(variance, _affordable_genes(raw, len(variance)))
    top = top[np.argsort(-variance[top], kind="stable")]
    top = top if given is None else given[top]

    names = [
        genes.index.astype(str),
        *(other for other in (gene_ids(genes), gene_symbols(genes)) if other is not None),
    ]
    markers = marker_genes(names)
    marker_positions = np.array(list(markers.values()), dtype=np.intp)
    columns = np.union1d(top, marker_positions)
    # The markers follow the top genes, so that each part is a view of the one table.
    order = np.searchsorted(columns, np.append(top, marker_positions))
    task = Pass("Collecting genes", _dense_rows, {"order": order}, reserved=4 * len(order) * raw.shape[0])
    table = replace(normalised, columns=columns).of(raw, np.float32).run_pass(task).rows
    if normalised.normalization is not None:
        table *= np.float32(np.log2(normalised.normalization.log_base))
    marker_table = pd.DataFrame(table[:, len(top) :], measured.dataset.samples.index, list(markers))
    return table[:, : len(top)], marker_table


def _affordable_genes(raw: Matrix, n_candidates: int) -> int:
    """The checks hold these genes of every sample, in at most half of the memory budget."""
    n_genes = max(raw.backend.profile.host_memory // (8 * raw.shape[0]), _FEWEST_GENES)
    if n_genes >= min(_EXPRESSION_GENES, n_candidates):
        return _EXPRESSION_GENES
    say(f"To stay within memory, the checks compare samples on {n_genes:,} genes, not {_EXPRESSION_GENES:,}.")
    return n_genes


def _dense_rows(backend: Backend, block: Block, sums: Sums, order: Array) -> Array:
    return backend.xp.take(backend.dense(block, np.float32), order, axis=1)


def _with_text_index(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(table.index.astype(str))

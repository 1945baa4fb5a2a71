"""Judging a study by itself, whether of samples, of cells or of summed cells."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpupca.io.dataset import Dataset
from gpupca.messages import count
from gpupca.pipeline.covariates import check_regression
from gpupca.pipeline.defaults import Recipe, resolve_defaults
from gpupca.pipeline.fit import start_fitting
from gpupca.pipeline.given_genes import given_genes
from gpupca.pipeline.load import leave_out, read, screened
from gpupca.pipeline.options import Options
from gpupca.pipeline.pseudobulk import check_can_sum, columns_after_summing, pseudobulk
from gpupca.pipeline.qc.cells import evaluate_cells, with_sample_checks
from gpupca.pipeline.qc.correction import with_correction
from gpupca.pipeline.qc.mixtures import Mixtures
from gpupca.pipeline.qc.samples import evaluate_lone_sample, evaluate_samples
from gpupca.pipeline.qc.stages import Run
from gpupca.pipeline.sample_columns import check_columns
from gpupca.pipeline.values import Inspection
from gpupca.quality.assess import check_design
from gpupca.quality.columns import Design


def evaluate(data: Any, options: Options, design: Design, gene_sets: object = None) -> Run:
    """Read, fit and check. Whatever can be refused without a pass is refused first."""
    dataset = read(data, options, orient_frames=True)
    summed_by = options.pseudobulk
    table = pd.DataFrame(columns=columns_after_summing(dataset)) if summed_by else dataset.samples
    check_design(design, table)
    check_columns(table.columns, options)
    if summed_by:
        check_can_sum(dataset, summed_by)
    given = given_genes(dataset, options.genes)
    if gene_sets is not None:
        from gpupca.pipeline.gene_sets import load_gene_sets, score_gene_sets

        sets = load_gene_sets(gene_sets, dataset)

    with start_fitting(dataset, options, automatic=True) as engine:
        dataset, mixtures = leave_out(dataset, options, engine), None
        if summed_by:
            mixtures = Mixtures.of_labels(dataset, summed_by)
            dataset = pseudobulk(dataset, summed_by, engine, mixtures.measure_and_sum if mixtures else None)
            dataset = screened(dataset, options)
        if len(dataset.samples) == 1:
            return evaluate_lone_sample(dataset, options, design, engine)
        check_regression(dataset.samples, options)
        uncorrected = replace(options, regress_out=(), preserve=())
        inspection = Inspection.of(dataset, uncorrected)
        recipe = resolve_defaults(dataset, uncorrected, inspection, given, engine, automatic=True)
        dataset = _noting_odd_genes(dataset, given, recipe)
        evaluate_rows = evaluate_cells if inspection.cells else evaluate_samples
        run, prepared = evaluate_rows(dataset, recipe, design, engine)
        if gene_sets is not None:
            run = run.having(gene_sets=score_gene_sets(sets, prepared, run.evaluation.pca.scores))
        run = with_correction(run, prepared, options, engine)
        # These open other matrices, which empties the cache, so they come last.
        if inspection.cells:
            run = with_sample_checks(run, prepared, design, engine)
        elif mixtures is not None:
            run = mixtures.checked(run, engine, dataset.excluded_genes)
        return run.after_passes(len(engine.log))


def _noting_odd_genes(dataset: Dataset, given: np.ndarray | None, recipe: Recipe) -> Dataset:
    before, after = (len(dataset.genes if genes is None else genes) for genes in (given, recipe.given_genes))
    step = f"{count(before - after, 'gene')} with values far off the others' scale took no part."
    return dataset.after(step) if after < before else dataset

"""Judging single cells, and the samples that they come from."""

from dataclasses import fields, replace
from functools import partial

import numpy as np
import pandas as pd

from gpupca.blocks.matrix import Matrix
from gpupca.blocks.memory import DenseSource
from gpupca.io.dataset import Dataset
from gpupca.messages import say
from gpupca.pipeline.defaults import Recipe, resolve_defaults
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.expression import study_of
from gpupca.pipeline.options import InputOptions, Options
from gpupca.pipeline.prepare import Prepared
from gpupca.pipeline.pseudobulk import refuse_oversized_sums, sample_of_each_cell, sample_table
from gpupca.pipeline.qc import cell_sums
from gpupca.pipeline.qc.samples import evaluate_samples
from gpupca.pipeline.qc.stages import Run, evaluation_of, fit_finite_genes
from gpupca.pipeline.values import Inspection
from gpupca.quality.assess import SAMPLE_KINDS
from gpupca.quality.cells import composition
from gpupca.quality.cells.assess import assess_cells
from gpupca.quality.check_result import CheckResult, not_testable
from gpupca.quality.design import Design
from gpupca.quality.revision import results_of, revised, statuses
from gpupca.quality.statistics import cross_table
from gpupca.solvers.projection import scores_and_residuals


def evaluate_cells(dataset: Dataset, recipe: Recipe, design: Design, engine: Engine) -> tuple[Run, Prepared]:
    """Fit and check the cells. Their first pass also counts their classes of genes, and sums each sample."""
    are_counts = recipe.held == "counts"
    samples = _samples_of(dataset, design) if are_counts else None
    if samples is not None:
        refuse_oversized_sums(dataset, len(samples.categories), f"'{design.subject}'")
    fractions = cell_sums.excluded_fractions(dataset, engine) if are_counts else {}
    rider = partial(cell_sums.counting_cells, samples=samples) if are_counts else None
    prepared, pca, model = fit_finite_genes(dataset, recipe, engine, rider)
    if fractions is None:
        counts = prepared.measured.counts
        assert counts is not None and counts.also is not None
        fractions = cell_sums.gene_fractions(prepared.measured.dataset.genes, counts.also, counts.totals)
    study = study_of(prepared, pca, design, cells=True)
    verdicts = assess_cells(
        study, fractions, None if samples is None else pd.Series(samples, name=design.subject)
    )
    evaluation = evaluation_of(study, verdicts.assessment, prepared)
    evaluation = replace(evaluation, by_cluster=verdicts.by_cluster, by_sample=verdicts.by_sample)
    return Run(evaluation, (pca, model)), prepared


def with_sample_checks(run: Run, prepared: Prepared, design: Design, engine: Engine) -> Run:
    """Run the checks of samples on the sums that the cells' first pass made."""
    measured, assessment, by_sample = prepared.measured, run.evaluation.assessment, run.evaluation.by_sample
    if by_sample is None or len(by_sample) < 2:
        if design.subject is None:
            why = "Cells are not samples. Name the column of their samples with the subject option."
        elif by_sample is None:
            why = "Only raw counts can be summed into samples."
        else:
            why = f"The cells do not come from two or more levels of “{design.subject}”."
        assessment = revised(assessment, [not_testable(kind, why) for kind in SAMPLE_KINDS], last=True)
        return _with_sample_status(run.having(assessment=assessment))

    cells, samples = measured.dataset, _samples_of(measured.dataset, design)
    assert samples is not None and measured.counts is not None and measured.counts.also is not None
    dataset = cell_sums.summed(
        cells, samples, measured.raw.backend.to_host(measured.counts.also.sums["counts"])
    )
    say(f"Summed the cells into {len(dataset.samples):,} samples by '{design.subject}', to check those too.")
    if (types := _cell_types(cells.samples, dataset.samples)) is None:
        types = assessment.metrics["cluster"].astype("category").cat.rename_categories("cluster {}".format)
    mixtures = _Mixtures(measured.raw, samples, types)
    sums = _evaluate_sums(dataset, measured.recipe.options, design, engine)
    sums = mixtures.checked(sums, engine)
    # The cells' own checks of batches stand, and the components of the sums are not the cells'.
    results = [
        replace(result, findings=tuple(replace(finding, pcs=()) for finding in result.findings))
        for result in results_of(sums.evaluation.assessment, (*SAMPLE_KINDS, composition.KIND))
    ]
    return _with_sample_status(
        run.having(assessment=revised(assessment, results, last=True), sums=sums.evaluation)
    )


def with_composition_of_sums(run: Run, cells: Dataset, summed_by: tuple[str, ...], engine: Engine) -> Run:
    """Check pseudobulk samples for composition, if a column gives the cells' types."""
    samples = sample_of_each_cell(cells.samples, summed_by)
    if (types := _cell_types(cells.samples, sample_table(cells.samples, samples))) is None:
        return run
    return _Mixtures(engine.open(cells.matrix), samples, types).checked(run, engine)


class _Mixtures:
    """What each sample would be if it differed from the others only in its mixture of cell types."""

    def __init__(self, raw: Matrix, samples: pd.Categorical, types: pd.Series) -> None:
        codes, (own, names) = samples.codes.astype(np.intp), pd.factorize(types)
        merged = composition.shared_types(own, codes)
        self.cells = pd.DataFrame(cross_table(codes, own), columns=names)
        self.counts = cell_sums.counts_by_composition(raw, codes, merged) if merged.any() else None

    def checked(self, sums: Run, engine: Engine) -> Run:
        assert sums.fit is not None
        pca, model = sums.fit
        result: CheckResult
        if self.counts is None:
            result = not_testable(
                composition.KIND, "The samples have no two cell types or clusters in common."
            )
        else:
            matrix = model.preparation.of(engine.open(DenseSource(self.counts)), np.float64)
            order, components = np.arange(len(pca.loadings)), model.components(pca.loadings)
            expected = scores_and_residuals(matrix, order, components, np.dtype(float))[0]
            result = composition.check_composition(pca.scores, expected, self.cells)
        return sums.having(assessment=revised(sums.evaluation.assessment, [result], last=True))


def _samples_of(cells: Dataset, design: Design) -> pd.Categorical | None:
    return None if design.subject is None else sample_of_each_cell(cells.samples, (design.subject,))


def _cell_types(cells: pd.DataFrame, samples: pd.DataFrame) -> pd.Series | None:
    column = composition.type_column(cells, samples)
    return None if column is None else cells[column]


def _evaluate_sums(sums: Dataset, options: Options, design: Design, engine: Engine) -> Run:
    """How the cells were normalised and their genes chosen does not carry over to their sums."""
    shared = {field.name: getattr(options, field.name) for field in fields(InputOptions)}
    shared["pseudobulk"] = design.subject
    options = Options(**shared, normalize="auto", seed=options.seed)
    recipe = resolve_defaults(sums, options, Inspection.of(sums, options), None, engine, automatic=True)
    design = design.within(sums.samples.drop(columns=design.subject))
    return evaluate_samples(sums, recipe, design, engine)[0]


def _with_sample_status(run: Run) -> Run:
    if (table := run.evaluation.by_sample) is None:
        return run
    return run.having(
        by_sample=table.assign(status=statuses(table.index, run.evaluation.assessment.findings))
    )

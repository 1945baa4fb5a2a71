"""Judging single cells, and the samples that they come from."""

import re
from dataclasses import fields, replace

import pandas as pd

from gpupca.blocks.passes import Pass
from gpupca.io.dataset import Dataset
from gpupca.messages import say
from gpupca.pipeline.defaults import Recipe, resolve_defaults
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.expression import study_of
from gpupca.pipeline.options import InputOptions, Options
from gpupca.pipeline.prepare import Prepared
from gpupca.pipeline.pseudobulk import refuse_oversized_sums, sample_of_each_cell
from gpupca.pipeline.qc import cell_sums
from gpupca.pipeline.qc.mixtures import Mixtures
from gpupca.pipeline.qc.samples import evaluate_samples
from gpupca.pipeline.qc.stages import Run, evaluation_of, fit_finite_genes
from gpupca.pipeline.values import Inspection
from gpupca.quality.assess import SAMPLE_KINDS
from gpupca.quality.cells import COMPOSITION, assess_cells
from gpupca.quality.columns import Design
from gpupca.quality.results import CheckResult, not_testable, results_of, revised, statuses

_BYTES_PER_CELL = 500  # that the checks hold: mostly two float64 copies of the scores that they test


def evaluate_cells(dataset: Dataset, recipe: Recipe, design: Design, engine: Engine) -> tuple[Run, Prepared]:
    """Fit and check the cells. Their first pass also counts their classes of genes, and sums each sample."""
    are_counts = recipe.held == "counts"
    samples = _samples_of(dataset, design) if are_counts else None
    if samples is not None:
        refuse_oversized_sums(dataset, len(samples.categories), f"'{design.subject}'", engine.host_memory)
    fractions = cell_sums.excluded_fractions(dataset, engine) if are_counts else {}

    def counting(cells: Dataset) -> Pass:
        return cell_sums.counting_cells(cells, _samples_of(cells, design))

    prepared, pca, model = fit_finite_genes(dataset, recipe, engine, counting if are_counts else None)
    if len(pca.samples) < len(dataset.samples):  # cells without any value were left out
        kept = dataset.samples.index.isin(pca.samples.index)
        samples = _samples_of(prepared.measured.dataset, design) if are_counts else None
        fractions = fractions and {name: values[kept] for name, values in fractions.items()}
    if fractions is None:
        counts = prepared.measured.counts
        assert counts is not None and counts.also is not None
        fractions = cell_sums.gene_fractions(prepared.measured.dataset.genes, counts.also, counts.totals)
    prepared.matrix.runner.reserve(_BYTES_PER_CELL * len(pca.scores))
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
    clusters = assessment.metrics["cluster"].astype("category").cat.rename_categories("cluster {}".format)
    mixtures = Mixtures.of_labels(cells, (str(design.subject),)) or Mixtures(samples, clusters)
    mixtures.measure(measured.raw)
    sums = _evaluate_sums(dataset, measured.recipe.options, design, engine)
    evaluation = mixtures.checked(sums, engine, dataset.excluded_genes).evaluation
    # The cells' own checks of batches stand.
    results = [_among_cells(r) for r in results_of(evaluation.assessment, (*SAMPLE_KINDS, COMPOSITION))]
    if design.groups and evaluation.assessment.group is None and design.groups[0] not in dataset.samples:
        why = (
            f"“{design.groups[0]}” varies among the cells of one “{design.subject}”, so it cannot label "
            "their sums. The subject option should name the samples, and group should describe them."
        )
        results = [not_testable("mislabel", why) if r.check.kind == "mislabel" else r for r in results]
    return _with_sample_status(
        run.having(assessment=revised(assessment, results, last=True), sums=evaluation)
    )


def _among_cells(result: CheckResult) -> CheckResult:
    """A result of the sums, so worded that their components are not taken for the cells'."""

    def worded(text: str) -> str:
        return re.sub(r"\bPC\d+\b(?! of the summed)", r"\g<0> of the summed samples", text, count=1)

    findings = tuple(replace(found, message=worded(found.message), pcs=()) for found in result.findings)
    return CheckResult(replace(result.check, reason=worded(result.check.reason)), findings)


def _samples_of(cells: Dataset, design: Design) -> pd.Categorical | None:
    return None if design.subject is None else sample_of_each_cell(cells.samples, (design.subject,))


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

"""Judging a study by itself, and solving again without its batch effect."""

from dataclasses import replace
from typing import Any

import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.messages import count, joined, say
from gpupca.pipeline.covariates import check_columns, check_regression
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.fit import solve_components
from gpupca.pipeline.job import Job, start_job
from gpupca.pipeline.load import leave_out, read, screened
from gpupca.pipeline.options import Options
from gpupca.pipeline.prepare import with_regression
from gpupca.pipeline.pseudobulk import check_can_sum, columns_after_summing, pseudobulk
from gpupca.pipeline.qc.cells import Composition, evaluate_cells, with_sample_checks
from gpupca.pipeline.qc.samples import evaluate_lone_sample, evaluate_samples, with_passes
from gpupca.pipeline.qc.study import load_gene_sets, score_gene_sets
from gpupca.quality.assess import check_design
from gpupca.quality.columns import Design
from gpupca.quality.components import associate, variance_explained
from gpupca.quality.results import Assessment, CorrectedComponents, Evaluation
from gpupca.solvers.centering import ConstantError

_NOT_REMOVED = "The batch effect was not removed for the report."
_COMPARED_COMPONENTS = 10


def evaluate(data: Any, options: Options, design: Design, gene_sets: object = None) -> Evaluation:
    """Read, fit and check. Whatever can be refused without a pass is refused first."""
    dataset = read(data, options, orient_frames=True)
    summed_by = options.pseudobulk
    table = pd.DataFrame(columns=columns_after_summing(dataset)) if summed_by else dataset.samples
    check_design(design, table)
    check_columns(table.columns, options)
    if summed_by:
        check_can_sum(dataset, summed_by)
    sets = None if gene_sets is None else load_gene_sets(gene_sets, dataset)
    composition = None

    def select(dataset: Dataset, options: Options, engine: Engine) -> Dataset:
        """As `select_samples`, but the pass that sums cells also measures their types."""
        nonlocal composition
        dataset = leave_out(dataset, options, engine)
        if not summed_by:
            return dataset
        composition = Composition.from_labels(dataset, summed_by)
        sum_counts = composition.measure_and_sum if composition else None
        return screened(pseudobulk(dataset, summed_by, engine, sum_counts), options)

    uncorrected = replace(options, regress_out=(), preserve=())  # the verdicts rest on those values
    with start_job(dataset, uncorrected, automatic=True, select=select) as job:
        if len(job.dataset.samples) == 1:
            return evaluate_lone_sample(job, design)
        check_regression(job.dataset.samples, options)
        are_cells = job.recipe.inspection is not None and job.recipe.inspection.cells
        evaluation, job = evaluate_cells(job, design) if are_cells else evaluate_samples(job, design)
        if sets is not None:
            evaluation = replace(evaluation, gene_sets=score_gene_sets(sets, job, evaluation.pca.scores))
        evaluation = with_correction(evaluation, job, options)
        # These open other matrices, which empties the cache, so they come last.
        if are_cells:
            evaluation = with_sample_checks(evaluation, job, design)
        elif composition is not None:
            evaluation = composition.checked(evaluation, job.engine, job.dataset.excluded_genes)
        return with_passes(evaluation, len(job.engine.log))


def with_correction(evaluation: Evaluation, job: Job, options: Options) -> Evaluation:
    """Solve again without what `regress_out` names, or else without the batch if it has an effect."""
    before = evaluation.pca
    assessment = evaluation.assessment
    removing = _correction_options(before, assessment, options)
    if removing is None:
        return evaluation
    try:
        pca, model = solve_components(with_regression(job, removing))
    except ConstantError:
        say("No corrected components are shown, because the removal leaves no variance.")
        return evaluation
    except InputError as error:  # as for lack of memory; an unasked removal must not cost the report
        if options.regress_out:
            raise
        say(f"{_NOT_REMOVED} {error}.")
        return evaluation
    after = replace(pca, samples=before.samples, genes=before.genes)
    corrected = CorrectedComponents(
        pca=after,
        removed=removing.regress_out,
        preserved=removing.preserve,
        summary=_correction_summary(before, after, assessment),
    )
    return replace(evaluation, corrected=corrected, corrected_fit=(pca, model))


def _correction_options(pca: Decomposition, assessment: Assessment, options: Options) -> Options | None:
    """The options of the second fit. Unless `preserve` is given, it preserves the groups."""
    has_batch_effect = assessment.batch is not None and any(
        finding.kind == "batch_effect" for finding in assessment.findings
    )
    removed = options.regress_out or ((assessment.batch,) if has_batch_effect else ())
    if not removed:
        return None
    groups = (assessment.group,) if assessment.group_guessed else assessment.groups
    preserved = options.preserve or tuple(name for name in groups if name not in removed)
    labels = {*options.categorical, *groups, assessment.batch} & ({*removed, *preserved} - {*options.numeric})
    removing = replace(options, regress_out=removed, preserve=preserved, categorical=tuple(labels))
    try:
        covariate_model = check_regression(pca.samples, removing)
    except InputError as error:
        if not options.regress_out:
            say(f"{_NOT_REMOVED} {error}.")
            return None
        say(f"The group is not preserved in the corrected components. {error}.")
        removing = replace(removing, preserve=())
        covariate_model = check_regression(pca.samples, removing)
    # The removal takes up dimensions, so there may be fewer components than were asked for.
    assert covariate_model is not None
    fits = len(pca.variance) < len(pca.samples) - covariate_model.dimensions
    return removing if fits else replace(removing, n_comps=None)


def _correction_summary(before: Decomposition, after: Decomposition, assessment: Assessment) -> str:
    """A sentence on what was removed, and on how much variance the preserved columns explain since."""

    def quoted(names: tuple[str, ...]) -> str:
        return joined(f"“{name}”" for name in names)

    method = after.method
    summary = f"The effect of {quoted(method.regress_out)} was removed"
    groups = assessment.covariates.filter(method.preserve)
    if not groups.columns.size:
        return f"{summary}."
    then, now = (
        variance_explained(
            associate(pca.scores[:, :_COMPARED_COMPONENTS].astype(float), groups), pca.variance_ratio
        )
        for pca in (before, after)
    )
    changes = [
        f"“{name}” explains {now[name]:.0%} of the variance, against {then[name]:.0%} before" for name in now
    ]
    basis = (
        f" (adjusted R² on the first {count(min(_COMPARED_COMPONENTS, len(before.variance)), 'component')})."
    )
    return "; ".join([f"{summary}, preserving {quoted(method.preserve)}", *changes]) + basis

"""Judging a study by itself, and solving again without its batch effect."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.messages import count, say
from gpupca.pipeline.covariates import check_columns, check_regression
from gpupca.pipeline.defaults import Recipe, resolve_defaults
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.fit import solve_components, start_fitting
from gpupca.pipeline.load import given_genes, leave_out, read, screened
from gpupca.pipeline.options import Options
from gpupca.pipeline.prepare import Prepared, with_regression
from gpupca.pipeline.pseudobulk import check_can_sum, columns_after_summing, pseudobulk
from gpupca.pipeline.qc.cells import Mixtures, evaluate_cells, with_sample_checks
from gpupca.pipeline.qc.samples import Run, evaluate_lone_sample, evaluate_samples
from gpupca.pipeline.values import Inspection
from gpupca.quality.assess import check_design
from gpupca.quality.columns import Design
from gpupca.quality.components import associate, variance_explained
from gpupca.quality.results import Assessment, Corrected
from gpupca.solvers.centering import ConstantError

_NOT_REMOVED = "The batch effect was not removed for the report."
_COMPARED = 10  # components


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
        from gpupca.pipeline.qc.study import load_gene_sets, score_gene_sets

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


def with_correction(run: Run, prepared: Prepared, options: Options, engine: Engine) -> Run:
    """Solve again without what `regress_out` names, or else without the batch if it has an effect."""
    before, assessment = run.evaluation.pca, run.evaluation.assessment
    if (removing := _removal(before, assessment, options)) is None:
        return run
    try:
        pca, model = solve_components(with_regression(prepared, removing), engine)
    except ConstantError:
        say("No corrected components are shown, because the removal leaves no variance.")
        return run
    except InputError as error:  # as for lack of memory; an unasked removal must not cost the report
        if options.regress_out:
            raise
        say(f"{_NOT_REMOVED} {error}.")
        return run
    after = replace(pca, samples=before.samples, genes=before.genes)
    corrected = Corrected(after, removing.regress_out, removing.preserve, _summary(before, after, assessment))
    return replace(run.having(corrected=corrected), corrected_fit=(pca, model))


def _removal(pca: Decomposition, assessment: Assessment, options: Options) -> Options | None:
    """The options of the second fit. Unless `preserve` is given, it preserves the groups."""
    found = assessment.batch is not None and any(f.kind == "batch_effect" for f in assessment.findings)
    if not (removed := options.regress_out or ((assessment.batch,) if found else ())):
        return None
    groups = (assessment.group,) if assessment.group_guessed else assessment.groups
    preserved = options.preserve or tuple(name for name in groups if name not in removed)
    labels = {*options.categorical, *groups, assessment.batch} & {*removed, *preserved} - {*options.numeric}
    removing = replace(options, regress_out=removed, preserve=preserved, categorical=tuple(labels))
    try:
        removal = check_regression(pca.samples, removing)
    except InputError as error:
        if not options.regress_out:
            say(f"{_NOT_REMOVED} {error}.")
            return None
        say(f"The group is not preserved in the corrected components. {error}.")
        removing = replace(removing, preserve=())
        removal = check_regression(pca.samples, removing)
    # The removal takes up dimensions, so there may be fewer components than were asked for.
    assert removal is not None
    fits = len(pca.variance) < len(pca.samples) - removal.dimensions
    return removing if fits else replace(removing, n_comps=None)


def _summary(before: Decomposition, after: Decomposition, assessment: Assessment) -> str:
    def quoted(names: tuple[str, ...]) -> str:
        return " and ".join(f"“{name}”" for name in names)

    method = after.method
    summary = f"The effect of {quoted(method.regress_out)} was removed"
    if not (groups := assessment.covariates.filter(method.preserve)).columns.size:
        return f"{summary}."
    then, now = (
        variance_explained(associate(pca.scores[:, :_COMPARED].astype(float), groups), pca.variance_ratio)
        for pca in (before, after)
    )
    changes = [
        f"“{name}” explains {now[name]:.0%} of the variance, against {then[name]:.0%} before" for name in now
    ]
    basis = f" (adjusted R² on the first {count(min(_COMPARED, len(before.variance)), 'component')})."
    return "; ".join([f"{summary}, preserving {quoted(method.preserve)}", *changes]) + basis

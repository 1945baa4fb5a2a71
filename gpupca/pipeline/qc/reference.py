"""Judging new samples against an earlier run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.errors import InputError
from gpupca.messages import listing, quietly
from gpupca.pipeline.defaults import Recipe
from gpupca.pipeline.job import Job
from gpupca.pipeline.model import Model
from gpupca.pipeline.options import Options
from gpupca.pipeline.privacy import Privacy
from gpupca.pipeline.project import NewSamples, new_samples, read_for
from gpupca.pipeline.pseudobulk import columns_after_summing
from gpupca.pipeline.qc.samples import evaluation_of, with_passes
from gpupca.pipeline.qc.study import study_of
from gpupca.pipeline.values import inspect_values
from gpupca.preprocess.counts import count_statistics
from gpupca.quality.assess import assess, assess_lone_sample, check_design
from gpupca.quality.columns import Design
from gpupca.quality.reference import Placed, Reference, against_reference
from gpupca.quality.results import Evaluation, ReferenceSamples

_REMAKE = "Run qc on the reference's samples, and give the pca.h5ad of that run"
_ALONE = "It takes two or more new samples."
_FEWEST_CELLS = 100  # fewer rows that look like cells are more likely to be failed libraries


def evaluate_against(
    data: Any, options: Options, design: Design, old: Decomposition, model: Model, name: str
) -> Evaluation:
    """Place the samples on the reference's components, and judge them there and among themselves.

    `old` and `model` are the reference's fit, and `name` is what messages call it.
    """
    fitted = _fitted_samples(old, model, name)
    assert options.privacy is not None
    old = _screened_reference(old, model, design, options.privacy, name)
    dataset = read_for(model, data, options)
    groups = design.groups or model.groups
    _refuse_numbered_groups(groups, options.privacy.numbered, name)
    is_summed = options.pseudobulk or model.pseudobulk
    columns = columns_after_summing(dataset) if is_summed else list(map(str, dataset.samples))
    _check_design_with_reference(design, columns, old)
    reference_design = replace(design, groups=groups, subject=model.subject or design.subject)
    reference = Reference.from_fit(old, fitted, reference_design, columns)

    with new_samples(model, dataset, replace(options, missing="drop"), len(old.variance)) as new:
        placed = _place(new, old.loadings)
        job = _as_fitted(new, old, options)
        pca = replace(old, scores=placed.scores, samples=new.dataset.samples)
        new_design = replace(design, groups=groups).within(pca.samples)
        study = study_of(job, pca, new_design, cells=False)
        passes = len(new.engine.log)
        lone_values = job.dataset.matrix.dense_row(0) if len(placed.scores) == 1 else None

    if lone_values is None:
        assessment = assess(study)
    else:
        assessment = assess_lone_sample(study.pca.samples, lone_values, new_design, _ALONE)
    assessment = against_reference(assessment, study.pca.samples, placed, reference)
    shown = ReferenceSamples(name=name, scores=old.scores, labels=next(iter(reference.labels), None))
    evaluation = replace(evaluation_of(study, assessment, job), reference=shown, fit=(pca, model))
    return with_passes(_noting_absent_genes(evaluation, new), passes)


def _check_design_with_reference(design: Design, columns: list[str], old: Decomposition) -> None:
    """Check the design against the new samples' columns, and the reference's groups and subjects.

    The reference alone may have those: unlabelled samples still get a nearest group.
    """
    shared = [column for column in (*design.groups, design.subject) if column in old.samples]
    check_design(design, pd.DataFrame(columns=list(dict.fromkeys([*columns, *shared]))))


def _place(new: NewSamples, loadings: np.ndarray) -> Placed:
    """Place the new samples on the components, and measure them against the baseline if there is one."""
    scores, residuals = new.scores(loadings)
    baseline = new.model.baseline
    deviations = baseline.deviations(new.values(baseline.genes)) if baseline else None
    return Placed(scores=scores, residuals=residuals, deviations=deviations)


def _noting_absent_genes(evaluation: Evaluation, new: NewSamples) -> Evaluation:
    """The evaluation with a step for the methods, if the new samples lack genes in use."""
    n_absent = int((new.positions[new.model.used] < 0).sum())
    if not n_absent:
        return evaluation
    step = f"The samples lacked {n_absent:,} of the reference's genes in use, which took its means."
    return replace(evaluation, steps=(*evaluation.steps, step))


def _screened_reference(
    old: Decomposition, model: Model, design: Design, privacy: Privacy, name: str
) -> Decomposition:
    """The reference without personal details. The new samples will need the columns that it was made with."""
    privacy.labels |= {*model.groups, *model.pseudobulk, *filter(None, [model.subject])}
    hidden = [str(key) for key, column in old.samples.items() if privacy.hides(str(key), column)]
    _refuse_numbered_groups(design.groups or model.groups, hidden, name)
    own_rule = Privacy(kept=privacy.kept, labels=privacy.labels)
    with quietly():  # none of the reference's samples is named in the report
        return replace(old, samples=own_rule.screen(old.samples))


def _refuse_numbered_groups(groups: Sequence[str], hidden: list[str], name: str) -> None:
    if personal := [group for group in groups if group in hidden]:
        raise InputError(
            f"The group '{personal[0]}' looks like a personal detail. Each run numbers such a column anew, "
            f"so its labels cannot be compared with the reference's ({name}). Group by codes instead, or "
            "name the column in categorical in both runs, which publishes it"
        )


def _fitted_samples(old: Decomposition, model: Model, name: str) -> Placed:
    """The reference's own samples, unless the result cannot serve as a reference."""
    if model.input_values.cells:
        raise InputError(
            f"The reference ({name}) holds single cells, and a reference judges samples. Make one with "
            "pseudobulk, or place new cells with project"
        )
    if old.method.regress_out:
        raise InputError(
            f"The reference ({name}) had {listing(old.method.regress_out)} regressed out, and verdicts rest "
            f"on uncorrected data. {_REMAKE}"
        )
    scores = old.scores.astype(float)
    sums_of_squares = (scores**2).sum(axis=0)
    expected = old.variance * (len(scores) - 1)
    if not np.allclose(sums_of_squares, expected, rtol=1e-3, atol=1e-9 * old.variance[0]):
        raise InputError(
            f"The reference ({name}) does not hold the samples that its components were fitted on: they were "
            f"projected onto them, or some were removed. {_REMAKE}"
        )
    residuals = model.residuals
    if residuals is None and old.variance_ratio.sum() > 1 - 1e-6:
        residuals = np.zeros(len(scores))
    if residuals is None:
        raise InputError(
            f"The reference ({name}) lacks its samples' residuals, which tell how far out a good sample "
            f"may lie. {_REMAKE}"
        )
    return Placed(
        scores=scores, residuals=residuals, deviations=model.baseline.left_out if model.baseline else None
    )


def _as_fitted(new: NewSamples, old: Decomposition, options: Options) -> Job:
    """The new samples as the reference's normalisation gives them, to be compared with one another."""
    dataset, preparation = new.normalized_input()
    inspection = inspect_values(dataset, replace(options, normalize=old.method.normalize))
    if not new.options.pseudobulk and len(dataset.samples) >= _FEWEST_CELLS and inspection.cells:
        raise InputError(
            f"{dataset.name} holds single cells, and the reference holds samples. Sum the cells with "
            "pseudobulk, or set cells to False (--no-cells) if they are samples"
        )
    recipe = Recipe(
        options=options,
        inspection=inspection,
        normalize=old.method.normalize,
        given_genes=None,
        top_genes=None,
        gene_selection="all",
    )
    job = Job(dataset=dataset, recipe=recipe, engine=new.engine, preparation=preparation)
    if preparation.normalization is None:
        return job
    counts = count_statistics(job.raw, count_detected=True)
    return replace(job, counts=counts, floored=counts.has_negatives)

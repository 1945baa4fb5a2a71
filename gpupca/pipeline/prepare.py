"""Fitting the steps of a `Preparation` in turn: the normalisation, the genes, correction and clipping."""

from dataclasses import replace
from functools import partial

import numpy as np

from gpupca.backend.limits import format_size
from gpupca.blocks.passes import Matrix, Moments, Pass
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.messages import count, listing, say
from gpupca.pipeline.covariates import (
    CovariateModel,
    batches_of,
    check_columns,
    check_regression,
    describe,
    say_if_confounded,
)
from gpupca.pipeline.defaults import Recipe
from gpupca.pipeline.engine import refuse_oversized_scores
from gpupca.pipeline.job import Job
from gpupca.pipeline.load import refuse_droplets
from gpupca.pipeline.options import Options
from gpupca.preprocess.counts import count_statistics
from gpupca.preprocess.gene_selection import (
    RANK_COUNTS,
    dispersions,
    residual_variances,
    standardized_variances,
    top_in_most_batches,
    top_over_batches,
    top_positions,
    unlogged_moments,
)
from gpupca.preprocess.preparation import Clip, Preparation, count_negatives
from gpupca.preprocess.values.detect import MOST_NEGATIVE
from gpupca.solvers.centering import ConstantError, Scaling
from gpupca.solvers.plan import Workload, plans_that_fit
from gpupca.solvers.solve import is_small, score_dtype

_BYTES_PER_LEVEL = 64  # for each gene


def measure(job: Job, *, count_detected: bool = False, also: Pass | None = None) -> Job:
    """Refuse what cannot be done, and sum the samples if they will be normalised or `count_detected` is set.

    `also` is made together with that pass.
    """
    dataset = job.dataset
    recipe = job.recipe
    options = recipe.options
    if recipe.will_solve and len(dataset.samples) < 2:
        raise InputError(
            f"PCA needs at least 2 samples, and {dataset.name} has 1: {dataset.samples.index[0]}"
        )
    check_columns(dataset.samples.columns, options)
    job = replace(job, covariate_model=check_regression(dataset.samples, options))
    if options.batch_key is not None and recipe.top_genes is not None:
        job = replace(job, batches=batches_of(dataset.samples, options.batch_key))
    n_used = recipe.n_used(len(dataset.genes))
    if recipe.will_solve:
        _refuse_what_cannot_fit(job.raw, recipe, n_used)
    _refuse_too_many_levels(job.raw, len(job.batches.names) * len(dataset.genes), job.covariate_model, n_used)

    method = recipe.normalization
    if method is None and not count_detected and also is None:
        return job
    ranks_counts = recipe.gene_selection in RANK_COUNTS or (method is not None and method.selects_first)
    first_pass = partial(
        count_statistics,
        count_detected=count_detected,
        of_fractions=not ranks_counts,
        batches=job.batches,
        also=also,
    )
    counts = first_pass(job.raw)
    if counts.has_negatives and method is not None:
        _check_negatives(job, float(counts.totals.sum()))
        job = replace(job, floored=True)
        counts = first_pass(job.raw)
    if not counts.totals.any():
        raise ConstantError
    if recipe.value_kind == "counts":
        refuse_droplets(dataset, counts.totals, options)
    if len(empty := dataset.samples.index[counts.totals == 0]):
        say(f"Samples with no counts at all, which exclude or min_counts would leave out: {listing(empty)}.")
    return replace(job, counts=counts)


def prepare(job: Job) -> Job:
    """Fit each step of a measured job in turn, on what the steps before it give."""
    recipe = job.recipe
    preparation = _fit_normalization(job)
    if recipe.top_genes is None:
        return _corrected_and_clipped(job, preparation, job.candidate_moments)
    if recipe.gene_selection == "variance" and job.candidate_moments is None and job.batches.codes is None:
        job = replace(job, candidate_moments=preparation.apply_to(job.raw, np.float64).moments())
    chosen = variable_genes(job, preparation, recipe.top_genes)
    selected = preparation.with_genes(chosen if recipe.given_genes is None else recipe.given_genes[chosen])
    moments = None
    if job.candidate_moments and selected.normalization is preparation.normalization:
        moments = job.candidate_moments.take(chosen)
    return _corrected_and_clipped(job, selected, moments)


def with_regression(job: Job, options: Options) -> Job:
    """A prepared job's normalisation and genes, under these options' `regress_out` and `preserve`."""
    preparation = job.preparation
    covariate_model = check_regression(job.dataset.samples, options)
    changed = replace(job, recipe=replace(job.recipe, options=options), covariate_model=covariate_model)
    refitted = _corrected_and_clipped(changed, preparation.normalization_only(preparation.columns), None)
    if preparation.clip or preparation.residualize:
        return refitted
    return replace(refitted, prepared=job.matrix)  # whose blocks are cached


def corrected(job: Job) -> Job:
    """A prepared job with `regress_out` subtracted from the blocks themselves, which makes them dense."""
    if job.regression is None:
        return job
    preparation, moments = _with_correction(job, job.preparation)
    matrix = preparation.apply_to(job.raw, job.matrix.dtype)
    return replace(job, preparation=preparation, prepared=matrix, moments=moments, regression=None)


def resolution(dataset: Dataset) -> float:
    """The relative difference between two of the input's values that may be mere rounding."""
    dtype = dataset.matrix.dtype
    return float(np.finfo(np.float32 if dtype.kind == "f" and dtype.itemsize < 8 else np.float64).eps)


def _corrected_and_clipped(job: Job, preparation: Preparation, moments: Moments | None) -> Job:
    """The job with the last steps fitted. `moments` are those of what `preparation` gives, if known."""
    raw = job.raw
    options = job.recipe.options
    regression = None
    if job.covariate_model is not None:
        say(describe(job.covariate_model, options.preserve))
        say_if_confounded(job.covariate_model, job.dataset.samples, options)
        regression = job.covariate_model.regression
    inverse_scale = None
    if options.max_value is not None:
        if regression is not None:  # clipping is not linear, so the regression cannot be left to the solver
            preparation, moments = _with_correction(job, preparation)
            regression = None
        scaling = Scaling.from_moments(
            moments or preparation.apply_to(raw, np.float64).moments(),
            center=options.center,
            scale=options.scale,
            resolution=resolution(job.dataset),
        )
        inverse_scale = scaling.inverse_scale
        reach = options.max_value / np.where(inverse_scale > 0, inverse_scale, 1)
        preparation = replace(preparation, clip=Clip(low=scaling.shift - reach, high=scaling.shift + reach))
        moments = None

    n_used = raw.shape[1] if preparation.columns is None else len(preparation.columns)
    dtype = score_dtype(job.dataset.matrix, n_used)
    is_large_and_sparse = job.dataset.matrix.nnz is not None and not is_small((raw.shape[0], n_used))
    if is_large_and_sparse and preparation.normalization and preparation.normalization.selects_first:
        matrix = preparation.apply_to_cached_counts(raw, dtype)
    else:
        matrix = preparation.apply_to(raw, dtype, keep=True)
    return replace(
        job,
        preparation=preparation,
        prepared=matrix,
        moments=moments,
        regression=regression,
        inverse_scale=inverse_scale,
    )


def _with_correction(job: Job, preparation: Preparation) -> tuple[Preparation, Moments]:
    """Fit the covariates' effects, and give the preparation that subtracts them with its output's moments."""
    assert job.covariate_model is not None
    effects = job.covariate_model.regression.fit(preparation.apply_to(job.raw, np.float64))
    return replace(preparation, residualize=job.covariate_model.residualize(effects)), effects.after


def _refuse_too_many_levels(
    raw: Matrix, batch_values: int, covariate_model: CovariateModel | None, n_used: int
) -> None:
    """Raise InputError if the few tables that have a value for each level and gene exceed the budget."""
    effects = 0 if covariate_model is None else covariate_model.regression.design.n_columns * n_used
    needed = _BYTES_PER_LEVEL * max(batch_values - raw.shape[1], effects)
    budget = raw.backend.profile.memory
    if needed > budget:
        raise InputError(
            f"So many levels of {'regress_out' if effects > batch_values else 'batch_key'} need memory of "
            f"{format_size(needed)}, and the budget is {format_size(budget)}. Raise it, or use fewer genes"
        )


def _refuse_what_cannot_fit(raw: Matrix, recipe: Recipe, n_used: int) -> None:
    """Raise InputError if memory cannot hold any solver's work, or the scores.

    The solver is chosen later, from the prepared values. Its need of memory is known now.
    """
    n_samples = raw.shape[0]
    n_comps = recipe.n_comps(n_samples, n_used)
    plans_that_fit(Workload(n_samples, n_used, n_comps), recipe.options.solver, raw.runner)
    refuse_oversized_scores(n_samples, n_comps, score_dtype(raw.runner.source, n_used))


def _check_negatives(job: Job, total: float) -> None:
    """Refuse negative values that cannot stand for 0. `total` is the sum of all values."""
    recipe = job.recipe
    n_negative, magnitude = count_negatives(job.raw)
    # Subtracting an array's background leaves many more than a correction of counts does.
    are_few = magnitude <= MOST_NEGATIVE * (total + magnitude) or recipe.value_kind == "abundance"
    if not are_few or recipe.value_kind in ("logged", "scaled"):
        raise InputError(
            f"{job.dataset.name} has negative values, so it cannot be normalised with {recipe.normalize}. "
            "If it is already logged or scaled, set normalize to 'none'"
        )
    say(f"Set {count(n_negative, 'negative value')} to 0 before normalising.")


def _fit_normalization(job: Job) -> Preparation:
    """Fit the first steps: the normalisation, if any, and the cut to the given genes."""
    recipe = job.recipe
    if recipe.normalization is None:
        return Preparation(columns=recipe.given_genes)
    assert job.counts is not None
    normalization, factors = recipe.normalization.fit(job.raw, job.counts)
    if recipe.options.target_sum is not None:
        normalization = replace(normalization, target_sum=recipe.options.target_sum)  # type: ignore[call-arg]
    preparation = Preparation(normalization, floor=job.floored, factors=factors)
    return preparation if recipe.given_genes is None else preparation.with_genes(recipe.given_genes)


def variable_genes(job: Job, preparation: Preparation, n_genes: int) -> np.ndarray:
    """Choose about `n_genes` of the most variable genes, and give their positions among the preparation's."""
    raw = job.raw
    selection = job.recipe.gene_selection
    batch_key = job.recipe.options.batch_key
    if selection == "seurat":
        by_batch = unlogged_moments(raw, preparation, job.batches, job.counts, job.dataset.log_base)
        if batch_key is None:
            chosen = top_positions(dispersions(by_batch[0]), n_genes, with_ties=True)
        else:
            varying = [batch if batch.squared_deviations.any() else None for batch in by_batch]
            chosen = top_in_most_batches(_usable_rankings(varying, job), n_genes)
    elif batch_key is None:
        chosen = top_positions(_usable_rankings(_gene_scores(job, preparation), job)[0], n_genes)
    else:
        scores = _usable_rankings(_gene_scores(job, preparation), job)
        chosen = top_over_batches(scores, n_genes, rank_first=selection == "seurat_v3")
    if not chosen.size:
        raise ConstantError
    n_candidates = raw.shape[1] if preparation.columns is None else len(preparation.columns)
    within = "" if batch_key is None else f" within each '{batch_key}'"
    say(f"Using the {len(chosen):,} most variable of {n_candidates:,} genes (by {selection}{within}).")
    return chosen


def _gene_scores(job: Job, preparation: Preparation) -> list[np.ndarray | None]:
    """Each batch's scores (n_candidates,) for the genes; None for a batch that cannot rank them."""
    raw = job.raw
    batches = job.batches
    columns = preparation.columns
    selection = job.recipe.gene_selection
    if selection == "variance":
        if batches.codes is None and job.candidate_moments is not None:
            return [job.candidate_moments.variance]
        by_batch = batches.moments(preparation.apply_to(raw, np.float64))
        return [batch.variance if batch.squared_deviations.any() else None for batch in by_batch]
    by_batch = _moments_of_counts(job)
    if selection == "seurat_v3":
        scores = standardized_variances(raw, batches, by_batch)
    else:
        variances = residual_variances(raw, batches, by_batch)
        scores = [
            score if batch.squared_deviations.any() else None
            for score, batch in zip(variances, by_batch, strict=True)
        ]
    return [score if score is None or columns is None else score[columns] for score in scores]


def _moments_of_counts(job: Job) -> list[Moments]:
    counts = job.counts
    return job.batches.moments(job.raw) if counts is None or counts.of_fractions else counts.by_batch


def _usable_rankings[Ranking](by_batch: list[Ranking | None], job: Job) -> list[Ranking]:
    """Drop the batches that could not rank the genes, such as one of a single cell."""
    kept = [ranking for ranking in by_batch if ranking is not None]
    batch_key = job.recipe.options.batch_key
    if not kept and batch_key is None:
        raise ConstantError
    if not kept:
        raise InputError(
            f"batch_key: no level of '{batch_key}' has enough samples to rank the genes within it"
        )
    if too_small := [
        name for name, ranking in zip(job.batches.names, by_batch, strict=True) if ranking is None
    ]:
        say(f"Too small to rank genes in, and left out of that alone: '{batch_key}' {listing(too_small)}.")
    return kept

"""Fitting the steps from input values to the matrix that is decomposed: normalise, select, correct, clip."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpupca.backend.limits import format_size
from gpupca.blocks.passes import Matrix, Moments, NotFiniteError, Pass
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.messages import count, listing, say
from gpupca.pipeline.covariates import (
    Removal,
    batches_of,
    check_columns,
    check_regression,
    describe,
    say_if_confounded,
)
from gpupca.pipeline.defaults import Recipe
from gpupca.pipeline.engine import Engine, refuse_oversized_scores
from gpupca.pipeline.load import refuse_droplets
from gpupca.pipeline.missing_values import locating_non_finite, without_gaps
from gpupca.pipeline.options import Options
from gpupca.preprocess.counts import ONE_BATCH, Batches, CountStatistics, count_statistics
from gpupca.preprocess.gene_selection import (
    dispersions,
    residual_variances,
    standardized_variances,
    top_in_most_batches,
    top_over_batches,
    top_positions,
    unlogged_moments,
)
from gpupca.preprocess.preparation import Clip, Preparation, count_negatives, zero_negatives
from gpupca.preprocess.values.detect import MOST_NEGATIVE
from gpupca.solvers.centering import ConstantError, Regression, Standardization
from gpupca.solvers.plan import Workload, plans_that_fit
from gpupca.solvers.solve import is_small, score_dtype

_BYTES_PER_LEVEL = 64  # for each gene


@dataclass(frozen=True, eq=False)
class Measured:
    """The input on its runner, with what the first pass found."""

    dataset: Dataset
    recipe: Recipe
    raw: Matrix
    floored: bool = False  # `raw` has zeros in place of negative values
    counts: CountStatistics | None = None
    moments: Moments | None = None  # of the genes to choose from, normalised
    batches: Batches = ONE_BATCH  # within which genes are ranked
    removal: Removal | None = None


@dataclass(frozen=True, eq=False)
class Prepared:
    measured: Measured
    preparation: Preparation
    matrix: Matrix
    standardization: Standardization
    moments: Moments | None  # of the matrix's columns, if a pass has measured them
    regression: Regression | None = None  # whose effects are still in `matrix`, for the solver to remove


def on_finite_values[Result](
    job: Callable[[Dataset, Recipe], Result],
    dataset: Dataset,
    recipe: Recipe,
    engine: Engine,
    *,
    unasked: bool,
) -> Result:
    """Run a job's passes, with missing values treated as the option `missing` says.

    Without that option they are an error, unless they may be dealt with `unasked`. Then the job starts again
    if it meets one, so that complete data cost no extra pass.
    """
    rule = recipe.options.missing
    is_allowed = rule is not None or unasked
    are_intensities = is_allowed and recipe.inspection is not None and recipe.inspection.are_intensities
    with refusing_constant(dataset, recipe):
        if unasked and rule is None and not are_intensities:
            with suppress(NotFiniteError):
                return job(dataset, recipe)
        if is_allowed:
            finite, kept = without_gaps(dataset, engine, rule, are_intensities=are_intensities)
            recipe = recipe.with_genes(kept, dataset)
            dataset = finite
        with locating_non_finite(recipe.values_in_use(dataset), engine):
            return job(dataset, recipe)


def measure(
    dataset: Dataset,
    recipe: Recipe,
    engine: Engine,
    *,
    count_detected: bool = False,
    also: Pass | None = None,
    will_solve: bool = True,
) -> Measured:
    """Open the matrix, and sum its samples if they will be normalised or their detected genes are wanted.

    `also` is made together with that pass.
    """
    kind, options = recipe.normalization, recipe.options
    check_columns(dataset.samples.columns, options)
    removal, batches = check_regression(dataset.samples, options), ONE_BATCH
    if options.batch_key is not None and recipe.top_genes is not None:
        batches = batches_of(dataset.samples, options.batch_key)
    n_used = recipe.top_genes or len(dataset.genes if recipe.given_genes is None else recipe.given_genes)
    corrects = removal is not None and (options.max_value is not None or not will_solve)
    raw = engine.open(dataset.matrix, dense=_dense_fraction(recipe, n_used / len(dataset.genes), corrects))
    if will_solve:
        _refuse_what_cannot_fit(raw, recipe, n_used)
    _refuse_too_many_levels(raw, len(batches.names) * raw.shape[1], removal, n_used)
    if kind is None and not count_detected and also is None:
        return Measured(dataset, recipe, raw, batches=batches, removal=removal)
    of_fractions = recipe.normalize != "pearson" and recipe.gene_selection not in ("pearson", "seurat_v3")
    first_pass = partial(
        count_statistics, count_detected=count_detected, of_fractions=of_fractions, batches=batches, also=also
    )
    counts = first_pass(raw)
    if floored := counts.has_negatives and kind is not None:
        raw = _floored(raw, dataset.name, recipe, float(counts.totals.sum()))
        counts = first_pass(raw)
    if not counts.totals.any():
        raise ConstantError
    if recipe.held == "counts":
        refuse_droplets(dataset, counts.totals, recipe.options)
    if len(empty := dataset.samples.index[counts.totals == 0]):
        say(f"Samples with no counts at all, which exclude or min_counts would leave out: {listing(empty)}.")
    return Measured(dataset, recipe, raw, floored, counts, batches=batches, removal=removal)


def prepare(measured: Measured) -> Prepared:
    """Fit each step in turn, on what the steps before it give."""
    recipe, raw = measured.recipe, measured.raw
    preparation, moments = _normalized(measured), measured.moments
    if recipe.top_genes is not None:
        if recipe.gene_selection == "variance" and moments is None and measured.batches.codes is None:
            measured = replace(measured, moments=preparation.of(raw, np.float64).moments())
        chosen = variable_genes(measured, preparation, recipe.top_genes)
        given, normalization = recipe.given_genes, preparation.normalization
        preparation = preparation.selecting(chosen if given is None else given[chosen])
        unchanged = preparation.normalization is normalization
        moments = measured.moments.of(chosen) if measured.moments and unchanged else None
    return _standardized(measured, preparation, moments)


def with_regression(prepared: Prepared, options: Options) -> Prepared:
    """The same samples, normalisation and genes, under the `regress_out` and `preserve` of these options."""
    measured, preparation = prepared.measured, prepared.preparation
    removal = check_regression(measured.dataset.samples, options)
    measured = replace(measured, recipe=replace(measured.recipe, options=options), removal=removal)
    again = _standardized(measured, preparation.normalizing(preparation.columns), None)
    return again if preparation.clip or preparation.correction else replace(again, matrix=prepared.matrix)


def corrected(prepared: Prepared) -> Prepared:
    """With the effects of `regress_out` subtracted from the blocks themselves, which makes them dense."""
    if prepared.regression is None:
        return prepared
    preparation, moments = _with_correction(prepared.measured, prepared.preparation)
    matrix = preparation.of(prepared.measured.raw, prepared.matrix.dtype)
    return replace(prepared, preparation=preparation, matrix=matrix, moments=moments, regression=None)


def _standardized(measured: Measured, preparation: Preparation, moments: Moments | None) -> Prepared:
    raw, options, removal = measured.raw, measured.recipe.options, measured.removal
    regression = removal.regression if removal else None
    if removal is not None:
        say(describe(removal, options.preserve))
        say_if_confounded(removal, measured.dataset.samples, options)
    standardization = Standardization(options.center, options.scale, _resolution(raw.runner.source.dtype))
    if options.max_value is not None:
        if removal is not None:  # clipping is not linear, so it cannot be left to the solver
            (preparation, moments), regression = _with_correction(measured, preparation), None
        scaling = standardization.fit(moments or preparation.of(raw, np.float64).moments())
        reach = options.max_value / np.where(scaling.inverse_scale > 0, scaling.inverse_scale, 1)
        preparation = replace(preparation, clip=Clip(scaling.shift - reach, scaling.shift + reach))
        standardization, moments = replace(standardization, inverse_scale=scaling.inverse_scale), None

    n_used = raw.shape[1] if preparation.columns is None else len(preparation.columns)
    dtype = score_dtype(raw.runner.source, n_used)
    is_large_and_sparse = raw.runner.source.nnz is not None and not is_small((raw.shape[0], n_used))
    if measured.recipe.normalize == "pearson" and is_large_and_sparse:
        matrix = preparation.of_cached_counts(raw, dtype)
    else:
        matrix = preparation.of(raw, dtype, keep=True)
    return Prepared(measured, preparation, matrix, standardization, moments, regression)


def _with_correction(measured: Measured, preparation: Preparation) -> tuple[Preparation, Moments]:
    assert measured.removal is not None
    effects = measured.removal.regression.fit(preparation.of(measured.raw, np.float64))
    return replace(preparation, correction=measured.removal.correction(effects)), effects.after


@contextmanager
def refusing_constant(dataset: Dataset, recipe: Recipe) -> Iterator[None]:
    """Turn a `ConstantError` into a message that names the input."""
    try:
        yield
    except ConstantError:
        once = "" if recipe.normalization is None else f" once normalised with {recipe.normalize}"
        raise InputError(f"No gene of {dataset.name} varies between its samples{once}") from None


def _dense_fraction(recipe: Recipe, used: float, corrects: bool) -> float:
    """The fraction of the genes that some pass makes dense, given the fraction that is used."""
    if recipe.normalization is None or recipe.normalization.keeps_zeros:
        return used * corrects
    return used if recipe.normalize == "pearson" and recipe.gene_selection != "variance" else 1


def _refuse_too_many_levels(raw: Matrix, batch_values: int, removal: Removal | None, n_used: int) -> None:
    """A few tables have a value for each level and gene."""
    effects = 0 if removal is None else removal.regression.design.n_columns * n_used
    needed, budget = _BYTES_PER_LEVEL * max(batch_values - raw.shape[1], effects), raw.backend.profile.memory
    if needed > budget:
        raise InputError(
            f"So many levels of {'regress_out' if effects > batch_values else 'batch_key'} need memory of "
            f"{format_size(needed)}, and the budget is {format_size(budget)}. Raise it, or use fewer genes"
        )


def _refuse_what_cannot_fit(raw: Matrix, recipe: Recipe, n_used: int) -> None:
    """The solver is chosen later, from the prepared values. Its need of memory is known now."""
    n_samples = raw.shape[0]
    n_comps = recipe.n_comps(n_samples, n_used)
    plans_that_fit(Workload(n_samples, n_used, n_comps), recipe.options.solver, raw.runner)
    refuse_oversized_scores(n_samples, n_comps, score_dtype(raw.runner.source, n_used))


def _floored(raw: Matrix, name: str, recipe: Recipe, total: float) -> Matrix:
    n_negative, magnitude = count_negatives(raw)
    # Subtracting an array's background leaves many more than a correction of counts does.
    are_few = magnitude <= MOST_NEGATIVE * (total + magnitude) or recipe.held == "abundance"
    if not are_few or recipe.held in ("logged", "scaled"):
        raise InputError(
            f"{name} has negative values, so it cannot be normalised with {recipe.normalize}. "
            "If it is already logged or scaled, set normalize to 'none'"
        )
    say(f"Set {count(n_negative, 'negative value')} to 0 before normalising.")
    return raw.seen_as(raw.dtype, zero_negatives)


def _normalized(measured: Measured) -> Preparation:
    recipe = measured.recipe
    if recipe.normalization is None:
        return Preparation(columns=recipe.given_genes)
    assert measured.counts is not None
    normalization, factors = recipe.normalization.fit(measured.raw, measured.counts)
    if recipe.options.target_sum is not None:
        normalization = replace(normalization, target_sum=recipe.options.target_sum)  # type: ignore[call-arg]
    preparation = Preparation(normalization, floor=measured.floored, factors=factors)
    return preparation if recipe.given_genes is None else preparation.selecting(recipe.given_genes)


def _resolution(dtype: np.dtype) -> float:
    return float(np.finfo(np.float32 if dtype.kind == "f" and dtype.itemsize < 8 else np.float64).eps)


def variable_genes(measured: Measured, preparation: Preparation, n_genes: int) -> np.ndarray:
    """Positions among the preparation's genes."""
    recipe, raw, batches = measured.recipe, measured.raw, measured.batches
    method, key = recipe.gene_selection, recipe.options.batch_key
    if method == "seurat":
        by_batch = unlogged_moments(raw, preparation, batches, measured.counts, measured.dataset.log_base)
        if key is None:
            chosen = top_positions(dispersions(by_batch[0]), n_genes, with_ties=True)
        else:
            varying = [batch if batch.squares.any() else None for batch in by_batch]
            chosen = top_in_most_batches(_ranked(varying, measured), n_genes)
    elif key is None:
        chosen = top_positions(_ranked(_scores(measured, preparation), measured)[0], n_genes)
    else:
        scores = _ranked(_scores(measured, preparation), measured)
        chosen = top_over_batches(scores, n_genes, rank_first=method == "seurat_v3")
    if not chosen.size:
        raise ConstantError
    n_candidates = raw.shape[1] if preparation.columns is None else len(preparation.columns)
    within = "" if key is None else f" within each '{key}'"
    say(f"Using the {len(chosen):,} most variable of {n_candidates:,} genes (by {method}{within}).")
    return chosen


def _scores(measured: Measured, preparation: Preparation) -> list[np.ndarray | None]:
    """Each batch's score for each gene; None for a batch that cannot rank them."""
    raw, batches, columns = measured.raw, measured.batches, preparation.columns
    method = measured.recipe.gene_selection
    if method == "variance":
        if batches.codes is None and measured.moments is not None:
            return [measured.moments.variance]
        by_batch = batches.moments(preparation.of(raw, np.float64))
        return [batch.variance if batch.squares.any() else None for batch in by_batch]
    by_batch = _moments_of_counts(measured)
    if method == "seurat_v3":
        scores = standardized_variances(raw, batches, by_batch)
    else:
        variances = residual_variances(raw, batches, by_batch)
        scores = [
            own if batch.squares.any() else None for own, batch in zip(variances, by_batch, strict=True)
        ]
    return [own if own is None or columns is None else own[columns] for own in scores]


def _moments_of_counts(measured: Measured) -> list[Moments]:
    counts = measured.counts
    return (
        measured.batches.moments(measured.raw) if counts is None or counts.of_fractions else counts.by_batch
    )


def _ranked[Ranking](by_batch: list[Ranking | None], measured: Measured) -> list[Ranking]:
    """Without the batches that could not rank the genes, such as one of a single cell."""
    kept, key = [own for own in by_batch if own is not None], measured.recipe.options.batch_key
    if not kept and key is None:
        raise ConstantError
    if not kept:
        raise InputError(f"batch_key: no level of '{key}' has enough samples to rank the genes within it")
    if left := [name for name, own in zip(measured.batches.names, by_batch, strict=True) if own is None]:
        say(f"Too small to rank genes in, and left out of that alone: '{key}' {listing(left)}.")
    return kept

"""Fitting the steps from input values to the matrix that is decomposed: normalise, choose genes, clip."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from gpupca.blocks.matrix import Matrix
from gpupca.blocks.moments import Moments
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.messages import count, listing, say
from gpupca.pipeline.defaults import Recipe
from gpupca.pipeline.engine import Engine, refuse_oversized_scores
from gpupca.pipeline.load import refuse_droplets
from gpupca.preprocess import negatives
from gpupca.preprocess.count_statistics import CountStatistics, count_statistics
from gpupca.preprocess.gene_selection import top_positions
from gpupca.preprocess.gene_selection.seurat import seurat_dispersions
from gpupca.preprocess.gene_selection.seurat_v3 import variance_ranking
from gpupca.preprocess.preparation import Clip, Preparation
from gpupca.preprocess.values.detect import MOST_NEGATIVE
from gpupca.solvers.plan import Workload, choose_plan
from gpupca.solvers.scaling import ConstantError, Standardization
from gpupca.solvers.solve import score_dtype


@dataclass(frozen=True, eq=False)
class Measured:
    """The input on its runner, with what the first pass found."""

    dataset: Dataset
    recipe: Recipe
    raw: Matrix
    floored: bool = False  # `raw` has zeros in place of negative values
    counts: CountStatistics | None = None
    moments: Moments | None = None  # of the genes to choose from, normalised


@dataclass(frozen=True, eq=False)
class Prepared:
    measured: Measured
    preparation: Preparation
    matrix: Matrix
    standardization: Standardization
    moments: Moments | None  # of the matrix's columns, if a pass has measured them


def measure(dataset: Dataset, recipe: Recipe, engine: Engine, *, count_detected: bool = False) -> Measured:
    """Open the matrix, and sum its samples if they will be normalised or their detected genes are wanted."""
    kind = recipe.normalization
    raw = engine.open(dataset.matrix, dense=kind is not None and not kind.keeps_zeros)
    _refuse_what_cannot_fit(raw, recipe)
    if kind is None and not count_detected:
        return Measured(dataset, recipe, raw)
    counts = count_statistics(raw, count_detected=count_detected)
    if floored := counts.has_negatives and kind is not None:
        raw = _floored(raw, dataset.name, recipe, float(counts.totals.sum()))
        counts = count_statistics(raw, count_detected=count_detected)
    if not counts.totals.any():
        raise ConstantError
    if recipe.held == "counts":
        refuse_droplets(dataset, counts.totals, recipe.options)
    if len(empty := dataset.samples.index[counts.totals == 0]):
        say(f"Samples with no counts at all, which exclude or min_counts would leave out: {listing(empty)}.")
    return Measured(dataset, recipe, raw, floored, counts)


def prepare(measured: Measured) -> Prepared:
    """Fit each step in turn, on what the steps before it give."""
    recipe, raw, options = measured.recipe, measured.raw, measured.recipe.options
    preparation = _normalized(measured)
    moments = measured.moments
    if recipe.top_genes is not None:
        if recipe.gene_selection == "variance" and moments is None:
            measured = replace(measured, moments=preparation.of(raw, np.float64).moments())
        chosen = _variable_genes(measured, preparation, recipe.top_genes)
        moments = measured.moments and measured.moments.of(chosen)
        given = recipe.given_genes
        preparation = replace(preparation, columns=chosen if given is None else given[chosen])

    standardization = Standardization(options.center, options.scale, _resolution(raw.runner.source.dtype))
    if options.max_value is not None:
        scaling = standardization.fit(moments or preparation.of(raw, np.float64).moments())
        reach = options.max_value / np.where(scaling.inverse_scale > 0, scaling.inverse_scale, 1)
        preparation = replace(preparation, clip=Clip(scaling.shift - reach, scaling.shift + reach))
        standardization, moments = replace(standardization, inverse_scale=scaling.inverse_scale), None

    n_used = raw.shape[1] if preparation.columns is None else len(preparation.columns)
    matrix = preparation.of(raw, score_dtype(raw.runner.source, n_used), keep=True)
    return Prepared(measured, preparation, matrix, standardization, moments)


@contextmanager
def refusing_constant(dataset: Dataset, recipe: Recipe) -> Iterator[None]:
    """Turn a `ConstantError` into a message that names the input."""
    try:
        yield
    except ConstantError:
        once = "" if recipe.normalization is None else f" once normalised with {recipe.normalize}"
        raise InputError(f"No gene of {dataset.name} varies between its samples{once}") from None


def _refuse_what_cannot_fit(raw: Matrix, recipe: Recipe) -> None:
    """The solver is chosen later, from the prepared values. Its need of memory is known now."""
    n_samples = raw.shape[0]
    n_used = recipe.top_genes or (raw.shape[1] if recipe.given_genes is None else len(recipe.given_genes))
    n_comps = recipe.n_comps(n_samples, n_used)
    choose_plan(Workload(n_samples, n_used, n_comps, None, 0), recipe.options.solver, raw.runner)
    refuse_oversized_scores(n_samples, n_comps, score_dtype(raw.runner.source, n_used))


def _floored(raw: Matrix, name: str, recipe: Recipe, total: float) -> Matrix:
    n_negative, magnitude = negatives.count_negatives(raw)
    if magnitude > MOST_NEGATIVE * (total + magnitude) or recipe.held in ("logged", "scaled"):
        raise InputError(
            f"{name} has negative values, so it cannot be normalised with {recipe.normalize}. "
            "If it is already logged or scaled, set normalize to 'none'"
        )
    say(f"Set {count(n_negative, 'negative value')} to 0 before normalising.")
    return raw.seen_as(raw.dtype, negatives.floor)


def _normalized(measured: Measured) -> Preparation:
    recipe = measured.recipe
    if recipe.normalization is None:
        return Preparation(columns=recipe.given_genes)
    assert measured.counts is not None
    normalization, factors = recipe.normalization.fit(measured.raw, measured.counts)
    if recipe.options.target_sum is not None:
        normalization = replace(normalization, target_sum=recipe.options.target_sum)  # type: ignore[call-arg]
    return Preparation(normalization, recipe.given_genes, floor=measured.floored, factors=factors)


def _variable_genes(measured: Measured, preparation: Preparation, n_genes: int) -> np.ndarray:
    """Positions among the preparation's genes."""
    method, raw = measured.recipe.gene_selection, measured.raw
    if method == "seurat":
        scores = seurat_dispersions(raw, preparation, measured.counts, measured.dataset.log_base)
    elif method == "seurat_v3":
        scores = variance_ranking(raw)[slice(None) if preparation.columns is None else preparation.columns]
    else:
        assert measured.moments is not None
        scores = measured.moments.variance
    if not (chosen := top_positions(scores, n_genes, with_ties=method == "seurat")).size:
        raise ConstantError
    say(f"Using the {len(chosen):,} most variable of {len(scores):,} genes (by {method}).")
    return chosen


def _resolution(dtype: np.dtype) -> float:
    return float(np.finfo(np.float32 if dtype.kind == "f" and dtype.itemsize < 8 else np.float64).eps)

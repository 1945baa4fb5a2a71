"""Choosing the most variable genes by the method that the recipe names, within batches if it has any."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpupca.blocks.passes import Moments
from gpupca.errors import InputError
from gpupca.messages import listing, say
from gpupca.preprocess.gene_selection import (
    dispersions,
    residual_variances,
    standardized_variances,
    top_in_most_batches,
    top_over_batches,
    top_positions,
    unlogged_moments,
)
from gpupca.preprocess.preparation import Preparation
from gpupca.solvers.centering import ConstantError

if TYPE_CHECKING:
    from gpupca.pipeline.prepare import Measured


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

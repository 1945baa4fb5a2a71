"""Seurat 3's ranking of genes (Stuart et al. 2019): the variance of counts, standardised by a trend."""

from contextlib import suppress

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, values_of, with_values
from gpupca.blocks.passes import Matrix, Moments, Pass, Sums
from gpupca.errors import InputError, require
from gpupca.messages import say
from gpupca.preprocess.batches import Batches, add_batch_moments, by_batch
from gpupca.preprocess.normalize.rowwise import row_runs

# The first is Seurat's. Among few cells so many genes have the same mean that it may hold too few others.
_SPANS = (0.3, 0.5, 0.8)
_FEWEST_GENES = 14  # so that each local quadratic has more points than coefficients


def standardized_variances(raw: Matrix, batches: Batches, moments: list[Moments]) -> list[np.ndarray | None]:
    """For each batch, given the moments of its counts. None where no trend fits; 0 for a constant gene."""
    loess = require("skmisc.loess", package="scikit-misc", purpose="gene_selection 'seurat_v3'").loess
    advice = "Choose gene_selection 'seurat' or 'variance'."
    if any((batch.mean[batch.variance > 0] <= 0).any() for batch in moments):
        raise InputError(f"gene_selection 'seurat_v3' needs counts, but some values are negative. {advice}")
    means = [_exact_means(batch) for batch in moments]
    trends = [
        _expected_variances(loess, own, batch.variance) for own, batch in zip(means, moments, strict=True)
    ]
    if all(trend is None for trend in trends):
        raise InputError(
            f"gene_selection 'seurat_v3' cannot fit its trend to these "
            f"{max(np.count_nonzero(batch.variance) for batch in moments):,} varying genes: "
            f"too few of them differ in their mean. {advice}"
        )
    expected = np.stack([np.ones(raw.shape[1]) if trend is None else trend for trend in trends])
    sizes = np.array([[batch.count] for batch in moments])
    task = Pass(
        "Ranking genes", _add_clipped_moments, {"ceilings": means + np.sqrt(expected) * np.sqrt(sizes)}
    )
    clipped = batches.finite_moments(raw, batches.run(raw, task))
    scores: list[np.ndarray | None] = []
    for batch, mean, trend, own in zip(moments, means, trends, clipped, strict=True):
        squares = own.squares + own.count * (own.mean - mean) ** 2  # about the mean before clipping
        scores.append(None if trend is None else (batch.variance > 0) * squares / (own.count - 1) / trend)
    return scores


def _exact_means(moments: Moments) -> np.ndarray:
    """loess keeps equal means together, so rounding must not part genes that have the same total."""
    totals = moments.mean * moments.count
    whole = np.isclose(totals, totals.round(), rtol=1e-10, atol=0)
    return np.where(whole, totals.round(), totals) / moments.count


def _expected_variances(loess: type, means: np.ndarray, variances: np.ndarray) -> np.ndarray | None:
    expected, varying = np.ones(len(means)), variances > 0
    if varying.sum() < _FEWEST_GENES:  # loess can crash the interpreter on so few
        return None
    for span in _SPANS:
        with suppress(ValueError):
            model = loess(np.log10(means[varying]), np.log10(variances[varying]), span=span, degree=2)
            model.fit()
            expected[varying] = 10 ** np.array(model.outputs.fitted_values)
            if np.isfinite(expected).all():
                if span != _SPANS[0]:
                    say(f"Where many genes have the same mean, seurat_v3's trend has a span of {span}.")
                return expected
    return None


def _add_clipped_moments(
    backend: Backend,
    block: Block,
    sums: Sums,
    ceilings: Array,
    batches: Array | None = None,
    n_batches: int = 1,
) -> None:
    for rows, run in row_runs(backend, block):
        own = None if batches is None else batches[rows]
        clipped = backend.xp.minimum(
            backend.cast(values_of(run), np.float64), by_batch(backend, run, ceilings, own)
        )
        add_batch_moments(backend, with_values(run, clipped), sums, None, own, n_batches)

"""Ranking genes by how much they vary: by the methods of Seurat, of Seurat v3, or by Pearson residuals.

Seurat's method ranks normalised values by `dispersions`. Seurat v3's ranks counts by
`standardized_variances`, and Pearson's by `residual_variances`.

For Pearson residuals, a sum over all samples is what it would be if every count were 0, plus what each other
count changes. The first part depends on the gene only through its fraction of all counts, and smoothly, so it
is interpolated.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial import chebyshev

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend
from gpupca.backend.block import values_of, with_values
from gpupca.blocks.design_matrix import add_totals
from gpupca.blocks.passes import Matrix, Moments, Pass, Sums
from gpupca.errors import InputError, require
from gpupca.messages import say
from gpupca.preprocess.counts import Batches, CountStatistics, add_batch_moments, by_batch, scaled
from gpupca.preprocess.normalize.base import row_runs
from gpupca.preprocess.normalize.lognorm import LogNorm
from gpupca.preprocess.normalize.pearson import THETA, clipped, deviation
from gpupca.preprocess.preparation import Preparation

RANK_COUNTS = ("seurat_v3", "pearson")  # the methods that rank raw counts, not normalised values

_SEURAT_BINS = 20

# Seurat v3's trend. The first span is Seurat's own. Among few cells so many genes have the same mean that it
# may hold too few others.
_LOESS_SPANS = (0.3, 0.5, 0.8)
_FEWEST_LOESS_GENES = 14  # so that each local quadratic has more points than coefficients

# Pearson's sums over zeros have no singularity within π of real log(fraction), so these nodes give 15 digits.
_LEAST_NODES = 24
_NODES_PER_LOG = 6
_TABLE_VALUES = 2**20  # fractions x distinct totals, that are summed at a time


def top_positions(scores: np.ndarray, count: int, *, with_ties: bool = False) -> np.ndarray:
    """The positions of the `count` highest of `scores` (n_genes,), rising. NaN never counts.

    With `with_ties`, every score that equals the lowest of those is taken too.
    """
    order = np.argsort(-scores, kind="stable")[: min(count, np.count_nonzero(~np.isnan(scores)))]
    return np.flatnonzero(scores >= scores[order[-1]]) if with_ties and order.size else np.sort(order)


def top_over_batches(scores: list[np.ndarray], count: int, *, rank_first: bool = False) -> np.ndarray:
    """The rising positions of the top `count` genes, from each batch's scores (n_genes,).

    As in scanpy, only a gene's ranks where it is among the top count. Genes go by the number of such batches
    and then by their median rank, or with `rank_first` the other way.
    """
    ranks = np.argsort(np.argsort(-np.stack(scores), axis=1, kind="stable"), axis=1)
    top = pd.DataFrame(np.where(ranks < count, ranks, np.nan))
    keys = [top.median().fillna(np.inf), -top.count()]
    return np.sort(np.lexsort(keys[::-1] if rank_first else keys)[:count])


def unlogged_moments(
    raw: Matrix,
    preparation: Preparation,
    batches: Batches,
    counts: CountStatistics | None,
    log_base: float | None,
) -> list[Moments]:
    """The used genes' moments in each batch, of the normalised values with their logarithm undone.

    `log_base` is that of input which is logged; by default e.
    """
    normalization = preparation.normalization
    columns = preparation.columns
    if isinstance(normalization, LogNorm) and counts is not None:
        # Unlogged values are fractions times the target, so the first pass has measured them.
        moments = [scaled(batch, normalization.target_sum) for batch in counts.by_batch]
        return moments if columns is None else [batch.take(columns) for batch in moments]
    unlog = _Unlog(preparation, (normalization.log_base if normalization else log_base) or math.e)
    return batches.moments(
        raw.map_source_blocks(np.float64, unlog, None if columns is None else len(columns))
    )


def dispersions(moments: Moments) -> np.ndarray:
    """Each gene's log(variance / mean), standardised by bins of the mean, (n_genes,): scanpy's `seurat`."""
    mean = np.where(moments.mean == 0, 1e-12, moments.mean)
    with np.errstate(all="ignore"):
        dispersion = pd.Series(np.log(np.where(moments.variance > 0, moments.variance / mean, np.nan)))
        bins = dispersion.groupby(pd.cut(np.log1p(mean), _SEURAT_BINS, labels=False))
    center = bins.transform("mean")
    spread = bins.transform("std")
    alone = spread.isna()  # a bin's only gene scores 1
    return ((dispersion - center.mask(alone, 0)) / spread.mask(alone, center)).to_numpy()


def top_in_most_batches(by_batch: list[Moments], count: int) -> np.ndarray:
    """The rising positions of the `count` genes whose `dispersions` are among the top in most batches.

    Among equals, those of higher mean dispersion come first.
    """
    scores = np.zeros((len(by_batch), len(by_batch[0].mean)))
    n_batches = np.zeros(scores.shape[1], np.intp)
    for batch_scores, moments in zip(scores, by_batch, strict=True):
        # As in scanpy, a gene that a batch does not express takes no part in its bins, and scores 0.
        expressed = np.flatnonzero(moments.mean)
        if expressed.size:
            batch_scores[expressed] = dispersions(moments.take(expressed))
            n_batches[expressed[top_positions(batch_scores[expressed], count, with_ties=True)]] += 1
    return np.sort(np.lexsort([-pd.DataFrame(scores).mean().fillna(-np.inf), -n_batches])[:count])


@dataclass(frozen=True)
class _Unlog:
    """A transform of blocks that prepares them and then undoes log(x + 1) of that base."""

    preparation: Preparation
    base: float

    def __call__(self, backend: Backend, block: Block, rows: slice) -> Block:
        rate = math.log(self.base)
        logged = backend.cast(self.preparation(backend, block, rows), np.float64)
        return backend.map_values(logged, lambda values: backend.xp.expm1(values * rate))


def standardized_variances(raw: Matrix, batches: Batches, moments: list[Moments]) -> list[np.ndarray | None]:
    """Seurat v3's score of each gene in each batch: its clipped variance over the trend's, (n_genes,).

    `moments` are those of the counts in each batch. A batch that no trend fits gets None, and a constant gene
    scores 0.
    """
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
        if trend is None:
            scores.append(None)
            continue
        # The deviations are about the mean before clipping.
        squares = own.squared_deviations + own.count * (own.mean - mean) ** 2
        varies = batch.variance > 0
        scores.append(varies * squares / (own.count - 1) / trend)
    return scores


def _exact_means(moments: Moments) -> np.ndarray:
    """The genes' means, (n_genes,), from totals that are made whole where they nearly are.

    loess keeps equal means together, so rounding must not part genes that have the same total.
    """
    totals = moments.mean * moments.count
    whole = np.isclose(totals, totals.round(), rtol=1e-10, atol=0)
    return np.where(whole, totals.round(), totals) / moments.count


def _expected_variances(loess: type, means: np.ndarray, variances: np.ndarray) -> np.ndarray | None:
    """Each gene's variance on the trend, (n_genes,), with 1 for a constant gene. None if no trend fits."""
    expected = np.ones(len(means))
    varying = variances > 0
    if varying.sum() < _FEWEST_LOESS_GENES:  # loess can crash the interpreter on so few
        return None
    for span in _LOESS_SPANS:
        with suppress(ValueError):
            model = loess(np.log10(means[varying]), np.log10(variances[varying]), span=span, degree=2)
            model.fit()
            expected[varying] = 10 ** np.array(model.outputs.fitted_values)
            if np.isfinite(expected).all():
                if span != _LOESS_SPANS[0]:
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
    """Add each batch's moments of the counts, cut off at `ceilings` (n_batches, n_genes)."""
    for rows, part in row_runs(backend, block):
        row_batches = None if batches is None else batches[rows]
        clipped = backend.xp.minimum(
            backend.cast(values_of(part), np.float64), by_batch(backend, part, ceilings, row_batches)
        )
        add_batch_moments(backend, with_values(part, clipped), sums, None, row_batches, n_batches)


def residual_variances(raw: Matrix, batches: Batches, moments: list[Moments]) -> list[np.ndarray]:
    """The variance of each gene's Pearson residuals in each batch, (n_genes,), with divisor n.

    `moments` are those of the counts in each batch.
    """
    fractions = np.stack([batch.mean / (batch.mean.sum() or 1) for batch in moments])
    limits = np.sqrt([batch.count for batch in moments])
    outcome = batches.run(
        raw, Pass("Ranking genes", _add_residual_changes, {"fractions": fractions, "limits": limits})
    )
    changes = np.stack([raw.backend.to_host(outcome.sums[name]) for name in ("sums", "squares")], axis=1)
    variances = []
    for number, batch in enumerate(moments):
        totals = outcome.rows if batches.codes is None else outcome.rows[batches.codes == number]
        mean, mean_square = (
            changes[number] + _sums_of_zeros(fractions[number], totals, limits[number])
        ) / batch.count
        variances.append(mean_square - mean**2)
    return variances


def _add_residual_changes(
    backend: Backend,
    block: Block,
    sums: Sums,
    fractions: Array,
    limits: Array,
    batches: Array | None = None,
    n_batches: int = 1,
) -> Array:
    """Add what the counts change in the residuals and in their squares. Gives the samples' totals."""
    totals = backend.row_sums(block)
    codes = backend.cast(backend.zeros(block.shape[0]), np.int32) if batches is None else batches
    for rows, part in row_runs(backend, block):
        row_batches = None if batches is None else batches[rows]
        limit = (
            limits[0] if row_batches is None else backend.by_row(part, backend.xp.take(limits, row_batches))
        )
        change, change_of_square = backend.fused(_residual_changes)(
            values_of(part),
            backend.by_row(part, totals[rows]),
            by_batch(backend, part, fractions, row_batches),
            limit,
        )
        members = backend.membership(codes[rows], n_batches)
        add_totals(backend, with_values(part, change), sums, members, "sums")
        add_totals(backend, with_values(part, change_of_square), sums, members, "squares")
    return totals


def _residual_changes(
    xp: Any, counts: Array, totals: Array, fractions: Array, limit: Array
) -> tuple[Array, Array]:
    """How a count's residual differs from that of a 0 in its place, and how their squares differ."""
    expected = totals * fractions
    spread = deviation(xp, expected)
    of_zero = xp.maximum(-expected / spread, -limit)
    of_count = clipped(xp, (counts - expected) / spread, limit)
    change = of_count - of_zero
    return change, change * (of_count + of_zero)


def _sums_of_zeros(fractions: np.ndarray, totals: np.ndarray, limit: float) -> np.ndarray:
    """Each gene's sum of residuals and sum of their squares if all its counts were 0, (2, n_genes)."""
    sums = np.zeros((2, len(fractions)), np.float64)
    expressed = fractions > 0
    if not expressed.any():
        return sums
    logs, genes = np.unique(np.log(fractions[expressed]), return_inverse=True)
    n_nodes = _LEAST_NODES + math.ceil(_NODES_PER_LOG * (logs[-1] - logs[0]))
    # A zero's residual is above -√θ, so only with few samples does clipping put a kink in the sums.
    if len(logs) <= n_nodes or limit < math.sqrt(THETA):
        magnitudes = _summed_directly(logs, totals, limit)
    else:
        middle = (logs[-1] + logs[0]) / 2
        reach = (logs[-1] - logs[0]) / 2
        series: np.ndarray = chebyshev.chebinterpolate(
            lambda nodes: np.log(_summed_directly(middle + reach * nodes, totals, limit).T), n_nodes
        )
        magnitudes = np.exp(chebyshev.chebval((logs - middle) / reach, series))
    sums[:, expressed] = magnitudes[:, genes] * [[-1], [1]]
    return sums


def _summed_directly(log_fractions: np.ndarray, totals: np.ndarray, limit: float) -> np.ndarray:
    """The magnitudes of `_sums_of_zeros`, (2, n_fractions), summed over the totals without interpolating."""
    distinct, repeats = np.unique(totals, return_counts=True)
    parts = []
    for part in np.array_split(log_fractions, math.ceil(len(log_fractions) * len(distinct) / _TABLE_VALUES)):
        expected = np.outer(np.exp(part), distinct)
        squares = np.minimum(expected / (1 + expected / THETA), limit**2)
        parts.append([np.sqrt(squares) @ repeats, squares @ repeats])
    return np.concatenate(parts, axis=1)

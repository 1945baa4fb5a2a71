"""Ranking genes by the variance of their Pearson residuals (Lause et al. 2021), from the stored values alone.

A sum over all samples is what it would be if every count were 0, plus what each other count changes. The
first part depends on the gene only through its fraction of all counts, and smoothly, so it is interpolated.
"""

import math
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, values_of, with_values
from gpupca.blocks.design_matrix import add_totals
from gpupca.blocks.passes import Matrix, Moments, Pass, Sums
from gpupca.preprocess.batches import Batches, by_batch
from gpupca.preprocess.normalize.pearson import THETA, clipped, deviation
from gpupca.preprocess.normalize.rowwise import row_runs

# The sums have no singularity within π of real log(fraction), so this many nodes give 15 digits.
_LEAST_NODES, _NODES_PER_LOG = 24, 6
_TABLE_VALUES = 2**20


def residual_variances(raw: Matrix, batches: Batches, moments: list[Moments]) -> list[np.ndarray]:
    """Of each gene in each batch, with divisor n. `moments` are those of the counts in each batch."""
    fractions = np.stack([batch.mean / (batch.mean.sum() or 1) for batch in moments])
    limits = np.sqrt([batch.count for batch in moments])
    outcome = batches.run(
        raw, Pass("Ranking genes", _add_changes, {"fractions": fractions, "limits": limits})
    )
    changes = np.stack([raw.backend.to_host(outcome.sums[name]) for name in ("sums", "squares")], axis=1)
    variances = []
    for number, batch in enumerate(moments):
        totals = outcome.rows if batches.codes is None else outcome.rows[batches.codes == number]
        mean, square = (
            changes[number] + _sums_of_zeros(fractions[number], totals, limits[number])
        ) / batch.count
        variances.append(square - mean**2)
    return variances


def _add_changes(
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
    for rows, run in row_runs(backend, block):
        own = None if batches is None else batches[rows]
        limit = limits[0] if own is None else backend.by_row(run, backend.xp.take(limits, own))
        change, change_of_square = backend.fused(_changes)(
            values_of(run), backend.by_row(run, totals[rows]), by_batch(backend, run, fractions, own), limit
        )
        members = backend.membership(codes[rows], n_batches)
        add_totals(backend, with_values(run, change), sums, members, "sums")
        add_totals(backend, with_values(run, change_of_square), sums, members, "squares")
    return totals


def _changes(xp: Any, counts: Array, totals: Array, fractions: Array, limit: Array) -> tuple[Array, Array]:
    """How a count's residual differs from that of a 0 in its place, and how their squares differ."""
    expected = totals * fractions
    spread = deviation(xp, expected)
    of_zero = xp.maximum(-expected / spread, -limit)
    of_count = clipped(xp, (counts - expected) / spread, limit)
    change = of_count - of_zero
    return change, change * (of_count + of_zero)


def _sums_of_zeros(fractions: np.ndarray, totals: np.ndarray, limit: float) -> np.ndarray:
    """For each gene, the sum of its residuals and that of their squares if all its counts were 0."""
    sums, expressed = np.zeros((2, len(fractions)), np.float64), fractions > 0
    if not expressed.any():
        return sums
    logs, genes = np.unique(np.log(fractions[expressed]), return_inverse=True)
    n_nodes = _LEAST_NODES + math.ceil(_NODES_PER_LOG * (logs[-1] - logs[0]))
    # A zero's residual is above -√θ, so only with few samples does clipping put a kink in the sums.
    if len(logs) <= n_nodes or limit < math.sqrt(THETA):
        magnitudes = _summed_directly(logs, totals, limit)
    else:
        middle, reach = (logs[-1] + logs[0]) / 2, (logs[-1] - logs[0]) / 2
        series: np.ndarray = chebyshev.chebinterpolate(
            lambda nodes: np.log(_summed_directly(middle + reach * nodes, totals, limit).T), n_nodes
        )
        magnitudes = np.exp(chebyshev.chebval((logs - middle) / reach, series))
    sums[:, expressed] = magnitudes[:, genes] * [[-1], [1]]
    return sums


def _summed_directly(log_fractions: np.ndarray, totals: np.ndarray, limit: float) -> np.ndarray:
    distinct, repeats = np.unique(totals, return_counts=True)
    parts = []
    for part in np.array_split(log_fractions, math.ceil(len(log_fractions) * len(distinct) / _TABLE_VALUES)):
        expected = np.outer(np.exp(part), distinct)
        squares = np.minimum(expected / (1 + expected / THETA), limit**2)
        parts.append([np.sqrt(squares) @ repeats, squares @ repeats])
    return np.concatenate(parts, axis=1)

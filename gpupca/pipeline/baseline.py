"""How much the most expressed genes vary among the fitted samples.

The components rest on the most variable genes, where a foreign sample stands out least: among hearts, a
muscle is ordinary there, and far off on the genes that all hearts agree on.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block
from gpupca.blocks.passes import Sums
from gpupca.preprocess.gene_selection import top_positions

if TYPE_CHECKING:
    from gpupca.pipeline.prepare import Prepared

_GENES = 2000


@dataclass(frozen=True, eq=False)
class Baseline:
    genes: np.ndarray  # rising positions among the input's genes
    mean: np.ndarray  # of each, normalised
    variance: np.ndarray
    left_out: np.ndarray  # each fitted sample's deviation from the others

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """Each new sample's root mean square z-score. `values` is NaN for a gene that the samples lack."""
        squares = (values - self.mean) ** 2 / (self.variance + _floor(self.variance))
        return np.sqrt(np.nanmean(squares, axis=1))


def fit_baseline(prepared: Prepared) -> Baseline | None:
    """Measure the baseline in one pass. Two samples are too few, as leaving one out leaves no variance."""
    measured = prepared.measured
    if (n := measured.raw.shape[0]) < 3:
        return None
    given = measured.recipe.given_genes
    normalized = prepared.preparation.normalizing(given)
    moments = measured.moments or normalized.of(measured.raw, np.float64).moments()
    varying = np.flatnonzero(moments.variance > 0)
    if not varying.size:
        return None
    chosen = varying[top_positions(moments.mean[varying], _GENES)]
    genes, moments = chosen if given is None else given[chosen], moments.of(chosen)
    matrix = replace(normalized, columns=genes).of(measured.raw, np.float64)
    known = {"mean": moments.mean, "squares": moments.squares, "floor": _floor(moments.variance)}
    left_out = matrix.run("Leaving samples out", _left_out_deviations, n=n, **known).rows
    return Baseline(genes, moments.mean, moments.variance, left_out)


def _floor(variance: np.ndarray) -> float:
    """Added to each variance, so that no gene weighs much by having been steady in a few samples."""
    return float(np.median(variance))


def _left_out_deviations(
    backend: Backend, block: Block, sums: Sums, n: int, mean: Array, squares: Array, floor: float
) -> Array:
    growth = n / (n - 1)  # of a distance from the mean, once the sample is no part of that mean
    own = (backend.dense(block, np.float64) - mean) ** 2 * growth
    others = backend.xp.abs(squares - own) / (n - 2)  # rounding may leave it below 0
    return backend.xp.sqrt(backend.row_sums(own * growth / (others + floor)) / own.shape[1])

"""Seurat 3's ranking of genes (Stuart et al. 2019): the variance of counts, standardised by a trend."""

import math

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block
from gpupca.blocks.matrix import Matrix
from gpupca.blocks.moments import add_moments
from gpupca.blocks.passes import Sums
from gpupca.errors import InputError, require

_SPAN = 0.3
_FEWEST_GENES = 14  # so that each local quadratic has more points than coefficients


def variance_ranking(raw: Matrix) -> np.ndarray:
    """Each gene's standardised variance; 0 for a constant gene."""
    loess = require("skmisc.loess", package="scikit-misc", purpose="gene_selection 'seurat_v3'").loess
    moments, n_samples = raw.moments(), raw.shape[0]
    varying = moments.variance > 0
    # loess keeps equal means together, so rounding must not part genes that have the same total.
    totals = moments.mean * n_samples
    means = (
        np.where(np.isclose(totals, totals.round(), rtol=1e-10, atol=0), totals.round(), totals) / n_samples
    )
    expected = np.ones(raw.shape[1])
    expected[varying] = _expected_variances(loess, means[varying], moments.variance[varying])
    ceilings = means + np.sqrt(expected) * math.sqrt(n_samples)
    clipped = raw.finite_moments(raw.run("Ranking genes", _add_clipped_moments, ceilings=ceilings))
    # Deviations are taken from the mean before clipping.
    squares = clipped.squares + n_samples * (clipped.mean - means) ** 2
    return np.where(varying, squares / (n_samples - 1) / expected, 0)


def _expected_variances(loess: type, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    advice = "Choose gene_selection 'seurat' or 'variance'."
    if (means <= 0).any():
        raise InputError(f"gene_selection 'seurat_v3' needs counts, but some values are negative. {advice}")
    failure = InputError(
        f"gene_selection 'seurat_v3' cannot fit its trend to these {len(means):,} varying genes: "
        f"too few of them differ in their mean. {advice}"
    )
    if len(means) < _FEWEST_GENES:  # loess can crash the interpreter on so few
        raise failure
    try:
        model = loess(np.log10(means), np.log10(variances), span=_SPAN, degree=2)
        model.fit()
    except ValueError as error:
        raise failure from error
    if not np.isfinite(fitted := np.array(model.outputs.fitted_values)).all():
        raise failure
    return 10**fitted


def _add_clipped_moments(backend: Backend, block: Block, sums: Sums, ceilings: Array) -> None:
    limits = backend.by_column(block, ceilings)
    add_moments(backend, backend.map_values(block, lambda values: backend.xp.minimum(values, limits)), sums)

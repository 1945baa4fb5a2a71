"""Choosing the most variable genes."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpupca.backend.base import Backend
from gpupca.backend.block import Block
from gpupca.blocks.matrix import Matrix
from gpupca.blocks.moments import Moments
from gpupca.preprocess.lognorm import LogNorm
from gpupca.preprocess.preparation import Preparation
from gpupca.preprocess.survey import Survey

_SEURAT_BINS = 20


def top_positions(scores: np.ndarray, count: int, *, with_ties: bool = False) -> np.ndarray:
    """Where the highest scores are, in rising position. NaN never counts."""
    order = np.argsort(-scores, kind="stable")[: min(count, np.count_nonzero(~np.isnan(scores)))]
    return np.flatnonzero(scores >= scores[order[-1]]) if with_ties and order.size else np.sort(order)


def seurat_dispersions(
    raw: Matrix, preparation: Preparation, survey: Survey | None, log_base: float | None
) -> np.ndarray:
    """scanpy's `seurat` flavour: log(variance / mean) of unlogged values, standardised by bins of mean.

    `log_base` is that of input which is already logged; by default e.
    """
    base = preparation.normalization.log_base if preparation.normalization else log_base or math.e
    moments = _unlogged_moments(raw, preparation, survey, base)
    mean = np.where(moments.mean == 0, 1e-12, moments.mean)
    with np.errstate(all="ignore"):
        dispersion = pd.Series(np.log(np.where(moments.variance > 0, moments.variance / mean, np.nan)))
        bins = dispersion.groupby(pd.cut(np.log1p(mean), _SEURAT_BINS, labels=False))
    centre, spread = bins.transform("mean"), bins.transform("std")
    alone = spread.isna()  # a bin's only gene scores 1
    return ((dispersion - centre.mask(alone, 0)) / spread.mask(alone, centre)).to_numpy()


def _unlogged_moments(raw: Matrix, preparation: Preparation, survey: Survey | None, base: float) -> Moments:
    normalization, columns = preparation.normalization, preparation.columns
    if isinstance(normalization, LogNorm) and survey is not None:
        # Unlogged values are shares times the target, so the survey has measured them already.
        shares, target = survey.shares, normalization.target_sum
        moments = Moments(shares.count, shares.mean * target, shares.squares * target**2)
        return moments if columns is None else moments.of(columns)
    unlog = _Unlog(preparation, base)
    return raw.seen_as(np.float64, unlog, None if columns is None else len(columns)).moments()


@dataclass(frozen=True)
class _Unlog:
    preparation: Preparation
    base: float

    def __call__(self, backend: Backend, block: Block, rows: slice) -> Block:
        rate = math.log(self.base)
        logged = backend.cast(self.preparation(backend, block, rows), np.float64)
        return backend.map_values(logged, lambda values: backend.xp.expm1(values * rate))

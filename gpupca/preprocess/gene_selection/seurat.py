"""Seurat's ranking of genes (Satija et al. 2015): dispersion, standardised among genes of like mean."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpupca.backend.base import Backend
from gpupca.backend.block import Block
from gpupca.blocks.matrix import Matrix
from gpupca.blocks.moments import Moments
from gpupca.preprocess.count_statistics import CountStatistics
from gpupca.preprocess.normalize.lognorm import LogNorm
from gpupca.preprocess.preparation import Preparation

_SEURAT_BINS = 20


def seurat_dispersions(
    raw: Matrix, preparation: Preparation, counts: CountStatistics | None, log_base: float | None
) -> np.ndarray:
    """scanpy's `seurat` flavour: log(variance / mean) of unlogged values, standardised by bins of mean.

    `log_base` is that of input which is already logged; by default e.
    """
    base = preparation.normalization.log_base if preparation.normalization else log_base or math.e
    moments = _unlogged_moments(raw, preparation, counts, base)
    mean = np.where(moments.mean == 0, 1e-12, moments.mean)
    with np.errstate(all="ignore"):
        dispersion = pd.Series(np.log(np.where(moments.variance > 0, moments.variance / mean, np.nan)))
        bins = dispersion.groupby(pd.cut(np.log1p(mean), _SEURAT_BINS, labels=False))
    centre, spread = bins.transform("mean"), bins.transform("std")
    alone = spread.isna()  # a bin's only gene scores 1
    return ((dispersion - centre.mask(alone, 0)) / spread.mask(alone, centre)).to_numpy()


def _unlogged_moments(
    raw: Matrix, preparation: Preparation, counts: CountStatistics | None, base: float
) -> Moments:
    normalization, columns = preparation.normalization, preparation.columns
    if isinstance(normalization, LogNorm) and counts is not None:
        # Unlogged values are fractions times the target, so the first pass has measured them.
        fractions, target = counts.fractions, normalization.target_sum
        moments = Moments(fractions.count, fractions.mean * target, fractions.squares * target**2)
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

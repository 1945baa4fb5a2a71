"""Seurat's ranking of genes (Satija et al. 2015): dispersion, standardised among genes of like mean."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpupca.backend.base import Backend
from gpupca.backend.block import Block
from gpupca.blocks.passes import Matrix, Moments
from gpupca.preprocess.batches import Batches
from gpupca.preprocess.count_statistics import CountStatistics, scaled
from gpupca.preprocess.gene_selection import top_positions
from gpupca.preprocess.normalize.lognorm import LogNorm
from gpupca.preprocess.preparation import Preparation

_SEURAT_BINS = 20


def unlogged_moments(
    raw: Matrix,
    preparation: Preparation,
    batches: Batches,
    counts: CountStatistics | None,
    log_base: float | None,
) -> list[Moments]:
    """Of the normalised values in each batch. `log_base` is that of input which is logged; by default e."""
    normalization, columns = preparation.normalization, preparation.columns
    if isinstance(normalization, LogNorm) and counts is not None:
        # Unlogged values are fractions times the target, so the first pass has measured them.
        by_batch = [scaled(batch, normalization.target_sum) for batch in counts.by_batch]
        return by_batch if columns is None else [batch.of(columns) for batch in by_batch]
    unlog = _Unlog(preparation, normalization.log_base if normalization else log_base or math.e)
    return batches.moments(raw.seen_as(np.float64, unlog, None if columns is None else len(columns)))


def dispersions(moments: Moments) -> np.ndarray:
    """scanpy's `seurat` flavour: log(variance / mean), standardised by bins of the mean."""
    mean = np.where(moments.mean == 0, 1e-12, moments.mean)
    with np.errstate(all="ignore"):
        dispersion = pd.Series(np.log(np.where(moments.variance > 0, moments.variance / mean, np.nan)))
        bins = dispersion.groupby(pd.cut(np.log1p(mean), _SEURAT_BINS, labels=False))
    center, spread = bins.transform("mean"), bins.transform("std")
    alone = spread.isna()  # a bin's only gene scores 1
    return ((dispersion - center.mask(alone, 0)) / spread.mask(alone, center)).to_numpy()


def top_in_most_batches(by_batch: list[Moments], count: int) -> np.ndarray:
    """The genes that are among the top in most batches; among equals, those of higher mean dispersion."""
    scores = np.zeros((len(by_batch), len(by_batch[0].mean)))
    n_batches = np.zeros(scores.shape[1], np.intp)
    for own, moments in zip(scores, by_batch, strict=True):
        # As in scanpy, a gene that a batch does not express takes no part in its bins, and scores 0.
        if (expressed := np.flatnonzero(moments.mean)).size:
            own[expressed] = dispersions(moments.of(expressed))
            n_batches[expressed[top_positions(own[expressed], count, with_ties=True)]] += 1
    return np.sort(np.lexsort([-pd.DataFrame(scores).mean().fillna(-np.inf), -n_batches])[:count])


@dataclass(frozen=True)
class _Unlog:
    preparation: Preparation
    base: float

    def __call__(self, backend: Backend, block: Block, rows: slice) -> Block:
        rate = math.log(self.base)
        logged = backend.cast(self.preparation(backend, block, rows), np.float64)
        return backend.map_values(logged, lambda values: backend.xp.expm1(values * rate))

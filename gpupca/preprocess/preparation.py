"""The fitted steps from input values to the matrix that is decomposed: normalise, select genes, clip."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend.base import Backend
from gpupca.backend.block import Block, take_columns
from gpupca.blocks.matrix import Matrix
from gpupca.preprocess import negatives
from gpupca.preprocess.normalize.base import Normalization
from gpupca.preprocess.step import Step


@dataclass(frozen=True, eq=False)
class Clip(Step):
    """clip(x, low, high) - clip(0, low, high). The second term keeps zeros zero, and centring removes it."""

    gene_fields = ("low", "high")

    low: np.ndarray
    high: np.ndarray

    def apply(self, backend: Backend, block: Block) -> Block:
        xp, zero = backend.xp, np.clip(0, self.low, self.high)
        low, high = (backend.by_column(block, backend.asarray(bound)) for bound in (self.low, self.high))
        origin = backend.by_column(block, backend.asarray(zero)) if zero.any() else 0.0
        # Adding x * 0 turns an infinity into NaN, where clipping would hide it.
        return backend.map_values(block, lambda x: xp.minimum(xp.maximum(x, low), high) - origin + x * 0)


@dataclass(frozen=True, eq=False)
class Preparation:
    normalization: Normalization | None = None
    columns: np.ndarray | None = None  # rising positions of the used genes; None for all
    clip: Clip | None = None
    floor: bool = False  # negative values become 0 before they are normalised
    factors: np.ndarray | None = None  # for normalising each sample; without them, a pass finds them

    def __call__(self, backend: Backend, block: Block, rows: slice) -> Block:
        if self.floor:
            block = negatives.floor(backend, block, rows)
        factors = None if self.factors is None else backend.asarray(self.factors[rows])
        if factors is None and self.normalization:
            factors = self.normalization.sample_factors(backend, block)
        if self.columns is not None:
            block = take_columns(block, self.columns)
        if self.normalization:
            block = self.normalization.apply(backend, block, factors)
        return self.clip.apply(backend, block) if self.clip else block

    @property
    def fills_zeros(self) -> bool:
        """Whether sparse blocks come out dense."""
        return self.normalization is not None and not self.normalization.keeps_zeros

    def normalizing(self, columns: np.ndarray | None) -> "Preparation":
        """The normalisation alone, for any of the input's genes."""
        return Preparation(self.normalization, columns, floor=self.floor, factors=self.factors)

    def for_new_samples(self) -> "Preparation":
        return replace(self, factors=None)

    def of(self, raw: Matrix, dtype: DTypeLike, *, keep: bool = False) -> Matrix:
        idle = self.normalization is None and self.columns is None and self.clip is None
        n_columns = None if self.columns is None else len(self.columns)
        return raw.seen_as(dtype, None if idle else self, n_columns, keep)

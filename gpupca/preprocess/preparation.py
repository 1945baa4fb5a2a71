"""The fitted steps from input values to the matrix that is decomposed: select, normalise, correct, clip."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend
from gpupca.blocks.design_matrix import DesignMatrix, times
from gpupca.blocks.passes import Matrix, Sums
from gpupca.preprocess.normalize.base import Normalization, Step


def zero_negatives[BlockT: Block](backend: Backend, block: BlockT, rows: slice) -> BlockT:
    """Zero in place of each negative value. Multiplying turns -Inf into NaN; a maximum would hide it."""
    return backend.map_values(block, lambda values: values * backend.xp.astype(values >= 0, values.dtype))


def count_negatives(raw: Matrix) -> tuple[int, float]:
    """How many values are negative, and the magnitude of their sum."""
    counts, sums = raw.run("Counting negative values", _sum_negatives).rows.sum(axis=0)
    return int(counts), -float(sums)


def _sum_negatives(backend: Backend, block: Block, sums: Sums) -> Array:
    below = backend.map_values(block, lambda values: values * backend.xp.astype(values < 0, values.dtype))
    return backend.xp.stack([backend.row_sums(backend.nonzero(below)), backend.row_sums(below)], axis=1)


@dataclass(frozen=True, eq=False)
class Clip(Step):
    """Each gene's bounds, for clip(x, low, high) - clip(0, low, high). Both are (n_genes,).

    The second term keeps zeros zero, and centring removes it.
    """

    gene_fields = ("low", "high")

    low: np.ndarray
    high: np.ndarray

    def apply(self, backend: Backend, block: Block) -> Block:
        """Clip a block (n_rows, n_genes). A sparse one stays sparse."""
        xp = backend.xp
        zero = np.clip(0, self.low, self.high)
        low, high = (backend.by_column(block, backend.asarray(bound)) for bound in (self.low, self.high))
        origin = backend.by_column(block, backend.asarray(zero)) if zero.any() else 0.0
        # Adding x * 0 turns an infinity into NaN, where clipping would hide it.
        return backend.map_values(block, lambda x: xp.minimum(xp.maximum(x, low), high) - origin + x * 0)


@dataclass(frozen=True, eq=False)
class Residualize(Step):
    """Subtracts the covariates' effects, which makes a block dense. The solvers can do without that."""

    gene_fields = ("effects",)

    effects: np.ndarray  # (n_genes, n_design_columns)
    design: DesignMatrix | None = None  # of the samples at hand

    def __call__(self, backend: Backend, block: Block, rows: slice) -> Block:
        assert self.design is not None
        fitted = times(backend, self.design.rows(backend, rows), backend.asarray(self.effects).T)
        return backend.dense(block, np.float64) - fitted


@dataclass(frozen=True, eq=False)
class Preparation:
    """The fitted steps that turn a block of input values into a block of the matrix that is decomposed.

    Called on a block (n_rows, n_input_genes), it gives (n_rows, n_used_genes). It floors, selects genes,
    normalises, residualises and clips, in that order, but takes the samples' factors from all genes.
    """

    normalization: Normalization | None = None
    columns: np.ndarray | None = None  # rising positions of the used genes; None for all
    clip: Clip | None = None
    floor: bool = False  # negative values become 0 before they are normalised
    factors: np.ndarray | None = None  # for normalising each sample; without them, a pass finds them
    residualize: Residualize | None = None

    def __call__(self, backend: Backend, block: Block, rows: slice) -> Block:
        if self.floor:
            block = zero_negatives(backend, block, rows)
        factors = None if self.factors is None else backend.asarray(self.factors[rows])
        if factors is None and self.normalization:
            factors = self.normalization.sample_factors(backend, block)
        normalization = self.normalization
        if self.columns is not None:
            block = backend.take_columns(block, self.columns)
            normalization = normalization and normalization.for_columns(self.columns)
        if normalization:
            block = normalization.apply(backend, block, factors)
        if self.residualize:
            block = self.residualize(backend, block, rows)
        return self.clip.apply(backend, block) if self.clip else block

    @property
    def fills_zeros(self) -> bool:
        """Whether sparse blocks come out dense."""
        return bool(self.residualize or (self.normalization and not self.normalization.keeps_zeros))

    def with_genes(self, columns: np.ndarray) -> "Preparation":
        """The preparation with these positions among the input's genes as the used genes."""
        normalization = self.normalization and self.normalization.with_selected_genes(columns)
        return replace(self, normalization=normalization, columns=columns)

    def normalization_only(self, columns: np.ndarray | None) -> "Preparation":
        """The normalisation alone, for any of the input's genes."""
        return Preparation(self.normalization, columns, floor=self.floor, factors=self.factors)

    def for_new_samples(self) -> "Preparation":
        """The preparation without what belongs to the fitted samples: their factors and their design."""
        return replace(
            self, factors=None, residualize=self.residualize and Residualize(self.residualize.effects)
        )

    def apply_to(self, raw: Matrix, dtype: DTypeLike, *, keep: bool = False) -> Matrix:
        """The prepared matrix, computed in each pass. With `keep`, the blocks that fit are cached."""
        idle = self.columns is None and not (
            self.normalization or self.residualize or self.clip or self.floor
        )
        n_columns = None if self.columns is None else len(self.columns)
        return raw.map_source_blocks(dtype, None if idle else self, n_columns, keep)

    def apply_to_cached_counts(self, raw: Matrix, dtype: DTypeLike) -> Matrix:
        """Cache the selected counts, which stay sparse, and not what a normalisation of those alone gives."""
        selected = Preparation(columns=self.columns, floor=self.floor).apply_to(raw, raw.dtype, keep=True)
        normalization = self.normalization
        if normalization and self.columns is not None:
            normalization = normalization.for_columns(self.columns)
        return selected.map_blocks(
            dtype, replace(self, normalization=normalization, columns=None, floor=False)
        )

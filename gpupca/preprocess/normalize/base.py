"""What every normalisation does, and the helpers for those that work row by row."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from gpupca.backend.arrays import Array, Block, Csr
from gpupca.backend.base import Backend
from gpupca.backend.block import values_of
from gpupca.blocks.passes import Matrix
from gpupca.preprocess.counts import CountStatistics
from gpupca.preprocess.values.detect import Kind

# Sorting and masking make many copies. On a CPU those of a tile stay in cache; a GPU needs larger ones.
_CPU_TILE = 2**16
_GPU_TILE = 2**23
_BUDGET_PER_VALUE = 512  # bytes, so that a tile's copies take a small part of a card's budget


@dataclass(frozen=True, eq=False)
class Step:
    """A fitted step of the preparation, whose fields are its parameters.

    Those in `gene_fields` are (n_genes,). The others are numbers or short arrays.
    """

    gene_fields: ClassVar[tuple[str, ...]] = ()  # each holds a value for each gene, or None

    @classmethod
    def restored(cls, per_gene: Callable[[str], np.ndarray | None], others: Mapping[str, Any]) -> Self:
        """The step from its saved parameters. `per_gene` gives each of `gene_fields` by name."""
        return cls(**{name: per_gene(name) for name in cls.gene_fields}, **others)

    @property
    def gene_parameters(self) -> dict[str, np.ndarray]:
        """The parameters that hold a value for each gene, (n_genes,), by name. None is left out."""
        return {name: values for name in self.gene_fields if (values := getattr(self, name)) is not None}

    @property
    def other_parameters(self) -> dict[str, Any]:
        """The parameters that are not in `gene_fields`, by name."""
        return {name: value for name, value in vars(self).items() if name not in self.gene_fields}

    def for_genes(self, positions: np.ndarray) -> Self:
        """The step for samples that have only these of its genes, in this order."""
        return replace(self, **{name: values[positions] for name, values in self.gene_parameters.items()})


def by_tiles(backend: Backend, block: Block, function: Callable[..., Array], *per_row: Array) -> Array:
    """Apply `function` to a few dense float64 rows of the block at a time, and stack its results.

    It is also given those rows of each of `per_row` (n_rows,), as columns.
    """
    profile = backend.profile
    (n_rows, n_columns) = block.shape
    dense = backend.dense(block, np.float32 if block.dtype == backend.xp.float32 else np.float64)
    n_values = _CPU_TILE if profile.kind == "cpu" else min(_GPU_TILE, profile.memory // _BUDGET_PER_VALUE)
    step = max(1, n_values // n_columns)
    results = []
    with np.errstate(all="ignore"):  # zeros pass through as infinities, and are masked afterwards
        for start in range(0, n_rows, step):
            rows = slice(start, min(start + step, n_rows))
            tile = backend.cast(dense[rows, :], np.float64)
            results.append(function(tile, *(values[rows][:, None] for values in per_row)))
    return backend.xp.concat(results)


def row_runs(backend: Backend, block: Block) -> Iterator[tuple[slice, Block]]:
    """Yield row ranges and their part of the block, sparse if it is, whose copies stay in a CPU's cache.

    A GPU takes the block whole.
    """
    n_rows = block.shape[0]
    if backend.profile.kind != "cpu":
        yield slice(0, n_rows), block
        return
    step = max(1, 2 * _CPU_TILE * n_rows // max(1, values_of(block).size))
    for start in range(0, n_rows, step):
        stop = min(start + step, n_rows)
        yield slice(start, stop), block.rows(start, stop) if isinstance(block, Csr) else block[start:stop, :]


def pick(backend: Backend, rows: Array, positions: Array) -> Array:
    """Each row's value at its own position, rounded down and kept inside the row.

    `rows` is (n_rows, n_columns). `positions` and the result are (n_rows, 1).
    """
    inside = backend.xp.clip(positions, 0.0, rows.shape[1] - 1.0)
    return backend.xp.take_along_axis(rows, backend.cast(inside, np.int64), axis=1)


def replace_unless(backend: Backend, keep: Array, values: Array, other: float) -> Array:
    """`values` where the mask `keep` is true and `other` elsewhere, in the same shape."""
    return backend.xp.where(keep, values, backend.asarray(other, np.float64))


@dataclass(frozen=True, eq=False)
class Normalization(Step, ABC):
    """A fitted rule that normalises a sample from its own values, so that new samples get the same."""

    name: ClassVar[str]
    meant_for: ClassVar[Kind] = "counts"
    needs_counts: ClassVar[bool] = False  # it is refused for logged or scaled values, not only warned of
    for_cells: ClassVar[bool] = False  # so its input may be a matrix of unfiltered droplets
    gene_selection: ClassVar[str] = "variance"  # how genes are ranked by default
    # The base, if its values are like log(x + 1). Without one, the checks compare samples on other values,
    # and genes cannot be ranked by `seurat`, which undoes the logarithm.
    log_base: ClassVar[float | None] = None
    is_log1p: ClassVar[bool] = False  # of values from 0, which scanpy records in `uns["log1p"]`
    keeps_zeros: ClassVar[bool] = True  # if 0 does not stay 0, `apply` must give dense blocks
    scales_to_target: ClassVar[bool] = False  # its factors are the samples' totals, and it has `target_sum`
    # Genes are ranked on the counts, and only those chosen are normalised.
    selects_first: ClassVar[bool] = False
    format_version: ClassVar[int] = 1  # the oldest version of pca.h5ad that can hold it
    gene_fields: ClassVar[tuple[str, ...]] = ("reference",)

    reference: np.ndarray | None = None  # a float for each input gene that samples are compared with

    @property
    @abstractmethod
    def description(self) -> str:
        """A sentence for the methods paragraph, in which {unit} is "sample" or "cell"."""

    @classmethod
    def fit(cls, raw: Matrix, counts: CountStatistics) -> tuple[Self, np.ndarray | None]:
        """The fitted rule, and the `sample_factors` of these samples, so that no pass computes them again."""
        return cls(), None

    def with_selected_genes(self, columns: np.ndarray) -> Self:
        """The rule once these genes have been selected. Most look at all genes in any case."""
        return self

    def for_columns(self, columns: np.ndarray) -> Self:
        """The rule whose `apply` takes blocks cut to these genes. Most treat all genes alike."""
        return self

    def sample_factors(self, backend: Backend, block: Block) -> Array | None:
        """What `apply` needs to know of each whole row before genes are selected, (n_rows,); or None."""
        return None

    @abstractmethod
    def apply(self, backend: Backend, block: Block, factors: Array | None) -> Block:
        """The normalised values of a block (n_rows, n_genes) of any of the genes, computed in float64."""

"""What every normalisation does."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block
from gpupca.blocks.passes import Matrix
from gpupca.preprocess.count_statistics import CountStatistics
from gpupca.preprocess.step import Step
from gpupca.preprocess.values.detect import Kind


@dataclass(frozen=True, eq=False)
class Normalization(Step, ABC):
    """A fitted rule that normalises a sample from its own values, so that new samples get the same."""

    name: ClassVar[str]
    meant_for: ClassVar[Kind] = "counts"
    log_base: ClassVar[float] = 2.0
    keeps_zeros: ClassVar[bool] = True  # otherwise sparse blocks come out dense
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

    def after_selecting(self, columns: np.ndarray) -> Self:
        """The rule once these genes have been selected. Most look at all genes in any case."""
        return self

    def for_columns(self, columns: np.ndarray) -> Self:
        """The rule whose `apply` takes blocks cut to these genes. Most treat all genes alike."""
        return self

    def sample_factors(self, backend: Backend, block: Block) -> Array | None:
        """What `apply` needs to know of each whole row, before genes are selected."""
        return None

    @abstractmethod
    def apply(self, backend: Backend, block: Block, factors: Array | None) -> Block:
        """The normalised values of any of the rows' genes, computed in float64."""

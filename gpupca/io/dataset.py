"""What every reader is asked, and what it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from gpupca.blocks.sources import Columns, Rows, Source
from gpupca.errors import InputError
from gpupca.messages import listing, say
from gpupca.missing import MissingValues

if TYPE_CHECKING:
    from gpupca.io.sheets.sheet import Sheet

Orientation = Literal["auto", "samples-in-rows", "genes-in-rows"]


@dataclass(frozen=True)
class ReadOptions:
    layer: str | None = None  # which matrix of a file: an AnnData layer, "raw", a genome, an HDF5 path...
    sample_sheet: str | PathLike[str] | pd.DataFrame | None = None
    orientation: Orientation = "auto"
    orient_frames: bool = False  # treat a DataFrame like a text table, instead of as samples in rows
    memory: int = 2**30  # bytes that reading may hold
    threads: int = 1
    known_genes: pd.Index | None = None  # names that mark the gene axis, as when projecting
    samples: Sequence[str] | None = None  # names or patterns, such as `*_count`, of those to read


@dataclass(frozen=True)
class Exclusion:
    """The genes that were left out of a dataset, and the matrix and the table that still have them."""

    positions: np.ndarray
    matrix: Source
    genes: pd.DataFrame


@dataclass(frozen=True)
class Dataset:
    """A matrix with samples in rows. The tables are the dataset's own copies, indexed by name."""

    matrix: Source
    samples: pd.DataFrame
    genes: pd.DataFrame  # symbols, where the index holds ids, are in a column such as `gene_name`
    name: str  # what messages call the input
    from_file: bool = True
    named_genes: bool = True  # False for bare arrays, whose genes are known only by position
    log_base: float | None = None  # as scanpy's `log1p` recorded it
    pending_sheet: "Sheet | None" = None  # describes the samples that these rows will be summed into
    exclusion: Exclusion | None = None
    missing: MissingValues | None = None  # what was done with its missing values
    steps: tuple[str, ...] = ()  # what was done to the input, as sentences for a paper's methods

    @property
    def excluded_genes(self) -> np.ndarray:
        """Their positions in the input."""
        return np.empty(0, np.intp) if self.exclusion is None else self.exclusion.positions

    def excluding_genes(self, positions: np.ndarray) -> "Dataset":
        """Without these of its genes too. `with_all_genes` puts all back, and a model remembers which."""
        if not positions.size:
            return self
        whole = self.with_all_genes()
        everything = np.arange(len(whole.genes))
        kept = np.delete(np.delete(everything, self.excluded_genes), positions)
        exclusion = Exclusion(np.delete(everything, kept), whole.matrix, whole.genes)
        return replace(
            self, matrix=Columns(whole.matrix, kept), genes=whole.genes.iloc[kept], exclusion=exclusion
        )

    def with_genes(self, positions: np.ndarray) -> "Dataset":
        """With only the genes at these rising positions."""
        return self.excluding_genes(np.delete(np.arange(len(self.genes)), positions))

    def with_all_genes(self) -> "Dataset":
        if self.exclusion is None:
            return self
        return replace(self, matrix=self.exclusion.matrix, genes=self.exclusion.genes, exclusion=None)

    def with_samples(self, kept: np.ndarray) -> "Dataset":
        """Only the samples where the mask is true."""
        whole = self.with_all_genes()
        whole = replace(whole, matrix=Rows(whole.matrix, kept), samples=whole.samples[kept])
        return whole.excluding_genes(self.excluded_genes)

    def without_samples(self, dropped: np.ndarray, why: str, *, named: bool = False) -> "Dataset":
        """Without the samples in the mask. It says `why`, and with `named` also which they are."""
        if not dropped.any():
            return self
        names = self.samples.index[dropped]
        reason = f"{why} ({listing(names)})" if named else why
        if dropped.all():
            raise InputError(f"{self.name} has no samples left after leaving out those {reason}")
        say(f"Left out {len(names):,} of {len(dropped):,} samples {reason}.")
        were = "was" if len(names) == 1 else "were"
        how = f"{were} left out: {listing(names, 20)}" if named else f"{why} {were} left out"
        # Whether the rows are samples or cells is not known yet.
        step = f"{len(names):,} of {len(dropped):,} expression profiles {how}."
        return self.with_samples(~dropped).after(step)

    def after(self, step: str) -> "Dataset":
        return replace(self, steps=(*self.steps, step))

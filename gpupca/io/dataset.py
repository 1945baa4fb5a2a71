"""What every reader is asked, and what it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Literal

import pandas as pd

from gpupca.blocks.source import Source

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
class Dataset:
    """A matrix with samples in rows. The tables are the dataset's own copies, indexed by name."""

    matrix: Source
    samples: pd.DataFrame
    genes: pd.DataFrame  # symbols, where the index holds ids, are in a column such as `gene_name`
    name: str  # what messages call the input
    from_file: bool = True
    named_genes: bool = True  # False for bare arrays, whose genes are known only by position
    log_base: float | None = None  # as scanpy's `log1p` recorded it
    pending_sheet: pd.DataFrame | None = None  # describes the samples that these rows will be summed into

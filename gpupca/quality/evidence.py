"""What the checks are given."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition


@dataclass(frozen=True)
class Design:
    """What the user says of the sample table's columns."""

    groups: Sequence[str] = ()
    subject: str | None = None
    batch: str | None = None
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    seed: int = 0

    @property
    def group(self) -> str | None:
        return self.groups[0] if self.groups else None


@dataclass(frozen=True, eq=False)
class Evidence:
    pca: Decomposition
    cells: bool  # rows are single cells, not samples
    # float32, samples x up to 2,000 genes, normalised, most variable first; None for cells
    expression: np.ndarray | None
    depth: np.ndarray | None  # total counts of each sample; None unless the input is counts
    detected: np.ndarray | None  # genes above zero in each sample; None for logged or scaled input
    # samples x the genes that `sex.marker_genes` picked, normalised (log scale), named by those symbols
    markers: pd.DataFrame | None
    log_scale: bool = True  # `expression` is in log2-like units, not z-scores or unlogged values

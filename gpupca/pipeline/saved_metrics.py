"""What `qc` measured for each sample, as a table in pca.h5ad."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from gpupca.io.annotations import table_of

if TYPE_CHECKING:
    from anndata import AnnData

_KEY = "gpupca_metrics"


def add(adata: "AnnData", metrics: pd.DataFrame) -> None:
    # As categories, a million statuses take a megabyte.
    columns = ((name, c if c.dtype.kind in "iuf" else c.astype("category")) for name, c in metrics.items())
    adata.obsm[_KEY] = table_of(adata.obs_names, columns).set_axis(adata.obs_names)


def read(path: Path) -> pd.DataFrame | None:
    import h5py
    from anndata.io import read_elem

    with path.open("rb") as handle, h5py.File(handle) as file:
        return read_elem(file["obsm"][_KEY]) if _KEY in file["obsm"] else None

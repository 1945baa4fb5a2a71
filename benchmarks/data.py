"""Benchmark inputs, simulated once and kept in the data folder."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import sparse

from gpupca.check_gpu.data import gene_names, lognorm, simulate_bulk, simulate_counts

FOLDER = Path(os.environ.get("GPUPCA_BENCHMARK_DATA", Path(__file__).parent / "data"))


@dataclass(frozen=True)
class Data:
    n_rows: int
    n_genes: int
    density: float  # 1 for bulk-like values
    flat: bool = False
    form: str = "csr"  # in memory: csr, csc or dense; or a key of WRITERS
    dtype: str = "float32"
    logged: bool = True

    @property
    def stem(self) -> str:
        return f"{self.n_rows}x{self.n_genes}-{self.density}{'-flat' * self.flat}"

    def matrix(self):
        if self.density == 1:
            return np.load(made(f"{self.stem}.npy", self._save_bulk)).astype(self.dtype, copy=False)
        matrix = sparse.load_npz(made(f"{self.stem}.npz", self._save_counts))
        matrix = (lognorm(matrix) if self.logged else matrix).astype(self.dtype, copy=False)
        return matrix.toarray() if self.form == "dense" else matrix.tocsc() if self.form == "csc" else matrix

    def cells(self):
        """Covariates for each row, in no order, as in an atlas that was joined and shuffled."""
        import pandas as pd

        rng, n = np.random.default_rng(0), self.n_rows
        labels = {
            name: pd.Categorical(rng.integers(size, size=n)) for name, size in (("batch", 8), ("donor", 200))
        }
        numbers = {"total": rng.lognormal(8, 0.3, n), "mito": rng.beta(2, 40, n)}
        return pd.DataFrame(labels | numbers, index=np.arange(n).astype(str))

    def path(self) -> Path:
        return made(
            f"{self.stem}-{self.form}",
            lambda path: WRITERS[self.form](replace(self, form="csr").matrix(), path),
        )

    def _save_counts(self, path: Path) -> None:
        sparse.save_npz(path, simulate_counts(self.n_rows, self.n_genes, self.density, flat=self.flat), False)

    def _save_bulk(self, path: Path) -> None:
        np.save(path, simulate_bulk(self.n_rows, self.n_genes, flat=self.flat))


def made(name: str, write) -> Path:
    if not (path := FOLDER / name).exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        write(partial := FOLDER / f"partial-{name}")
        partial.rename(path)
    return path


def _annotated(matrix):
    import anndata

    adata = anndata.AnnData(matrix)
    adata.var_names = gene_names(matrix.shape[1])
    return adata


def _write_cell_ranger(matrix, path: Path) -> None:
    import h5py

    names = np.array(gene_names(matrix.shape[1]), "S")
    arrays = {
        "data": matrix.data.astype(np.int32),
        "indices": matrix.indices.astype(np.int64),
        "indptr": matrix.indptr,
    }
    arrays |= {"shape": matrix.shape[::-1], "barcodes": np.arange(matrix.shape[0]).astype("S")}
    arrays |= {
        "features/id": names,
        "features/name": names,
        "features/genome": np.full(len(names), b"GRCh38"),
    }
    arrays["features/feature_type"] = np.full(len(names), b"Gene Expression")
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            chunks = (min(len(array), 80_000),)
            file.create_dataset(f"matrix/{name}", data=array, chunks=chunks, compression="gzip", shuffle=True)


def _write_loom(matrix, path: Path) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file.create_dataset(
            "matrix", data=matrix.T.toarray(), chunks=(64, 64), compression="gzip", compression_opts=2
        )
        file["row_attrs/Gene"] = np.array(gene_names(matrix.shape[1]), "S")
        file["col_attrs/CellID"] = np.arange(matrix.shape[0]).astype("S")
        for group in ("layers", "row_graphs", "col_graphs"):
            file.create_group(group)


def _write_table(matrix, path: Path) -> None:
    import pyarrow
    from pyarrow import csv

    columns = {f"sample{number}": values for number, values in enumerate(matrix.astype(float).round(4))}
    csv.write_csv(pyarrow.table({"gene": gene_names(matrix.shape[1])} | columns), path)


WRITERS = {
    "plain.h5ad": lambda matrix, path: _annotated(matrix).write_h5ad(path),
    "gzip.h5ad": lambda matrix, path: _annotated(matrix).write_h5ad(path, compression="gzip"),
    "csc.h5ad": lambda matrix, path: _annotated(matrix.tocsc()).write_h5ad(path),
    "store.zarr": lambda matrix, path: _annotated(matrix).write_zarr(path),
    "10x.h5": _write_cell_ranger,
    "tiles.loom": _write_loom,
    "table.csv": _write_table,
}

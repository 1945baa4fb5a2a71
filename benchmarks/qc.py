"""What `qc` adds to a PCA of many cells, and how long a verdict against a large reference takes.

python -m benchmarks.qc [--cells 1000000] [--samples 20000] [--memory 2GB]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.data import Data, made
from benchmarks.process import GPUPCA, measure
from gpupca.check_gpu.data import gene_names, simulate_counts

_GENES, _DENSITY, _DONORS, _DISTINCT_CELLS = 5000, 0.04, 100, 100_000


def write_cells(n_cells: int, path: Path) -> None:
    """Simulated cells, repeated and dealt to donors, with mitochondrial and ribosomal genes."""
    import anndata

    distinct = simulate_counts(min(n_cells, _DISTINCT_CELLS), _GENES, _DENSITY)
    matrix = sparse.vstack([distinct] * -(-n_cells // distinct.shape[0]), format="csr")[:n_cells]
    donors = np.random.default_rng(0).integers(_DONORS, size=n_cells)
    obs = pd.DataFrame({"donor": donors, "condition": donors % 2}, np.arange(n_cells).astype(str))
    names = [*(f"MT-G{i}" for i in range(13)), *(f"RPL{i}" for i in range(80)), *gene_names(_GENES - 93)]
    anndata.AnnData(matrix, obs.astype("category"), pd.DataFrame(index=names)).write_h5ad(path)


def write_samples(n_samples: int, folder: Path) -> None:
    """A cohort in groups of 40, and its last 12 samples again as the new batch."""
    import anndata

    values, groups = Data(n_samples, _GENES, 1).matrix(), np.arange(n_samples) // 40
    values += np.random.default_rng(0).standard_normal((groups[-1] + 1, _GENES), np.float32)[groups]
    obs = pd.DataFrame({"group": pd.Categorical(groups)}, np.arange(n_samples).astype(str))
    cohort = anndata.AnnData(values, obs, pd.DataFrame(index=gene_names(_GENES)))
    cohort[:-12].write_h5ad(folder / "old.h5ad")
    cohort[-12:].write_h5ad(folder / "new.h5ad")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--samples", type=int, default=20_000)
    parser.add_argument("--memory", default="2GB")
    given = parser.parse_args()
    cells = made(f"qc-{given.cells}.h5ad", lambda path: write_cells(given.cells, path))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_samples(given.samples, folder)
        jobs = {
            f"pca of {given.cells:,} cells": ["pca", cells, "--normalize", "auto", "-o", folder / "pca.h5ad"],
            "qc of them": ["qc", cells, "-o", folder / "cells"],
            f"qc of them and of {_DONORS} donors": [
                "qc",
                cells,
                "--subject",
                "donor",
                "-o",
                folder / "donors",
            ],
            f"qc of {given.samples:,} samples": [
                "qc",
                folder / "old.h5ad",
                "--group",
                "group",
                "-o",
                folder / "old",
            ],
            "qc of 12 against them": [
                "qc",
                folder / "new.h5ad",
                "--reference",
                folder / "old/pca.h5ad",
                "-o",
                folder / "new",
            ],
        }
        for title, arguments in jobs.items():
            run = measure([sys.executable, *GPUPCA, *arguments, "--memory", given.memory])
            if run.status:
                sys.exit(run.output)
            print(f"{title:40} {run.seconds:7.1f} s {run.host_bytes / 2**30:6.2f} GB", flush=True)


if __name__ == "__main__":
    main()

"""Seeded matrices with known difficulties."""

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

from tests.shared_data import shared


def with_spectrum(n_rows, n_columns, singular_values, seed=0):
    rng = np.random.default_rng(seed)
    left = rng.normal(size=(n_rows, len(singular_values)))
    left, right = (
        np.linalg.qr(left - left.mean(axis=0))[0],
        np.linalg.qr(rng.normal(size=(n_columns, left.shape[1])))[0],
    )
    return left * singular_values @ right.T * np.sqrt(n_rows)


def structured(n_rows, n_columns, seed=0):
    """Falling components above a floor of noise."""
    noise = np.random.default_rng(seed + 1).normal(size=(n_rows, n_columns))
    return (
        with_spectrum(n_rows, n_columns, 20 * 0.85 ** np.arange(min(25, n_rows - 1, n_columns)), seed) + noise
    )


def cell_counts(n_cells, n_genes, seed=0, level=-2.5):
    """Sparse counts of five cell types, with genes from very rare to always seen."""
    rng = np.random.default_rng(seed)
    profiles = np.exp(rng.normal(level, 1.6, n_genes) + rng.normal(0, 0.7, (5, n_genes)))
    depth = rng.lognormal(0, 0.3, (n_cells, 1))
    return sparse.csr_array(rng.poisson(profiles[np.arange(n_cells) % 5] * depth).astype(np.float32))


def log_cells(n_cells, n_genes, seed=0, level=-2.5):
    counts = cell_counts(n_cells, n_genes, seed, level)
    logged = sparse.csr_array(counts * (1000 / counts.sum(axis=1).clip(1))[:, None])
    return logged.log1p().astype(np.float32)


def batched_cells(n_cells, n_genes, seed=0):
    """Counts of five kinds of cell in four uneven batches, which differ in their genes and their mix."""
    rng = np.random.default_rng(seed)
    kind = np.arange(n_cells) % 5
    batch = np.minimum((kind + rng.integers(0, 12, n_cells)) // 3, 3)
    depth = rng.lognormal(0, 0.3, n_cells)
    effects = rng.normal(0, 0.7, (5, n_genes))[kind] + rng.normal(0, 0.4, (4, n_genes))[batch]
    counts = rng.poisson(np.exp(rng.normal(-1.5, 1.5, n_genes) + effects) * depth[:, None])
    labels = {"batch": batch, "kind": kind, "well": rng.integers(0, 120, n_cells)}
    obs = pd.DataFrame({name: [f"{name[0]}{code}" for code in codes] for name, codes in labels.items()})
    obs = obs.astype("category").assign(depth=1e4 * depth, age=rng.normal(50 + 3 * batch, 8))
    var = pd.DataFrame(index=[f"gene{number}" for number in range(n_genes)])
    return anndata.AnnData(sparse.csr_array(counts.astype(np.float32)), obs.add_prefix("cell", axis=0), var)


def cells_named(name):
    """Simulated or public counts as scanpy takes them, in float64 and with a `batch` column."""
    adata = (
        batched_cells(600, 500)
        if name == "simulated"
        else anndata.read_h5ad(shared(f"singlecell/{name}_counts.h5ad"))
    )
    if name != "simulated":
        uneven = np.searchsorted([1100], np.arange(len(adata))).astype(str)
        adata.obs["batch"] = pd.Categorical(adata.obs.get("sample_id", uneven))
    adata.X = sparse.csr_matrix(adata.X, dtype=np.float64)
    return adata


SHAPES = {
    "tall": lambda: structured(700, 260),
    "wide": lambda: structured(240, 900),
    "rank-deficient": lambda: with_spectrum(300, 280, [9, 5, 3, 1, 0.5]),
    "flat": lambda: np.random.default_rng(0).normal(size=(500, 400)),
    "offset": lambda: structured(400, 300) + 10_000,
    "steep": lambda: with_spectrum(400, 300, 0.65 ** np.arange(40)),
    "repeated": lambda: with_spectrum(420, 400, [5] * 18 + list(np.linspace(4.5, 1, 200))),
    "counts": lambda: log_cells(600, 350).toarray(),
}

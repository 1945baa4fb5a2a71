"""Count tables with their reference results, and ways to run a normalisation on them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from gpupca.backend.cpu import Cpu
from gpupca.backend.limits import Resources
from gpupca.blocks.local import LocalRunner
from gpupca.blocks.passes import Matrix
from gpupca.blocks.sources import CsrSource, DenseSource
from gpupca.preprocess.counts import count_statistics
from gpupca.preprocess.preparation import Preparation
from tests.shared_data import shared
from tests.strict_backend import Strict

STUDIES = {
    "airway": "airway/airway_rawcounts.csv.gz",
    "mammary": "mammary/GSE60450_Lactation-GenewiseCounts.txt.gz",
    "mouse5": "tissues/mouse5_counts.csv.gz",
    "pasilla": "pasilla/pasilla_gene_counts.tsv",
    "yeast48": "yeast48/yeast48_counts.tsv.gz",
}
SIMULATIONS = ["typical", "pair", "panel", "shallow", "rising"]


def table(name):
    """A shared table's numbers, transposed."""
    frame = pd.read_csv(shared(name), sep="," if ".csv" in name else "\t", index_col=0)
    return frame.drop(columns="Length", errors="ignore").select_dtypes("number").to_numpy(float).T


def from_r(simulation, what="counts"):
    """What reference/make.R stored, with samples in rows."""
    stored = pd.read_csv(Path(__file__).parent / "reference" / f"{simulation}.csv.gz", index_col=0)
    return stored.loc[what].to_numpy(float, copy=True).T


def bulk_counts(n_samples, n_genes, *, level=4.0, seed=0):
    """Counts with a dispersion of 0.05, and each sample's true depth."""
    rng = np.random.default_rng(seed)
    depths = rng.lognormal(0, 0.4, n_samples)
    means = np.outer(depths, rng.lognormal(level, 1.8, n_genes))
    return rng.poisson(means * rng.gamma(20, 1 / 20, means.shape)).astype(float), depths


def per_million(counts):
    return counts / counts.sum(axis=1, keepdims=True) * 1e6


def z_scores(values):
    return (values - values.mean(axis=0)) / values.std(axis=0).clip(min=1e-12)


def source_of(values):
    return CsrSource(values) if sparse.issparse(values) else DenseSource(values)


def matrix_of(values, backend=None):
    return Matrix.from_runner(LocalRunner(source_of(values), backend or Cpu(Resources()), dense=True))


def _in_small_blocks(counts):
    backend = Cpu(Resources(threads=3))
    backend.profile = replace(backend.profile, block_values=2 * counts.shape[1])
    return matrix_of(sparse.csr_array(counts), backend)


LAYOUTS = {
    "float32": lambda counts: matrix_of(counts.astype(np.float32)),
    "integers by column": lambda counts: matrix_of(np.asfortranarray(counts, dtype=np.int64)),
    "small sparse blocks on threads": _in_small_blocks,
    "strict": lambda counts: matrix_of(counts, Strict(Resources())),
    "strict sparse": lambda counts: matrix_of(
        sparse.csr_array(counts, dtype=np.float32), Strict(Resources())
    ),
}


def _raw(data):
    return data if isinstance(data, Matrix) else matrix_of(data)


def fitted(kind, data):
    raw = _raw(data)
    return kind.fit(raw, count_statistics(raw, count_detected=False))[0]


def factors(rule, data):
    return _raw(data).run("Factors", lambda backend, block, sums: rule.sample_factors(backend, block)).rows


def normalized(rule, data):
    return (
        Preparation(rule)
        .apply_to(_raw(data), np.float64)
        .run("Values", lambda backend, block, sums: block)
        .rows
    )


def mirna_counts(n_samples, seed=0):
    """Most of the genes are silent, and a few take most of the reads."""
    rng = np.random.default_rng(seed)
    means = rng.lognormal(-1, 4, 2000).clip(max=5e5) * rng.lognormal(0, 0.4, (n_samples, 1))
    return rng.poisson(means * rng.gamma(4, 1 / 4, means.shape)).astype(float)

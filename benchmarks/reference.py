"""Float64 components by NumPy and SciPy alone, and a result's distance from them."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from benchmarks.data import FOLDER
from benchmarks.workloads import Workload
from gpupca.check_gpu.data import Errors, compare, lognorm

_ROWS = 5000
_LARGEST_EXPLICIT = 3000


def errors(work: Workload, variance, loadings, genes=None) -> Errors:
    """How far a contestant's result is from the reference for the genes that it chose."""
    return compare(variance, loadings, *_reference(work, genes))


def _reference(work: Workload, genes) -> tuple[np.ndarray, np.ndarray]:
    data = work.data
    key = [
        data.stem,
        data.logged,
        data.form == "table.csv",
        work.options.get("scale"),
        work.n_comps,
        genes is None or genes.tolist(),
        *work.options.get("regress_out", ()),
        *["pearson"] * (work.options.get("normalize") == "pearson"),
    ]
    path = FOLDER / f"reference-{hashlib.sha1(repr(key).encode()).hexdigest()}.npz"
    if not path.exists():
        np.savez(path, *_components(_prepared(work, genes), work.n_comps + 1))
    return tuple(np.load(path).values())


def _prepared(work: Workload, genes):
    matrix = replace(work.data, form="csr").matrix().astype(np.float64)
    if work.data.form == "table.csv":
        matrix = matrix.round(4)
    if work.options.get("normalize") == "pearson":
        return _pearson_residuals(matrix[:, genes].toarray())
    if work.options.get("normalize"):
        matrix = lognorm(matrix)
    if genes is not None:
        matrix = matrix[:, genes]
    if names := work.options.get("regress_out"):
        design = pd.get_dummies(work.data.cells()[names], dtype=float).assign(ones=1).to_numpy()
        matrix = matrix.toarray()
        effects = np.linalg.pinv(design, rcond=1e-12) @ matrix
        for start in range(0, len(matrix), _ROWS):
            matrix[start : start + _ROWS] -= design[start : start + _ROWS] @ effects
    if work.options.get("scale"):
        matrix, bound = matrix.toarray(), work.options["max_value"]
        deviation = matrix.std(axis=0, ddof=1)
        matrix = ((matrix - matrix.mean(axis=0)) / np.where(deviation > 0, deviation, 1)).clip(-bound, bound)
    return matrix


def _pearson_residuals(matrix: np.ndarray) -> np.ndarray:
    """In place."""
    fractions, limit = matrix.sum(axis=0) / matrix.sum(), np.sqrt(len(matrix))
    for row in matrix:
        expected = row.sum() * fractions
        row[:] = ((row - expected) / np.sqrt(expected + expected**2 / 100)).clip(-limit, limit)
    return matrix


def _components(matrix, k: int) -> tuple[np.ndarray, np.ndarray]:
    (n_rows, n_genes), mean = matrix.shape, np.asarray(matrix.mean(axis=0)).ravel()
    if n_rows <= _LARGEST_EXPLICIT and not sparse.issparse(matrix):
        _, singular, vectors = linalg.svd(matrix - mean, full_matrices=False)
        return singular[:k] ** 2 / (n_rows - 1), vectors[:k].T
    blocks = [matrix[start : start + _ROWS] for start in range(0, n_rows, _ROWS)]
    del matrix
    if n_genes <= _LARGEST_EXPLICIT:
        centred = (np.asarray(block - mean) for block in blocks)
        values, vectors = linalg.eigh(
            sum(block.T @ block for block in centred), subset_by_index=(n_genes - k, n_genes - 1)
        )
    else:
        pairs = [(block, block.T) for block in blocks]
        with ThreadPoolExecutor() as pool:

            def multiply(vector):
                return sum(pool.map(lambda pair: pair[1] @ (pair[0] @ vector - (mean * vector).sum()), pairs))

            values, vectors = eigsh(
                LinearOperator((n_genes, n_genes), multiply, dtype=float), k, ncv=3 * k + 20, tol=1e-9
            )
    return values[::-1] / (n_rows - 1), vectors[:, ::-1]

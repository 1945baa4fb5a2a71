"""Simulated matrices whose components are known, and how far a result is from those.

Repeating a matrix's rows leaves its principal axes as they are, so the answer for the large one is known.
"""

import math
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from scipy import linalg, optimize, sparse

from gpupca.backend.limits import job_threads
from gpupca.io.output.h5ad import Slots, storable, write_h5ad
from gpupca.threads import ordered_map

type HostMatrix = np.ndarray | sparse.csr_matrix

# The simulations.
_CELL_TYPES = 24
_CELL_PROGRAMMES = 40
_BULK_PROGRAMMES = 100
_GAMMA_SHAPE = 3.0
_ROWS_AT_ONCE = 250

# The h5ad files.
_CHUNK_VALUES = 2**17  # about what h5py chooses for an array of a billion values
_GZIP_LEVEL = 4  # h5py's default

# The accuracy contract.
_VARIANCE_TOLERANCE = 1e-6
_LOADING_TOLERANCE = 1e-4
_COVERED = 1e-4  # of the first variance
_APART = 0.01  # of a variance, from its neighbours


def simulate_counts(n_cells: int, n_genes: int, density: float, *, flat: bool = False) -> sparse.csr_matrix:
    """Gamma-Poisson counts (n_cells, n_genes) in float32, with cell types and continuous programmes.

    About `density` of the counts are not zero. With `flat` there is only noise.
    """
    rng = np.random.default_rng(0)
    strength = 0.0 if flat else 1.0
    types = rng.normal(0, 1.2 * strength, (_CELL_TYPES, n_genes))
    types *= rng.random(types.shape) < 0.06
    programmes = rng.normal(0, 0.5 * strength, (_CELL_PROGRAMMES, n_genes))
    programmes *= (rng.random(programmes.shape) < 0.05) * 0.97 ** np.arange(_CELL_PROGRAMMES)[:, None]
    effects = np.vstack([types, programmes]).astype(np.float32)
    abundance = np.exp(rng.normal(0, 1.6, n_genes))

    def excess_density(level: float) -> float:
        zeros = (1 + level * abundance / _GAMMA_SHAPE) ** -_GAMMA_SHAPE
        return 1 - zeros.mean() - density / 1.05  # the effects add about 5%

    base = (optimize.brentq(excess_density, 0, 1e6) * abundance / _GAMMA_SHAPE).astype(np.float32)

    def cells(start: int) -> sparse.csr_matrix:
        rng = np.random.default_rng([0, start])
        n_rows = min(_ROWS_AT_ONCE, n_cells - start)
        cell_types = np.eye(_CELL_TYPES)[rng.integers(_CELL_TYPES, size=n_rows)]
        state = np.hstack([cell_types, rng.normal(size=(n_rows, _CELL_PROGRAMMES))])
        rate = np.exp(state.astype(np.float32) @ effects) * base
        rate *= rng.lognormal(0, 0.3, (n_rows, 1)).astype(np.float32)
        rate *= rng.standard_gamma(_GAMMA_SHAPE, rate.shape, dtype=np.float32)
        # A Poisson process has events only if its first arrives in time, which spares most draws.
        remaining = rate - rng.standard_exponential(rate.shape, dtype=np.float32)
        detected = remaining > 0
        indptr = np.append(0, np.cumsum(detected.sum(axis=1)))
        counts = (1 + rng.poisson(remaining[detected])).astype(np.float32)
        return sparse.csr_matrix(
            (counts, np.nonzero(detected)[1].astype(np.int32), indptr), (n_rows, n_genes)
        )

    parts = ordered_map(cells, range(0, n_cells, _ROWS_AT_ONCE), job_threads())
    return sparse.vstack(list(parts), format="csr")


def simulate_bulk(n_samples: int, n_genes: int, *, flat: bool = False) -> np.ndarray:
    """Log-scale values (n_samples, n_genes) in float32: gene levels, ever weaker programmes, and noise."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((n_samples, n_genes), dtype=np.float32)
    values += rng.uniform(4, 12, n_genes).astype(np.float32)
    if not flat:
        programmes = rng.standard_normal((_BULK_PROGRAMMES, n_genes), dtype=np.float32)
        programmes /= np.arange(1, _BULK_PROGRAMMES + 1, dtype=np.float32)[:, None] ** 0.7
        values += rng.standard_normal((n_samples, _BULK_PROGRAMMES), dtype=np.float32) @ programmes
    return values


def lognorm(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    """Scale counts (n_cells, n_genes) to the median total and log them, in place, and return them."""
    totals = np.asarray(counts.sum(axis=1)).ravel()
    counts.data *= np.repeat(np.median(totals) / np.maximum(totals, 1), np.diff(counts.indptr))
    np.log1p(counts.data, out=counts.data)
    return counts


def shuffled_indices(matrix: sparse.csr_matrix) -> sparse.csr_matrix:
    """A copy of the matrix (n_cells, n_genes) with each row's values stored in a random order."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    order = np.argsort(rows + np.random.default_rng(0).random(matrix.nnz) / 2)
    return sparse.csr_matrix((matrix.data[order], matrix.indices[order], matrix.indptr), matrix.shape)


def to_gpu(matrix: HostMatrix) -> Any:
    """Upload a matrix (n_samples, n_genes) to CuPy, with its indices in the same order."""
    return Tiled(matrix, 1).on_gpu()


def gene_names(n_genes: int) -> list[str]:
    """Names that look like Ensembl's ids."""
    return [f"ENSG{number:011}" for number in range(n_genes)]


def in_whole_chunks(tile: sparse.csr_matrix) -> sparse.csr_matrix:
    """The matrix (n_cells, n_genes) less its last few values, so that the rest fill equal HDF5 chunks."""
    n_stored = tile.nnz - tile.nnz % _count_chunks(tile)
    parts = tile.data[:n_stored], tile.indices[:n_stored], tile.indptr.clip(max=n_stored)
    return sparse.csr_matrix(parts, tile.shape)


@dataclass(frozen=True, eq=False)
class Tiled:
    """The matrix that is `repeats` copies of `tile` (n_tile_rows, n_genes), one below the other."""

    tile: HostMatrix
    repeats: int

    @property
    def shape(self) -> tuple[int, int]:
        """The whole matrix's (n_samples, n_genes)."""
        return self.tile.shape[0] * self.repeats, self.tile.shape[1]

    def on_host(self) -> HostMatrix:
        """The whole matrix (n_samples, n_genes), for NumPy or SciPy."""
        return self._whole(np, sparse)

    def on_gpu(self) -> Any:
        """The whole matrix (n_samples, n_genes), for CuPy. Only the tile is uploaded."""
        from gpupca.backend.cuda.cupy_import import cupy  # noqa: I001 (which must come first)
        import cupyx.scipy.sparse

        return self._whole(cupy, cupyx.scipy.sparse)

    def write_h5ad(self, path: Path, *, compressed: bool) -> None:
        """Write the whole matrix as anndata would, but compress each distinct chunk only once.

        The tile must come from `in_whole_chunks`.
        """
        tile = self.tile
        assert not isinstance(tile, np.ndarray)
        cells = pd.DataFrame(index=np.char.add("cell", np.arange(self.shape[0]).astype(str)))
        genes = pd.DataFrame(index=gene_names(self.shape[1]))
        write_h5ad(Slots(obs=storable(cells), var=storable(genes), uns={}), path)
        with h5py.File(path, "r+") as file:
            group = file.create_group("X")
            group.attrs["encoding-type"] = "csr_matrix"
            group.attrs["encoding-version"] = "0.1.0"
            group.attrs["shape"] = self.shape
            group["indptr"] = self._indptr()
            for name in ("data", "indices"):
                chunks = np.split(getattr(tile, name), _count_chunks(tile))
                _write_repeated(group, name, chunks, self.repeats, compressed)

    def _whole(self, xp: Any, sparse_module: Any) -> Any:
        if isinstance(self.tile, np.ndarray):
            return xp.tile(xp.asarray(self.tile), (self.repeats, 1))
        data = xp.tile(xp.asarray(self.tile.data), self.repeats)
        indices = xp.tile(xp.asarray(self.tile.indices), self.repeats)
        return sparse_module.csr_matrix((data, indices, xp.asarray(self._indptr())), self.shape)

    def _indptr(self) -> np.ndarray:
        assert not isinstance(self.tile, np.ndarray)
        lengths = np.tile(np.diff(self.tile.indptr), self.repeats)
        return np.append(0, np.cumsum(lengths)).astype(np.int32)


def _count_chunks(tile: sparse.csr_matrix) -> int:
    return math.ceil(tile.nnz / _CHUNK_VALUES)


def _write_repeated(
    group: h5py.Group, name: str, chunks: list[np.ndarray], repeats: int, compressed: bool
) -> None:
    length = len(chunks[0])
    dataset = group.create_dataset(
        name,
        (length * len(chunks) * repeats,),
        chunks[0].dtype,
        chunks=(length,),
        compression="gzip" if compressed else None,
    )
    stored = [chunk.tobytes() for chunk in chunks]
    if compressed:
        stored = list(ordered_map(lambda chunk: zlib.compress(chunk, _GZIP_LEVEL), stored, job_threads()))
    for number, chunk in enumerate(stored * repeats):
        dataset.id.write_direct_chunk((number * length,), chunk)


@dataclass(frozen=True)
class Errors:
    """The worst relative error of a variance, and the worst error of a well-defined loading vector."""

    variance: float
    loadings: float

    def within_contract(self, times: float = 1) -> bool:
        """Whether both errors are at most `times` what the accuracy contract allows."""
        return self.variance <= times * _VARIANCE_TOLERANCE and self.loadings <= times * _LOADING_TOLERANCE

    def __str__(self) -> str:
        return f"variances {self.variance:.0e}, loadings {self.loadings:.0e}"


def compare(variance: np.ndarray, loadings: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> Errors:
    """The errors of `variance` (k,) and `loadings` (n_genes, k), against the true ones.

    Those are `values` (m,) and `vectors` (n_genes, m), with m at least k. The last loading vector is compared
    only if there is a further value to show that it stands apart.
    """
    k = len(variance)
    covered = values[:k] >= _COVERED * values[0]
    gaps = -np.diff(values, prepend=np.inf, append=values[-1])
    apart = covered & (np.minimum(gaps[:k], gaps[1 : k + 1]) >= _APART * values[:k])
    distance = np.minimum(*(np.linalg.norm(loadings + sign * vectors[:, :k], axis=0) for sign in (1, -1)))
    relative_error = np.abs(variance / values[:k] - 1)
    return Errors(
        variance=float(relative_error[covered].max()), loadings=float(distance[apart].max(initial=0))
    )


def exact_components(tile: HostMatrix, repeats: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading variances (k,) and axes (n_genes, k) of `repeats` copies of `tile` (n_rows, n_genes)."""
    centred = np.array(tile.toarray() if sparse.issparse(tile) else tile, np.float64)  # type: ignore[union-attr]
    centred -= centred.mean(axis=0)
    by_samples = len(centred) < centred.shape[1]
    cross_product = centred @ centred.T if by_samples else centred.T @ centred
    values, vectors = linalg.eigh(
        cross_product, subset_by_index=(len(cross_product) - k, len(cross_product) - 1)
    )
    if by_samples:
        vectors = centred.T @ vectors / np.sqrt(values)
    return values[::-1] * repeats / (len(centred) * repeats - 1), vectors[:, ::-1]

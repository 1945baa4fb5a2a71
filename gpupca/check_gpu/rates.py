"""Measuring the rates that the planner assumes of a device. Its own are fixed, so that plans repeat."""

import time
from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from gpupca.backend.base import DOUBLE, HALF, SINGLE, Backend
from gpupca.backend.block import Csr
from gpupca.backend.cpu import Cpu

_N_GENES = 2000
_WIDTH = 64
_DENSITY = 0.1
_TILE_ROWS = 512
_SMALL_CALLS = 100


def measure_rates(backend: Backend, n_rows: int) -> Iterator[tuple[str, float]]:
    """Each field of `Rates` that the active backend has, with its seconds on a block of about `n_rows`."""
    rng = np.random.default_rng(0)
    rates = backend.profile.rates
    repeats = max(1, n_rows // _TILE_ROWS)
    tile = rng.random((_TILE_ROWS, _N_GENES), np.float32)
    sparse_tile = sparse.csr_array(tile * (rng.random(tile.shape) < _DENSITY))
    dense = backend.xp.tile(backend.asarray(tile), (repeats, 1))
    block = backend.upload(Csr.from_scipy(sparse.vstack([sparse_tile] * repeats, format="csr")))
    assert isinstance(block, Csr)
    thin = backend.asarray(rng.random((_N_GENES, _WIDTH), np.float32) / _N_GENES)
    total = backend.zeros(_N_GENES, _N_GENES)
    one = backend.zeros(1)

    def seconds(work: Callable[[], object]) -> float:
        times = []
        for _ in range(3):
            backend.to_host(one)  # which waits for a GPU
            start = time.perf_counter()
            work()
            backend.to_host(one)
            times.append(time.perf_counter() - start)
        return min(times)

    def product_seconds(operand: Csr | np.ndarray, precision: np.dtype) -> float:
        """For a multiply-add of both products with a thin matrix."""
        right = backend.convert(thin, precision)
        left = backend.convert(backend.product(operand, right), precision)
        both = seconds(lambda: backend.product(operand, right))
        both += seconds(lambda: backend.product(operand, left, transposed=True))
        return both / (2 * _WIDTH * (operand.data.size if isinstance(operand, Csr) else operand.size))

    # A GPU that has quick float64 is not planned to use float32.
    precision = SINGLE if SINGLE in backend.profile.precisions else DOUBLE
    operand = backend.convert(dense, precision)
    yield "square", seconds(lambda: backend.add_square(total, operand)) / (dense.size * _N_GENES / 2)
    yield "thin", product_seconds(operand, precision)
    if rates.slow_double:
        yield "slow_double", product_seconds(backend.convert(dense, DOUBLE), DOUBLE)
    if rates.half:
        half = backend.convert(dense, HALF)
        yield "half", seconds(lambda: backend.add_square(total, half)) / (dense.size * _N_GENES)
    if isinstance(backend, Cpu):
        yield "sparse", product_seconds(block, SINGLE)
        n_pairs = block.data.size**2 / len(dense) / 2
        yield "pair", seconds(lambda: backend.add_rare_products(total, block, dense[:, :0])) / n_pairs
    else:
        yield "sparse", product_seconds(backend.cast(block, DOUBLE), DOUBLE)
    vector = backend.xp.ones(_N_GENES, dtype=dense.dtype)
    yield "touch", seconds(lambda: dense @ vector) / dense.size

    size = min(rates.full_eigh_up_to, len(dense))
    symmetric = backend.asarray(np.cov(rng.random((size, size))))
    eigh_seconds = seconds(lambda: backend.xp.linalg.eigh(symmetric))
    if rates.eigh_row:
        yield "eigh_row", eigh_seconds / size
        yield "launch", seconds(lambda: [one + one for _ in range(_SMALL_CALLS)]) / _SMALL_CALLS
    else:
        yield "eigh", eigh_seconds / size**3

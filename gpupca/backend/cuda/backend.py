"""CuPy and cuBLAS, with blocks read and uploaded ahead by the host's threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, Csr, is_on_gpu, values_of
from gpupca.backend.cuda import blas, kernels
from gpupca.backend.cuda.cupy_import import cupy
from gpupca.backend.cuda.devices import has_quick_float64, name_and_memory, using_gpu
from gpupca.backend.cuda.pool import Pool
from gpupca.backend.cuda.transfers import Transfer, start_download, start_upload, to_host
from gpupca.backend.gpu_profile import CONSUMER_RATES, DATA_CENTRE_RATES, gpu_profile
from gpupca.backend.limits import Resources
from gpupca.threads import ordered_map


class Cuda(Backend):
    """One job's use of one GPU."""

    gpu: int
    device = None  # arrays are made on the current GPU

    def __init__(self, gpu: int, resources: Resources) -> None:
        self.gpu = gpu
        self.xp = _namespace()
        self._downloads: deque[Transfer] = deque()
        name, total = name_and_memory(gpu)
        with using_gpu(gpu):
            self._pool = Pool(total, resources.gpu_memory)
        rates = DATA_CENTRE_RATES if has_quick_float64(gpu) else CONSUMER_RATES
        self.profile = gpu_profile(name, rates, self._pool.budget, resources)

    @contextmanager
    def activate(self, block_threads: int = 1) -> Iterator[None]:
        with using_gpu(self.gpu), self._pool.in_use():
            yield

    def release(self) -> None:
        with self.activate():
            self._pool.release()

    def free_memory(self) -> int:
        with self.activate():
            return self._pool.available()

    def upload(self, block: Block) -> Block:
        return _each_array(block, self.asarray) if is_on_gpu(values_of(block)) else super().upload(block)

    def stream[Span](
        self, read: Callable[[Span], Block], spans: Sequence[Span]
    ) -> Generator[Block, None, None]:
        # A block's upload starts before the kernels of the one before are queued, so it runs beside them.
        uploads: deque[Any] = deque()
        try:
            with closing(ordered_map(read, spans, self.profile.threads)) as blocks:
                for block in blocks:
                    uploads.append(_each_array(block, lambda host: start_upload(host, self.profile.threads)))
                    if len(uploads) > 1:
                        yield _each_array(uploads.popleft(), Transfer.wait)
            while uploads:
                yield _each_array(uploads.popleft(), Transfer.wait)
        finally:
            for upload in uploads:
                _each_array(upload, Transfer.wait)

    def to_host(self, array: Array) -> np.ndarray:
        return to_host(array, self.profile.threads)

    def download(self, array: Array, out: np.ndarray) -> None:
        self._downloads.append(start_download(array, out, self.profile.threads))
        if len(self._downloads) > 2:  # so that the arrays do not pile up, and the GPU still has work
            self._downloads.popleft().wait()

    def finish_downloads(self) -> None:
        while self._downloads:
            self._downloads.popleft().wait()

    def densify(self, block: Csr, dtype: DTypeLike) -> Array:
        return self.convert(block, dtype)

    def convert(
        self,
        block: Block,
        dtype: DTypeLike,
        shift: Array | None = None,
        scale: Array | None = None,
        *,
        by_row: bool = False,
    ) -> Array:
        if shift is None and scale is None and not isinstance(block, Csr) and block.dtype == dtype:
            return block
        shift, scale = (x if x is None else cupy.ascontiguousarray(x, np.float64) for x in (shift, scale))
        return kernels.convert(self.as_float(block), dtype, shift, scale, by_row)

    def by_row(self, block: Block, per_row: Array) -> Array:
        return kernels.repeat_by_row(block, per_row) if isinstance(block, Csr) else per_row[:, None]

    def row_sums(self, block: Block) -> Array:
        return kernels.row_sums(self.as_float(block))

    def count_true(self, mask: Array) -> Array:
        return kernels.row_sums(self.cast(mask, np.float32))[:, None]

    def column_moments(self, block: Block, row_factors: Array | None = None) -> tuple[Array, Array]:
        factors = None if row_factors is None else cupy.ascontiguousarray(row_factors, np.float64)
        return kernels.column_moments(self.as_float(block), factors)

    def for_products(self, block: Block, dtype: DTypeLike) -> Block:
        return self.cast(block, np.float64) if self.keeps_sparse(block, dtype) else self.convert(block, dtype)

    def product(self, block: Block, thin: Array, *, transposed: bool = False) -> Array:
        if isinstance(block, Csr):
            total = self.zeros(block.shape[transposed], thin.shape[1])
            left = kernels.transposed(block) if transposed else block
            kernels.add_product(total, left, cupy.ascontiguousarray(thin, np.float64))
            return self.cast(total, thin.dtype)
        return blas.transposed_product(block, thin) if transposed else blas.product(block, thin)

    def add_weighted_rows(self, total: Array, weights: Csr, block: Block) -> None:
        kernels.add_product(total, kernels.transposed(self.as_float(weights)), self.as_float(block))

    def fused(self, formula: Callable[..., Any]) -> Callable[..., Any]:
        return _fused(formula)

    def add_square(self, total: Array, dense: Array) -> None:
        blas.add_square(total, dense)


@cache
def _namespace() -> SimpleNamespace:
    """CuPy as the array API has it, except for the functions that would leave the thread on GPU 0."""
    import array_api_compat.cupy

    def asarray(array: Any, dtype: DTypeLike | None = None, device: None = None) -> Array:
        return cupy.asarray(array, dtype)

    return SimpleNamespace(**vars(array_api_compat.cupy) | {"asarray": asarray, "clip": cupy.clip})


@cache
def _fused(formula: Callable[..., Any]) -> Callable[..., Any]:
    return cupy.fuse(kernel_name=formula.__name__)(partial(formula, _namespace()))


def _each_array(block: Block, function: Callable[[Any], Any]) -> Block:
    return block.moved(function) if isinstance(block, Csr) else function(block)

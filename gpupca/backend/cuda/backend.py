"""CuPy and cuBLAS, with blocks read and uploaded ahead by the host's threads."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, Csr
from gpupca.backend.cpu import CORE_RATES
from gpupca.backend.cuda import blas, kernels
from gpupca.backend.cuda.cupy_import import cupy
from gpupca.backend.cuda.devices import name_and_memory, using_gpu
from gpupca.backend.cuda.transfers import Transfer, start_download, start_upload, to_host
from gpupca.backend.limits import Resources
from gpupca.backend.profile import DOUBLE, HALF, SINGLE, Profile
from gpupca.backend.rates import Rates
from gpupca.threads import ordered_map

# For an H100.
_RATES = Rates(
    square=4e-14,
    thin=4e-14,
    sparse=None,
    pair=None,
    touch=1.6e-12,
    read=CORE_RATES.read,
    eigh=9e-13,
    full_eigh_up_to=1200,
    half=2.4e-15,
    launch=1e-5,
    stall=1e-4,
    eigh_row=1e-5,
)
_DEFAULT_MEMORY_FRACTION = 0.9
_BUDGET_STEP = 2**-0.25
_BLOCK_VALUES, _BLOCK_ENTRIES = 2**24, 2**29


class Cuda(Backend):
    gpu: int
    device = None  # arrays are made on the current GPU

    def __init__(self, gpu: int, resources: Resources) -> None:
        self.gpu, self.xp = gpu, _namespace()
        # A cap needs a pool of its own. Otherwise the caller's allocator, which may be RMM's, stays in use.
        self._pool = None if resources.gpu_memory is None else cupy.cuda.MemoryPool()
        self._downloads: deque[Transfer] = deque()
        name, total = name_and_memory(gpu)
        memory = _budget(resources.gpu_memory or total, total, self.free_memory())
        if self._pool is not None:
            with using_gpu(gpu):
                self._pool.set_limit(size=memory)
        # Data-centre GPUs run float64 at half the speed of float32, and the others at a 32nd or less.
        quick_double = cupy.cuda.Device(gpu).attributes["SingleToDoublePrecisionPerfRatio"] <= 4
        precisions = (HALF, DOUBLE) if quick_double else (HALF, SINGLE, DOUBLE)
        threads, host_memory = resources.thread_count(), resources.memory_budget()
        self.profile = Profile(
            "gpu", name, _RATES, precisions, threads, 1, memory, host_memory, _BLOCK_VALUES, _BLOCK_ENTRIES
        )

    @contextmanager
    def activate(self, block_threads: int = 1) -> Iterator[None]:
        allocator = nullcontext() if self._pool is None else cupy.cuda.using_allocator(self._pool.malloc)
        with using_gpu(self.gpu), allocator:
            yield

    def release(self) -> None:
        with self.activate():
            (self._pool or cupy.get_default_memory_pool()).free_all_blocks()

    def free_memory(self) -> int:
        with self.activate():
            return (
                cupy.cuda.runtime.memGetInfo()[0]
                + (self._pool or cupy.get_default_memory_pool()).free_bytes()
            )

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

    def compact(self, block: Block) -> Block:
        if not isinstance(block, Csr) or (n_stored := int(block.indptr[-1])) == block.data.size:
            return block
        return Csr(
            block.data[:n_stored].copy(), block.indices[:n_stored].copy(), block.indptr, block.n_columns
        )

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
        if isinstance(block, Csr):
            return kernels.row_sums(self.as_float(block))
        return block.sum(axis=1, dtype=np.float64)

    def column_moments(self, block: Block, row_factors: Array | None = None) -> tuple[Array, Array]:
        factors = None if row_factors is None else cupy.ascontiguousarray(row_factors, np.float64)
        return kernels.column_moments(self.as_float(block), factors)

    def product(self, block: Block, thin: Array, *, transposed: bool = False) -> Array:
        if not isinstance(block, Csr) and block.dtype == np.float16:
            return blas.half_product(block.T if transposed else block, thin)
        return super().product(block, thin, transposed=transposed)

    def add_square(self, total: Array, dense: Array) -> None:
        blas.add_square(total, dense)


def _namespace() -> SimpleNamespace:
    """CuPy as the array API has it, except for the functions that would leave the thread on GPU 0."""
    import array_api_compat.cupy

    def asarray(array: Any, dtype: DTypeLike | None = None, device: None = None) -> Array:
        return cupy.asarray(array, dtype)

    return SimpleNamespace(**vars(array_api_compat.cupy) | {"asarray": asarray, "clip": cupy.clip})


def _budget(asked: int, total: int, free: int) -> int:
    """It falls in coarse steps as others take memory, so that blocks and results seldom change with that."""
    whole = total * _DEFAULT_MEMORY_FRACTION
    steps = math.ceil(math.log(max(free, 1) * 0.95 / whole, _BUDGET_STEP))
    return min(asked, int(whole * _BUDGET_STEP ** max(steps, 0)))


def _each_array(block: Block, function: Callable[[Any], Any]) -> Block:
    return block.moved(function) if isinstance(block, Csr) else function(block)

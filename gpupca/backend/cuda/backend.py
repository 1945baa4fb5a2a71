"""The backend for a CUDA GPU: its cuBLAS calls, its operations, and the test that it passes before use."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from gpupca.backend.arrays import Array, Block, Csr, CupyArray
from gpupca.backend.base import Backend
from gpupca.backend.block import is_on_gpu, values_of
from gpupca.backend.cuda import kernels
from gpupca.backend.cuda.cupy_import import cublas, cupy
from gpupca.backend.cuda.devices import has_quick_float64, name_and_memory, using_gpu
from gpupca.backend.cuda.memory import Pool, Transfer, download, start_download, start_upload
from gpupca.backend.gpu_profile import CONSUMER_RATES, DATA_CENTRE_RATES, gpu_profile
from gpupca.backend.limits import Resources
from gpupca.threads import ordered_map

# The error of a float32 sum grows with its length, so long sums are taken this many rows at a time.
_SUM_ROWS = {np.dtype(np.float16): 8192, np.dtype(np.float32): 4096}
_FILLING_COLUMNS = 2**14  # a tile of 64 or 128 for each multiprocessor of a large GPU
_FEWEST_RANGE_ROWS = 512
_CUDA_TYPES = {
    np.dtype(np.float16): cupy.cuda.runtime.CUDA_R_16F,
    np.dtype(np.float32): cupy.cuda.runtime.CUDA_R_32F,
    np.dtype(np.float64): cupy.cuda.runtime.CUDA_R_64F,
}


def add_dense_cross_product(total: CupyArray, dense: CupyArray) -> None:
    """Add at least the lower triangle of `dense.T @ dense` to the float64 `total` (n_columns, n_columns)."""
    if dense.dtype == np.float64:
        _add_lower_triangle(total, dense)
        return
    step = _SUM_ROWS[dense.dtype]
    if dense.dtype == np.float32:
        partial_sum = cupy.zeros(total.shape, np.float32)
        for start in range(0, len(dense), step):
            _add_lower_triangle(partial_sum, dense[start : start + step], beta=0)
            total += partial_sum
        return
    dense = _padded(dense)
    partial_sum = cupy.zeros((dense.shape[1], dense.shape[1]), np.float32)
    for start in range(0, len(dense), step):
        rows = dense[start : start + step]
        _gemm(rows.T, rows, partial_sum, beta=1)
    total += partial_sum[: len(total), : len(total)]


def dense_product(left: CupyArray, right: CupyArray) -> CupyArray:
    """Multiply `left` (n_rows, n_inner) by `right` (n_inner, n_columns), giving (n_rows, n_columns).

    Float16 matrices come from `kernels.convert`, and give float32.
    """
    n_rows = left.shape[0]
    n_columns = right.shape[1]
    dtype = np.promote_types(left.dtype, right.dtype)
    if dtype == np.float16:
        left = _padded(left)
        right = _padded(right)
    else:
        left = _for_cublas(left.astype(dtype, copy=False))
        right = _for_cublas(right.astype(dtype, copy=False))
    out = cupy.empty((left.shape[0], right.shape[1]), np.promote_types(dtype, np.float32))
    _gemm(left, right, out, beta=0)
    return out[:n_rows, :n_columns]


def dense_transposed_product(block: CupyArray, vectors: CupyArray) -> CupyArray:
    """Compute `block.T @ vectors` (n_columns, n_vectors), for `vectors` (n_rows, n_vectors).

    A result with few columns has too few tiles to fill a GPU, so ranges of rows are multiplied side by side.
    """
    n_rows, n_columns = block.shape
    n_ranges = min(_FILLING_COLUMNS // n_columns, n_rows // _FEWEST_RANGE_ROWS)
    if n_ranges < 2 or block.dtype == np.float16 or not block.flags.c_contiguous:
        return dense_product(block.T, vectors)
    length = n_rows // n_ranges
    vectors = cupy.ascontiguousarray(vectors, block.dtype)
    partials = cupy.empty((n_ranges, n_columns, vectors.shape[1]), block.dtype)
    steps = length * n_columns, length * vectors.shape[1]
    _gemm(block[:length].T, vectors[:length], partials, beta=0, steps=steps)
    rest = n_rows % n_ranges
    if rest:
        _gemm(block[-rest:].T, vectors[-rest:], partials[0], beta=1)
    ones = cupy.ones((1, n_ranges), block.dtype)
    return dense_product(ones, partials.reshape(n_ranges, -1)).reshape(partials.shape[1:])


def _padded(half: CupyArray) -> CupyArray:
    """The whole array, zeros included, of which `kernels.convert` gave this view."""
    padded = half.base if half.strides == half.base.strides else half.base.T
    assert half.data.ptr == padded.data.ptr
    return padded


def _add_lower_triangle(total: CupyArray, dense: CupyArray, beta: float = 1) -> None:
    """Set the lower triangle of `total` to that of `dense.T @ dense + beta * total`."""
    # Transposed, C-ordered arrays are the Fortran-ordered ones that cuBLAS takes without a copy.
    if dense.flags.f_contiguous and min(dense.shape) > 1:
        cupy.cublas.syrk("T", dense, out=total.T, beta=beta)
    else:
        cupy.cublas.syrk("N", cupy.ascontiguousarray(dense).T, out=total.T, beta=beta)


def _gemm(
    left: CupyArray, right: CupyArray, out: CupyArray, beta: float, steps: tuple[int, int] | None = None
) -> None:
    """Set the C-ordered `out` to `left @ right + beta * out`.

    With `steps`, `out` is a stack of matrices, and the operands of each lie that many values further on.
    """
    left_operation, *left_operand = _operand(left)
    right_operation, *right_operand = _operand(right)
    n_rows, n_columns = out.shape[-2:]
    out_operand = out.data.ptr, _CUDA_TYPES[out.dtype], n_columns
    factors = np.array([1, beta], out.dtype)
    alpha_address = factors.ctypes.data
    beta_address = factors[1:].ctypes.data
    computing = cublas.CUBLAS_COMPUTE_64F if out.dtype == np.float64 else cublas.CUBLAS_COMPUTE_32F
    handle = cupy.cuda.device.get_cublas_handle()
    # cuBLAS reads a C-ordered array as its transpose, so it is asked for right.T @ left.T.
    problem = handle, right_operation, left_operation, n_columns, n_rows, left.shape[1], alpha_address
    mode = cublas.getPointerMode(handle)
    cublas.setPointerMode(handle, cublas.CUBLAS_POINTER_MODE_HOST)
    try:
        if steps is None:
            operands = *right_operand, *left_operand, beta_address, *out_operand
            cublas.gemmEx(*problem, *operands, computing, cublas.CUBLAS_GEMM_DEFAULT)
        else:
            inputs = *right_operand, steps[1], *left_operand, steps[0]
            outputs = beta_address, *out_operand, n_rows * n_columns, len(out)
            cublas.gemmStridedBatchedEx(*problem, *inputs, *outputs, computing, cublas.CUBLAS_GEMM_DEFAULT)
    finally:
        cublas.setPointerMode(handle, mode)


def _for_cublas(array: CupyArray) -> CupyArray:
    """Give the matrix, or a copy unless it is contiguous along one axis and steps forward on the other."""
    (near, length), (far, _) = sorted(zip(array.strides, array.shape, strict=True))
    return array if near == array.itemsize and far >= near * length else cupy.ascontiguousarray(array)


def _operand(array: CupyArray) -> tuple[int, int, int, int]:
    """The operation that gives cuBLAS the array's transpose, then its address, type and leading dimension."""
    if array.flags.c_contiguous:  # whose strides may be anything along an axis of length 1
        operation = cublas.CUBLAS_OP_N
        leading = array.shape[1]
    elif array.strides[1] == array.itemsize:
        operation = cublas.CUBLAS_OP_N
        leading = array.strides[0] // array.itemsize
    else:
        operation = cublas.CUBLAS_OP_T
        leading = array.strides[1] // array.itemsize
    return operation, array.data.ptr, _CUDA_TYPES[array.dtype], leading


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

    def stream[RowRange](
        self, read: Callable[[RowRange], Block], row_ranges: Sequence[RowRange]
    ) -> Generator[Block, None, None]:
        # A block's upload starts before the kernels of the one before are queued, so it runs beside them.
        uploads: deque[Any] = deque()
        try:
            with closing(ordered_map(read, row_ranges, self.profile.threads)) as blocks:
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
        return download(array, self.profile.threads)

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

    def product(self, block: Block, vectors: Array, *, transposed: bool = False) -> Array:
        if isinstance(block, Csr):
            n_out = block.n_columns if transposed else block.shape[0]
            total = self.zeros(n_out, vectors.shape[1])
            left = kernels.transposed(block) if transposed else block
            kernels.add_product(total, left, cupy.ascontiguousarray(vectors, np.float64))
            return self.cast(total, vectors.dtype)
        return dense_transposed_product(block, vectors) if transposed else dense_product(block, vectors)

    def add_weighted_rows(self, total: Array, weights: Csr, block: Block) -> None:
        kernels.add_product(total, kernels.transposed(self.as_float(weights)), self.as_float(block))

    def fused(self, formula: Callable[..., Any]) -> Callable[..., Any]:
        return _fused(formula)

    def add_cross_product(self, total: Array, dense: Array) -> None:
        add_dense_cross_product(total, dense)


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
    """Apply `function` to a dense block, or to each of the three arrays of a sparse one."""
    return block.moved(function) if isinstance(block, Csr) else function(block)


def probe(gpu: int) -> None:
    """Run a solver's kernels and library calls on a small matrix, and raise unless NumPy agrees."""
    # Small whole numbers are exact in every precision.
    values = np.random.default_rng(0).integers(-6, 5, (37, 21)).clip(min=0).astype(np.float64)
    shift = values[0]
    cross_product = (values - shift).T @ (values - shift)
    backend = Cuda(gpu, Resources(threads=1))
    with backend.activate():
        (block,) = backend.stream(Csr.from_scipy, [sparse.csr_array(values, dtype=np.float32)])
        total = backend.zeros(*cross_product.shape)
        backend.add_cross_product(total, backend.convert(block, np.float16, backend.asarray(shift)))
        exact = backend.asarray(cross_product)
        checks = {
            "column means": (backend.column_moments(block)[0], values.mean(axis=0), 1e-12),
            "float16 products": (total, cross_product, 1e-4),
            "float64 products": (backend.dense(block, np.float64) @ exact, values @ cross_product, 1e-12),
            "eigenvalues": (backend.xp.linalg.eigh(exact)[0], np.linalg.eigvalsh(cross_product), 1e-10),
        }
        for name, (found, expected, tolerance) in checks.items():
            if not np.abs(backend.to_host(found) - expected).max() <= tolerance * np.abs(expected).max():
                raise ArithmeticError(f"its {name} differ from NumPy's")

"""Products that CuPy's `@` lacks: symmetric or very long ones, of float16, and of views without a copy."""

import numpy as np

from gpupca.backend.block import CupyArray
from gpupca.backend.cuda.cupy_import import cublas, cupy

# The error of a float32 sum grows with its length, so long sums are taken in runs of this many rows.
_SUM_ROWS = {np.dtype(np.float16): 8192, np.dtype(np.float32): 4096}
_FILLING_COLUMNS = 2**14  # a tile of 64 or 128 for each multiprocessor of a large GPU
_SHORTEST_RUN = 512
_CUDA_TYPES = {
    np.dtype(np.float16): cupy.cuda.runtime.CUDA_R_16F,
    np.dtype(np.float32): cupy.cuda.runtime.CUDA_R_32F,
    np.dtype(np.float64): cupy.cuda.runtime.CUDA_R_64F,
}


def add_square(total: CupyArray, dense: CupyArray) -> None:
    """Add at least the lower triangle of `dense.T @ dense` to the float64 `total`."""
    if dense.dtype == np.float64:
        _add_lower_triangle(total, dense)
        return
    step = _SUM_ROWS[dense.dtype]
    if dense.dtype == np.float32:
        partial = cupy.zeros(total.shape, np.float32)
        for start in range(0, len(dense), step):
            _add_lower_triangle(partial, dense[start : start + step], beta=0)
            total += partial
        return
    dense = _padded(dense)
    partial = cupy.zeros((dense.shape[1], dense.shape[1]), np.float32)
    for start in range(0, len(dense), step):
        rows = dense[start : start + step]
        _gemm(rows.T, rows, partial, beta=1)
    total += partial[: len(total), : len(total)]


def product(left: CupyArray, right: CupyArray) -> CupyArray:
    """`left @ right`. Float16 matrices come from `kernels.convert`, and give float32."""
    n_rows = left.shape[0]
    n_columns = right.shape[1]
    dtype = np.promote_types(left.dtype, right.dtype)
    if dtype == np.float16:
        left = _padded(left)
        right = _padded(right)
    else:
        left = _readable(left.astype(dtype, copy=False))
        right = _readable(right.astype(dtype, copy=False))
    out = cupy.empty((left.shape[0], right.shape[1]), np.promote_types(dtype, np.float32))
    _gemm(left, right, out, beta=0)
    return out[:n_rows, :n_columns]


def transposed_product(block: CupyArray, thin: CupyArray) -> CupyArray:
    """`block.T @ thin`, for a block of rows x columns and a thin matrix of rows x width.

    A result with few columns has too few tiles to fill a GPU, so runs of rows are multiplied side by side.
    """
    n_rows, n_columns = block.shape
    n_runs = min(_FILLING_COLUMNS // n_columns, n_rows // _SHORTEST_RUN)
    if n_runs < 2 or block.dtype == np.float16 or not block.flags.c_contiguous:
        return product(block.T, thin)
    length = n_rows // n_runs
    thin = cupy.ascontiguousarray(thin, block.dtype)
    partials = cupy.empty((n_runs, n_columns, thin.shape[1]), block.dtype)
    steps = length * n_columns, length * thin.shape[1]
    _gemm(block[:length].T, thin[:length], partials, beta=0, steps=steps)
    if rest := n_rows % n_runs:
        _gemm(block[-rest:].T, thin[-rest:], partials[0], beta=1)
    ones = cupy.ones((1, n_runs), block.dtype)
    return product(ones, partials.reshape(n_runs, -1)).reshape(partials.shape[1:])


def _padded(half: CupyArray) -> CupyArray:
    """The whole array, zeros included, of which `kernels.convert` gave this view."""
    padded = half.base if half.strides == half.base.strides else half.base.T
    assert half.data.ptr == padded.data.ptr
    return padded


def _add_lower_triangle(total: CupyArray, dense: CupyArray, beta: float = 1) -> None:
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


def _readable(array: CupyArray) -> CupyArray:
    """The matrix, or a copy unless it is contiguous along one axis and steps forward along the other."""
    (near, length), (far, _) = sorted(zip(array.strides, array.shape, strict=True))
    return array if near == array.itemsize and far >= near * length else cupy.ascontiguousarray(array)


def _operand(array: CupyArray) -> tuple[int, int, int, int]:
    """The operation that gives cuBLAS the array's transpose, then its address, type and leading dimension."""
    if array.flags.c_contiguous:  # whose strides may be anything along an axis of length 1
        operation, leading = cublas.CUBLAS_OP_N, array.shape[1]
    elif array.strides[1] == array.itemsize:
        operation, leading = cublas.CUBLAS_OP_N, array.strides[0] // array.itemsize
    else:
        operation, leading = cublas.CUBLAS_OP_T, array.strides[1] // array.itemsize
    return operation, array.data.ptr, _CUDA_TYPES[array.dtype], leading

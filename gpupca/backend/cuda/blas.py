"""The products that CuPy's `@` does not offer: symmetric ones, and float16 into float32."""

import numpy as np

from gpupca.backend.block import CupyArray
from gpupca.backend.cuda.cupy_import import cublas, cupy

# The error of a float32 sum grows with its length, so long sums are taken in runs of this many rows.
_SUM_ROWS = {np.dtype(np.float16): 8192, np.dtype(np.float32): 4096}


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
        _half_product(rows.T, rows, partial, beta=1)
    total += partial[: len(total), : len(total)]


def half_product(left: CupyArray, right: CupyArray) -> CupyArray:
    """`left @ right` on tensor cores, in float32. Each is float16 from `kernels.convert`, or its `.T`."""
    padded_left, padded_right = _padded(left), _padded(right)
    out = cupy.empty((padded_left.shape[0], padded_right.shape[1]), np.float32)
    _half_product(padded_left, padded_right, out, beta=0)
    return out[: left.shape[0], : right.shape[1]]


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


def _half_product(left: CupyArray, right: CupyArray, out: CupyArray, beta: float) -> None:
    # cuBLAS reads a C-ordered array as its transpose, so it is asked for right.T @ left.T.
    (right_operation, *right_operand), (left_operation, *left_operand) = map(_operand, (right, left))
    factors, handle = np.array([1, beta], np.float32), cupy.cuda.device.get_cublas_handle()
    mode = cublas.getPointerMode(handle)
    cublas.setPointerMode(handle, cublas.CUBLAS_POINTER_MODE_HOST)
    try:
        cublas.gemmEx(
            *(handle, right_operation, left_operation, *out.shape[::-1], left.shape[1]),
            *(factors.ctypes.data, *right_operand, *left_operand, factors[1:].ctypes.data),
            *(out.data.ptr, cupy.cuda.runtime.CUDA_R_32F, out.shape[1]),
            *(cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT),
        )
    finally:
        cublas.setPointerMode(handle, mode)


def _operand(array: CupyArray) -> tuple[int, int, int, int]:
    """The operation that gives cuBLAS the array's transpose, then its address, type and leading dimension."""
    by_rows = array.strides[1] == array.itemsize
    stride, length = (array.strides[0], array.shape[1]) if by_rows else (array.strides[1], array.shape[0])
    operation = cublas.CUBLAS_OP_N if by_rows else cublas.CUBLAS_OP_T
    return operation, array.data.ptr, cupy.cuda.runtime.CUDA_R_16F, max(stride // array.itemsize, length)

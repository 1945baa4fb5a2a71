"""Copies between the host and a GPU that run beside its kernels.

Threads move an array in pieces, each through a pinned buffer and on a stream of its own. That is six times as
fast as a copy from pageable memory, and fifteen times as fast as one to it.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache

import numpy as np

from gpupca.backend.block import CupyArray
from gpupca.backend.cuda.cupy_import import cupy

_PIECE_BYTES = 2**22  # pinning costs 0.35 s a GB, so each thread keeps one small buffer
_PINNED_FROM_BYTES = 2**18  # a smaller copy is done before a thread could start it
_own = threading.local()


@dataclass(frozen=True)
class Transfer:
    """A copy under way. It must be waited for, because the pool hands out again the memory that is let go."""

    array: CupyArray  # on the GPU
    pieces: list[Future[None]]

    def wait(self) -> CupyArray:
        wait(self.pieces)
        for piece in self.pieces:
            piece.result()
        return self.array


def to_host(array: CupyArray, threads: int = 1) -> np.ndarray:
    if array.nbytes < _PINNED_FROM_BYTES:
        return cupy.asnumpy(array)
    out = np.empty(array.shape, array.dtype)
    start_download(array, out, threads).wait()
    return out


def start_upload(host: np.ndarray, threads: int) -> Transfer:
    if host.ndim == 2 and host.strides[0] < host.strides[1] and min(host.shape) > 1:
        transposed = start_upload(host.T, threads)
        return Transfer(transposed.array.T, transposed.pieces)
    return _start(_upload_piece, cupy.empty(host.shape, host.dtype), host, threads)


def start_download(array: CupyArray, out: np.ndarray, threads: int) -> Transfer:
    return _start(_download_piece, cupy.ascontiguousarray(array), out, threads)


def _start(move: Callable[..., None], array: CupyArray, host: np.ndarray, threads: int) -> Transfer:
    # Kernels that are already queued may have yet to write this memory, or to read what it held before.
    queued = cupy.cuda.get_current_stream().record(cupy.cuda.Event(disable_timing=True))
    pool = _pool(move, array.device.id, threads)
    return Transfer(array, [pool.submit(move, array[piece], host[piece], queued) for piece in _pieces(host)])


def _pieces(array: np.ndarray) -> list[tuple[int | slice, ...]]:
    """Runs of rows that fit a buffer, or runs within each row if one row is too long."""
    if not array.size:
        return []
    if step := _PIECE_BYTES // array[:1].nbytes:
        return [(slice(start, start + step),) for start in range(0, len(array), step)]
    return [(row, *piece) for row in range(len(array)) for piece in _pieces(array[row])]


@cache
def _pool(move: Callable[..., None], gpu: int, threads: int) -> ThreadPoolExecutor:
    """One for each direction, because a download waits for kernels that the next upload need not wait for."""
    return ThreadPoolExecutor(threads, initializer=cupy.cuda.runtime.setDevice, initargs=(gpu,))


def _upload_piece(array: CupyArray, host: np.ndarray, queued: object) -> None:
    buffer = _buffer_like(host)
    np.copyto(buffer, host)
    _copy(array.data.copy_from_host_async, buffer, queued)


def _download_piece(array: CupyArray, host: np.ndarray, queued: object) -> None:
    buffer = _buffer_like(host)
    _copy(array.data.copy_to_host_async, buffer, queued)
    np.copyto(host, buffer)


def _buffer_like(host: np.ndarray) -> np.ndarray:
    if not hasattr(_own, "buffer"):
        _own.stream = cupy.cuda.Stream(non_blocking=True)
        _own.done = cupy.cuda.Event(block=True, disable_timing=True)
        _own.buffer = np.frombuffer(cupy.cuda.alloc_pinned_memory(_PIECE_BYTES), np.uint8)
    return _own.buffer[: host.nbytes].view(host.dtype).reshape(host.shape)


def _copy(copy_async: Callable[..., None], buffer: np.ndarray, queued: object) -> None:
    _own.stream.wait_event(queued)
    copy_async(buffer.ctypes.data, buffer.nbytes, _own.stream)
    _own.stream.record(_own.done).synchronize()

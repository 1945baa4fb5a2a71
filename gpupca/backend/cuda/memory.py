"""A job's memory on a GPU: its private pool, and the pinned buffers that move data to and from the host.

Threads move an array in ranges of rows, each through a pinned buffer and on a stream of its own. That is six
times as fast as a copy from pageable memory, and fifteen times as fast as one to it.
"""

import math
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from gpupca.backend.arrays import CupyArray
from gpupca.backend.cuda.cupy_import import cupy

type Allocator = Callable[[int], Any]

# The pool's budget, and the sizes that it allocates.
_DEFAULT_FRACTION = 0.9  # of the card
_USABLE_FRACTION = 0.95  # of what is free; the libraries' workspaces take the rest
_BUDGET_STEP = 2**-0.25
_SMALLEST_BUDGET = 2**20
_ROUNDED_FROM = 2**24  # bytes
_SIZES_PER_DOUBLING = 16

# Copies to and from the host.
_BUFFER_BYTES = 2**22  # pinning costs 0.35 s a GB, so each thread keeps one small buffer
_PINNED_FROM_BYTES = 2**18  # a smaller copy is done before a thread could start it
_this_thread = threading.local()


class Pool:
    """A private pool on the current GPU. It reuses the job's own blocks, and never frees the caller's."""

    def __init__(self, total: int, asked: int | None) -> None:
        """Set the budget from `total`, the card's bytes, and `asked`, the caller's limit, if any."""
        self._allocator = cupy.cuda.get_allocator()
        self._pool = cupy.cuda.memory.SingleDeviceMemoryPool(partial(_allocate_for_pool, self._allocator))
        weakref.finalize(self, self._pool.free_all_blocks).atexit = False
        self._in_reserve = 0  # bytes that another library's pool was found to have spare
        self.budget = self._choose_budget(total, asked)
        if asked is not None:
            self._pool.set_limit(size=self.budget)

    def in_use(self) -> AbstractContextManager[None]:
        """Make this thread's CuPy arrays come from here."""
        return cupy.cuda.using_allocator(self._allocate)

    def release(self) -> None:
        """Give the unused blocks back to where they came from."""
        self._pool.free_all_blocks()

    def available(self) -> int:
        """Count the bytes that the job could still allocate."""
        return max(self._visibly_free() + self._pool.free_bytes(), self._in_reserve - self._pool.used_bytes())

    def _allocate(self, size: int) -> Any:
        # The blocks of a pass differ a little in size. Rounded up, each fits where the last one was.
        step = 2 ** (size.bit_length() - 1) // _SIZES_PER_DOUBLING if size > _ROUNDED_FROM else 1
        block = self._pool.malloc(size + -size % step)
        memory = cupy.cuda.UnownedMemory(block.ptr, size, _Loan(block, self), block.device_id)
        return cupy.cuda.MemoryPointer(memory, 0)

    def _choose_budget(self, total: int, asked: int | None) -> int:
        """Choose a budget that falls in coarse steps as others take memory, so results seldom change."""
        free = self._visibly_free() * _USABLE_FRACTION
        for step in range(math.ceil(math.log(_SMALLEST_BUDGET / total, _BUDGET_STEP)) + 1):
            budget = min(asked or total, int(total * _DEFAULT_FRACTION * _BUDGET_STEP**step))
            if budget <= free:
                break
            if self._holds_in_reserve(budget):
                self._in_reserve = budget
                break
        return budget

    def _visibly_free(self) -> int:
        """Count the bytes that the driver and CuPy's own pools report as free."""
        owner = getattr(self._allocator, "__self__", None)
        pool = owner if isinstance(owner, cupy.cuda.MemoryPool) else cupy.get_default_memory_pool()
        free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def _holds_in_reserve(self, size: int) -> bool:
        """Whether another library's pool has that much to spare, which only asking for it tells.

        The card has less than that free, so asking cannot make the pool grow.
        """
        if isinstance(getattr(self._allocator, "__self__", None), cupy.cuda.MemoryPool):
            return False
        if size <= cupy.cuda.runtime.memGetInfo()[0] or _is_managed(self._allocator):
            return False
        with suppress(MemoryError, cupy.cuda.runtime.CUDARuntimeError):
            self._allocator(size)
            return True
        return False


class _Loan:
    """A block that keeps its pool alive. CuPy never frees a split block whose pool has gone before it."""

    def __init__(self, block: Any, pool: Pool) -> None:
        self.block = block
        self.pool = pool

    def __del__(self) -> None:
        del self.block  # before the pool


def _allocate_for_pool(allocator: Allocator, size: int) -> Any:
    """Get `size` bytes for the private pool, from the caller's allocator or from the driver."""
    default = cupy.get_default_memory_pool()
    if allocator == default.malloc and size > default.free_bytes():
        # CuPy's pool would grow and keep the block after the job, so it comes from the driver if it can.
        with suppress(cupy.cuda.runtime.CUDARuntimeError):
            return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
    try:
        return allocator(size)
    except MemoryError:  # only on the driver's error does a pool free its unused blocks and try again
        raise cupy.cuda.runtime.CUDARuntimeError(cupy.cuda.runtime.errorMemoryAllocation) from None


def _is_managed(allocator: Allocator) -> bool:
    """Whether an allocator gives managed memory.

    That is given in any amount, and pages to the host once the card is full.
    """
    memory = allocator(1)
    return cupy.cuda.runtime.pointerGetAttributes(memory.ptr).type == cupy.cuda.runtime.memoryTypeManaged


@dataclass(frozen=True)
class Transfer:
    """A copy under way. It must be waited for, because the pool hands out again the memory that is let go."""

    array: CupyArray  # on the GPU
    copies: list[Future[None]]  # one for each buffer's worth

    def wait(self) -> CupyArray:
        """Wait until the copy is whole, and give the array on the GPU."""
        wait(self.copies)
        for copy in self.copies:
            copy.result()
        return self.array


def download(array: CupyArray, threads: int = 1) -> np.ndarray:
    """Copy an array to the host, and wait for it."""
    if array.nbytes < _PINNED_FROM_BYTES:
        return cupy.asnumpy(array)
    out = np.empty(array.shape, array.dtype)
    start_download(array, out, threads).wait()
    return out


def start_upload(host: np.ndarray, threads: int) -> Transfer:
    """Start to copy a host array to a new one of the same shape on the current GPU."""
    if host.ndim == 2 and host.strides[0] < host.strides[1] and min(host.shape) > 1:
        transposed = start_upload(host.T, threads)
        return Transfer(transposed.array.T, transposed.copies)
    return _start_transfer(_upload_range, cupy.empty(host.shape, host.dtype), host, threads)


def start_download(array: CupyArray, out: np.ndarray, threads: int) -> Transfer:
    """Start to copy an array into `out`, a host array of the same shape."""
    return _start_transfer(_download_range, cupy.ascontiguousarray(array), out, threads)


def _start_transfer(move: Callable[..., None], array: CupyArray, host: np.ndarray, threads: int) -> Transfer:
    # Kernels that are already queued may have yet to write this memory, or to read what it held before.
    queued = cupy.cuda.get_current_stream().record(cupy.cuda.Event(disable_timing=True))
    executor = _copying_threads(move, array.device.id, threads)
    copies = [executor.submit(move, array[index], host[index], queued) for index in _buffer_ranges(host)]
    return Transfer(array, copies)


def _buffer_ranges(array: np.ndarray) -> list[tuple[int | slice, ...]]:
    """Index an array by ranges of rows that fit a buffer, or by ranges within each row if it is too long."""
    if not array.size:
        return []
    step = _BUFFER_BYTES // array[:1].nbytes
    if step:
        return [(slice(start, start + step),) for start in range(0, len(array), step)]
    return [(row, *index) for row in range(len(array)) for index in _buffer_ranges(array[row])]


@cache
def _copying_threads(move: Callable[..., None], gpu: int, threads: int) -> ThreadPoolExecutor:
    """Give the threads that copy in one direction.

    Each direction has its own, because a download waits for kernels that the next upload need not wait for.
    """
    return ThreadPoolExecutor(threads, initializer=cupy.cuda.runtime.setDevice, initargs=(gpu,))


def _upload_range(array: CupyArray, host: np.ndarray, queued: object) -> None:
    buffer = _buffer_like(host)
    np.copyto(buffer, host)
    _copy_and_wait(array.data.copy_from_host_async, buffer, queued)


def _download_range(array: CupyArray, host: np.ndarray, queued: object) -> None:
    buffer = _buffer_like(host)
    _copy_and_wait(array.data.copy_to_host_async, buffer, queued)
    np.copyto(host, buffer)


def _buffer_like(host: np.ndarray) -> np.ndarray:
    """Give this thread's pinned buffer, with the shape and type of `host`."""
    if not hasattr(_this_thread, "buffer"):
        _this_thread.stream = cupy.cuda.Stream(non_blocking=True)
        _this_thread.done = cupy.cuda.Event(block=True, disable_timing=True)
        _this_thread.buffer = np.frombuffer(cupy.cuda.alloc_pinned_memory(_BUFFER_BYTES), np.uint8)
    return _this_thread.buffer[: host.nbytes].view(host.dtype).reshape(host.shape)


def _copy_and_wait(copy_async: Callable[..., None], buffer: np.ndarray, queued: object) -> None:
    _this_thread.stream.wait_event(queued)
    copy_async(buffer.ctypes.data, buffer.nbytes, _this_thread.stream)
    _this_thread.stream.record(_this_thread.done).synchronize()

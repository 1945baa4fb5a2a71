"""A job's memory on a GPU, taken from whichever allocator the caller has set for CuPy, such as RMM's."""

import math
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

from gpupca.backend.cuda.cupy_import import cupy

_DEFAULT_FRACTION = 0.9  # of the card
_USABLE_FRACTION = 0.95  # of what is free; the libraries' workspaces take the rest
_BUDGET_STEP = 2**-0.25
_SMALLEST_BUDGET = 2**20
_ROUNDED_FROM = 2**24  # bytes
_SIZES_PER_DOUBLING = 16

type Allocator = Callable[[int], Any]


class Pool:
    """A private pool on the current GPU. It reuses the job's own blocks, and never frees the caller's."""

    def __init__(self, total: int, asked: int | None) -> None:
        """`total` is the card's memory, and `asked` the caller's limit for the job, if any."""
        self._allocator = cupy.cuda.get_allocator()
        self._pool = cupy.cuda.memory.SingleDeviceMemoryPool(partial(_take, self._allocator))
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
        """The bytes that the job could still allocate."""
        return max(self._visibly_free() + self._pool.free_bytes(), self._in_reserve - self._pool.used_bytes())

    def _allocate(self, size: int) -> Any:
        # The blocks of a pass differ a little in size. Rounded up, each fits where the last one was.
        step = 2 ** (size.bit_length() - 1) // _SIZES_PER_DOUBLING if size > _ROUNDED_FROM else 1
        block = self._pool.malloc(size + -size % step)
        memory = cupy.cuda.UnownedMemory(block.ptr, size, _Loan(block, self), block.device_id)
        return cupy.cuda.MemoryPointer(memory, 0)

    def _choose_budget(self, total: int, asked: int | None) -> int:
        """The budget falls in coarse steps as others take memory, so that results seldom change."""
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
        """What the driver and CuPy's own pools tell."""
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


def _take(allocator: Allocator, size: int) -> Any:
    """A block for the private pool."""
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
    """Managed memory is given in any amount, and pages to the host once the card is full."""
    memory = allocator(1)
    return cupy.cuda.runtime.pointerGetAttributes(memory.ptr).type == cupy.cuda.runtime.memoryTypeManaged

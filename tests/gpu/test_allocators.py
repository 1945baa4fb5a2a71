"""A job takes its memory from the caller's allocator, and leaves the caller's pool as it was."""

import pytest

import gpupca
from tests.contract import Reference
from tests.gpu.test_devices import on_simulator
from tests.matrices import log_cells

MATRIX = log_cells(3000, 400)


@pytest.mark.parametrize("spare", [0, 10**5, 10**8])
def test_cupys_pool_keeps_its_blocks_and_gains_few(spare, cupy):
    pool = cupy.get_default_memory_pool()
    with cupy.cuda.using_allocator(pool.malloc):
        pool.free_all_blocks()
        pool.malloc(spare)
        before = pool.used_bytes(), pool.total_bytes()
        gpupca.pca(MATRIX, 5, device="gpu")
        assert pool.used_bytes() == before[0]
        # Only a pool whose spare bytes are in pieces may have to grow, and then by less than those.
        assert before[1] <= pool.total_bytes() <= before[1] + spare


@pytest.mark.parametrize("gpu_memory", [None, "30MB"])
def test_an_allocator_without_a_pool_is_asked_seldom(gpu_memory, cupy, as_if_large):
    sizes = []

    def allocate(size):
        sizes.append(size)
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)

    with cupy.cuda.using_allocator(allocate):
        result = gpupca.pca(MATRIX, 5, device="gpu", solver="randomized", gpu_memory=gpu_memory)
    Reference(MATRIX).check(result)
    assert sum(sizes) > MATRIX.data.nbytes
    assert len(sizes) < 60


@pytest.mark.parametrize("gpu_memory", [None, "300MB"])
def test_a_foreign_pool_that_holds_the_whole_card(gpu_memory):
    """As RMM's does: it tells nothing of its size, and raises `MemoryError` when it has too little."""
    script = f"""
import cupy
inner = cupy.cuda.MemoryPool()
inner.malloc(995_000_000)

def allocate(size):
    if size > inner.free_bytes():
        raise MemoryError("std::bad_alloc")
    return inner.malloc(size)

cupy.cuda.set_allocator(allocate)
before = inner.total_bytes()
result = gpupca.pca(log_cells(1500, 2000), 5, device="gpu", solver="covariance", gpu_memory={gpu_memory!r})
print(result.method.device, inner.total_bytes() - before, inner.used_bytes())"""
    assert on_simulator(script, SOFTCUDA_MEMORY="1GB").split() == ["gpu", "0", "0"]


def test_the_limit_of_cupys_pool_bounds_the_budget(cupy):
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(size=20 * 10**6)
    with cupy.cuda.using_allocator(pool.malloc), pytest.raises(gpupca.InputError, match=r"budget is 1\dMB"):
        gpupca.pca(log_cells(1500, 2000), 5, device="gpu", solver="covariance")

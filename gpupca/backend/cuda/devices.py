"""The GPUs that this process sees, and making one of them current."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from gpupca.backend.cuda.cupy_import import cupy
from gpupca.backend.limits import format_size


@contextmanager
def using_gpu(gpu: int) -> Iterator[None]:
    """Make a GPU this thread's current one.

    Every thread starts on GPU 0, and going back there opens a context, which takes memory on a GPU that may
    be another job's. So the thread goes back to GPU 0 only if CuPy holds memory there.
    """
    runtime = cupy.cuda.runtime
    previous = runtime.getDevice()
    goes_back = previous != 0 or cupy.get_default_memory_pool().total_bytes() > 0
    runtime.setDevice(gpu)
    try:
        yield
    finally:
        if goes_back:
            runtime.setDevice(previous)


def is_rocm() -> bool:
    """Whether this CuPy is built for AMD's ROCm rather than for CUDA."""
    return cupy.cuda.runtime.is_hip


def count_gpus() -> int:
    """Count the GPUs that this process sees."""
    return cupy.cuda.runtime.getDeviceCount()


def describe_gpu(gpu: int) -> dict[str, str]:
    """Describe the card, its driver, CuPy and the allocator that CuPy has been given, each under a label."""
    runtime = cupy.cuda.runtime
    name, memory = name_and_memory(gpu)
    allocator = cupy.cuda.get_allocator()
    if allocator == cupy.get_default_memory_pool().malloc:
        allocator_name = "CuPy's default pool"
    else:
        allocator_name = f"{allocator.__module__}.{allocator.__qualname__}"
    return {
        "GPU": f"{name}, {format_size(memory)}, {'quick' if has_quick_float64(gpu) else 'slow'} float64",
        "Driver": f"for CUDA {_version(runtime.driverGetVersion())}",
        "CuPy": f"{cupy.__version__}, on CUDA {_version(runtime.runtimeGetVersion())}",
        "Allocator": allocator_name,
    }


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def describe_gpus() -> list[str]:
    """Give a line for the versions of CuPy and CUDA, and then one for each GPU."""
    runtime = cupy.cuda.runtime
    lines = [
        f"CuPy {cupy.__version__}, CUDA runtime {runtime.runtimeGetVersion()}, driver "
        f"{runtime.driverGetVersion()}"
    ]
    for gpu in range(count_gpus()):
        name, memory = name_and_memory(gpu)
        lines.append(f"GPU {gpu}: {name}, {format_size(memory)}")
    return lines


@cache
def name_and_memory(gpu: int) -> tuple[str, int]:
    """Give a GPU's name and its total memory in bytes."""
    properties = cupy.cuda.runtime.getDeviceProperties(gpu)
    return properties["name"].decode(), properties["totalGlobalMem"]


@cache
def has_quick_float64(gpu: int) -> bool:
    """Whether a GPU's float64 is nearly as quick as its float32.

    Data-centre GPUs run float64 at half the speed of float32, and the others at a 32nd or less.
    """
    runtime = cupy.cuda.runtime
    return runtime.deviceGetAttribute(runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio, gpu) <= 4

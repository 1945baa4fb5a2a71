"""Starting CUDA: whether that works, what it still costs, and doing it while the job is being opened."""

import ctypes
import importlib.util
import os
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpupca.backend.limits import Resources

COLD_START_SECONDS = 1.0  # importing CuPy, opening a context and loading the libraries
_LIBRARY_SECONDS = 0.3  # the last of those: cuBLAS, cuSOLVER and the kernels
_LARGE_INPUT_BYTES = 2**28  # of files; from about here `auto` takes a GPU
_CUDA_BACKEND = "gpupca.backend.cuda"
_NOT_INITIALIZED = 3  # cudaErrorInitializationError, which every call gives after a fork

_lock = threading.Lock()
_problems: dict[int, str | None] = {}  # of the GPUs that have been tried


def has_cupy() -> bool:
    """Whether CuPy is installed, told without importing it."""
    return "cupy" in sys.modules or importlib.util.find_spec("cupy") is not None


def gpu_problem(gpu: int = 0) -> str | None:
    """Why that GPU cannot be used, in one line; None if it can. The first call starts CUDA and tries it."""
    with _lock:
        if gpu not in _problems:
            _problems[gpu] = _try_gpu(gpu)
        return _problems[gpu]


def seconds_to_start() -> float:
    """Estimate the seconds that using the first GPU still costs before any work."""
    if 0 in _problems or _lock.locked():
        return 0
    with suppress(Exception):  # CuPy is not imported, or nothing has started the driver
        if sys.modules["cupy"].cuda.driver.ctxGetCurrent():
            return _LIBRARY_SECONDS
    return COLD_START_SECONDS


def start_early(device: str, inputs: Iterable[object]) -> None:
    """Start CUDA on a thread, if `device` names a GPU, or is "auto" and the `inputs` are large files."""
    gpu = Resources(device).gpu_number() or 0
    if device == "cpu" or gpu in _problems or _lock.locked() or not has_cupy():
        return
    if device == "auto" and sum(map(_file_size, inputs)) < _LARGE_INPUT_BYTES:
        return
    imported = threading.Event()
    threading.Thread(target=_start, args=(gpu, imported), name="gpupca-cuda-start").start()
    # Libraries look for CuPy in `sys.modules` and would find it half loaded, so this thread imports it.
    try:
        with suppress(Exception):  # `gpu_problem` says why, when it is asked
            importlib.import_module(_CUDA_BACKEND)
    finally:
        imported.set()


def _start(gpu: int, imported: threading.Event) -> None:
    """Open the GPU's context, and try the GPU once the caller's thread has imported the backend."""
    with _lock:
        _open_context(gpu)
        imported.wait()
        if _CUDA_BACKEND in sys.modules:
            _problems[gpu] = _try_gpu(gpu)


def _open_context(gpu: int) -> None:
    """Open the context that CuPy will use. CuPy would hold the GIL meanwhile, and so stop the imports.

    A failure is left for CuPy to meet and name.
    """
    with suppress(OSError):
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        device = ctypes.c_int()
        if driver.cuInit(0) == driver.cuDeviceGet(ctypes.byref(device), gpu) == 0:
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), device)


def _file_size(given: object) -> int:
    with suppress(OSError, ValueError):
        if isinstance(given, str | os.PathLike):
            return Path(given).stat().st_size
    return 0


def _try_gpu(gpu: int) -> str | None:
    """Run a small job on the GPU, and say why it failed; None if it did not."""
    if not has_cupy():
        return "CuPy is not installed (for a GPU: pip install 'cupy-cuda13x[ctk]', or cuda12x)"
    try:
        from gpupca.backend.cuda import count_gpus, is_rocm
        from gpupca.backend.cuda.backend import probe

        if is_rocm():
            return "this CuPy is built for AMD's ROCm, and gpupca needs CUDA"
        present = count_gpus()
        if 0 < present <= gpu:
            visible = "only gpu:0" if present == 1 else f"gpu:0 to gpu:{present - 1}"
            return f"there is no gpu:{gpu}; this job sees {visible}"
        probe(gpu)
    except Exception as error:  # a broken driver or toolkit can raise anything, even at import
        if getattr(error, "status", None) == _NOT_INITIALIZED:
            return (
                "CUDA cannot start, as in a process that was forked after its parent used a GPU "
                "(start processes with 'spawn')"
            )
        lines = [line.strip() for line in str(error).splitlines() if any(c.isalnum() for c in line)]
        return f"CUDA does not work here ({type(error).__name__}: {lines[0] if lines else 'no message'})"
    return None


def _forget_parent() -> None:
    """Forget which GPUs were tried. CUDA does not survive a fork, so a child must find out for itself."""
    global _lock
    _lock = threading.Lock()
    _problems.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)

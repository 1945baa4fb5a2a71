"""Which device does the work."""

import importlib.util
from dataclasses import replace
from functools import cache

from gpupca.backend.base import Backend
from gpupca.backend.cpu import Cpu
from gpupca.backend.limits import Resources
from gpupca.errors import InputError
from gpupca.messages import logger

_CUDA_START_SECONDS = 1.5  # importing CuPy and loading cuBLAS and cuSOLVER
_CUDA_CALL_SECONDS = 0.1  # once that is done
_WORTH_NUMBA = 0.08  # SciPy takes about four times as long, which is what loading numba does
_WORTH_THREADS = 0.01  # on a busy machine, BLAS threads can wait for each other longer than this


def choose_backend(resources: Resources, *, cpu_seconds: float, data_on: int | None = None) -> Backend:
    """`cpu_seconds` estimates the job on the CPU; `data_on` is the GPU that already holds the input."""
    named = resources.gpu_number()
    threads = resources.threads or (1 if cpu_seconds < _WORTH_THREADS else None)
    cpu = Cpu(replace(resources, threads=threads), compiled=cpu_seconds > _WORTH_NUMBA)
    if resources.device == "cpu":
        return cpu
    gpu = (data_on or 0) if named is None else named
    if data_on not in (None, gpu):
        raise InputError(f"device is '{resources.device}', and the data is on gpu:{data_on}")
    optional = resources.device == "auto" and data_on is None
    overhead = _CUDA_CALL_SECONDS if gpu_problem.cache_info().currsize else _CUDA_START_SECONDS
    if optional and cpu_seconds < overhead and importlib.util.find_spec("cupy"):
        _say_once("Using the CPU: it finishes a job this small sooner than a GPU would.")
        return cpu
    if (problem := gpu_problem(gpu)) is None:
        from gpupca.backend.cuda import Cuda

        return Cuda(gpu, resources)
    if not optional:
        raise InputError(f"device '{resources.device}' cannot be used: {problem}")
    _say_once(f"Using the CPU: {problem}.")
    return cpu


@cache
def gpu_problem(gpu: int = 0) -> str | None:
    """Why that GPU cannot be used, in one line; None if it can."""
    if importlib.util.find_spec("cupy") is None:
        return "CuPy is not installed (for a GPU: pip install 'cupy-cuda13x[ctk]', or cuda12x)"
    try:
        from gpupca.backend.cuda import count_gpus, probe

        if gpu >= (present := count_gpus()) > 0:
            seen = "only gpu:0" if present == 1 else f"gpu:0 to gpu:{present - 1}"
            return f"there is no gpu:{gpu}; this job sees {seen}"
        probe(gpu)
    except Exception as error:  # a broken driver or toolkit can raise anything, even at import
        lines = [line.strip() for line in str(error).splitlines() if any(c.isalnum() for c in line)]
        return f"CUDA does not work here ({type(error).__name__}: {lines[0] if lines else 'no message'})"
    return None


@cache
def _say_once(sentence: str) -> None:
    logger.info(sentence)

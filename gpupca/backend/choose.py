"""Which device does the work."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from gpupca.backend.base import Backend, Profile
from gpupca.backend.cpu import Cpu
from gpupca.backend.gpu_profile import DATA_CENTRE_RATES, gpu_profile
from gpupca.backend.gpu_start import gpu_problem, has_cupy, seconds_to_start
from gpupca.backend.limits import Resources, format_size
from gpupca.errors import InputError
from gpupca.messages import logger

_GPU_CALL_SECONDS = 0.1  # what any job on a GPU may spend on allocating, and on loading its kernels
_NUMBA_SECONDS = 0.4  # loading it and the CPU's kernels
_WORTH_NUMBA = 0.08  # SciPy takes about four times as long, which is what loading numba does
_WORTH_THREADS = 0.01  # on a busy machine, BLAS threads can wait for each other longer than this
_LARGEST_CARD = 2**37  # bytes


def choose_backend(
    resources: Resources,
    *,
    cpu_seconds: float,
    gpu_seconds: Callable[[Profile], float] = lambda _: 0,
    data_on: int | None = None,
) -> Backend:
    """Choose the device that `resources` names, or for `auto` the one that should finish first.

    `cpu_seconds` is the job's estimated time on the CPU, and `gpu_seconds` gives it for a GPU. Both leave
    start-up out. `data_on` is the GPU that already holds the input.
    """
    named_gpu = resources.gpu_number()
    default_threads = 1 if cpu_seconds < _WORTH_THREADS else None
    threads = resources.threads or default_threads
    cpu = Cpu(replace(resources, threads=threads), compiled=cpu_seconds > _WORTH_NUMBA)
    if resources.device == "cpu":
        return cpu
    default_gpu = data_on or 0
    gpu = default_gpu if named_gpu is None else named_gpu
    if resources.device == "auto" and data_on is None:
        return _quicker_device(cpu, resources, cpu_seconds, gpu_seconds)
    if data_on not in (None, gpu):
        raise InputError(f"device is '{resources.device}', and the data is on gpu:{data_on}")
    if problem := gpu_problem(gpu):
        raise InputError(f"device '{resources.device}' cannot be used: {problem}")
    from gpupca.backend.cuda import Cuda

    return Cuda(gpu, resources)


def _quicker_device(
    cpu: Cpu, resources: Resources, on_cpu: float, gpu_seconds: Callable[[Profile], float]
) -> Backend:
    """Choose the CPU or the first GPU, whichever should finish first, and log the reason."""
    if not has_cupy():
        _say_once(f"Using the CPU: {gpu_problem()}.")
        return cpu
    if cpu.compiled and "gpupca.backend.cpu_kernels" not in sys.modules:
        on_cpu += _NUMBA_SECONDS
    # Only starting CUDA tells which card there is, so first see whether the best one would repay that.
    on_gpu = seconds_to_start() + _GPU_CALL_SECONDS
    if on_gpu < on_cpu:
        on_gpu += gpu_seconds(gpu_profile("", DATA_CENTRE_RATES, _LARGEST_CARD, resources))
    if on_cpu <= on_gpu:
        _say_once("Using the CPU: it finishes a job this small sooner than a GPU would.")
        return cpu
    if problem := gpu_problem():
        _say_once(f"Using the CPU: {problem}.")
        return cpu
    from gpupca.backend.cuda import Cuda

    cuda = Cuda(0, resources)
    on_gpu = _GPU_CALL_SECONDS + gpu_seconds(cuda.profile)
    if math.isinf(on_gpu):
        logger.info(f"Using the CPU: the GPU's budget of {format_size(cuda.profile.memory)} is too small.")
        return cpu
    logger.info(
        f"Using the {'GPU' if on_gpu < on_cpu else 'CPU'}: an estimated {on_gpu:,.1f} s of work on "
        f"{cuda.profile.hardware}, against {on_cpu:,.1f} s on {cpu.profile.hardware}."
    )
    return cuda if on_gpu < on_cpu else cpu


@cache
def _say_once(sentence: str) -> None:
    logger.info(sentence)

"""`gpupca info`: the devices, limits and versions that a job here would have."""

import platform
from importlib.metadata import version

from gpupca.backend.gpu_start import gpu_problem
from gpupca.backend.limits import Resources, format_size, job_memory, job_threads
from gpupca.version import __version__

_LIBRARIES = ("numpy", "scipy", "pandas", "anndata", "h5py", "numba")


def describe() -> str:
    """The text that `gpupca info` prints."""
    lines = [
        f"gpupca {__version__} on Python {platform.python_version()} ({platform.system()} "
        f"{platform.machine()})",
        "Libraries: " + ", ".join(f"{name} {version(name)}" for name in _LIBRARIES),
        f"CPU: {job_threads()} threads",
        f"Memory: {format_size(job_memory())} for this job, of which "
        f"{format_size(Resources().memory_budget())} is the default budget",
    ]
    if problem := gpu_problem():
        return "\n".join([*lines, f"GPU: none usable. {problem}"])
    from gpupca.backend.cuda import describe_gpus

    return "\n".join(lines + describe_gpus())

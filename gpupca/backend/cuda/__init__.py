"""The GPU backend. Importing this package imports CuPy."""

from gpupca.backend.cuda.backend import Cuda, probe
from gpupca.backend.cuda.devices import count_gpus, describe_gpus, is_rocm

__all__ = ["Cuda", "count_gpus", "describe_gpus", "is_rocm", "probe"]

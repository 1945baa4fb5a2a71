"""The GPU backend. Importing this package imports CuPy."""

from gpupca.backend.cuda.backend import Cuda
from gpupca.backend.cuda.devices import count_gpus, describe_gpus, is_rocm
from gpupca.backend.cuda.probe import probe

__all__ = ["Cuda", "count_gpus", "describe_gpus", "is_rocm", "probe"]

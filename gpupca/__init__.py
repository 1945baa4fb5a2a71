"""Exact PCA and sample QC for gene-expression matrices of any size, on a GPU or a CPU."""

import importlib
from typing import TYPE_CHECKING, Any

from gpupca.errors import ConvergenceError, InputError, RunError, require
from gpupca.version import __version__

if TYPE_CHECKING:
    from gpupca import pp
    from gpupca.api.estimator import PCA as PCA
    from gpupca.api.normalize import normalize
    from gpupca.api.pca import pca
    from gpupca.api.qc import QCReport, qc
    from gpupca.api.result import PCAResult, load

__all__ = [
    "ConvergenceError",
    "InputError",
    "PCAResult",
    "QCReport",
    "RunError",
    "__version__",
    "load",
    "normalize",
    "pca",
    "pp",
    "qc",
]

_API_MODULE_OF = {
    "pca": "pca",
    "qc": "qc",
    "QCReport": "qc",
    "PCAResult": "result",
    "load": "result",
    "normalize": "normalize",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `import gpupca` and `gpupca --help` are instant."""
    if name == "pp":
        return importlib.import_module("gpupca.pp")
    if name == "PCA":  # not in __all__, so that `import *` works without scikit-learn
        require("sklearn", package="gpupca[scikit-learn]", purpose="gpupca.PCA")
        return importlib.import_module("gpupca.api.estimator").PCA
    if name in _API_MODULE_OF:
        return getattr(importlib.import_module(f"gpupca.api.{_API_MODULE_OF[name]}"), name)
    raise AttributeError(f"module 'gpupca' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

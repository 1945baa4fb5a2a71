"""CuPy, imported so that a read-only home does not stop it."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path


def _provide_kernel_cache() -> None:
    """Give CuPy a temporary cache folder if it cannot write its own, since `import cupy` would fail."""
    try:
        folder = Path(os.environ.get("CUPY_CACHE_DIR") or Path.home() / ".cupy" / "kernel_cache")
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        os.environ["CUPY_CACHE_DIR"] = tempfile.mkdtemp(prefix="gpupca-kernels-")
        atexit.register(shutil.rmtree, os.environ["CUPY_CACHE_DIR"], ignore_errors=True)


_provide_kernel_cache()

import cupy  # noqa: E402
import cupy.cublas  # noqa: E402
from cupy_backends.cuda.libs import cublas  # noqa: E402

__all__ = ["cublas", "cupy"]

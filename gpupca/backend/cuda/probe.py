"""Whether a GPU works. CuPy imports without a driver, so only real work shows it."""

import numpy as np
from scipy import sparse

from gpupca.backend.block import Csr
from gpupca.backend.cuda.backend import Cuda
from gpupca.backend.limits import Resources


def probe(gpu: int) -> None:
    """Run a solver's kernels and library calls on a small matrix, and raise unless NumPy agrees."""
    # Small whole numbers are exact in every precision.
    values = np.random.default_rng(0).integers(-6, 5, (37, 21)).clip(min=0).astype(np.float64)
    shift = values[0]
    square = (values - shift).T @ (values - shift)
    backend = Cuda(gpu, Resources(threads=1))
    with backend.activate():
        (block,) = backend.stream(Csr.from_scipy, [sparse.csr_array(values, dtype=np.float32)])
        total = backend.zeros(*square.shape)
        backend.add_square(total, backend.convert(block, np.float16, backend.asarray(shift)))
        exact = backend.asarray(square)
        checks = {
            "column means": (backend.column_moments(block)[0], values.mean(axis=0), 1e-12),
            "float16 products": (total, square, 1e-4),
            "float64 products": (backend.dense(block, np.float64) @ exact, values @ square, 1e-12),
            "eigenvalues": (backend.xp.linalg.eigh(exact)[0], np.linalg.eigvalsh(square), 1e-10),
        }
        for name, (found, expected, tolerance) in checks.items():
            if not np.abs(backend.to_host(found) - expected).max() <= tolerance * np.abs(expected).max():
                raise ArithmeticError(f"its {name} differ from NumPy's")

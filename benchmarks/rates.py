"""Measure this processor's rates for the planner: `python -m benchmarks.rates`.

The planner's own are fixed, in `gpupca/backend/cpu.py`, so that a plan does not depend on a machine's load.
"""

import timeit

import numpy as np
from scipy import sparse

from benchmarks.process import describe_processor
from gpupca.backend.block import Csr
from gpupca.backend.cpu import Cpu
from gpupca.backend.limits import Resources


def _seconds(work, units: float) -> float:
    return min(timeit.repeat(work, number=1, repeat=5)) / units


def measure(cpu: Cpu) -> dict[str, float]:
    rng, n_rows, n_columns = np.random.default_rng(0), 8000, 2000
    dense, thin = rng.random((n_rows, n_columns), np.float32), rng.random((n_columns, 64), np.float32)
    block = Csr.from_scipy(sparse.csr_array(dense * (rng.random(dense.shape) < 0.1)))
    total, symmetric = cpu.zeros(n_columns, n_columns), np.cov(dense[:600])

    def both(matrix):
        return lambda: cpu.product(matrix, cpu.product(matrix, thin), transposed=True)

    return {
        "square": _seconds(lambda: cpu.add_square(total, dense), dense.size * n_columns / 2),
        "thin": _seconds(both(dense), 2 * dense.size * 64),
        "sparse": _seconds(both(block), 2 * block.data.size * 64),
        "pair": _seconds(
            lambda: cpu.add_rare_products(total, block, dense[:, :0]), block.data.size**2 / n_rows / 2
        ),
        "touch": _seconds(lambda: dense @ thin[:, 0].copy(), dense.size),
        "eigh": _seconds(lambda: np.linalg.eigh(symmetric), len(symmetric) ** 3),
    }


if __name__ == "__main__":
    print(describe_processor())
    for compiled in (True, False):
        cpu = Cpu(Resources(threads=1), compiled=compiled)
        with cpu.activate():
            for name, rate in measure(cpu).items():
                if compiled or name == "sparse":
                    label = name if compiled else "sparse, by SciPy"
                    print(f"{label:18}{rate:.1e}  planned with {getattr(cpu.profile.rates, name):.1e}")

"""What small copies of the GPU benchmarks ask of the device. Only the simulator can tell."""

import numpy as np
import pytest
from scipy import sparse

from gpupca.check_gpu.data import lognorm, simulate_bulk, simulate_counts
from tests.gpu.test_devices import on_simulator

pytest.importorskip("softcuda")

from benchmarks.trace import BETWEEN, EXACT_PASSES, total, traced

# Rows and genes here, the rows that the plan is made for, the density, and where the data starts.
WORKLOADS = {
    "G1": (3000, 2000, 1_000_000, 0.16, "gpu"),
    "G2": (3000, 2000, 1_000_000, 0.16, "host"),
    "G3": (1500, 8000, 500_000, 0.095, "gpu"),
    "G6": (1500, 12_000, 17_000, 1, "gpu"),
}
SOLVERS = {"G3": {"solver": "randomized"}}


def trace(name, cupy, times=1):
    import cupyx.scipy.sparse

    n_rows, n_genes, planned_rows, density, place = WORKLOADS[name]
    if density == 1:
        data = cupy.asarray(np.tile(simulate_bulk(n_rows, n_genes), (times, 1)))
    else:
        data = sparse.vstack([lognorm(simulate_counts(n_rows, n_genes, density))] * times, format="csr")
        data = cupyx.scipy.sparse.csr_matrix(data) if place == "gpu" else data
    shrink = 2**29 / data.shape[1] / 500 if place == "gpu" else 100
    return traced(data, SOLVERS.get(name, {}), as_if_rows=planned_rows, shrink=shrink)[1]


def stalls_in_passes(stages):
    """Threads that move data wait for events of their own, while the GPU goes on."""
    waits = total([stage for stage in stages if stage.label != BETWEEN], "waits")
    return waits.total() - waits["event"]


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_work_is_tuned(name, cupy, as_if_large):
    stages, doubled = trace(name, cupy), trace(name, cupy, times=2)
    assert max(stage.n_blocks for stage in doubled) > max(stage.n_blocks for stage in stages) > 1
    assert stalls_in_passes(stages) == stalls_in_passes(doubled) == 0
    assert sum(stage.label in EXACT_PASSES for stage in stages) == 2

    products = total([stage for stage in doubled if stage.label != BETWEEN], "multiply-adds")
    assert products["gemm float16"] > 0.7 * products.total()
    for route, n_copies in total(doubled, "copies").items():
        assert "pageable" not in route or total(doubled, "bytes copied")[route] < n_copies * 2**16


@pytest.mark.parametrize("solver", ["covariance", "gram", "randomized"])
@pytest.mark.parametrize("matrix", ["log_cells(3200, 3200)", "structured(3200, 3200).astype('float32')"])
def test_a_first_call_compiles_few_kernels(matrix, solver):
    call = f"gpupca.pca({matrix}, 5, device='gpu', solver='{solver}')"
    assert int(on_simulator(f"{call}\nprint(softcuda.mark()['created']['modules'])")) <= 30

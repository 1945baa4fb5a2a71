"""What small copies of the GPU benchmarks ask of the device. Only the simulator can tell."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpupca.check_gpu.data import lognorm, simulate_bulk, simulate_counts
from tests.gpu.test_devices import on_simulator
from tests.matrices import cell_counts, log_cells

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
    shrink = 2**28 / data.shape[1] / 500 if place == "gpu" else 100
    return traced(data, SOLVERS.get(name, {}), as_if_rows=planned_rows, shrink=shrink)[1]


def stalls_in_passes(stages):
    """Threads that move data wait for events of their own, while the GPU goes on."""
    waits = total([stage for stage in stages if stage.label != BETWEEN], "waits")
    return waits.total() - waits["event"]


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_work_is_tuned(name, cupy, as_if_large, card_class):
    stages, doubled = trace(name, cupy), trace(name, cupy, times=2)
    assert max(stage.n_blocks for stage in doubled) > max(stage.n_blocks for stage in stages) > 1
    assert stalls_in_passes(stages) == stalls_in_passes(doubled) == 0
    assert sum(stage.label in EXACT_PASSES for stage in stages) == 2

    products = total([stage for stage in doubled if stage.label != BETWEEN], "multiply-adds")
    assert products["gemm float16"] > 0.7 * products.total()
    for route, n_copies in total(doubled, "copies").items():
        assert "pageable" not in route or total(doubled, "bytes copied")[route] < n_copies * 2**16


def test_a_card_with_slow_float64_leaves_little_of_it_to_the_libraries(cupy, as_if_large, monkeypatch):
    monkeypatch.setattr("gpupca.backend.cuda.backend.has_quick_float64", lambda gpu: False)
    n_rows, n_genes, planned_rows, *_ = WORKLOADS["G1"]
    per_entry = 0
    for stage in trace("G1", cupy):
        in_float64 = sum(count for name, count in stage["multiply-adds"].items() if "float64" in name)
        # The work between passes does not grow with the rows.
        per_entry += in_float64 / n_genes / (planned_rows if stage.label == BETWEEN else n_rows)
    assert 0 < per_entry < 15


@pytest.mark.parametrize("solver", ["covariance", "gram", "randomized"])
@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("n_comps", [3, 50])
def test_float16_products_are_aligned_at_odd_sizes(n_comps, container, solver, as_if_large):
    matrix = container(log_cells(403, 1999).toarray())
    stages = traced(matrix, {"solver": solver, "n_comps": n_comps}, shrink=200)[1]
    assert total(stages, "multiply-adds")["gemm float16"] > 403 * 1999
    assert total(stages, "unaligned multiply-adds").total() == 0


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({"pseudobulk": "group", "normalize": "log2"}, "Summing cells"),
        ({"batch_key": "group", "normalize": "lognorm", "top_genes": 50}, "Reading counts"),
        ({"batch_key": "group", "normalize": "pearson", "top_genes": 50}, "Ranking genes"),
        ({"regress_out": "group", "solver": "randomized"}, "Fitting covariates"),
    ],
)
def test_a_sum_by_group_costs_the_same_for_any_number_of_groups(options, label, dense):
    counts = cell_counts(2000, 300, level=0)
    work = []
    for n_groups in (4, 200):
        groups = pd.DataFrame({"group": pd.Categorical(np.arange(2000) % n_groups)}).rename(index=str)
        adata = anndata.AnnData(counts.toarray() if dense else counts, groups)
        (stage,) = (stage for stage in traced(adata, options | {"n_comps": 2})[1] if stage.label == label)
        assert stage["multiply-adds"].total() == 0
        assert stage["threads"]["densify"] <= 1024  # the moments start from one dense row
        work.append((stage["launches"].total(), stage["threads"].total()))
    (few_launches, few_threads), (many_launches, many_threads) = work
    assert many_launches <= few_launches + 4  # a longer cumulative sum takes more steps
    assert many_threads < 1.05 * few_threads


def test_pearson_residuals_take_one_kernel():
    stages = traced(cell_counts(300, 200), {"normalize": "pearson", "solver": "covariance"})[1]
    assert total(stages, "launches")["_pearson_residuals"] > 0
    assert not any("sqrt" in name or "minimum" in name for name in total(stages, "launches"))


@pytest.mark.parametrize("solver", ["covariance", "gram", "randomized"])
@pytest.mark.parametrize("matrix", ["log_cells(3200, 3200)", "structured(3200, 3200).astype('float32')"])
def test_a_first_call_compiles_few_kernels(matrix, solver):
    call = f"gpupca.pca({matrix}, 5, device='gpu', solver='{solver}')"
    assert int(on_simulator(f"{call}\nprint(softcuda.mark()['created']['modules'])")) <= 25

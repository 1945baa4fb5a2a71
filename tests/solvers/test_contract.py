"""The accuracy contract over solver x container x device x shape."""

from functools import cache

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpupca
import gpupca.solvers.eigenpairs as krylov
from gpupca.backend.gpu_start import gpu_problem
from gpupca.solvers import plan
from tests.contract import Reference
from tests.matrices import SHAPES, cell_counts, log_cells, structured, with_spectrum

SOLVERS = ["covariance", "gram", "randomized"]


@cache
def case(shape):
    matrix = SHAPES[shape]().astype(np.float32)
    matrix.flags.writeable = False
    return matrix, Reference(matrix)


def only_plans(monkeypatch, wanted):
    plans = plan._plans
    monkeypatch.setattr(plan, "_plans", lambda *arguments: filter(wanted, plans(*arguments)))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", SHAPES)
def test_small_problems_are_exact(shape, solver, container, device):
    matrix, reference = case(shape)
    result = gpupca.pca(container(matrix), 20, solver=solver, device=device)
    assert (result.method.solver, result.scores.dtype) == (solver, np.float64)
    reference.check(result, exact=True)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", SHAPES)
def test_float32_paths(shape, solver, container, device, as_if_large):
    matrix, reference = case(shape)
    result = gpupca.pca(
        container(matrix), 20, solver=solver, device=device, precision="float32", memory="56MB"
    )
    assert result.scores.dtype == np.float32
    reference.check(result)


@pytest.mark.parametrize("by_rows", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", SHAPES)
def test_iteration_on_either_side(shape, container, by_rows, as_if_large, monkeypatch):
    only_plans(
        monkeypatch, lambda plan: (plan.solver, plan.width, plan.by_rows) == ("randomized", 16, by_rows)
    )
    matrix, reference = case(shape)
    result = gpupca.pca(container(matrix), 20, device="cpu")
    assert result.method.passes > 4
    reference.check(result)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", ["tall", "wide", "flat", "counts"])
def test_float32_is_kept_for_ordinary_data(shape, solver, as_if_large):
    result = gpupca.pca(case(shape)[0], 20, solver=solver, device="cpu")
    assert result.method.precision == "float32"


def backed(matrix, folder):
    anndata.AnnData(sparse.csr_matrix(matrix)).write_h5ad(folder / "x.h5ad")
    return anndata.read_h5ad(folder / "x.h5ad", backed="r")


def saved(layout):
    def write(matrix, folder):
        anndata.AnnData(layout(matrix)).write_h5ad(folder / "x.h5ad", compression="gzip")
        return folder / "x.h5ad"

    return write


def on_gpu(name):
    def upload(matrix, _):
        import cupy
        import cupyx.scipy.sparse

        return (
            cupy.asarray(matrix)
            if name == "dense"
            else getattr(cupyx.scipy.sparse, name)(sparse.csr_matrix(matrix))
        )

    return upload


CONTAINERS = {
    "fortran": lambda matrix, _: np.asfortranarray(matrix),
    "strided": lambda matrix, _: np.repeat(matrix, 2, axis=1)[:, ::2],
    "big-endian": lambda matrix, _: matrix.astype(">f4"),
    "float64": lambda matrix, _: matrix.astype(np.float64),
    "csr_matrix": lambda matrix, _: sparse.csr_matrix(matrix),
    "csc": lambda matrix, _: sparse.csc_array(matrix),
    "coo": lambda matrix, _: sparse.coo_array(matrix),
    "frame": lambda matrix, _: pd.DataFrame(matrix),
    "anndata": lambda matrix, _: anndata.AnnData(sparse.csr_matrix(matrix)),
    "backed": backed,
    "h5ad-dense": saved(np.array),
    "h5ad-csr": saved(sparse.csr_matrix),
    "h5ad-csc": saved(sparse.csc_matrix),
}
if gpu_problem() is None:
    CONTAINERS |= {f"cupy-{name}": on_gpu(name) for name in ("dense", "csr_matrix", "csc_matrix")}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(container, solver, device, as_if_large, tmp_path):
    matrix, reference = case("counts")
    reference.check(gpupca.pca(CONTAINERS[container](matrix, tmp_path), 10, solver=solver, device=device))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "preparation",
    [
        {"center": False},
        {"scale": True},
        {"scale": True, "center": False},
        {"scale": True, "max_value": 2},
        {"scale": True, "center": False, "max_value": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", ["counts", "offset"])
def test_centring_scaling_and_clipping(shape, preparation, container, solver, device, as_if_large):
    matrix = case(shape)[0]
    result = gpupca.pca(container(matrix), 10, solver=solver, device=device, **preparation)
    Reference(matrix, **preparation).check(result)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("block_values", [700, 9000, 2**22])
def test_block_size_and_threads(block_values, threads, solver, as_if_large, monkeypatch):
    monkeypatch.setattr("gpupca.backend.cpu._BLOCK_VALUES", block_values)
    matrix, reference = case("counts")
    first, again = (
        gpupca.pca(sparse.csr_array(matrix), 10, solver=solver, threads=threads, device="cpu")
        for _ in range(2)
    )
    reference.check(first)
    assert first.scores.tobytes() == again.scores.tobytes()
    assert first.loadings.tobytes() == again.loadings.tobytes()


@pytest.mark.parametrize("shape", [(12_000, 900), (900, 12_000)])
def test_really_large_with_defaults(shape, device):
    matrix = log_cells(*shape)
    result = gpupca.pca(matrix, device=device)
    assert result.scores.dtype == np.float32
    Reference(matrix).check(result)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_values_whose_squares_leave_float32(factor, solver, device, as_if_large):
    matrix = case("tall")[0] * np.float32(factor)
    Reference(matrix).check(gpupca.pca(matrix, 5, solver=solver, device=device))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_one_huge_value_after_the_first_block(container, solver, device, as_if_large):
    matrix = case("counts")[0].copy()
    matrix[-1, 7] = 1e20
    result = gpupca.pca(container(matrix), 5, solver=solver, device=device, memory="26MB", threads=2)
    Reference(matrix).check(result)


def test_long_sparse_rows_of_raw_counts(device):
    matrix = cell_counts(5100, 2000, level=1)
    Reference(matrix).check(gpupca.pca(matrix, 10, device=device))


def test_a_few_genes_far_from_zero_in_a_sparse_matrix(device):
    matrix = log_cells(21_000, 500).toarray()
    matrix[:, :3] += 5 * np.sqrt(matrix.var(axis=0).sum())
    Reference(matrix).check(gpupca.pca(sparse.csr_array(matrix), device=device))


def test_wide_integers_are_not_rounded_away(as_if_large):
    matrix = (structured(200, 30) * 3).astype(np.int64) + 10**9
    Reference(matrix).check(gpupca.pca(matrix, 5))


def test_logs_of_offset_values_are_not_rounded_away(as_if_large):
    matrix = case("offset")[0]
    Reference(np.log2(matrix.astype(float) + 1)).check(gpupca.pca(matrix, 5, normalize="log2"))


@pytest.mark.parametrize("seed", range(60))
def test_any_small_shape(seed, device):
    rng = np.random.default_rng(seed)
    n_rows, n_columns = (int(rng.choice([least, least + 1, *rng.integers(3, 41, 4)])) for least in (2, 1))
    density, solver, (scale, as_sparse) = (
        rng.uniform(0.1, 1),
        SOLVERS[seed % 3],
        (rng.random(2) < 0.5).tolist(),
    )
    matrix = rng.normal(size=(n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < density)
    matrix[0, 0] = 7
    result = gpupca.pca(
        sparse.csr_array(matrix) if as_sparse else matrix, solver=solver, scale=scale, device=device
    )
    assert result.scores.shape == (n_rows, min(n_rows - 1, n_columns))
    Reference(matrix, scale=scale).check(result, exact=True)


def test_no_convergence_raises(monkeypatch):
    only_plans(monkeypatch, lambda plan: plan.width == 16)
    monkeypatch.setattr(krylov, "MOST_STEPS", 4)
    with pytest.raises(gpupca.ConvergenceError, match="after 4 passes"):
        gpupca.pca(case("flat")[0], 5, solver="randomized")


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("spacing", [2e-7, 1e-5])
def test_variances_that_nearly_tie(spacing, solver, device, as_if_large):
    matrix = with_spectrum(70, 300, 1 - np.arange(69) * spacing)
    Reference(matrix).check(gpupca.pca(matrix, 10, solver=solver, device=device))


@pytest.mark.parametrize("seed", range(3))
def test_iterating_far_past_the_rank(seed, device):
    matrix = sparse.csr_array(with_spectrum(900, 700, [3, 2], seed) * (np.arange(700) % 5 > 0))
    result = gpupca.pca(matrix, 120, solver="randomized", center=False, device=device)
    Reference(matrix, center=False).check(result)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.filterwarnings("error::RuntimeWarning:gpupca")
def test_float64_values_far_beyond_float32(scale, solver, device, as_if_large):
    matrix, options = structured(60, 300), {"center": False, "scale": scale}
    result = gpupca.pca(matrix * 1e90, 5, solver=solver, device=device, **options)
    expected = Reference(matrix, **options).variance[:5] * (1 if scale else 1e180)
    np.testing.assert_allclose(result.variance, expected, rtol=1e-6)


@pytest.mark.parametrize(("n_tied", "spread"), [(150, 3e-6), (150, 1e-4), (40, 1e-5)])
@pytest.mark.parametrize("solver", ["auto", "covariance"])
def test_a_cluster_of_nearly_equal_eigenvalues(n_tied, spread, solver, as_if_large):
    rng = np.random.default_rng(0)
    variances = np.sort(np.r_[1 - spread * rng.random(n_tied), 0.999 * rng.random(400 - n_tied)])[::-1]
    matrix = with_spectrum(1500, 400, np.sqrt(variances))
    expected = np.linalg.eigvalsh(np.cov(matrix.T))[-1]
    assert gpupca.pca(matrix, 1, solver=solver, device="cpu").variance[0] == pytest.approx(
        expected, rel=1e-6, abs=0
    )


def test_a_direct_solver_takes_over_from_iterations_that_stall(monkeypatch, as_if_large):
    matrix = structured(3000, 1200)
    assert gpupca.pca(matrix, 1, device="cpu").method.solver == "randomized"
    monkeypatch.setattr("gpupca.solvers.eigenpairs.MOST_STEPS", 1)
    result = gpupca.pca(matrix, 1, device="cpu")
    assert result.method.solver == "covariance"
    Reference(matrix).check(result)

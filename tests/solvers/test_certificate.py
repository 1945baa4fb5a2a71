"""A result is returned only once an exact pass has shown that it meets the contract."""

import numpy as np
import pytest
from scipy import sparse

import gpupca
from gpupca.solvers.operator import Operator
from tests.contract import Reference
from tests.matrices import cell_counts, log_cells, structured

SOLVERS = ["covariance", "gram", "randomized"]
pytestmark = pytest.mark.usefixtures("as_if_large")


def true_residual(matrix, result):
    centred = matrix.astype(np.float64) - matrix.mean(axis=0, dtype=np.float64)
    multiplied = centred.T @ (centred @ result.loadings) / (len(matrix) - 1)
    return (np.linalg.norm(multiplied - result.loadings * result.variance, axis=0) / result.variance).max()


@pytest.mark.parametrize("n_comps", [5, 30])
@pytest.mark.parametrize("solver", SOLVERS)
def test_the_reported_residual_bounds_the_true_one(solver, n_comps, device):
    matrix = structured(700, 600).astype(np.float32)
    result = gpupca.pca(matrix, n_comps, solver=solver, device=device)
    assert true_residual(matrix, result) * 0.999 <= result.method.residual <= 1e-4


@pytest.mark.parametrize("error", [1e-3, 0.3])
@pytest.mark.parametrize("solver", SOLVERS)
def test_wrong_rough_products_do_not_reach_the_result(solver, error, device, monkeypatch):
    def spoilt(method):
        def products(self, precision, *arguments):
            right = method(self, precision, *arguments)
            if precision == np.float64:
                return right
            wrong = self.matrix.backend.asarray(
                1 + error * np.random.default_rng(0).normal(size=(self.size, 1))
            )
            return (lambda thin: wrong * right(wrong * thin)) if callable(right) else wrong * right * wrong.T

        return products

    for name in ("cross_product", "matvec"):
        monkeypatch.setattr(Operator, name, spoilt(getattr(Operator, name)))
    matrix = structured(700, 600).astype(np.float32)
    Reference(matrix).check(gpupca.pca(matrix, 20, solver=solver, device=device))


def test_vectors_that_cannot_be_made_right_are_an_error(monkeypatch):
    monkeypatch.setattr("gpupca.solvers.refine.TOLERANCE", 0)
    monkeypatch.setattr("gpupca.solvers.certificate._ROUNDING", 1e-30)
    with np.errstate(all="ignore"), pytest.raises(gpupca.ConvergenceError, match="accuracy contract"):
        gpupca.pca(structured(100, 40), 5, device="cpu")


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "options", [{}, {"scale": True}, {"normalize": "logcpm"}, {"normalize": "vst"}], ids=str
)
def test_an_all_zero_gene_costs_no_second_solve(options, solver):
    counts = cell_counts(400, 300, level=1.5).toarray()
    with_zeros = np.insert(counts, 5, 0, axis=1)
    plain, padded = (
        gpupca.pca(x, 4, solver=solver, device="cpu", **options).method for x in (counts, with_zeros)
    )
    assert padded.precision == plain.precision == "float32"
    assert padded.passes <= plain.passes + (solver == "randomized")


def test_the_cpu_certifies_ordinary_data_in_the_pass_that_gives_the_scores():
    result = gpupca.pca(sparse.csr_array(log_cells(3000, 500)), solver="covariance", device="cpu")
    assert (result.method.precision, result.method.passes) == ("float32", 2)

"""The operator's products against the matrix that it stands for, formed in NumPy."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpupca.backend.limits import Resources
from gpupca.blocks.local import LocalRunner
from gpupca.blocks.passes import Matrix
from gpupca.blocks.wrap import as_source
from gpupca.pipeline import engine
from gpupca.pipeline.covariates import check_regression
from gpupca.pipeline.options import Options
from gpupca.solvers.operator import Operator, first_block_statistics
from tests.contract import without_effects
from tests.matrices import log_cells

ERRORS = {"float16": 3e-3, "float32": 3e-5, "float64": 1e-12}


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("by_rows", [False, True])
@pytest.mark.parametrize("offset", [0, 500])
@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("center", [False, True])
def test_products(center, regression, offset, by_rows, container, device):
    rng = np.random.default_rng(0)
    values = log_cells(300, 90, level=-1).toarray().astype(np.float64) + offset
    samples = pd.DataFrame({"batch": rng.choice(list("abc"), 300), "age": rng.normal(size=300)})
    samples["kind"] = np.where(np.arange(300) % 5 + samples["age"] > 2, "one", "other")
    removal = check_regression(samples, Options(regress_out=["batch", "age"], preserve="kind"))
    corrected = without_effects(values, samples, ["batch", "age"], ["kind"]) if regression else values
    scale = rng.uniform(0.5, 2, 90) * (np.arange(90) % 10 > 0)
    whole = (corrected - corrected.mean(axis=0) * center) * scale
    whole = whole.T if by_rows else whole[:, scale > 0]

    backend = engine.choose_backend(Resources(device, memory=10**6), cpu_seconds=0)
    source = as_source(container(values), memory=10**9, threads=1, where="the matrix")
    with backend.activate():
        matrix = Matrix.from_runner(LocalRunner(source, backend))
        effects = removal.regression.fit(matrix) if regression else None
        density = first_block_statistics(matrix).density
        operator = Operator(matrix, matrix.moments(), scale, center, effects, density)
        operator = operator.transposed() if by_rows else operator

        def close(found, expected, precision="float64"):
            found = found if isinstance(found, np.ndarray) else backend.to_host(found)
            assert np.abs(found - expected).max() <= ERRORS[precision] * np.abs(expected).max()

        thin = np.linalg.qr(rng.normal(size=(whole.shape[1], 5)))[0]
        with closing(operator.matrix.runner):
            exact = operator.products(
                backend.asarray(thin), "Test", rows=(3, np.dtype(np.float64)), multiplied=True
            )
            close(exact.rows, whole @ thin[:, :3])
            close(exact.inner, thin.T @ whole.T @ whole @ thin)
            close(exact.multiplied, whole.T @ whole @ thin)
            for precision in backend.profile.precisions:
                close(operator.cross_product(precision), whole.T @ whole, precision.name)
                if (multiply := operator.matvec(precision, 0)) is not None:
                    close(multiply(backend.asarray(thin)), whole.T @ whole @ thin, precision.name)
                else:
                    assert (precision, container, offset) == (np.float32, sparse.csr_array, 500)

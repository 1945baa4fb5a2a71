"""The operator's products against the matrix that it stands for, formed in NumPy."""

from contextlib import closing

import numpy as np
import pytest
from scipy import sparse

from gpupca.backend.limits import Resources
from gpupca.blocks.local import LocalRunner
from gpupca.blocks.matrix import Matrix
from gpupca.blocks.wrap import as_source
from gpupca.pipeline import engine
from gpupca.solvers.first_block import first_block_statistics
from gpupca.solvers.operator import Operator
from tests.matrices import log_cells

ERRORS = {"float16": 3e-3, "float32": 3e-5, "float64": 1e-12}


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("by_rows", [False, True])
@pytest.mark.parametrize("offset", [0, 500])
@pytest.mark.parametrize("rank", [0, 1, 4])
def test_products(rank, offset, by_rows, container, device):
    rng = np.random.default_rng(0)
    values = log_cells(300, 90, level=-1).toarray().astype(np.float64) + offset
    design = np.column_stack([np.ones(300), rng.normal(size=300), np.eye(3)[np.arange(300) % 3, 1:]])[
        :, :rank
    ]
    coefficients = np.linalg.lstsq(design, values)[0].T
    scale = rng.uniform(0.5, 2, 90) * (np.arange(90) % 10 > 0)
    whole = (values - design @ coefficients.T) * scale
    whole = whole.T if by_rows else whole[:, scale > 0]

    backend = engine.choose_backend(Resources(device, memory=10**6), cpu_seconds=0)
    source = as_source(container(values), memory=10**9, threads=1, where="the matrix")
    with backend.activate():
        matrix = Matrix.of(LocalRunner(source, backend))
        terms = (coefficients if rank else None, design if rank > 1 else None)
        operator = Operator(matrix, scale, *terms, matrix.moments(), first_block_statistics(matrix).density)
        operator = operator.transposed() if by_rows else operator

        def close(found, expected, precision="float64"):
            found = found if isinstance(found, np.ndarray) else backend.to_host(found)
            assert np.abs(found - expected).max() <= ERRORS[precision] * np.abs(expected).max()

        thin = np.linalg.qr(rng.normal(size=(whole.shape[1], 5)))[0]
        with closing(operator.matrix.runner):
            exact = operator.products(
                backend.asarray(thin), "Test", rows=(3, np.dtype(np.float64)), image=True
            )
            close(exact.rows, whole @ thin[:, :3])
            close(exact.inner, thin.T @ whole.T @ whole @ thin)
            close(exact.image, whole.T @ whole @ thin)
            for precision in backend.profile.precisions:
                close(operator.explicit_square(precision), whole.T @ whole, precision.name)
                if (multiply := operator.implicit_square(precision, 0)) is not None:
                    close(multiply(backend.asarray(thin)), whole.T @ whole @ thin, precision.name)
                else:
                    assert (precision, container, offset) == (np.float32, sparse.csr_array, 500)

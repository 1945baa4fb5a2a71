"""The accuracy contract where the first products are in float16."""

import numpy as np
import pytest
from scipy import sparse

import gpupca
from tests.contract import Reference
from tests.matrices import SHAPES, log_cells, structured

pytestmark = [
    pytest.mark.usefixtures("as_if_large", "card_class"),
    pytest.mark.parametrize("container", [np.asarray, sparse.csr_array]),
    pytest.mark.parametrize("solver", ["covariance", "gram", "randomized"]),
]


def gene_sizes(low, high):
    return np.geomspace(low, high, 640)[np.random.default_rng(0).permutation(640)]


def growing_rows():
    """The first block gives no hint of the size of the later ones."""
    return structured(700, 640) * np.where(np.arange(700) < 600, 1e-6, 1)[:, None]


ORDINARY = {
    "structured": (lambda: structured(700, 640), {}),
    "counts": (lambda: log_cells(700, 640).toarray(), {}),
    "beyond float16": (lambda: structured(700, 640) * 1e9, {}),
    "below float16": (lambda: structured(700, 640) * 1e-12, {}),
    "offset": (lambda: structured(700, 640) + 10_000, {}),
    "flat": (lambda: np.random.default_rng(0).normal(size=(700, 640)), {}),
    "genes of all sizes": (lambda: structured(700, 640) * gene_sizes(1e-8, 1e8), {}),
    "the same, scaled": (lambda: structured(700, 640) * gene_sizes(1e-8, 1e8), {"scale": True}),
    "growing rows": (growing_rows, {}),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_float16_is_enough(name, solver, container):
    make, preparation = ORDINARY[name]
    matrix = make().astype(np.float32)
    result = gpupca.pca(
        container(matrix), 20, solver=solver, device="gpu", memory="40MB", threads=1, **preparation
    )
    Reference(matrix, **preparation).check(result)
    assert result.method.precision == "float16"


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("shape", ["rank-deficient", "steep", "repeated", "offset"])
def test_hard_spectra(shape, center, solver, container):
    matrix = SHAPES[shape]().astype(np.float32)
    result = gpupca.pca(container(matrix), 20, solver=solver, device="gpu", center=center)
    Reference(matrix, center=center).check(result)

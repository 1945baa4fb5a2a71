"""Each device's block operations against NumPy on the dense block."""

import numpy as np
import pytest
from scipy import sparse

from gpupca.backend.arrays import Csr
from gpupca.backend.block import take_columns, take_rows
from gpupca.backend.limits import Resources
from gpupca.pipeline import engine


@pytest.fixture(params=[0, 1e9], ids=["short job", "long job"])
def backend(device, request):
    chosen = engine.choose_backend(Resources(device), cpu_seconds=request.param)
    with chosen.activate():
        yield chosen


@pytest.fixture(
    params=[(1, 1, 1.0), (7, 300, 0.0), (37, 530, 0.1), (1101, 3, 0.5), (40, 2100, 0.05)], ids=str
)
def shape(request):
    return request.param


@pytest.fixture(params=[np.float32, np.float64])
def values(request, shape):
    rng = np.random.default_rng(0)
    return (rng.normal(size=shape[:2]) * (rng.random(shape[:2]) < shape[2])).astype(request.param)


@pytest.fixture(params=["dense", "fortran", "sparse"])
def block(request, values, backend):
    host = {
        "dense": values,
        "fortran": np.asfortranarray(values),
        "sparse": Csr.from_scipy(sparse.csr_array(values)),
    }
    return next(backend.stream(host.get, [request.param]))


def test_operations(backend, block, values):
    def same(array, expected):
        np.testing.assert_allclose(
            backend.to_host(backend.dense(array, np.float64)), expected, atol=2e-4, rtol=1e-5
        )

    (n_rows, n_columns), dtype, rng = values.shape, values.dtype, np.random.default_rng(1)
    same(block, values)
    same(backend.row_sums(block), values.sum(axis=1))
    mean, squares = backend.column_moments(block)
    same(mean, values.mean(axis=0))
    same(squares, values.var(axis=0) * n_rows)

    shift, factors = rng.normal(size=n_columns).astype(dtype), rng.normal(size=n_rows)
    same(backend.scale_rows(block, backend.asarray(factors)), values * factors[:, None])
    same(
        backend.column_moments(block, backend.asarray(factors))[1],
        (values * factors[:, None]).var(axis=0) * n_rows,
    )
    shifted = backend.convert(block, dtype, backend.asarray(shift))
    same(shifted, values - shift)
    by_row = backend.asarray(factors)
    same(
        backend.convert(block, dtype, by_row, by_row, by_row=True),
        (values - factors[:, None]) * factors[:, None],
    )
    total = backend.zeros(n_columns, n_columns)
    for _ in range(2):
        backend.add_cross_product(total, shifted)
    same(backend.xp.tril(total), np.tril(2 * (values - shift).T @ (values - shift)))

    for width in (1, 16, 50):
        right, left = (rng.normal(size=(size, width)).astype(dtype) for size in (n_columns, n_rows))
        for wanted in (dtype, np.float64):
            operand = backend.for_products(block, wanted)
            same(backend.product(operand, backend.asarray(right, wanted)), values @ right)
            same(backend.product(operand, backend.asarray(left, wanted), transposed=True), values.T @ left)

    rows, columns = np.arange(0, n_rows, 3), rng.permutation(n_columns)[: n_columns // 2 + 1]
    same(take_rows(block, rows), values[rows])
    chosen = take_columns(block, columns)
    same(chosen, values[:, columns])
    same(backend.row_sums(backend.scale_rows(chosen, by_row)), values[:, columns].sum(axis=1) * factors)
    groups, total = np.arange(n_rows, dtype=np.int32) % 4, backend.zeros(4, n_columns)
    backend.add_weighted_rows(total, backend.membership(backend.asarray(groups), total.shape[0]), block)
    same(total, np.eye(4)[groups].T @ values)


@pytest.mark.parametrize("n_groups", [1, 3, 200, 5000])
def test_weighted_sums_by_group(backend, block, values, n_groups):
    """Most rows are in one group, which then spans several parts of a GPU's sum. Some groups are empty."""
    rng = np.random.default_rng(2)
    n_rows = len(values)
    groups = np.where(rng.random(n_rows) < 0.7, n_groups // 2, rng.integers(n_groups, size=n_rows))
    weights = np.zeros((n_rows, n_groups + 1))
    weights[:, 0] = 1
    weights[np.arange(n_rows), groups + 1] = rng.normal(size=n_rows)
    total = backend.zeros(n_groups + 1, values.shape[1]) + 1
    backend.add_weighted_rows(total, Csr.from_scipy(sparse.csr_array(weights)).moved(backend.asarray), block)
    np.testing.assert_allclose(backend.to_host(total), 1 + weights.T @ values, atol=1e-11)


@pytest.mark.parametrize(
    "view", [np.s_[:, 3:9], np.s_[::2, ::3], np.s_[::-1, :], np.s_[:, 4:5], np.s_[7:8, 1:]]
)
@pytest.mark.parametrize("order", "CF")
def test_products_of_views(backend, view, order):
    rng = np.random.default_rng(0)
    whole = np.asarray(rng.normal(size=(30, 20)), order=order)
    block = next(backend.stream(np.asarray, [whole]))[view]
    for transposed, expected in ((False, whole[view]), (True, whole[view].T)):
        thin = rng.normal(size=(expected.shape[1], 5))
        found = backend.product(block, backend.asarray(thin), transposed=transposed)
        np.testing.assert_allclose(backend.to_host(found), expected @ thin, atol=1e-12)


def test_float16_products(backend, block, values):
    if np.float16 not in backend.profile.precisions:
        pytest.skip("The device has no float16 products")
    rng = np.random.default_rng(1)
    shift, scale = rng.normal(size=values.shape[1]), rng.uniform(1, 9, values.shape[1])
    half = backend.convert(block, np.float16, backend.asarray(shift), backend.asarray(scale))
    rounded = backend.to_host(half).astype(np.float64)
    np.testing.assert_allclose(rounded, (values - shift) * scale, rtol=1e-3, atol=1e-7)

    def close(array, expected):
        assert np.abs(backend.to_host(array) - expected).max() <= 1e-3 * np.abs(expected).max()

    total = backend.zeros(values.shape[1], values.shape[1])
    backend.add_cross_product(total, half)
    close(total, rounded.T @ rounded)
    for width in (1, 13, 64):
        for operand, transposed in ((rounded, False), (rounded.T, True)):
            thin = rng.normal(size=(operand.shape[1], width)).astype(np.float16)
            on_device = backend.convert(backend.asarray(thin, np.float32), np.float16)
            close(backend.product(half, on_device, transposed=transposed), operand @ thin.astype(np.float64))


@pytest.mark.parametrize("size", [(0,), (5,), (1_200_000,), (3000, 500), (2, 600_000)], ids=str)
def test_arrays_come_back_as_they_went(backend, size):
    host = np.random.default_rng(0).random(size)
    (on_device,) = backend.stream(np.asarray, [host])
    out = np.empty_like(host)
    backend.download(on_device, out)
    backend.finish_downloads()
    np.testing.assert_array_equal(out, host)
    np.testing.assert_array_equal(backend.to_host(on_device), host)

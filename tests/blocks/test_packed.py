import numpy as np
import pytest
from scipy import sparse

from gpupca.backend.arrays import Csr
from gpupca.backend.cpu import Cpu
from gpupca.backend.limits import Resources
from gpupca.blocks.cache import Packed
from gpupca.blocks.local import LocalRunner
from gpupca.blocks.passes import Matrix
from gpupca.blocks.sources import CsrSource

COUNTS = np.random.default_rng(0).poisson(1, (400, 300))


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("dtype", "odd"),
    [(np.float32, [256, -1, 0.5, np.nan, np.inf, 1e30]), (np.float64, [1 + 1e-12]), (np.int64, [2**40, -3])],
)
def test_every_value_comes_back(form, dtype, odd):
    values = COUNTS.astype(dtype)
    values[7, 290 : 290 + len(odd)] = odd
    block = Csr.from_scipy(form(values)) if form is sparse.csr_array else form(values)
    with np.errstate(invalid="ignore"):
        back = Packed.from_block(block).unpacked()
    assert back.dtype == dtype
    np.testing.assert_array_equal(back.to_scipy().toarray() if isinstance(back, Csr) else back, values)


def test_logged_values_do_not_pack():
    assert Packed.from_block(np.log1p(COUNTS)) is None


class CountingReads(CsrSource):
    in_memory, n_read = False, 0

    def read(self, start, stop):
        self.n_read += stop - start
        return super().read(start, stop)


@pytest.mark.parametrize(("memory", "read_once"), [(800_000, True), (200_000, False)])
def test_counts_are_read_once_if_they_fit_packed(monkeypatch, memory, read_once):
    monkeypatch.setattr("gpupca.blocks.cache._SMALL_INPUT_BYTES", 0)
    source = CountingReads(sparse.csr_array(COUNTS.astype(np.float32)))
    assert 8 * source.nnz > 0.6 * memory
    matrix = Matrix.from_runner(LocalRunner(source, Cpu(Resources(threads=1, memory=memory))))
    first, second = matrix.moments(), matrix.moments()
    np.testing.assert_array_equal(first.squared_deviations, second.squared_deviations)
    np.testing.assert_allclose(second.variance, COUNTS.var(axis=0, ddof=1))
    assert (source.n_read == len(COUNTS)) == read_once
    assert source.n_read < 2 * len(COUNTS)

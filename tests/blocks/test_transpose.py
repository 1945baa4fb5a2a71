import errno
import gc
import io
import os
import pickle
import tempfile
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from gpupca.backend.arrays import Csr
from gpupca.blocks.sources import CsrSource, DenseSource
from gpupca.blocks.transpose import cut_by_bytes, transpose
from gpupca.errors import InputError, RunError
from tests.io.binary.reading import values

hypothesis = pytest.importorskip("hypothesis")
given, settings, st = hypothesis.given, hypothesis.settings, pytest.importorskip("hypothesis.strategies")


class RowsOnly(DenseSource):
    """Counts the rows read from it."""

    n_read = 0

    def read(self, start, stop):
        self.n_read += stop - start
        return super().read(start, stop)

    def transposed(self):
        return None


def random_csr(shape, density, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    return sparse.csr_array((rng.integers(1, 100, shape) * (rng.random(shape) < density)).astype(dtype))


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    shape=st.tuples(st.integers(0, 40), st.integers(0, 40)),
    density=st.sampled_from([0, 0.05, 0.5, 1]),
    dtype=st.sampled_from(["f4", "f8", "u1", "i8", "?"]),
    dense=st.booleans(),
    memory=st.sampled_from([1, 2000, 2**30]),
    threads=st.integers(1, 3),
    step=st.integers(1, 50),
)
def test_equals_numpy(shape, density, dtype, dense, memory, threads, step):
    matrix = random_csr(shape, density, dtype)
    source = RowsOnly(matrix.toarray()) if dense else CsrSource(matrix)
    turned = transpose(source, memory=memory, threads=threads)
    assert (turned.shape, turned.dtype, turned.nnz) == (shape[::-1], matrix.dtype, source.nnz)
    np.testing.assert_array_equal(values(turned, step), matrix.toarray().T)
    if not dense:
        np.testing.assert_array_equal(turned.row_offsets(), matrix.tocsc().indptr)


@pytest.mark.parametrize("memory", [2**24, 2**30])
def test_many_slabs_and_bands_equal_scipy(memory):
    matrix = random_csr((700, 4000), 0.6)
    matrix = sparse.vstack([matrix, sparse.csr_array((5, 4000), dtype="f4"), random_csr((9, 4000), 0.001)])
    turned, expected = transpose(CsrSource(matrix), memory=memory, threads=3), matrix.tocsc()
    block = turned.read(0, 4000)
    assert turned.in_memory == (memory == 2**30)
    for part in "data", "indices", "indptr":
        np.testing.assert_array_equal(getattr(block, part), getattr(expected, part))


@pytest.mark.parametrize("memory", [1, 2**30])
def test_repeats_of_narrow_integers_add_without_overflow(memory):
    matrix = sparse.csr_array((np.array([5, 200, 200], "u1"), [0, 1, 1], [0, 1, 3]), shape=(2, 2))
    assert values(transpose(CsrSource(matrix), memory=memory, threads=1)).tolist() == [[5, 0], [0, 400]]


def test_a_source_that_reads_by_columns_is_not_copied():
    array = np.arange(6.0).reshape(2, 3)
    assert np.shares_memory(transpose(DenseSource(array), memory=1, threads=1).read(0, 3), array)


def test_the_source_is_read_once():
    source = RowsOnly(np.ones((50, 30)))
    assert values(transpose(source, memory=2000, threads=1), 3).sum() == 1500
    assert source.n_read == 50


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("memory", [2**22, 2**26])
def test_stays_within_memory(dense, memory):
    matrix = random_csr((1000, 2000), 0.9)
    source = RowsOnly(matrix.toarray()) if dense else CsrSource(matrix)
    tracemalloc.start()
    transpose(source, memory=memory, threads=4)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < memory


def test_the_file_lives_as_long_as_its_maker_and_not_its_copies(temporary):
    matrix = random_csr((30, 20), 0.5)
    turned = transpose(CsrSource(matrix), memory=500, threads=2)
    copy = pickle.loads(pickle.dumps(turned))
    np.testing.assert_array_equal(values(copy, 7), matrix.toarray().T)
    np.testing.assert_array_equal(copy.row_offsets(), turned.row_offsets())
    del copy
    gc.collect()
    assert tuple(map(str, temporary.iterdir())) == turned.paths()
    del turned
    gc.collect()
    assert not list(temporary.iterdir())


def test_a_full_disk_names_tmpdir(temporary, monkeypatch):
    class Full(io.FileIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fdopen", Full)
    with pytest.raises(RunError, match=r"No space left.*Set TMPDIR to a folder with 1MB free"):
        transpose(RowsOnly(np.ones((9, 9))), memory=100, threads=1)
    assert not list(temporary.iterdir())


def test_bad_structure_is_refused_and_leaves_no_file(temporary):
    matrix = Csr(np.ones(2), np.array([0, 7]), np.array([0, 1, 2]), 3).to_scipy()
    with pytest.raises(InputError, match="index 7"):
        transpose(CsrSource(matrix), memory=1, threads=1)
    assert not list(temporary.iterdir())


def test_slabs_start_on_tiles():
    starts, stops = np.transpose(cut_by_bytes(np.arange(26), size=11, alignment=4))
    assert [*starts, 25] == [0, *stops]
    assert not (starts % 4).any()
    assert (stops - starts).max() <= 11

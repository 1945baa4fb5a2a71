"""The chunk reader against h5py."""

import os
import pickle
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import h5py
import numpy as np
import pytest

import gpupca.io.storage.arrays as arrays
import gpupca.io.storage.chunks as chunks
from gpupca.errors import InputError
from gpupca.io.dataset import ReadOptions
from gpupca.io.storage.arrays import dense_source
from gpupca.io.storage.hdf5 import Hdf5Array
from tests.io.binary.reading import counts, values

hdf5plugin = pytest.importorskip("hdf5plugin")
hypothesis = pytest.importorskip("hypothesis")
given, settings, st = hypothesis.given, hypothesis.settings, pytest.importorskip("hypothesis.strategies")

DTYPES = ["?", "i1", "u1", *(order + kind for order in "<>" for kind in ("i2", "u4", "i8", "f2", "f4", "f8"))]
FAST = [{}, {"compression": "gzip"}, {"shuffle": True}, {"compression": "gzip", "shuffle": True}]
LEFT_TO_H5PY = [
    {"compression": "lzf"},
    {"compression": "gzip", "fletcher32": True},
    dict(hdf5plugin.Zstd()),
]


def stored(path):
    with h5py.File(path) as file:
        return Hdf5Array(file["x"], f"{path.name}: x")


def write(path, data, **settings):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=data, **settings)
    return stored(path)


def boxes(shape):
    spans = (st.lists(st.integers(0, size), min_size=2, max_size=2).map(sorted) for size in shape)
    return st.tuples(*(span.map(lambda ends: slice(*ends)) for span in spans))


@settings(max_examples=400, deadline=None, derandomize=True)
@given(data=st.data())
def test_bytes_equal_h5pys(tmp_path_factory, data):
    path, draw = tmp_path_factory.getbasetemp() / "property.h5", data.draw
    shape = tuple(draw(st.lists(st.integers(1, 30), min_size=1, max_size=2)))
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    layout = {"fillvalue": np.array(draw(st.sampled_from([0, 3])), dtype)}
    if draw(st.integers(0, 5)):
        layout["maxshape"] = tuple(draw(st.sampled_from([size, size + 9, None])) for size in shape)
        layout["chunks"] = tuple(draw(st.integers(1, most or 40)) for most in layout["maxshape"])
        layout |= draw(st.sampled_from(3 * FAST + LEFT_TO_H5PY))
    noise = np.random.default_rng(draw(st.integers(0, 9))).normal(50, 20, shape).clip(0).astype(dtype)
    libver, userblock = draw(st.sampled_from(["earliest", "latest"])), draw(st.sampled_from([0, 0, 0, 512]))
    whole = tuple(slice(0, size) for size in shape)
    with h5py.File(path, "w", libver=libver, userblock_size=userblock) as file:
        dataset = file.create_dataset("x", shape, dtype, **layout)
        for number, box in enumerate(draw(st.lists(st.just(whole) | boxes(shape), max_size=3))):
            dataset[box] = noise[box]
            file.flush()
            file[f"between{number}"] = np.arange(999)
    array = stored(path)
    batch = draw(st.sampled_from([1, 200, 2**20]))
    with h5py.File(path) as file, mock.patch.object(chunks, "_BATCH_BYTES", batch):
        for box in whole, draw(boxes(shape)), draw(boxes(shape)):
            got, expected = array.read(*box), file["x"][box].astype(dtype.newbyteorder("="))
            assert (got.dtype, got.shape, got.tobytes()) == (
                expected.dtype,
                expected.shape,
                expected.tobytes(),
            )


@pytest.mark.parametrize("filters", [*FAST, None])
@pytest.mark.parametrize("shape", [(700_001,), (900, 801)])
def test_usual_storage_is_read_without_h5py_on_many_threads(tmp_path, monkeypatch, filters, shape):
    data = np.random.default_rng(0).random(shape, np.float32)
    array = write(tmp_path / "a.h5", data, **({} if filters is None else {"chunks": True, **filters}))
    monkeypatch.delattr(h5py.Dataset, "__getitem__")
    cuts = np.linspace(0, shape[0], 9).astype(int).tolist()
    rest = [slice(0, size) for size in shape[1:]]
    with ThreadPoolExecutor(8) as pool:
        parts = pool.map(lambda start, stop: array.read(slice(start, stop), *rest), cuts, cuts[1:])
    np.testing.assert_array_equal(np.concatenate(list(parts)), data)
    np.testing.assert_array_equal(array.read(slice(0, shape[0]), *rest), data)


def test_each_chunks_filter_mask_is_honoured(tmp_path):
    data = np.arange(1000, 1032, dtype="<i4").reshape(4, 8)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", (32,), "<i4", chunks=(8,), shuffle=True, compression="gzip")
        for mask, part in enumerate(data):
            raw = part.tobytes() if mask & 1 else part.view("u1").reshape(8, 4).T.tobytes()
            dataset.id.write_direct_chunk((8 * mask,), raw if mask & 2 else zlib.compress(raw), mask)
    np.testing.assert_array_equal(stored(tmp_path / "a.h5").read(slice(0, 32)), data.ravel())


def test_numbers_with_unusual_bit_layouts_are_converted(tmp_path):
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(4)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        h5py.Dataset(h5py.h5d.create(file.id, b"x", twelve_bits, h5py.h5s.create_simple((3,))))[:] = [
            1,
            -2,
            3,
        ]
    assert stored(tmp_path / "a.h5").read(slice(0, 3)).tolist() == [1, -2, 3]


def test_virtual_and_linked_datasets(tmp_path):
    data = counts((6, 4))
    write(tmp_path / "part.h5", data, chunks=(2, 2))
    layout = h5py.VirtualLayout(data.shape, data.dtype)
    layout[:] = h5py.VirtualSource(tmp_path / "part.h5", "x", data.shape)
    with h5py.File(tmp_path / "virtual.h5", "w") as virtual, h5py.File(tmp_path / "link.h5", "w") as link:
        virtual.create_virtual_dataset("x", layout)
        link["x"] = h5py.ExternalLink("part.h5", "x")
    for name in "virtual.h5", "link.h5":
        np.testing.assert_array_equal(stored(tmp_path / name).read(slice(0, 6), slice(0, 4)), data)


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
def test_a_damaged_chunk_is_named_when_it_is_reached(tmp_path, compression):
    array = write(path := tmp_path / "a.h5", np.arange(4000), chunks=(1000,), compression=compression)
    with h5py.File(path) as file:
        chunk = file["x"].id.get_chunk_info(2)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(b"\xff" * chunk.size)
    assert array.read(slice(0, 2000))[-1] == 1999
    with pytest.raises(InputError, match=r"a\.h5: x cannot be read.*damaged"):
        array.read(slice(2000, 3000))


def test_a_file_rewritten_between_blocks_is_refused(tmp_path):
    array = write(tmp_path / "a.h5", np.arange(100))
    array.read(slice(0, 10))
    write(tmp_path / "a.h5", np.arange(200.0))
    with pytest.raises(InputError, match="changed while it was being read"):
        array.read(slice(10, 20))


def test_a_system_without_positioned_reads(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "preadv", raising=False)
    array = write(tmp_path / "a.h5", np.arange(99), chunks=(7,), compression="gzip")
    assert array.read(slice(20, 50)).tolist() == list(range(20, 50))


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    array, open_file = write(tmp_path / "a.h5", np.arange(5)), h5py.File.__init__

    def without_locks(self, name, *arguments, locking=None, **keywords):
        if locking is not False and isinstance(name, str):
            raise OSError("unable to lock file, errno = 38")
        open_file(self, name, *arguments, locking=locking, **keywords)

    monkeypatch.setattr(h5py.File, "__init__", without_locks)
    assert array.read(slice(0, 5)).tolist() == [0, 1, 2, 3, 4]


def test_another_process_reads_a_small_pickle_while_this_one_holds_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("fast", data=np.arange(20_000), chunks=(10,))
        file.create_dataset("plugin", data=np.arange(20_000), **hdf5plugin.Zstd())
        file.flush()
        both = [Hdf5Array(file[key], key) for key in file]
        both[0].read(slice(0, 1))
        assert len(pickled := pickle.dumps(both)) < 2000
        monkeypatch.undo()
        code = "import pickle, sys; print(*(a.read(slice(7, 8))[0] for a in pickle.load(sys.stdin.buffer)))"
        assert subprocess.check_output([sys.executable, "-c", code], input=pickled).split() == [b"7", b"7"]


def test_a_missing_plugin_is_named(tmp_path, monkeypatch):
    write(tmp_path / "a.h5", np.arange(100), **hdf5plugin.Zstd())
    monkeypatch.setattr(h5py.h5z, "filter_avail", lambda _: False)
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with pytest.raises(InputError, match="pip install 'hdf5plugin'"):
        stored(tmp_path / "a.h5")


@pytest.mark.parametrize("sample_axis", [0, 1])
@pytest.mark.parametrize("tile", [(50, 7), (200, 1), (1, 90), (200, 90)])
@pytest.mark.parametrize("memory", [2**18, 2**30])
def test_short_blocks_inflate_tall_tiles_once(tmp_path, monkeypatch, sample_axis, tile, memory):
    monkeypatch.setattr(arrays, "_TALL_BYTES", 1000)
    inflated, inflate = [], chunks.Chunked._inflate
    monkeypatch.setattr(chunks.Chunked, "_inflate", lambda *given: inflated.append(1) or inflate(*given))
    data = counts((200, 90))
    array = write(tmp_path / "a.h5", data, chunks=tile, compression="gzip")
    source = pickle.loads(pickle.dumps(kept := dense_source(array, sample_axis, ReadOptions(memory=memory))))
    np.testing.assert_array_equal(values(source, 3), data.T if sample_axis else data)
    assert len(inflated) == -(-200 // tile[0]) * -(-90 // tile[1])
    assert kept.alignment in {1, tile[sample_axis]}


def test_a_chunk_beyond_memory_is_refused(tmp_path):
    array = write(tmp_path / "a.h5", None, shape=(20_000, 20_000), dtype="f4", chunks=(20_000, 20_000))
    with pytest.raises(InputError, match=r"1\.60 GB must be unpacked.*Raise `memory`"):
        dense_source(array, 0, ReadOptions())

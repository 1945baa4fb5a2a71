"""Zarr leaves out chunks of zeros, and a chunk that was lost looks the same."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

from gpupca.errors import InputError
from tests.io.binary.reading import counts, read, values

X = counts((120, 50))


def store(folder, matrix, **layout):
    kinds = pd.Categorical(np.random.default_rng(0).choice(list("uvw"), 120))
    obs = pd.DataFrame({"kind": kinds, "depth": X.sum(axis=1), "doublet": False}, list(map(str, range(120))))
    group = zarr.open_group(path := folder / "a.zarr", mode="w", zarr_format=3)
    with ad.settings.override(auto_shard_zarr_v3=False):
        ad.io.write_elem(group, "/", ad.AnnData(obs=obs, var=pd.DataFrame(index=list(map(str, range(50))))))
        ad.io.write_elem(group["obs"], "depth", X.sum(axis=1), dataset_kwargs={"chunks": (40,)})
        ad.io.write_elem(group, "X", matrix, dataset_kwargs=layout)
    return path


@pytest.mark.parametrize(
    ("form", "layout", "lost"),
    [
        (sparse.csr_matrix, {"chunks": (50,)}, "X/indices/c/3"),
        (sparse.csr_matrix, {"chunks": (50,)}, "X/indptr/c/0"),
        (sparse.csr_matrix, {"chunks": (50,)}, "X/data/c/3"),
        (sparse.csr_matrix, {}, "X/data/c/0"),
        (sparse.csr_matrix, {}, "X/indptr/c/0"),
        (np.asarray, {}, "X/c/0/0"),
        (np.asarray, {}, "obs/_index/**/c/0"),
    ],
)
def test_a_lost_chunk_is_refused(tmp_path, form, layout, lost):
    path = store(tmp_path, form(X), **layout)
    np.testing.assert_array_equal(values(read(path).matrix, 120), X)
    (chunk,) = path.glob(lost)  # pandas 3's names are stored one level deeper
    chunk.unlink()
    array = chunk.relative_to(path).as_posix().partition("/c/")[0]
    with pytest.raises(InputError, match=f"{array} lacks some of its chunks"):
        read(path)


def test_a_run_of_stored_zeros_is_sound(tmp_path):
    matrix = sparse.csr_matrix(X)
    matrix.data[333:2777] = 0
    path = store(tmp_path, matrix, chunks=(1000,))
    assert not (path / "X/data/c/1").exists()
    np.testing.assert_array_equal(values(read(path).matrix, 120), matrix.toarray())


@pytest.mark.parametrize("empty", [np.s_[13:65], np.s_[:, 7:33], np.s_[50:, 22:]])
def test_empty_rows_and_genes_are_sound(tmp_path, empty):
    matrix = X.copy()
    matrix[empty] = 0
    path = store(tmp_path, matrix, chunks=(20, 10))
    assert len(list(path.glob("X/c/*/*"))) < 30
    np.testing.assert_array_equal(values(read(path).matrix, 120), matrix)


def test_a_chunk_that_could_be_zeros_is_counted_in_a_note(tmp_path, caplog):
    path = store(tmp_path, X, chunks=(50, 50))
    (path / "X/c/2/0").unlink()
    with caplog.at_level("INFO", "gpupca"):
        read(path)
    assert "has no file for 1 of its" in caplog.text


def test_a_column_may_use_only_its_first_category(tmp_path):
    kinds = pd.Categorical(["u"] * 120, categories=["u", "v"])
    path = store(tmp_path, X)
    ad.io.write_elem(zarr.open_group(path, mode="r+")["obs"], "kind", kinds)
    assert not list(path.glob("obs/kind/codes/c/*"))
    assert set(read(path).samples["kind"]) == {"u"}


@pytest.mark.parametrize("change", [X * 5, X * (np.arange(120) < 60)[:, None]], ids=["rewritten", "emptied"])
def test_a_store_that_changes_between_passes_is_refused(tmp_path, change):
    matrix = read(path := store(tmp_path, X, chunks=(20, 25))).matrix
    matrix.read(0, 20)
    zarr.open_group(path, mode="r+")["X"][60:] = change[60:]
    with pytest.raises(InputError, match="the store changed while it was being read"):
        matrix.read(60, 120)

"""AnnData as h5ad, as Zarr and as an object."""

import os
import pickle
import shutil
from contextlib import nullcontext

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

from gpupca import messages
from gpupca.errors import InputError
from gpupca.io.binary.annotated import from_anndata
from gpupca.io.dataset import ReadOptions
from gpupca.io.inputs import open_dataset
from tests.io.binary.reading import counts, read, values

X, RAW, EMBEDDING = counts((23, 11)), counts((23, 15), 1), counts((23, 3), 2)
FORMS = [np.asarray, sparse.csr_matrix, sparse.csc_matrix]
LAYERS = {None: X, "X": X, "twice": 2 * X, "layers/twice": 2 * X, "raw": RAW, "obsm/X_pca": EMBEDDING}


def example(form=sparse.csr_matrix):
    obs = pd.DataFrame({"kind": pd.Categorical(list("ab") * 11 + ["é"])}, index=[f"c{i}" for i in range(23)])
    var = pd.DataFrame({"length": np.arange(15)}, index=[f"g{i}" for i in range(15)])
    adata = ad.AnnData(form(X), obs, var[:11].copy(), layers={"twice": form(2 * X)})
    adata.obsm = {"X_pca": EMBEDDING, "frame": pd.DataFrame(EMBEDDING, obs.index, list("xyz"))}
    adata.raw = ad.AnnData(form(RAW), obs, var)
    return adata


def write(adata, folder, kind="h5ad"):
    if kind in {"h5ad", "gzip"}:
        adata.write_h5ad(folder / "a.h5ad", compression="gzip" if kind == "gzip" else None)
        return folder / "a.h5ad"
    version = 2 if "v2" in kind else 3
    group = zarr.open_group(folder / "a.zarr", mode="w", zarr_format=version)
    with ad.settings.override(auto_shard_zarr_v3=True) if version == 3 else nullcontext():
        ad.io.write_elem(group, "/", adata)
    assert version == 2 or group["obsm/X_pca"].shards
    if "zip" not in kind:
        return folder / "a.zarr"
    shutil.make_archive(
        folder / "a.zarr", "zip", *((folder, "a.zarr") if "folder" in kind else [folder / "a.zarr"])
    )
    return folder / "a.zarr.zip"


def with_structure(folder, shape=(2, 3), kind="csr", **parts):
    path = write(ad.AnnData(sparse.csr_matrix(shape, dtype="f4").asformat(kind)), folder)
    with h5py.File(path, "r+") as file:
        for key, part in parts.items():
            del file["X"][key]
            file["X"].create_dataset(key, **(part if isinstance(part, dict) else {"data": part}))
    return path


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["h5ad", "gzip", "v2", "v3", "v2 zip", "v3 zip of folder"])
def test_every_matrix_of_every_container(tmp_path, form, kind):
    path = write(example(form), tmp_path, kind)
    for layer, expected in {**LAYERS, "obsm/frame": EMBEDDING}.items():
        dataset = read(path, layer=layer)
        np.testing.assert_array_equal(values(pickle.loads(pickle.dumps(dataset.matrix)), 12), expected)
        assert dataset.samples["kind"].to_dict() == example().obs["kind"].to_dict()
        assert dataset.named_genes == ("obsm" not in str(layer))
        if dataset.named_genes:
            assert dataset.genes["length"].to_dict() == {f"g{i}": i for i in range(expected.shape[1])}
    matrix = read(path).matrix
    assert matrix.paths() == (() if form is sparse.csc_matrix else (str(path.resolve()),))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("memory", [300, 2**30])
def test_genes_in_obs(tmp_path, form, memory):
    options = {"orientation": "genes-in-rows", "memory": memory}
    path = write(example(form), tmp_path)
    for dataset in read(path, **options), from_anndata(example(form), ReadOptions(**options)):
        np.testing.assert_array_equal(values(dataset.matrix), X.T)
        assert (dataset.samples.index[0], dataset.genes.index[0]) == ("g0", "c0")


def test_errors_list_the_matrices(tmp_path):
    adata = example()
    with pytest.raises(InputError, match=r"no layer 'count'.*X, twice, raw, obsm/X_pca"):
        read(write(adata, tmp_path), layer="count")
    del adata.X
    with pytest.raises(InputError, match=r"a\.h5ad has no X\. Set `layer` to one of: twice, raw"):
        read(write(adata, tmp_path))
    with h5py.File(path := write(adata, tmp_path), "r+") as file:
        file.create_dataset("X", data=h5py.Empty("f")).attrs["encoding-type"] = "null"
    with pytest.raises(InputError, match="has no X"):
        read(path)
    with pytest.raises(InputError, match="the AnnData has no X"):
        from_anndata(adata, ReadOptions())


def test_a_layer_named_raw_and_the_raw_slot_can_both_be_had(tmp_path):
    adata = example()
    adata.layers["raw"] = 3 * X
    path = write(adata, tmp_path)
    with messages.recording() as said:
        np.testing.assert_array_equal(values(read(path, layer="raw").matrix), 3 * X)
    assert "'raw/X'" in said[0]
    np.testing.assert_array_equal(values(read(path, layer="raw/X").matrix), RAW)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("backed", [None, "r", "r+"])
def test_objects_and_their_views(tmp_path, form, backed):
    adata = ad.read_h5ad(write(example(form), tmp_path), backed=backed)
    everything = slice(None)
    picks = [
        (slice(3, 20, 2), everything),
        (np.arange(23) % 3 == 0, np.arange(11) > 4),
        ([9, 2, 2, 17], [8, 1, 3]),
        (everything, slice(None, None, -1)),
    ]
    for view, (rows, columns) in [(adata, (everything,) * 2), *((adata[pick], pick) for pick in picks)]:
        for layer, whole in LAYERS.items():
            dataset = from_anndata(view, ReadOptions(layer=layer))
            expected = whole[rows][:, columns] if whole.shape == X.shape else whole[rows]
            np.testing.assert_array_equal(values(dataset.matrix, 3), expected)
            assert list(dataset.samples.index) == list(view.obs_names)
            assert not dataset.from_file
            dataset.samples["added"] = dataset.genes["added"] = 1
        assert view.is_view == (view is not adata)
    assert "added" not in [*adata.obs, *adata.var, *adata.raw.var]
    if backed:
        assert adata.file.is_open
        adata.file.close()


def test_unsaved_writes_to_a_backed_matrix_are_seen(tmp_path):
    adata = ad.read_h5ad(write(example(np.asarray), tmp_path, "gzip"), backed="r+")
    held = adata.X
    held[4, 5] = 99
    assert values(from_anndata(adata, ReadOptions()).matrix)[4, 5] == 99
    adata.file.close()


def test_an_object_whose_x_is_a_dataset_on_disk(tmp_path):
    with h5py.File(write(example(), tmp_path)) as file:
        matrix = from_anndata(ad.AnnData(ad.io.sparse_dataset(file["X"])), ReadOptions()).matrix
    np.testing.assert_array_equal(values(matrix), X)


def test_the_layout_before_0_7(tmp_path):
    matrix = sparse.csr_matrix(RAW[:3])
    with h5py.File(tmp_path / "old.h5ad", "w") as file:
        file["X"] = X[:3, :2]
        file["obs"] = np.array([("a", 1), ("b", 0), ("c", -1)], [("index", "S1"), ("kind", "i1")])
        file["uns/kind_categories"] = np.array(["B", "T"], "S")
        file["obsm"] = np.array([(row,) for row in EMBEDDING[:3]], [("X_pca", "f4", 3)])
        file["var"] = np.array([("g",), ("h",)], [("index", "S1")])
        file["raw.var"] = np.array([(f"r{i}",) for i in range(15)], [("index", "S3")])
        file.create_group("raw.X").attrs.update(h5sparse_format="csr", h5sparse_shape=matrix.shape)
        file["raw.X"].update({key: getattr(matrix, key) for key in ("data", "indices", "indptr")})
    for layer, expected in {None: X[:3, :2], "obsm/X_pca": EMBEDDING[:3], "raw": RAW[:3]}.items():
        dataset = read(tmp_path / "old.h5ad", layer=layer)
        np.testing.assert_array_equal(values(dataset.matrix), expected)
    assert dataset.samples["kind"].dropna().to_dict() == {"a": "T", "b": "B"}
    assert dataset.genes.index[-1] == "r14"


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", ">i4", "u8"])
def test_unsorted_repeated_unsigned_and_narrow_indices(tmp_path, dtype):
    parts = {
        "data": [1.0, 2, 4, 8],
        "indices": np.array([2, 0, 2, 1], dtype),
        "indptr": np.array([0, 3, 4], "u8"),
    }
    assert values(read(with_structure(tmp_path, **parts)).matrix).tolist() == [[2, 0, 5], [0, 8, 0]]


@pytest.mark.parametrize("kind", ["csr", "csc"])
@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"indptr": [0, -5, 2]}, "indptr is negative"),
        ({"indptr": [0, 2, 1]}, "indptr decreases"),
        ({"indptr": [0, 1, 3]}, "2 values are stored"),
        ({"indptr": [0, 2]}, "indptr should hold 3 integers"),
        ({"indices": [0, 2]}, "index 2 lies outside"),
        ({"indices": [0, -1]}, "index -1 lies outside"),
        ({"indices": [0, 2**32]}, "lies outside"),
        ({"indices": [0.0, 0.5]}, "should be integers"),
        ({"data": [1j, 2j]}, "should hold real numbers"),
        ({"data": [[1.0], [2.0]]}, "should be 1-dimensional"),
    ],
)
def test_broken_structure_is_refused(tmp_path, kind, parts, message):
    path = with_structure(
        tmp_path, (2, 2), kind, **{"data": [1.0, 2], "indices": [0, 1], "indptr": [0, 1, 2], **parts}
    )
    with pytest.raises(InputError, match=rf"a\.h5ad: X.*{message}"):
        values(read(path).matrix)


def test_indptr_beyond_32_bits(tmp_path):
    n_rows, width = 4100, 2**19
    indptr = np.append(np.arange(n_rows) * width, (n_rows - 1) * width + 2)
    assert indptr[-2] > 2**31
    unwritten = {"shape": (indptr[-1],), "chunks": (2**16,), "compression": "gzip"}
    parts = {"data": {**unwritten, "dtype": "f4"}, "indices": {**unwritten, "dtype": "i4"}, "indptr": indptr}
    path = with_structure(tmp_path, (n_rows, 4), **parts)
    with h5py.File(path, "r+") as file:
        file["X/data"][-2:], file["X/indices"][-2:] = [5, 7], [1, 3]
    matrix = read(path).matrix
    assert matrix.nnz == indptr[-1]
    assert matrix.read(n_rows - 2, n_rows).to_scipy().toarray().tolist() == [[0, 0, 0, 0], [0, 5, 0, 7]]


def test_tables_that_do_not_fit_the_matrix(tmp_path):
    with h5py.File(path := write(example(), tmp_path), "r+") as file:
        del file["X"]
        file["X"] = X[:5]
    with pytest.raises(InputError, match="has 5 samples and 11 genes, but obs and var describe 23 and 11"):
        read(path)


@pytest.mark.parametrize("kind", ["gzip", "v2 zip"])
@pytest.mark.parametrize("kept", [0.001, 0.5, 0.99])
def test_a_truncated_file(tmp_path, kind, kept):
    path = write(example(), tmp_path, kind)
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(InputError, match=rf"{path.name} cannot be read, and may be truncated"):
        read(path)


@pytest.mark.parametrize(("element", "chunk"), [("X/data", "0"), ("obs", "kind/codes/0")])
def test_a_damaged_zarr_chunk(tmp_path, element, chunk):
    path = write(example(), tmp_path, "v2")
    (path / element / chunk).write_bytes(b"damaged" * 9)
    with pytest.raises(InputError, match=rf"a\.zarr: {element} cannot be read"):
        values(read(path).matrix)


@pytest.mark.parametrize(("part", "lost"), [("data", "012"), ("indices", "2")])
def test_a_lost_zarr_chunk_is_not_read_as_zeros(tmp_path, part, lost):
    path = write(ad.AnnData(np.ones((70, 100))), tmp_path, "v2")
    matrix, group = sparse.csr_matrix(np.ones((70, 100))), zarr.open_group(path, mode="r+")
    ad.io.write_elem(group, "X", matrix, dataset_kwargs={"chunks": (2500,)})
    assert values(read(path).matrix, 70).sum() == 7000
    for chunk in lost:
        (path / "X" / part / chunk).unlink()
    with pytest.raises(InputError, match=f"X/{part} lacks some of its chunks"):
        read(path)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("change", ["folder", "replaced", "removed"])
def test_a_backed_object_is_read_from_the_file_that_it_holds(tmp_path, monkeypatch, form, change):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    write(example(form), tmp_path)
    other = write(example(lambda values: form(values + 1)), elsewhere)
    monkeypatch.chdir(tmp_path)
    adata = ad.read_h5ad("a.h5ad", backed="r")
    if change == "folder":
        monkeypatch.chdir(elsewhere)
    elif change == "replaced":
        other.replace("a.h5ad")
    else:
        (tmp_path / "a.h5ad").unlink()
    np.testing.assert_array_equal(values(from_anndata(adata, ReadOptions()).matrix), X)
    adata.file.close()


def test_the_numbered_members_of_anndata_0_14(tmp_path):
    with h5py.File(path := write(example(), tmp_path), "r+") as file:
        for key, prefix, names, titles, order in [
            ("obs", "column", "columns", ["", "kind/of"], ["_index", "kind"]),
            ("layers", "item", "keys", ["tw/ice"], ["twice"]),
        ]:
            for number, member in enumerate(order):
                file[key].move(member, f"{prefix}_{number}")
            ad.io.write_elem(file[key], names, np.array(titles, object))
        file["obs"].attrs.update({"encoding-version": "0.3.0", "df:index": 0, "df:shape": [23, 2]})
        file["layers"].attrs["encoding-version"] = "0.2.0"
    dataset = read(path, layer="tw/ice")
    np.testing.assert_array_equal(values(dataset.matrix), 2 * X)
    assert dataset.samples["kind/of"].to_dict() == example().obs["kind"].to_dict()


def test_the_raw_slot_as_seuratdisk_writes_it(tmp_path):
    with h5py.File(path := write(example(), tmp_path), "r+") as file:
        file["raw/var"].attrs.clear()
    dataset = read(path, layer="raw")
    np.testing.assert_array_equal(values(dataset.matrix), RAW)
    assert dataset.genes.to_dict() == {"length": {f"g{i}": i for i in range(15)}}


@pytest.mark.parametrize("kind", ["h5ad", "v3"])
@pytest.mark.parametrize("base", [None, 2])
def test_the_base_that_scanpy_recorded(tmp_path, kind, base):
    adata = example()
    adata.uns["log1p"] = {"base": base}
    assert read(write(adata, tmp_path, kind)).log_base == from_anndata(adata, ReadOptions()).log_base == base


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_mudata_gives_rna_or_the_named_modality(tmp_path):
    mudata = pytest.importorskip("mudata")
    protein = ad.AnnData(EMBEDDING, example().obs[[]], pd.DataFrame(index=list("xyz")))
    mdata = mudata.MuData({"adt": protein, "rna": example()})
    mdata.obs["donor"] = np.arange(23)
    mdata.write(path := tmp_path / "a.h5mu")
    for data in (mdata, path, backed := mudata.read_h5mu(path, backed=True)):
        for layer, expected in {None: X, "twice": 2 * X, "rna/twice": 2 * X, "adt": EMBEDDING}.items():
            dataset = open_dataset(data, ReadOptions(layer=layer))
            np.testing.assert_array_equal(values(dataset.matrix), expected)
            assert dataset.samples["donor"].tolist() == list(range(23))
    backed.file.close()
    with pytest.raises(InputError, match="one of: adt, atac"):
        open_dataset(mudata.MuData({"adt": protein, "atac": example()}), ReadOptions())


@pytest.mark.parametrize("kind", ["csr", "csc"])
def test_a_declared_shape_is_checked_before_anything_is_regrouped(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(
        "gpupca.io.storage.arrays.transpose", lambda *_, **__: pytest.fail("It was transposed")
    )
    with h5py.File(path := with_structure(tmp_path, kind=kind), "r+") as file:
        file["X"].attrs["shape"] = 2**40, 3
    with pytest.raises(InputError, match="obs and var describe 2 and 3"):
        read(path)


def test_positions_may_be_whole_floats(tmp_path):
    path = with_structure(tmp_path, (2, 2), "csr", data=[1.0, 2], indices=[1.0, 0.0], indptr=[0.0, 1.0, 2.0])
    np.testing.assert_array_equal(values(read(path).matrix), [[0, 1], [2, 0]])

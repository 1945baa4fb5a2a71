import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpupca.errors import InputError
from gpupca.io.genes.names import match_genes
from gpupca.messages import recording
from tests.io.reading import assert_holds, counts, csv_text, dense, read, write

TABLE = counts()


def test_arrays_and_frames_are_taken_as_given_without_a_copy():
    values = np.ones((2000, 3))
    for data in (values, pd.DataFrame(values, copy=False)):
        dataset = read(data)
        assert dataset.matrix.shape == (2000, 3)
        assert np.shares_memory(dataset.matrix.read(0, 1), values)
        assert (dataset.from_file, dataset.named_genes) == (False, data is not values)
    assert read(sparse.coo_array(values), orientation="genes-in-rows").matrix.shape == (3, 2000)
    assert read([[1, 2], [3, 4], [5, 6]]).matrix.shape == (3, 2)


@pytest.mark.parametrize(
    "dtype", ["Int64", "Float32", object, pd.SparseDtype(float, 0), pd.SparseDtype(float)]
)
def test_frames_of_any_numeric_type_with_annotations(dtype):
    frame = TABLE.T.astype(dtype).assign(arm=["x", "y", None], donor=["01", "02", "03"])
    before = frame.copy()
    dataset = read(frame)
    assert_holds(dataset, TABLE)
    assert list(dataset.samples) == ["arm", "donor"]
    pd.testing.assert_frame_equal(frame, before)


def test_a_stray_word_in_a_frame_is_an_error():
    with pytest.raises(InputError, match="The data frame: column 'b' holds 'oops' in row 1"):
        read(pd.DataFrame({"a": [1, 2, 3], "b": ["4", "oops", "6"]}))


def test_a_frame_read_without_an_index_is_oriented_like_its_file():
    frame = TABLE.rename_axis("gene").reset_index().assign(Length=100)
    assert_holds(read(frame, orient_frames=True), TABLE)


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize(
    ("genes", "options"),
    [
        (list(TABLE.index), {}),
        (["Actb", "Cd4", "Rpl3", "Sox2", "Apoh"], {}),
        ([f"v{number}" for number in range(1001)], {}),
        (["v1", "v2"], {"sample_sheet": pd.DataFrame({"id": ["c", "b", "a"]})}),
    ],
    ids=["ids", "symbols", "shape", "sheet"],
)
def test_orientation_is_found(tmp_path, genes, options, turned):
    table = counts(len(genes)).set_axis(genes)
    assert_holds(read(write(tmp_path / "x.csv", csv_text(table.T if turned else table)), **options), table)


@pytest.mark.parametrize(("n_rows", "corner"), [(30, ""), (1500, "sample")])
def test_orientation_without_evidence_or_with_conflicting_evidence(tmp_path, n_rows, corner):
    table = counts(n_rows).set_axis([f"r{number}" for number in range(n_rows)])
    path = write(tmp_path / "x.csv", csv_text(table, index_label=corner))
    with pytest.raises(InputError, match="`orientation`"):
        read(path)
    assert_holds(read(path, orientation="samples-in-rows"), table.T)


def test_inputs_that_cannot_be_used(tmp_path):
    path = write(tmp_path / "x.csv", csv_text(TABLE))
    other = write(
        tmp_path / "y.csv", csv_text(TABLE.rename(index=lambda name: name.replace("ENSG", "ENSMUSG")))
    )
    for data, options, cause in [
        ([], {}, "No input"),
        (tmp_path / "absent.csv", {}, "does not exist"),
        (tmp_path, {}, "is a folder"),
        ([path, str(path)], {}, "given 2 times"),
        ([path, other], {}, "share no genes"),
        ([np.eye(2), np.eye(3)], {}, "widths differ"),
        (np.empty((0, 3)), {}, "is empty"),
        (np.eye(2), {"layer": "counts"}, "`layer`"),
        (path, {"orientation": "rows"}, "`orientation` may be"),
        (path, {"sample_sheet": tmp_path / "absent.csv"}, "absent.csv cannot be read"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(data, **options)


def test_joined_files_keep_shared_genes_and_tell_clashing_names_apart(tmp_path):
    second = counts(8, ("c", "d"), seed=1).iloc[:0:-1]
    paths = [
        write(tmp_path / "one" / "table.csv", csv_text(TABLE)),
        write(tmp_path / "two" / "table.csv", csv_text(second.rename(index="{}.7".format))),
    ]
    with recording() as notes:
        dataset = read(paths, sample_sheet=pd.DataFrame({"run": ["two", "one"], "year": [2021, 2020]}))
    parts = TABLE.rename(columns={"c": "c-one"}), second.rename(columns={"c": "c-two"})
    assert_holds(dataset, pd.concat(parts, axis=1, join="inner"))
    assert dataset.samples["source"].tolist() == ["one"] * 3 + ["two"] * 2
    assert dataset.samples["year"].tolist() == [2020] * 3 + [2021] * 2
    assert any("1 of one, 2 of two" in note for note in notes)


def test_sparse_and_dense_inputs_join_for_any_range_of_rows():
    second = counts(6, ("d", "e"), seed=1) / 2
    obs, var = pd.DataFrame({"ok": True}, second.columns), pd.DataFrame(index=second.index[::-1])
    cells = anndata.AnnData(sparse.csr_matrix(second.iloc[::-1].T.to_numpy()), obs, var)
    dataset, expected = read([TABLE.T, cells]), TABLE.join(second).to_numpy().T
    for start in range(5):
        for stop in range(start + 1, 6):
            np.testing.assert_array_equal(dense(dataset.matrix.read(start, stop)), expected[start:stop])
    assert dataset.samples["ok"].isna().tolist() == [True] * 3 + [False] * 2


ONE, TWO, THREE = TABLE.index[1:4]


@pytest.mark.parametrize(
    ("wanted", "available", "positions"),
    [
        ((["A", "A", "B"], {}), (["A", "A", "B"], {}), [0, 1, 2]),
        ((["A", "B", "C"], {}), (["C", "A", "A"], {}), [-1, -1, 0]),
        (([f"{ONE}.5", f"{ONE}.5_PAR_Y", "AC01.1"], {}), (["AC01.2", ONE], {}), [1, -1, -1]),
        (([ONE, TWO, THREE], {"gene_name": ["A", "B", None]}), (["B", "", "A"], {}), [2, 0, -1]),
        ((["A", "A-1"], {"gene_ids": [ONE, TWO]}), (["A", "A-1"], {"gene_ids": [TWO, ONE]}), [1, 0]),
        ((["A", "B"], {}), ([ONE, TWO, THREE], {"Symbol": ["B", "A", "A"]}), [-1, 0]),
        (([ONE, TWO], {"symbol": ["A", "B"]}), ([ONE], {"symbol": ["B"]}), [0, -1]),
    ],
)
def test_genes_match_by_id_and_else_by_unambiguous_symbol(wanted, available, positions):
    frames = [pd.DataFrame(columns, index) for index, columns in (wanted, available)]
    assert match_genes(*frames).tolist() == positions


def test_summary_rows_are_left_out_of_every_container(tmp_path):
    merged = pd.concat([TABLE, counts(2).set_axis(["__no_feature", "__ambiguous"])])
    (adata := anndata.AnnData(merged.T.astype(float))).write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.loom", "w") as file:
        file["matrix"], file["row_attrs/Gene"] = merged.to_numpy(), list(merged.index)
        file["col_attrs/CellID"] = list(merged.columns)
    for data in (merged.T, adata, tmp_path / "a.h5ad", tmp_path / "a.loom"):
        assert_holds(read(data), TABLE)
    assert_holds(read(merged, orient_frames=True), TABLE)
    survey = TABLE.rename(index={TABLE.index[0]: "ambiguous"})
    assert_holds(read(survey.T), survey)


def test_an_unknown_object_is_refused_without_being_walked_through():
    class Endless:
        def __len__(self):
            return 2

        def __getitem__(self, key):
            pytest.fail("It was indexed")

    for data in (Endless(), [Endless(), Endless()], {"a": [1, 2]}):
        with pytest.raises(InputError, match=r"(Endless|dict), which gpupca cannot read"):
            read(data)


def test_longdouble_is_read_as_float64():
    assert read(np.eye(3, dtype=np.longdouble)).matrix.read(0, 3).dtype == np.float64


def test_lists_and_nuls_in_obs_become_plain_text():
    adata = anndata.AnnData(np.eye(2), pd.DataFrame({"tags": [["x"], ["x", "y"]]}, ["a\0", "b"]))
    adata.obs["kind"] = pd.Categorical(["u\0", "v"])
    samples = read(adata).samples
    assert samples.to_dict("index") == {
        "a": {"tags": "['x']", "kind": "u"},
        "b": {"tags": "['x', 'y']", "kind": "v"},
    }
    assert adata.obs["tags"].iloc[0] == ["x"]

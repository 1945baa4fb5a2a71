"""anndata is the reference for reading and writing its encodings."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

from gpupca.io.dataset import table_of
from gpupca.io.storage.elements import read_element, write_element

COLUMNS = {
    "text": ["a", "", "é/ü"],
    "gaps": ["a", None, "b"],
    "number": np.array([1.5, np.nan, 2], np.float32),
    "count": [1, 2, 3],
    "flag": [True, False, True],
    "ordered": pd.Categorical(["high", None, "low"], ["low", "high"], ordered=True),
    "numbered": pd.Categorical([3, 1, 3]),
    "some counts": pd.array([1, None, 3], "Int16"),
    "some flags": pd.array([True, None, False], "boolean"),
}
TABLES = {
    "full": table_of("xyz", COLUMNS.items()),
    "titled": table_of("xyz", COLUMNS.items()).rename_axis("sample"),
    "no columns": table_of("xyz"),
}
MAPPING = {
    "on": True,
    "n": 3,
    "x": 0.5,
    "word": "é",
    "matrix": np.eye(2),
    "in": {"words": ("a", "b"), "in": {}},
}


def written(path, write, value):
    with h5py.File(path, "w") as file, anndata.settings.override(allow_write_nullable_strings=True):
        write(file, "it", value)
    return h5py.File(path)


def layout(group):
    found = {}
    group.visititems(lambda name, item: found.update({name: item.attrs["encoding-type"]}))
    return found


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("write", [write_element, anndata.io.write_elem])
def test_tables(tmp_path, name, write):
    with written(tmp_path / "a.h5", write, TABLES[name]) as file:
        for read in (read_element, anndata.io.read_elem):
            table = read(file["it"])
            assert table.index.name == TABLES[name].index.name
            pd.testing.assert_frame_equal(
                table_of(table.index, table.items()), TABLES[name].rename_axis(None), check_categorical=False
            )
            assert "ordered" not in table or table["ordered"].cat.ordered


def test_mappings(tmp_path):
    as_lists = MAPPING | {"in": {"words": ["a", "b"], "in": {}}}
    with (
        written(tmp_path / "ours.h5", write_element, MAPPING) as ours,
        written(tmp_path / "theirs.h5", anndata.io.write_elem, as_lists) as theirs,
    ):
        assert layout(ours) == layout(theirs)
        np.testing.assert_equal(anndata.io.read_elem(ours["it"]), as_lists)
        np.testing.assert_equal(read_element(theirs["it"]), as_lists)


@pytest.mark.parametrize("values", [["a", "b"], ["a", None]])
def test_nullable_strings(tmp_path, values):
    with written(tmp_path / "a.h5", anndata.io.write_elem, pd.array(values, "string")) as file:
        assert [None if pd.isna(value) else value for value in read_element(file["it"])] == values


def test_a_table_whose_titles_exceed_an_attribute(tmp_path):
    table = pd.DataFrame(np.ones((1, 4200)), ["a"]).rename(columns=str)
    with written(tmp_path / "a.h5", write_element, table) as file:
        assert list(anndata.io.read_elem(file["it"])) == list(table)

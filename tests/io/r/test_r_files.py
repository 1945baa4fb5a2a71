"""Files that R wrote, with `files/make.R`."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpupca.errors import InputError
from tests.io.reading import as_frame, assert_holds, read, write

pytest.importorskip("rdata")

FILES = Path(__file__).parent / "files"
COUNTS = pd.DataFrame(
    np.array([0, *range(2, 25)]).reshape(4, 6).T,
    [f"ENSG{number:011}" for number in range(1, 7)],
    ["a", "b", "Müller", "d"],
)


@pytest.mark.parametrize(
    "name",
    [
        "matrix.rds",
        "ascii.rds",
        "transposed.rds",
        "frame.rds",
        "sparse.rds",
        "one.rda",
        "tximport.rds",
        "integer64.rds",
    ],
)
def test_matrices_and_data_frames(name):
    dataset = read(FILES / name)
    assert_holds(dataset, COUNTS)
    assert (dataset.name, dataset.from_file) == (str(FILES / name), True)


@pytest.mark.parametrize(
    "name", ["dgelist", "experiment", "ranged", "deseq", "cells", "eset", "elist", "seurat4", "seurat5"]
)
def test_experiments_bring_their_tables(name):
    dataset = read(FILES / f"{name}.rds")
    assert_holds(dataset, COUNTS)
    assert dataset.genes["symbol"].tolist() == list("ABCDEF")
    assert dataset.samples["arm"].dropna().to_dict() == {"a": "y", "b": "x", "d": "y"}
    assert dataset.samples["donor"].dropna().to_dict() == {"a": "p", "Müller": "q", "d": "q"}
    assert dataset.samples["day"].tolist()[1:3] == ["2020-02-29", "2020-03-01"]
    np.testing.assert_array_equal(dataset.samples["age"], [30, np.nan, 50, 60])


def test_layer_chooses_the_assay_or_the_object():
    for name, layer in {"experiment.rds": "tpm", "cells.rds": "logcounts", "two.rda": "tpm"}.items():
        assert_holds(read(FILES / name, layer=layer), COUNTS / 2)
    assert_holds(read(FILES / "two.rda", layer="dds/counts"), COUNTS)
    assert read(FILES / "cells.rds").matrix.nnz == 23


@pytest.mark.parametrize("name", ["seurat4.rds", "seurat5.rds"])
def test_layer_chooses_seurats_assay_and_layer(name):
    for layer, expected in {"data": COUNTS / 2, "RNA/data": COUNTS / 2, "ADT": COUNTS[:3] * 2}.items():
        assert_holds(read(FILES / name, layer=layer), expected)
    with pytest.raises(InputError, match="one of: RNA/counts, RNA/data, ADT/counts"):
        read(FILES / name, layer="SCT")


def test_split_layers_are_joined_by_name():
    dataset = read(FILES / "merged.rds")
    expected = COUNTS.copy()
    expected.iloc[0, [0, 2]] = 0  # the first part lacks this gene, and has the others in reverse
    pd.testing.assert_frame_equal(
        as_frame(dataset).loc[COUNTS.index, COUNTS.columns],
        expected,
        check_dtype=False,
        check_index_type=False,
        check_column_type=False,
    )
    assert dataset.samples["age"].dropna().to_dict() == {"a": 30, "Müller": 50, "d": 60}


def test_encoded_columns_give_their_values():
    samples = read(FILES / "encoded.rds").samples
    assert samples["arm"].dropna().to_dict() == {"a": "y", "b": "x", "d": "y"}
    np.testing.assert_array_equal(samples["reads"], [5e9, np.nan, 7, 8])
    assert {*samples["site"], *samples["unmarked"]} == {"Zürich"}


@pytest.mark.parametrize("name", ["sheet.rds", "one.rda"])
def test_a_sheet_in_an_r_file(name):
    samples = read(FILES / "matrix.rds", sample_sheet=FILES / name).samples
    assert samples["arm"].dropna().to_dict() == {"a": "y", "b": "x", "d": "y"}
    with pytest.raises(InputError, match="should hold one data"):
        read(FILES / "matrix.rds", sample_sheet=FILES / "eset.rds")


def test_missing_values_and_names():
    assert np.argwhere(as_frame(read(FILES / "missing.rds")).isna()).tolist() == [[0, 0]]
    assert_holds(read(FILES / "repeated.rds"), COUNTS.set_axis(["a", "a-1", "b", "c"], axis=1))
    dataset = read(FILES / "unnamed.rds", orientation="genes-in-rows")
    np.testing.assert_array_equal(as_frame(dataset), COUNTS)
    assert not dataset.named_genes


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("model.rds", {}, "of class lm"),
        ("none.rda", {}, "genes of class character"),
        ("two.rda", {}, "one of: tpm, dds"),
        ("experiment.rds", {"layer": "fpkm"}, "one of: tpm, counts"),
        ("sparse.rds", {"layer": "counts"}, "leave out `layer`"),
        ("unnamed.rds", {}, "`orientation`"),
        ("cells.rds", {"memory": 1000}, "raise `memory`"),
    ],
)
def test_refusals_name_their_cause(name, options, cause):
    with pytest.raises(InputError, match=cause):
        read(FILES / name, **options)


@pytest.mark.parametrize("name", ["ascii.rds", "deseq.rds"])
def test_a_truncated_file(tmp_path, name):
    content = (FILES / name).read_bytes()
    with pytest.raises(InputError, match="damaged"):
        read(write(tmp_path / name, content[: len(content) // 2]))


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdata", None)
    with pytest.raises(InputError, match=r"pip install 'gpupca\[r\]'"):
        read(FILES / "matrix.rds")

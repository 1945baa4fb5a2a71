"""Parquet and Feather files, as pandas writes them and as R's arrow does, without an index."""

import pandas as pd
import pytest

from gpupca.errors import InputError
from tests.io.reading import assert_holds, counts, read, write

COUNTS = counts(30).rename_axis("gene_id")
SHEET = pd.DataFrame({"sample": ["c", "a", "b"], "arm": pd.Categorical(["y", "x", None]), "age": [3, 1, 2]})
WRITERS = [pd.DataFrame.to_parquet, pd.DataFrame.to_feather]


@pytest.mark.parametrize("save", WRITERS)
@pytest.mark.parametrize("table", [COUNTS, COUNTS.reset_index().assign(length=900), COUNTS.T])
def test_tables_and_sheets(table, save, tmp_path):
    save(table, tmp_path / "counts")
    save(SHEET, tmp_path / "sheet")
    dataset = read(tmp_path / "counts", sample_sheet=tmp_path / "sheet")
    assert_holds(dataset, COUNTS)
    assert dataset.from_file
    assert dataset.samples["age"].tolist() == [1, 2, 3]
    assert dataset.samples["arm"].dropna().to_dict() == {"a": "x", "c": "y"}


@pytest.mark.parametrize("save", WRITERS)
def test_refusals_name_their_cause(save, tmp_path):
    save(COUNTS, path := tmp_path / "counts")
    with pytest.raises(InputError, match="raise `memory`"):
        read(path, memory=1000)
    with pytest.raises(InputError, match="counts cannot be read: it is damaged"):
        read(write(path, path.read_bytes()[:-20]))


def test_text_that_begins_like_parquet(tmp_path):
    assert read(write(tmp_path / "s.txt", "PAR1\t5\nACTB\t7\n__no_feature\t1\n")).genes.index[0] == "PAR1"

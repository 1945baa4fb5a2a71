import tracemalloc
from itertools import product

import openpyxl
import pandas as pd
import pytest
from openpyxl.styles import Font

from tests.io.reading import assert_holds, counts, read

TABLE = counts(150, ("a", "b", "c", "d"))


def edited(path, edit):
    TABLE.to_excel(path)
    book = openpyxl.load_workbook(path)
    edit(book.active)
    book.save(path)
    return path


@pytest.mark.parametrize("n_genes", [20, 150])
def test_the_first_table_is_read_though_a_later_one_is_larger(tmp_path, n_genes):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        sheet = pd.DataFrame({"id": TABLE.columns, "age": 40, "RIN": 8.5, "dose": 2})
        sheet.to_excel(book, sheet_name="samples", index=False)
        TABLE[:n_genes].to_excel(book, sheet_name="counts")
        counts(200, list("abcdefghijklmno")).to_excel(book, sheet_name="workings")
    assert_holds(read(path), TABLE[:n_genes])


@pytest.mark.parametrize(
    ("place", "content"),
    [*product(["F8", "K8", "AZ8", "K1", "XFD9"], [6, "ask Sam"]), ("C160", 6), ("A155", "Source: run 6")],
)
def test_one_stray_cell(tmp_path, place, content):
    assert_holds(read(edited(tmp_path / "book.xlsx", lambda sheet: sheet.__setitem__(place, content))), TABLE)


def test_a_formatted_cell_far_away_does_not_widen_every_row(tmp_path):
    path = edited(tmp_path / "book.xlsx", lambda sheet: setattr(sheet["XFD1"], "font", Font(bold=True)))
    tracemalloc.start()
    dataset = read(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_holds(dataset, TABLE)
    assert peak < 8 * 150 * 16_384 / 2

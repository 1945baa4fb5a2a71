import bz2
import csv
import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from gpupca.errors import InputError
from gpupca.messages import recording
from tests.io.reading import as_frame, assert_holds, counts, csv_text, read, write

TABLE = counts(samples=("Müller 1", "01005", "c")) / 4
CLEAN = csv_text(TABLE, index_label="gene")
SAVED = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "semicolons": csv_text(TABLE, sep=";", decimal=","),
    "semicolons and points": csv_text(TABLE, sep=";"),
    "quoted decimal commas": csv_text(TABLE, decimal=","),
    "all quoted": csv_text(TABLE, quoting=csv.QUOTE_ALL),
    "write.table": csv_text(TABLE, sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "short header": csv_text(TABLE, sep="\t", index_label=False),
    "row numbers": csv_text(TABLE.rename_axis("gene").reset_index()),
    "names last": csv_text(TABLE.assign(gene=TABLE.index), index=False),
    "title": "Counts, final\n\n" + CLEAN,
    "padded title": "Counts,,,\n,,,\n" + CLEAN,
    "comment": "# made with a, b, c, d\n" + CLEAN,
    "commented header": "#" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": CLEAN.replace("\nENSG00000000002", "\n\n  \n,,,\nENSG00000000002") + ",,,\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "totals": csv_text(pd.concat([TABLE, TABLE.sum().to_frame("Total").T]).assign(Total=1)),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, way):
    assert_holds(read(write(tmp_path / "table", SAVED[way])), TABLE)


def test_a_workbook_gives_its_main_worksheet_or_the_named_one(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["this study"]}).to_excel(book, sheet_name="cover", index=False)
        TABLE.to_excel(book, sheet_name="counts", startrow=2)
        (TABLE * 2).to_excel(book, sheet_name="tpm")
        pd.DataFrame({"id": TABLE.columns, "arm": list("xyx")}).to_excel(book, sheet_name="samples")
    dataset = read(path, sample_sheet=path)
    assert_holds(dataset, TABLE)
    assert dataset.samples.to_dict("list") == {"arm": list("xyx")}
    assert_holds(read(path, layer="tpm"), TABLE * 2)
    with pytest.raises(InputError, match="cover, counts, tpm"):
        read(path, layer="fpkm")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("gene,a,b\n", "no data rows"),
        ("gene,a,b\ng1,x,y\n", "no column of numbers"),
        ("gene,a,b\ng1,1,2\n\ng2,3,#DIV/0!\ng3,5,6\n", "line 4, column 'b': '#DIV/0!' is not a number"),
        ("gene,a,b\ng1,1,-\ng2,3,-\ng3,5,-\ng4,5,0\n", "line 2, column 'b'"),
        ("gene,a,b\ng1,1,2\ng2,3,4\ng3,5", "line 4: 2 cells"),
        ("gene,a,b\ng1,1,2\ng2,3,4,5\ng3,5,6\n", "line 3: 4 cells"),
        ('gene,a,b\ng1,"1,234",2\ng2,"3,456",4\n', "line 2, column 'a': '1,234' may hold a thousands"),
        ("gene;a;b\ng1;1.234;2\ng2;345;4\n", "thousands"),
        ('gene,a,b\ng1,"1,234.5",2\ng2,"3,456.5",4\n', "no thousands separator"),
        ("gene,a,,c\ng1,1,2,3\ng2,4,5,6\n", "column 3 holds numbers and has no name"),
        (gzip.compress(CLEAN.encode())[:-20], "cut short"),
        (bytes(range(256)) + bytes(99), "is not text"),
        (b"PK\x03\x04 and no more", "not a readable Excel workbook"),
        (b"\xd0\xcf\x11\xe0", "save it as xlsx"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(write(tmp_path / "table.csv", content))


def test_a_sample_whose_first_thousands_of_cells_are_words_is_no_annotation(tmp_path):
    table = counts(3000).astype(object)
    table.iloc[:1500, 1] = "n.d."
    with pytest.raises(InputError, match=r"column 'b': 'n\.d\.' is not a number"):
        read(write(tmp_path / "table.csv", csv_text(table)))


def test_ids_stay_names_and_annotations_leave_the_matrix(tmp_path):
    text = "Entrez,symbol,chr,Length,101,102\n01005,NA,1,900,1,NA\n7157,TP53,X,80,,4\n7157,TP53,2,70,5,6\n"
    dataset = read(write(tmp_path / "table.csv", text))
    expected = pd.DataFrame([[1, np.nan], [np.nan, 4], [5, 6]], ["01005", "7157", "7157"], ["101", "102"])
    assert_holds(dataset, expected)
    assert dataset.genes["Length"].tolist() == [900, 80, 70]
    assert dataset.genes["chr"].tolist() == ["1", "X", "2"]


def test_samples_in_rows_keep_their_annotations_and_the_gene_gc(tmp_path):
    table = counts().rename(index={"ENSG00000000003": "GC"})
    annotated = table.T.assign(tissue=["liver", "lung", "lung"], batch=[1, 2, 1])
    dataset = read(write(tmp_path / "table.csv", csv_text(annotated)))
    assert_holds(dataset, table)
    assert dataset.samples.to_dict("list") == {"tissue": ["liver", "lung", "lung"], "batch": [1, 2, 1]}


def test_a_bare_grid_of_numbers_loses_no_row_or_column(tmp_path):
    values = np.random.default_rng(0).normal(size=(5, 3))
    np.savetxt(tmp_path / "grid.txt", values)
    np.testing.assert_array_equal(
        as_frame(read(tmp_path / "grid.txt", orientation="samples-in-rows")).T, values
    )


def test_repeated_sample_names_are_numbered(tmp_path):
    path = write(tmp_path / "table.csv", csv_text(counts(samples=("a", "a", "a-1"))))
    with recording() as notes:
        assert read(path).samples["input_name"].to_dict() == {"a": "a", "a-2": "a", "a-1": "a-1"}
    assert "repeats the sample names a" in notes[-1]
    with pytest.raises(InputError, match="cannot tell them apart"):
        read(path, sample_sheet=pd.DataFrame({"id": ["a", "a-1"], "arm": ["x", "y"]}))


@pytest.mark.parametrize("shape", [(9000, 4), (60, 700)], ids=["narrow", "wide"])
def test_many_pieces_on_several_threads(tmp_path, shape):
    table = counts(shape[0], [f"s{number}" for number in range(shape[1])]).astype(float)
    table.iloc[-2, 1], table.iloc[-9, -1], table.iloc[3, 0] = 0.1, np.nan, 2**24 + 1
    notes = ['a "b",\nc' if number < len(table) // 2 else "d, e" for number in range(len(table))]
    text = csv_text(pd.concat([pd.Series(notes, table.index, name="note"), table], axis=1))
    path = write(tmp_path / "table.csv", text)
    dataset = read(path, memory=2**22, threads=3)
    assert_holds(dataset, table)
    assert dataset.genes["note"].tolist() == notes
    last_line = text.count("\n")
    with pytest.raises(InputError, match=f"line {last_line:,}, column 's{shape[1] - 1}'"):
        read(write(path, text[:-1] + "x\n"), memory=2**22)
    with pytest.raises(InputError, match=f"line {last_line:,}: .* cells"):
        read(write(path, text[:-1] + ",1\n"), memory=2**22)


def test_a_table_beyond_the_memory_limit_is_refused_before_its_end(tmp_path):
    path = write(tmp_path / "table.csv", csv_text(counts(20_000)) + "a fault that is never reached\n")
    with pytest.raises(InputError, match="raise `memory`"):
        read(path, memory=100_000)


def test_reading_a_table_loads_no_heavy_library(tmp_path):
    script = (
        "import sys; from gpupca.io.inputs import ReadOptions, open_dataset;"
        "open_dataset(sys.argv[1], ReadOptions());"
        "print({'anndata', 'h5py', 'zarr', 'openpyxl'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, write(tmp_path / "table.csv", CLEAN)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == "set()"


@pytest.mark.parametrize(
    ("text", "samples", "genes"),
    [
        ("X,Y,kind\n1.5,2,u\n3,4,u\n", ["0", "1"], ["X", "Y"]),
        ("X,id,Y\n1,p,2\n2,q,4\n", ["p", "q"], ["Y"]),
    ],
)
def test_variables_and_groups_are_not_taken_for_row_names(tmp_path, text, samples, genes):
    dataset = read(write(tmp_path / "table.csv", text), orientation="samples-in-rows")
    assert (list(dataset.samples.index), list(dataset.genes.index)) == (samples, genes)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_first_accent_late_in_a_large_file_is_kept(tmp_path, encoding):
    rows = "".join(f"ENSG{row:011},{'x' * 500},1,2\n" for row in range(9000))
    path = write(tmp_path / "table", f"gene,description,a,b\n{rows}Müller,y,3,4\n".encode(encoding))
    assert read(path).genes.index[-1] == "Müller"


@pytest.mark.parametrize("delimiter", "\t,")
def test_points_between_thousands_are_not_taken_for_decimals(tmp_path, delimiter):
    text = "gene,a,b\nENSG00000000001,92,0\nENSG00000000002,4.660,12.345\n".replace(",", delimiter)
    with pytest.raises(InputError, match=r"line 3, column 'a': '4\.660' may hold a thousands separator"):
        read(write(tmp_path / "grouped", text))
    for fixed in ("0", "92.000"):
        assert as_frame(read(write(tmp_path / "fixed", text.replace("92", fixed)))).to_numpy().max() > 12


STUDY = counts(40, ("a", "b", "c", "d"))


def test_rows_that_lack_only_empty_cells_at_the_end(tmp_path):
    table = STUDY.assign(note=["kinase" if row % 9 == 1 else "" for row in range(40)])
    path = write(tmp_path / "table.csv", csv_text(table).replace(",\n", "\n"))
    assert_holds(dataset := read(path), STUDY)
    assert dataset.genes["note"].count() == 5
    gaps = STUDY.astype(float)
    gaps.iloc[[3, 8], -1] = np.nan
    assert_holds(read(write(path, csv_text(gaps).replace(",\n", "\n"))), gaps)
    gaps.iloc[8, -1] = 1
    with pytest.raises(InputError, match="line 5: 4 cells"):
        read(write(path, csv_text(gaps).replace(",\n", "\n")))


@pytest.mark.parametrize(
    ("top", "annotations"),
    [
        ("Hybridization REF,a,b,c,d\ngene_id,count,count,count,count\n", {}),
        ("gene,a,b,c,d\narm,x,x,y,y\n", {"arm": list("xxyy")}),
        ("arm,x,,y,\ngene,a,b,c,d\n", {"arm": list("xxyy")}),
    ],
)
def test_a_second_header_row(tmp_path, top, annotations):
    dataset = read(write(tmp_path / "table.csv", top + csv_text(STUDY, header=False)))
    assert_holds(dataset, STUDY)
    assert dataset.samples.to_dict("list") == annotations


def test_a_second_header_row_of_measures(tmp_path):
    table = pd.concat([STUDY / 8, STUDY], axis=1).iloc[:, [0, 4, 1, 5, 2, 6, 3, 7]]
    top = "REF,a,a,b,b,c,c,d,d\ngene" + ",scaled_estimate,raw_count" * 4 + "\n"
    assert_holds(read(write(tmp_path / "table.csv", top + csv_text(table, header=False))), STUDY)


def test_a_text_column_that_is_empty_at_first(tmp_path):
    table = counts(3000)
    dataset = read(write(tmp_path / "table.csv", csv_text(table.assign(flag=[""] * 2999 + ["+"]))))
    assert_holds(dataset, table)
    assert dataset.genes["flag"].dropna().tolist() == ["+"]


@pytest.mark.parametrize(
    ("cell", "value"), [("Null", np.nan), ("4e-320", 4e-320), ("1e-400", 0), ("1e39", 1e39)]
)
@pytest.mark.filterwarnings("error")
def test_odd_cells_parse_without_a_warning(tmp_path, cell, value):
    table = STUDY.astype(object)
    table.iloc[2, 1] = cell
    found = as_frame(read(write(tmp_path / "table.csv", csv_text(table))))
    np.testing.assert_array_equal(found.iloc[2, 1], value)


def test_a_nul_is_dropped_from_a_name(tmp_path):
    text = csv_text(STUDY).replace(",b,", ",b\0,").replace("07,", "07\0,", 1)
    assert_holds(read(write(tmp_path / "table.csv", text)), STUDY)


def test_very_long_cells_need_no_change_to_the_csv_module(tmp_path):
    path = write(tmp_path / "table.tsv", csv_text(STUDY.assign(Start=["1"] * 39 + ["1;" * 10**5]), sep="\t"))
    assert_holds(read(path), STUDY)
    assert csv.field_size_limit() == 131_072
    with pytest.raises(InputError, match="quotation mark"):
        read(write(path, path.read_text().replace("\t1;", '\t"1;', 1)))


def test_a_first_row_of_whole_numbers(tmp_path):
    table = STUDY.set_axis([f"Abc{row}" for row in range(40)])
    numbered = table.set_axis([f"column_{number}" for number in range(2, 6)], axis=1)
    text, path, options = (
        csv_text(table, header=False),
        tmp_path / "table.csv",
        {"orientation": "genes-in-rows"},
    )
    assert_holds(read(write(path, text + "__no_feature,1,2,3,4\n"), **options), numbered)
    faint = read(write(path, "Abc,0,1,2,3\n" + text + "__no_feature,1,2,3,4\n"), **options)
    assert faint.genes.index[0] == "Abc"
    with pytest.raises(InputError, match="could be a gene's counts or the samples' numbers"):
        read(write(path, text), **options)
    for top in ("Tag,11,12,13,14", "Probe Set,907,12,455,3"):
        expected = table.set_axis(top.split(",")[1:], axis=1)
        assert_holds(read(write(path, f"{top}\n{text}"), **options), expected)


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        ("^DATABASE = Geo\n!Database_name = x\nID_REF\tGSM1\np\t1\n", "SOFT file.*series matrix"),
        ("<Header>\r\nFileVersion,1.7\r\n</Header>\r\n", "RCC file.*one table"),
        ("4 2 1\n# x y\nx x y y\n", "CLS file.*sample sheet"),
        ("Protein IDs\tPeptides\tLFQ intensity a\tLFQ intensity b\nP1\t3\t100\t200\n", "MaxQuant.*LFQ"),
    ],
)
def test_formats_that_are_not_read_are_named(tmp_path, content, kind):
    with pytest.raises(InputError, match=kind):
        read(write(tmp_path / "input.txt", content))

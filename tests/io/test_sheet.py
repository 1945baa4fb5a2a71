import anndata
import numpy as np
import pandas as pd
import pytest

from gpupca.errors import InputError
from gpupca.messages import recording
from tests.io.reading import counts, read, write
from tests.shared_data import shared


def annotated(names, sheet):
    return read(counts(samples=names).T, sample_sheet=sheet).samples


@pytest.mark.parametrize(
    ("names", "listed", "how"),
    [
        (["a", "A", "b"], ["a", "A", "b"], "exactly"),
        (["X1.a", "X2.a", "b.c"], ["1-a", "2-a", "B c"], "punctuation"),
        (["01005", "01006", "7"], [1005, 1006, 7], "zeros"),
        (
            ["s1.bam", "s2.bam", "s10.bam"],
            ["raw/s1.fastq.gz", "raw/s2.fastq.gz", "raw/s10.fastq.gz"],
            "extensions",
        ),
        (["lib_1", "lib_1_1", "lib_11"], ["lib1", "Lib 1-1", "lib11"], "punctuation and case"),
        (["01", "02", "10"], ["sample_01", "sample_02", "sample_10"], "sheet's prefix 'sample'"),
        (["sample_01", "sample_02", "sample_10"], ["sample_1", "sample_2", "sample_10"], "zeros"),
        (["t1", "t11", "u1"], ["t1fb", "t11fb", "u1fb"], "sheet's suffix 'fb'"),
        (["s1_R1", "s2_R1", "s10_R1"], ["s1", "s2", "s10"], "input's suffix"),
        (["lab_a", "lab_b", "lab_c"], ["a", "b", "c"], "input's prefix"),
        (["s1_ACGT", "s1_2_TTGA", "s10_GGCA"], ["s1", "s1_2", "s10"], "first words"),
    ],
)
def test_rows_match_by_name_in_any_order(names, listed, how):
    sheet = pd.DataFrame({"arm": ["x", "y", "x", "y"], "place": [0.5, 1.5, 2.5, 3.5], "key": [*listed, 99]})
    with recording() as notes:
        assert annotated(names, sheet.iloc[[2, 3, 0, 1]])["place"].tolist() == [0.5, 1.5, 2.5]
    assert how in notes[0]


@pytest.mark.parametrize(
    ("names", "columns", "cause"),
    [
        (["a", "b"], {"id": ["a", "a", "b"], "arm": list("xyz")}, "2 rows match 'a'"),
        (["a-1", "a_1"], {"id": ["a.1", "b"]}, "both match"),
        (["a", "b"], {"id": ["a_R1", "a_R2", "b_R1", "b_R2"]}, "ambiguous"),
        (["a", "b"], {"left": ["a", "b"], "right": ["b", "a"]}, "ambiguous"),
        (["a_1", "b_1"], {"id": ["a_2", "b_2"]}, "No column"),
        (["s1", "s2"], {"id": ["s10", "s20"]}, "No column"),
        (["wt_1", "wt_2", "ko_1", "ko_2"], {"arm": ["ko", "ko", "wt", "wt"]}, "No column|ambiguous"),
        (["0", "1", "2"], {"replicate": [1, 2]}, "No column"),
        (["a", "b"], {"arm": ["x", "y"]}, "No column"),
    ],
)
def test_doubtful_matches_are_refused(names, columns, cause):
    with pytest.raises(InputError, match=cause):
        annotated(names, pd.DataFrame(columns))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_sheet_from_excel_has_useful_types_that_anndata_writes(tmp_path, encoding):
    text = (
        "Étude;;;;;\r\n\r\narm ;id;dose;donor;mg/kg;note\r\n;;mg;;;\r\n"
        " contrôle ;b;1,5;01005;1\r\nNone;a ;2;01006;;ok\r\n;;;;;\r\n"
    )
    with recording() as notes:
        samples = annotated(["a", "b", "c"], write(tmp_path / "sheet.csv", text.encode(encoding)))
    assert "lacks c" in notes[-1]
    anndata.AnnData(obs=samples).write_h5ad(tmp_path / "out.h5ad")
    stored = anndata.read_h5ad(tmp_path / "out.h5ad").obs
    assert stored["arm"].tolist()[:2] == ["None", "contrôle"]
    assert stored["donor"].tolist()[:2] == ["01006", "01005"]
    np.testing.assert_array_equal(stored[["dose", "mg_kg"]].T, [[2, 1.5, np.nan], [np.nan, 1, np.nan]])


def test_likely_slips_are_pointed_out(tmp_path):
    sheet = write(tmp_path / "sheet.csv", "id,arm,age\na,wt,30\nb,WT,41\nc,ko,old\n")
    with recording() as notes:
        annotated(["a", "b", "c"], sheet)
    assert "both 'wt' and 'WT'" in notes[1]
    assert "holds 'old'" in notes[2]


def test_only_a_short_part_of_the_name_renames_samples():
    names = ["m-1_FLOWCELL_ACGT", "m-2_FLOWCELL_TTGA"]
    sheet = pd.DataFrame({"file": names, "sample": ["GSM1", "GSM2"], "tag": ["ACGT", "TTGA"]})
    assert list(annotated(names, sheet).index) == names
    assert list(annotated(names, sheet.assign(patient=["m.1", "m.2"])).index) == names
    renamed = annotated(names, sheet.assign(SampleName=["m.1", "m.2"]))
    assert renamed["input_name"].to_dict() == {"m.1": names[0], "m.2": names[1]}


def test_cells_take_the_row_of_their_sample():
    cells = counts(samples=[f"cell{number}" for number in range(6)]).T.assign(donor=list("pqqppq"))
    sheet = pd.DataFrame({"age": [70, 30]}, pd.Index(["q", "p"], name="donor"))
    assert read(cells, sample_sheet=sheet).samples["age"].tolist() == [30, 70, 70, 30, 30, 70]


def test_an_array_matches_a_default_index():
    samples = read(np.eye(3), sample_sheet=pd.DataFrame({"replicate": [1, 2, 3]})).samples
    assert samples.to_dict("list") == {"replicate": [1, 2, 3]}


@pytest.mark.parametrize(
    ("table", "sheet", "sample", "column", "value"),
    [
        (
            "pasilla/pasilla_gene_counts.tsv",
            "pasilla/pasilla_sample_annotation.csv",
            "treated2",
            "type",
            "paired-end",
        ),
        ("airway/airway_rawcounts.csv.gz", "airway/airway_metadata.csv", "SRR1039509", "dex", "treated"),
        ("airway/airway_rawcounts.csv.gz", "airway/sample_table.csv", "SRR1039509", "dex", "trt"),
        (
            "mammary/GSE60450_Lactation-GenewiseCounts.txt.gz",
            "mammary/SampleInfo.txt",
            "MCL1.DG",
            "CellType",
            "luminal",
        ),
    ],
)
def test_real_sheets_match_unaided(table, sheet, sample, column, value):
    samples = read(shared(table), sample_sheet=shared(sheet)).samples
    assert samples[column].notna().all()
    assert samples.loc[sample, column] == value


@pytest.mark.parametrize("top", ["Exported,today\nBy,me\n\n", "# arms, as planned\n"])
def test_details_as_wide_as_a_sheet_of_words_are_not_its_header(tmp_path, top):
    sheet = write(tmp_path / "sheet.csv", top + "id,arm\na,x\n\nb,y\n")
    assert annotated(["a", "b"], sheet).to_dict("list") == {"arm": ["x", "y"]}


def test_a_file_without_titles_gets_numbered_columns(tmp_path):
    path = write(tmp_path / "sheet.txt", "x/y\ta\tx/y\nz\tb\tz\nx/y\tc\tz\n")
    expected = {"column_1": ["x/y", "z", "x/y"], "column_3": ["x/y", "z", "z"]}
    assert annotated(["a", "b", "c"], path).to_dict("list") == expected
    with pytest.raises(InputError, match="add a first row of column titles"):
        annotated(["a", "b", "c"], pd.read_csv(path, sep="\t"))


LANES = pd.DataFrame(
    {"sample": list("aabbc"), "fastq_1": list("vwxyz"), "lane": [1, 2, 1, 2, 1], "arm": list("xxyyx")}
)


def test_rows_for_each_lane_are_merged_if_they_agree():
    with recording() as notes:
        assert annotated(["c", "a", "b"], LANES).to_dict("list") == {"arm": ["x", "x", "y"]}
    assert "differ: fastq_1, lane" in notes[0]
    with pytest.raises(InputError, match="2 rows match 'b' in column 'sample', and give y, x for 'arm'"):
        annotated(["a", "b", "c"], LANES.assign(arm=list("xxyxx")))


def test_a_sheet_with_samples_in_columns(tmp_path):
    path = write(tmp_path / "sheet.csv", "factor,b,a,c\narm,x,y,y\ndose,1.5,2,3\n")
    for sheet in (path, pd.read_csv(path, index_col=0)):
        assert annotated(["a", "b", "c"], sheet).to_dict("list") == {"arm": list("yxy"), "dose": [2, 1.5, 3]}


def test_patients_whose_barcodes_begin_those_of_their_samples():
    names = [
        f"TCGA-AB-{patient}-{tissue}" for patient in ("0001", "0002") for tissue in ("01A", "06A", "11A")
    ]
    sheet = pd.DataFrame({"patient": ["TCGA-AB-0002", "TCGA-AB-0001"], "stage": ["II", "I"]})
    assert annotated(names, sheet)["stage"].tolist() == ["I"] * 3 + ["II"] * 3


@pytest.mark.parametrize(
    ("names", "listed"),
    [
        (["S3", "S1", "S12"], [3, 1, 12]),
        (["3", "1", "12"], ["S3", "S1", "S12"]),
        (["P_3", "P_1", "P_12"], [3, 1, 12]),
    ],
)
def test_a_prefix_on_numbers(names, listed):
    sheet = pd.DataFrame({"patient_id": listed, "arm": list("xyz")})
    assert annotated(names, sheet[::-1])["arm"].tolist() == list("xyz")


def test_a_count_of_replicates_is_no_id():
    with pytest.raises(InputError, match="No column"):
        annotated(["S1", "S2", "S3"], pd.DataFrame({"replicate": [1, 2, 3]}))
    with pytest.raises(InputError, match="No column"):
        read(np.eye(3), sample_sheet=pd.DataFrame({"sample": [1, 2, 3]}, list("xyz")))


def test_a_missing_numeric_id_is_named():
    with recording() as notes:
        samples = annotated(["101", "102", "103"], pd.DataFrame({"sample": [103, 101], "arm": ["x", "y"]}))
    assert samples["arm"].dropna().to_dict() == {"101": "y", "103": "x"}
    assert "lacks 102" in notes[-1]


def test_a_failed_match_shows_the_nearest_names():
    with pytest.raises(InputError, match=r"'ctl_1' \(column 'id'\) for 'ctrl_1'.*Add a column"):
        annotated(["ctrl_1", "drug_1"], pd.DataFrame({"arm": ["x", "y"], "id": ["drg_1", "ctl_1"]}))


def test_a_cls_file_is_named(tmp_path):
    with pytest.raises(InputError, match="CLS file"):
        annotated(["a", "b"], write(tmp_path / "labels.cls", "2 2 1\n# x y\nx y\n"))

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite

from gpupca.errors import InputError
from gpupca.messages import recording
from tests.io.reading import as_frame, assert_holds, counts, csv_text, read, write
from tests.shared_data import shared

TABLE = counts()


def tabs(frame, **options):
    return csv_text(frame, sep="\t", **options)


def test_featurecounts_names_samples_by_what_differs_in_their_paths(tmp_path):
    about = pd.DataFrame(
        {"Chr": "1;1", "Start": "1;9", "End": "5;20", "Strand": "+;+", "Length": 17}, TABLE.index
    )
    paths = [f"/runs/{name}/Aligned.sortedByCoord.out.bam" for name in TABLE]
    text = "# Program:featureCounts\n" + tabs(about.join(TABLE.set_axis(paths, axis=1)), index_label="Geneid")
    sheet = pd.DataFrame({"bam": paths[::-1], "arm": ["z", "y", "x"]})
    dataset = read(write(tmp_path / "counts.txt", text), sample_sheet=sheet)
    assert_holds(dataset, TABLE)
    assert dataset.samples["arm"].tolist() == ["x", "y", "z"]
    with pytest.raises(InputError, match="leave out `orientation`"):
        read(tmp_path / "counts.txt", orientation="samples-in-rows")
    with pytest.raises(InputError, match="leave out `layer`"):
        read(tmp_path / "counts.txt", layer="counts")


@pytest.mark.parametrize(("prefix", "header"), [("__", ""), ("", ""), ("__", "feature\tcount\n")])
def test_htseq_files_join_without_their_summary_rows(tmp_path, prefix, header):
    summary = f"{prefix}no_feature\t99\n{prefix}ambiguous\t9\n"
    paths = [
        write(tmp_path / f"{name}.counts.txt", header + tabs(TABLE[name], header=False) + summary)
        for name in TABLE
    ]
    assert_holds(read(paths), TABLE)


def star_file(folder, name, forward_share):
    forward = (TABLE[name] * forward_share).astype(int)
    columns = pd.concat([TABLE[name], forward, TABLE[name] - forward], axis=1)
    summary = "".join(
        f"N_{kind}\t7\t900000\t7\n" for kind in ("unmapped", "multimapping", "noFeature", "ambiguous")
    )
    return write(folder / f"{name}_ReadsPerGene.out.tab", summary + tabs(columns, header=False))


@pytest.mark.parametrize(
    ("shares", "layer", "used"),
    [
        ([0.5] * 3, None, 1),
        ([0.9] * 3, None, 0.9),
        ([0.1] * 3, None, 0.9),
        ([0.9, 0.9, 0.1], None, 1),
        ([0.1] * 3, "forward", 0.1),
    ],
)
def test_star_files_share_one_strand(tmp_path, shares, layer, used):
    paths = [star_file(tmp_path, name, share) for name, share in zip(TABLE, shares, strict=True)]
    with recording() as notes:
        found = as_frame(read(paths, layer=layer))
    assert list(found) == list(TABLE)
    np.testing.assert_allclose(found, TABLE * used, atol=1)
    assert any("Used STAR's" in note for note in notes) == (layer is None)


def test_salmon_samples_are_named_after_their_folders(tmp_path):
    about = pd.DataFrame({"Length": 900, "EffectiveLength": 750.5, "TPM": 2.5}, TABLE.index)
    paths = [
        write(tmp_path / name / "quant.sf", tabs(about.assign(NumReads=TABLE[name] / 8), index_label="Name"))
        for name in TABLE
    ]
    assert_holds(read(paths), TABLE / 8)
    assert_holds(read(paths, layer="TPM"), TABLE * 0 + 2.5)


def test_gct_1_3_carries_annotations_and_checks_its_sizes(tmp_path):
    text = "#1.3\n2\t2\t1\t2\nid\tsize\ta\tb\ndose\tna\t0.5\t-666\narm\tna\tx\ty\n7\t10\t1\t2\n8\t20\t3\tna\n"
    dataset = read(write(tmp_path / "x.gct", text))
    assert_holds(dataset, pd.DataFrame([[1, 2], [3, np.nan]], ["7", "8"], ["a", "b"]))
    np.testing.assert_array_equal(dataset.samples["dose"], [0.5, np.nan])
    assert dataset.genes["size"].tolist() == [10, 20]
    with pytest.raises(InputError, match="promises 3 rows"):
        read(write(tmp_path / "x.gct", text.replace("\n2\t", "\n3\t")))


def test_geo_characteristics_go_by_name_and_not_by_line(tmp_path):
    top = (
        '!Series_title\t"A study"\n\n!Sample_title\t"first"\t"second"\n'
        '!Sample_characteristics_ch1\t"age: 40"\t"sex: F"\n!Sample_characteristics_ch1\t"sex: M"\t""\n'
        '!series_matrix_table_begin\n"ID_REF"\t"GSM1"\t"GSM2"\n'
    )
    dataset = read(write(tmp_path / "x.txt", top + '"p1"\t1\tnull\n"p2"\t3\t4\n!series_matrix_table_end\n'))
    assert_holds(dataset, pd.DataFrame([[1, np.nan], [3, 4]], ["p1", "p2"], ["GSM1", "GSM2"]))
    assert dataset.samples["sex"].tolist() == ["M", "F"]
    np.testing.assert_array_equal(dataset.samples["age"], [40, np.nan])
    with pytest.raises(InputError, match="no data rows"):
        read(write(tmp_path / "x.txt", top + "!series_matrix_table_end\n"))


MTX = "%%MatrixMarket matrix coordinate integer general\n%\n3 2 3\n1 1 5\n2 2 6\n3 2 7\n"
CELLS = pd.DataFrame([[5, 0], [0, 6], [0, 7]], ["g1", "g2", "g3"], ["AAAC-1", "AAAG-1"])


def mtx_folder(folder, prefix="", matrix=MTX, features="g1\ng2\ng3\n"):
    write(folder / f"{prefix}matrix.mtx.gz", gzip.compress(matrix.encode()))
    write(folder / f"{prefix}genes.tsv", features)
    write(folder / f"{prefix}barcodes.tsv.gz", gzip.compress(b"AAAC-1\nAAAG-1\n"))
    return folder


def test_mtx_keeps_only_gene_expression(tmp_path):
    features = "g1\tA\tGene Expression\ng2\tCD3\tAntibody Capture\ng3\tA\tGene Expression\n"
    dataset = read(mtx_folder(tmp_path, features=features))
    assert_holds(dataset, CELLS.drop("g2"))
    assert dataset.genes["gene_name"].tolist() == ["A", "A"]


def test_a_folder_of_prefixed_samples_is_joined(tmp_path):
    for prefix in ("GSM1_wt_", "GSM2_ko."):
        mtx_folder(tmp_path, prefix)
    assert_holds(read(tmp_path / "GSM1_wt_matrix.mtx.gz"), CELLS)
    assert read(tmp_path).samples["source"].tolist() == ["GSM1_wt"] * 2 + ["GSM2_ko"] * 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"matrix": MTX[:-6]}, "not a valid Matrix Market"),
        ({"matrix": MTX.replace("3 2 7", "4 2 7")}, "not a valid Matrix Market"),
        ({"matrix": MTX.replace("3 2 3", "3 2 9000000000")}, "Raise `memory`"),
        ({"features": "g1\ng2\n"}, "lists 2 features"),
    ],
)
def test_a_faulty_mtx_folder_is_refused(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        read(mtx_folder(tmp_path, **change))


def test_an_mtx_cut_short_in_its_compressed_middle(tmp_path):
    entries = "".join(f"1 1 {number}\n" for number in range(700_000))
    path = mtx_folder(tmp_path, matrix=MTX.replace("3 2 3", "3 2 700003") + entries) / "matrix.mtx.gz"
    with pytest.raises(InputError, match="cut short"):
        read(write(path, path.read_bytes()[:-5000]), threads=2)


@pytest.mark.parametrize(
    ("name", "shape", "n_missing"),
    [
        ("tissues/human7_microarray.csv.gz", (189, 500), 0),
        ("tissues/mouse5_counts.csv.gz", (15, 2013), 0),
        ("formats/10x/v2_mtx", (12, 343), 0),
        ("formats/10x/v3_mtx", (1107, 507), 0),
        ("formats/featurecounts/hbr_uhr_chr22_featureCounts.txt.gz", (6, 1378), 0),
        ("formats/featurecounts/leptospira_all_features.out", (6, 198), 0),
        ("formats/salmon/salmon.merged.gene_counts.tsv", (5, 125), 0),
        ("formats/htseq/with_header.tsv.gz", (1, 49768), 0),
        ("formats/htseq/extra_attributes.tsv.gz", (1, 3551), 0),
        ("formats/gct/v1.2_n5x10.gct", (5, 10), 0),
        ("formats/gct/v1.3_p100.gct.gz", (96, 96), 1),
        ("formats/geo/GSE51280_series_matrix.txt.gz", (24, 123), 29),
    ],
)
def test_real_files(name, shape, n_missing):
    found = as_frame(read(shared(name))).T
    assert (found.shape, found.isna().sum().sum()) == (shape, n_missing)


def test_real_htseq_files_equal_their_published_table():
    paths = sorted(shared("formats/htseq/per_sample").iterdir())
    table = pd.read_csv(shared("yeast48/yeast48_counts.tsv.gz"), sep="\t", index_col=0)
    dataset = read(paths, sample_sheet=shared("yeast48/yeast48_samples.csv"))
    assert_holds(dataset, table[["Snf2_rep01", "Snf2_rep02", "WT_rep01", "WT_rep02"]])


@pytest.mark.parametrize(("start", "value"), [("#1.2\n2\t2", -666), ("#1.3\n2\t2\t1\t0", np.nan)])
def test_minus_666_is_missing_only_in_gct_1_3(start, value, tmp_path):
    text = f"{start}\nName\tDescription\ta\tb\ng\tx\t1\t-666\nh\ty\t3\t4\n"
    expected = pd.DataFrame([[1, value], [3, 4]], ["g", "h"], ["a", "b"])
    assert_holds(read(write(tmp_path / "x.gct", text)), expected)


@pytest.mark.parametrize(
    ("name", "titles"),
    [
        ("quant.sf", ["Name", "Length", "EffectiveLength", "NumReads"]),
        ("abundance.tsv", ["target_id", "length", "eff_length", "est_counts"]),
    ],
)
def test_folders_of_salmon_or_kallisto_output(tmp_path, name, titles):
    for sample in TABLE:
        table = pd.DataFrame(dict(zip(titles, [TABLE.index, 900, 750, TABLE[sample]], strict=True)))
        write(tmp_path / sample / name, tabs(table, index=False))
        write(tmp_path / sample / "run_info.json", "{}")
    assert_holds(read([tmp_path / sample for sample in TABLE]), TABLE)
    assert_holds(read(tmp_path), TABLE)


def test_an_integer_header_does_not_truncate_values(tmp_path):
    matrix = MTX.replace("1 1 5", "1 1 2.75").replace("2 2 6", "2 2 1e+05")
    assert_holds(read(mtx_folder(tmp_path, matrix=matrix)), CELLS.replace({5: 2.75, 6: 1e5}))


def as_mtx(values):
    stream = io.BytesIO()
    mmwrite(stream, sparse.coo_array(values.to_numpy()), symmetry="general")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("names", "lists", "layer"),
    [
        (["matrix", "UniqueAndMult-EM"], [""], "UniqueAndMult-EM"),
        (["spliced", "unspliced", "ambiguous"], [""], "unspliced"),
        (["spliced", "unspliced"], ["spliced.", "unspliced."], "unspliced"),
        (["cells_x_genes.total", "cells_x_genes.nascent"], ["cells_x_genes."], "nascent"),
    ],
)
def test_matrices_of_the_same_cells_are_layers(tmp_path, names, lists, layer):
    for prefix in lists:
        write(tmp_path / f"{prefix}genes.txt", "\n".join(CELLS.index))
        write(tmp_path / f"{prefix}barcodes.txt", "\n".join(CELLS.columns))
    paths = [write(tmp_path / f"{name}.mtx", as_mtx(CELLS * factor)) for factor, name in enumerate(names, 1)]
    for given in (tmp_path, paths):
        assert_holds(read(given), CELLS)
        assert_holds(read(given, layer=layer), 2 * CELLS)
    with pytest.raises(InputError, match=f"one of: .*{layer}"):
        read(tmp_path, layer="counts")


def test_square_matrices_from_kb_parse_and_cell_ranger(tmp_path):
    square = pd.DataFrame([[5, 1], [0, 6]], ["g1", "g2"], CELLS.columns)
    write(tmp_path / "kb" / "cells_x_genes.mtx", as_mtx(square.T))
    write(tmp_path / "kb" / "cells_x_genes.genes.txt", "g1\ng2\n")
    write(tmp_path / "kb" / "cells_x_genes.genes.names.txt", "A\nB\n")
    write(tmp_path / "kb" / "cells_x_genes.barcodes.txt", "AAAC-1\nAAAG-1\n")
    write(tmp_path / "parse" / "count_matrix.mtx", as_mtx(square.T))
    write(tmp_path / "parse" / "all_genes.csv", "gene_id,gene_name,genome\ng1,A,hg38\ng2,B,hg38\n")
    write(tmp_path / "parse" / "cell_metadata.csv", "bc_wells,sample\nAAAC-1,x\nAAAG-1,y\n")
    mtx_folder(tmp_path / "tenx", matrix=as_mtx(square).decode(), features="g1\tA\ng2\tB\n")
    for folder in ("kb", "tenx", "parse"):
        assert_holds(dataset := read(tmp_path / folder), square)
        assert dataset.genes["gene_name"].tolist() == ["A", "B"]
    assert dataset.samples["sample"].tolist() == ["x", "y"]


def test_an_mtx_of_two_genomes(tmp_path):
    ids = ["GRCh38_ENSG00000000001", "mm10___ENSMUSG00000000001", "mm10___ENSMUSG00000000002"]
    mtx_folder(tmp_path, features="\n".join(ids))
    assert_holds(read(tmp_path, layer="mm10"), CELLS.set_axis(ids)[1:])
    with pytest.raises(InputError, match="one of: GRCh38, mm10"):
        read(tmp_path)

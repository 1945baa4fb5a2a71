"""Cell Ranger, loom, ARCHS4, GCTX and named datasets, and telling them apart."""

import signal
import subprocess
import sys

import h5py
import numpy as np
import openpyxl
import pytest
import zarr
from scipy import sparse

from gpupca import messages
from gpupca.errors import InputError
from gpupca.io.binary.formats import is_binary
from tests.io.binary.reading import counts, read, values

X = counts((4, 6))
SAMPLES, GENES, IDS = list("abcd"), list("UVWXYZ"), [f"ENSG{i:011}" for i in range(6)]


def write(folder, members, **settings):
    with h5py.File(folder / "a.h5", "w", **settings) as file:
        for key, value in members.items():
            is_text = isinstance(value, list) and isinstance(value[0], str)
            file[key] = np.array([text.encode() for text in value]) if is_text else value
    return folder / "a.h5"


def check(dataset, matrix=X, samples=SAMPLES, genes=GENES):
    np.testing.assert_array_equal(values(dataset.matrix, 3), matrix)
    assert (list(dataset.samples.index), list(dataset.genes.index)) == (samples, genes)


def cell_ranger(group, matrix=X, **features):
    stored = sparse.csc_array(matrix.T)
    members = {key: getattr(stored, key) for key in ("data", "indices", "indptr", "shape")}
    return {f"{group}/{key}": value for key, value in {**members, "barcodes": SAMPLES, **features}.items()}


def version_3(kinds):
    return cell_ranger(
        "matrix", **{"features/id": IDS, "features/name": GENES, "features/feature_type": kinds}
    )


def test_cell_ranger_3_keeps_the_genes(tmp_path):
    kinds = ["Antibody Capture", *["Gene Expression"] * 4, "Antibody Capture"]
    with messages.recording() as said:
        dataset = read(write(tmp_path, version_3(kinds)))
    check(dataset, X[:, 1:5], genes=IDS[1:5])
    assert list(dataset.genes["gene_name"]) == GENES[1:5]
    assert "left out 2 Antibody Capture" in said[0]
    with pytest.raises(InputError, match="no Gene Expression features, only 6 Peaks"):
        read(write(tmp_path, version_3(["Peaks"] * 6)))


def test_cell_ranger_2_genomes(tmp_path):
    names = {"genes": IDS, "gene_names": GENES}
    path = write(tmp_path, cell_ranger("hg19", **names) | cell_ranger("mm10", 2 * X, **names))
    check(read(path, layer="mm10"), 2 * X, genes=IDS)
    for layer, problem in {None: "holds 2 genomes", "rn6": "has no matrix 'rn6'"}.items():
        with pytest.raises(InputError, match=f"{problem}. Set `layer` to one of: hg19, mm10"):
            read(path, layer=layer)


def test_names_that_do_not_fit_the_matrix(tmp_path):
    with pytest.raises(InputError, match="barcodes should hold 4 names"):
        read(write(tmp_path, version_3(["Gene Expression"] * 6) | {"matrix/barcodes": SAMPLES[:3]}))


def test_loom(tmp_path):
    members = {"matrix": X.T, "layers/spliced": 2 * X.T, "row_attrs/Gene": GENES, "row_attrs/Accession": IDS}
    members |= {"col_attrs/CellID": SAMPLES, "col_attrs/umap": np.ones((4, 2))}
    members |= {
        "col_attrs/site": ["Malm&#246;", "Malmö", "R&D", ""],
        "col_attrs/age": np.arange(4, dtype=">i4"),
    }
    check(dataset := read(path := write(tmp_path, members)))
    assert dataset.samples.to_dict("list") == {"age": [0, 1, 2, 3], "site": ["Malmö", "Malmö", "R&D", ""]}
    check(read(path, layer="spliced"), 2 * X)
    with pytest.raises(InputError, match="one of: matrix, spliced"):
        read(path, layer="unspliced")
    with messages.recording() as said:
        check(read(path, orientation="samples-in-rows"))
    assert "`orientation` is not used" in said[0]


def test_loom_without_the_conventional_names(tmp_path):
    members = {
        "matrix": X.T,
        "col_attrs/a": list("xxyy"),
        "col_attrs/well": SAMPLES,
        "row_attrs/n": np.ones(6),
    }
    with messages.recording() as said:
        dataset = read(write(tmp_path, members))
    check(dataset, genes=list("012345"))
    assert not dataset.named_genes
    assert "taken from well" in said[0]


@pytest.mark.parametrize("stored", [X, X.T])
@pytest.mark.parametrize(
    ("meta", "genes"),
    [
        ({"Sample_geo_accession": SAMPLES, "Sample_series_id": SAMPLES, "genes": GENES}, GENES),
        ({"samples/geo_accession": SAMPLES, "samples/series_id": SAMPLES, "genes/genes": GENES}, GENES),
        (
            {
                "samples/geo_accession": np.array(SAMPLES, h5py.string_dtype()),
                "samples/series_id": SAMPLES,
                "samples/extract_protocol_ch1": SAMPLES,
                "genes/symbol": GENES,
                "genes/ensembl_gene": IDS,
            },
            IDS,
        ),
    ],
)
def test_archs4_releases(tmp_path, stored, meta, genes):
    meta = {f"meta/{key}": value for key, value in meta.items()}
    dataset = read(write(tmp_path, {"data/expression": stored, **meta}))
    check(dataset, genes=genes)
    assert list(dataset.samples) == ["series_id"]
    assert list(dataset.genes.get("gene_name", dataset.genes.index)) == GENES
    with pytest.raises(InputError, match="meta names 4 samples and 6 genes"):
        read(write(tmp_path, {"data/expression": stored[1:], **meta}))


def test_square_archs4_follows_its_layout(tmp_path):
    square = X[:, :4]
    old = {"data/expression": square, "meta/Sample_geo_accession": SAMPLES, "meta/genes": GENES[:4]}
    new = {"data/expression": square.T, "meta/samples/geo_accession": SAMPLES, "meta/genes/symbol": GENES[:4]}
    for members in old, new:
        check(read(write(tmp_path, members)), square, genes=GENES[:4])


def test_gctx(tmp_path):
    members = {
        "0/DATA/0/matrix": X,
        "0/META/ROW/id": np.arange(6),
        "0/META/COL/id": [f"{s}  " for s in SAMPLES],
    }
    members |= {"0/META/COL/dose": [1.5, -666, 2, 2], "0/META/COL/drug": ["x", "x", "-666", "y"]}
    check(dataset := read(write(tmp_path, members)), genes=list("012345"))
    assert dataset.samples.dropna().to_dict("index") == {
        "a": {"dose": 1.5, "drug": "x"},
        "d": {"dose": 2, "drug": "y"},
    }


def test_an_unknown_file_lists_its_matrices(tmp_path):
    path = write(tmp_path, {"assay/counts": X, "other": X, "names": GENES})
    for layer in None, "names", "assay", "absent":
        with pytest.raises(InputError, match="Set `layer` to one of: assay/counts, other"):
            read(path, layer=layer)


def test_a_named_dataset_is_oriented_by_the_option_or_its_shape(tmp_path):
    wide = counts((4, 1200))
    path = write(tmp_path, {"small": X, "wide": wide, "tall": wide.T}, userblock_size=1024)
    check(read(path, layer="/small", orientation="samples-in-rows"), X, list("0123"), list("012345"))
    check(read(path, layer="small", orientation="genes-in-rows"), X.T, list("012345"), list("0123"))
    for layer in "wide", "tall":
        np.testing.assert_array_equal(values((dataset := read(path, layer=layer)).matrix), wide)
        assert not dataset.named_genes
    with pytest.raises(InputError, match="orientation"):
        read(path, layer="small")


def test_a_named_dataset_takes_the_names_beside_it(tmp_path):
    members = {"g/x": X.T, "g/ids": IDS, "g/libraries": SAMPLES, "g/tissue": list("xxyy")}
    dataset = read(write(tmp_path, members), layer="g/x")
    check(dataset, genes=IDS)
    assert list(dataset.samples["tissue"]) == list("xxyy")


def test_a_square_dataset_takes_names_only_from_its_dimension_scales(tmp_path):
    path = write(tmp_path, {"x": X[:, :4].T, "ids": IDS[:4], "libraries": SAMPLES})
    check(read(path, layer="x", orientation="genes-in-rows"), X[:, :4], list("0123"), list("0123"))
    with h5py.File(path, "r+") as file:
        for axis, key in enumerate(["ids", "libraries"]):
            file[key].make_scale()
            file["x"].dims[axis].attach_scale(file[key])
    check(read(path, layer="x"), X[:, :4], genes=IDS[:4])


def test_other_files_are_not_binary(tmp_path):
    openpyxl.Workbook().save(tmp_path / "a.xlsx")
    (tmp_path / "a.csv").write_text("a,b\n" * 999)
    (tmp_path / "empty").touch()
    assert not any(map(is_binary, [tmp_path, tmp_path / "absent", *tmp_path.iterdir()]))


def test_zarr_that_is_not_anndata(tmp_path):
    zarr.open_group(tmp_path / "a.zarr", mode="w")
    with pytest.raises(InputError, match="not an AnnData"):
        read(tmp_path / "a.zarr")


def test_recognising_a_file_loads_no_heavy_library():
    code = "import sys, gpupca.io.binary.formats, gpupca.io.binary.tenx; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"h5py", "zarr", "anndata"} & set(loaded)


def test_cell_ranger_3_genomes(tmp_path):
    genomes = {"matrix/features/genome": ["GRCh38"] * 2 + ["mm10"] * 3 + [""]}
    path = write(tmp_path, version_3(["Gene Expression"] * 5 + ["Antibody Capture"]) | genomes)
    check(read(path, layer="mm10"), X[:, 2:5], genes=IDS[2:5])
    for layer, problem in {None: "holds 2 genomes", "rn6": "has no genome 'rn6'"}.items():
        with pytest.raises(InputError, match=f"{problem}. Set `layer` to one of: GRCh38, mm10"):
            read(path, layer=layer)


def test_cellbender_states_no_feature_type(tmp_path):
    check(read(write(tmp_path, version_3(["NA"] * 6) | {"matrix/features/genome": ["NA"] * 6})), genes=IDS)


def test_minus_666_is_missing_in_a_gctx_matrix(tmp_path):
    members = {"0/DATA/0/matrix": np.where(X == 1, -666, X), "0/META/ROW/id": GENES, "0/META/COL/id": SAMPLES}
    check(read(write(tmp_path, members)), np.where(X == 1, np.nan, X))


@pytest.mark.parametrize("spelling", ["relative", "absolute", "moved together"])
def test_a_virtual_dataset_needs_its_source(tmp_path, spelling):
    source = write(tmp_path, {"x": X.T})
    name = {"relative": source.name, "absolute": source, "moved together": tmp_path / "old" / source.name}
    layout = h5py.VirtualLayout(X.T.shape, X.dtype)
    layout[:] = h5py.VirtualSource(str(name[spelling]), "x", X.T.shape)
    with h5py.File(path := tmp_path / "a.loom", "w") as file:
        file.create_virtual_dataset("matrix", layout)
        file["row_attrs/Gene"], file["col_attrs/CellID"] = GENES, SAMPLES
    check(read(path))
    source.rename(tmp_path / "b.h5")
    with pytest.raises(InputError, match=r"virtual dataset, and its source x in .*a\.h5 is not found"):
        read(path)


def test_a_declared_shape_is_not_believed(tmp_path):
    path = write(tmp_path, {"row_attrs/Gene": GENES, "col_attrs/CellID": SAMPLES})
    with h5py.File(path, "r+") as file:
        file.create_dataset("matrix", (6, 2**40), "f4", chunks=(6, 64))
    with pytest.raises(InputError, match="col_attrs describes 4"):
        read(path)
    with h5py.File(path, "r+") as file:
        file.move("matrix", "x")
    with pytest.raises(InputError, match="declares 1,099,511,627,776"):
        read(path, layer="x")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_hang_inside_hdf5(tmp_path, number):
    script = """
import itertools, pathlib, signal, sys
from gpupca.io.binary import formats, loom
from gpupca.io.storage import files
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.default_int_handler)
files.allow_ending_on([signal.SIGINT, signal.SIGTERM])
loom.is_loom = lambda file: print(flush=True) or sum(itertools.repeat(0))  # a loop in C
formats.read_binary(pathlib.Path(sys.argv[1]), formats.ReadOptions())
"""
    command = [sys.executable, "-c", script, write(tmp_path, {"x": X})]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            child.send_signal(number)
            assert child.wait(60) == -number
        finally:
            child.kill()

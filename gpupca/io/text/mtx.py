"""Matrix Market folders, as Cell Ranger, STARsolo, kb and Parse write them."""

import re
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

from gpupca.blocks.sources import CsrSource
from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.dataset import Dataset, ReadOptions, choose_layer, table_of
from gpupca.io.genes.classes import with_genes_only
from gpupca.io.text.file import TextFile
from gpupca.io.text.layout import find_delimiter, split_rows, typed
from gpupca.messages import listing, say

MAIN = "matrix"  # the layer of a file whose name gives none
_USUAL_LAYERS = (MAIN, "total", "spliced", "mature")  # the first of these is read
_MATRIX_NAME = re.compile(
    r"(?P<prefix>.*?)(?P<kind>matrix|count_matrix|DGE|(?<![a-z])(?P<layer>(un)?spliced|ambiguous|mature|nascent"
    r"|total|(?<=\.)(cell|nucleus)|UniqueAndMult-\w+)([._]matrix)?)?\.mtx(\.gz)?",
    re.I,
)
# What the lists beside a matrix may be called.
GENES = ("features", "genes", "all_genes")
CELLS = ("barcodes", "cell_metadata")

_BYTES_A_VALUE = 28  # as triplets and as sparse rows, at once
# With several genomes, Cell Ranger puts the genome's name before each id.
_GENOME = r"^(.+?)_+ENS[A-Z]*G\d"


def is_matrix_name(path: Path) -> bool:
    """Whether the file's name ends in `.mtx` or `.mtx.gz`."""
    return _MATRIX_NAME.fullmatch(path.name) is not None


def _prefix_and_layer(path: Path) -> tuple[str, str]:
    named = _MATRIX_NAME.fullmatch(path.name)
    return (named["prefix"].rstrip("._-"), named["layer"] or MAIN) if named else ("", MAIN)


def layer_of(path: Path) -> str:
    """Gives the layer that a matrix file's name states, such as `spliced`, or else `MAIN`."""
    return _prefix_and_layer(path)[1]


def one_layer_each(paths: list[Path], layer: str | None) -> list[Path]:
    """Gives `paths`, less all but one of the matrices that count the same cells in different ways."""
    samples: dict[tuple[Path, str], dict[str, Path]] = defaultdict(dict)
    for path in filter(is_matrix_name, paths):
        prefix, own_layer = _prefix_and_layer(path)
        samples[path.parent, prefix][own_layer] = path
    unwanted = set()
    for (folder, _), layers in samples.items():
        if len(layers) == 1:
            continue
        chosen = layer or next((usual for usual in _USUAL_LAYERS if usual in layers), None)
        if chosen not in layers:
            raise choose_layer(f"{folder} holds {len(layers)} matrices of the same cells", layers)
        if layer is None:
            say(f"Read the matrix {chosen!r} of the cells. `layer` chooses among {listing(layers, 8)}.")
        unwanted |= {path for other, path in layers.items() if other != chosen}
    return [path for path in paths if path not in unwanted]


def companion_file(matrix: Path, kinds: tuple[str, ...]) -> Path | None:
    """Finds the list beside a matrix that is called after one of `kinds`, or gives None.

    Its name begins with the matrix's name, or its prefix, or else nothing, as when samples share one list.
    """
    siblings = sorted(matrix.parent.iterdir())
    for prefix in (matrix.name.partition(".mtx")[0], _prefix_and_layer(matrix)[0], ""):
        start = re.escape(prefix) + "[._-]?"
        pattern = re.compile(rf"{start}({'|'.join(map(re.escape, kinds))})\.(tsv|txt|csv)(\.gz)?", re.I)
        if found := [path for path in siblings if pattern.fullmatch(path.name)]:
            return found[0]
    return None


def companion(matrix: Path, kinds: tuple[str, ...]) -> Path:
    """Gives the list that `companion_file` finds, and raises if there is none."""
    if (path := companion_file(matrix, kinds)) is None:
        prefix = _prefix_and_layer(matrix)[0]
        start = f"{prefix}_" if prefix else ""
        raise InputError(f"{matrix} needs {start}{kinds[0]}.tsv beside it")
    return path


def has_cells_in_rows(gene_list: Path) -> bool:
    """Whether the gene list is named as by kb or Parse, which unlike the others write cells by genes."""
    return re.search(r"(\.genes\.txt|all_genes\.csv)(\.gz)?$", gene_list.name) is not None


def is_matrix_market(file: TextFile) -> bool:
    """Whether the file begins with the Matrix Market banner."""
    return file.head[0].startswith("%%MatrixMarket")


def read_matrix_market(file: TextFile, options: ReadOptions) -> Dataset:
    """Reads the matrix and the lists beside it as a sparse dataset (n_cells, n_genes)."""
    gene_file = companion(file.path, GENES)
    cell_file = companion(file.path, CELLS)
    genes = _read_list(gene_file, ("gene_name", "feature_type"))
    cells = _read_list(cell_file, ())
    if "gene_name" not in genes and (symbols := companion_file(file.path, ("genes.names",))):
        names = _read_list(symbols, ()).index
        if len(names) == len(genes):
            genes = genes.assign(gene_name=names)
    if "genome" not in genes:
        genomes = genes.index.str.extract(_GENOME, expand=False)
        if genomes.nunique() > 1:
            genes = genes.assign(genome=genomes.fillna(""))
    sizes = _declared_sizes(file)
    shape = len(cells), len(genes)
    if sizes[:2] not in (shape, shape[::-1]):
        raise InputError(
            f"{file.name} is {sizes[0]:,} x {sizes[1]:,}, but {gene_file.name} lists "
            f"{len(genes):,} features and {cell_file.name} {len(cells):,} barcodes"
        )
    n_values = sizes[2] if len(sizes) > 2 else sizes[0] * sizes[1]
    matrix = _read_values(file, n_values, options)
    if matrix.shape != shape or (len(cells) == len(genes) and not has_cells_in_rows(gene_file)):
        matrix = matrix.T
    dataset = Dataset(
        matrix=CsrSource(sparse.csr_array(matrix), file.name), samples=cells, genes=genes, name=file.name
    )
    genome = None if options.layer == layer_of(file.path) else options.layer
    return with_genes_only(dataset, genome)


def _read_list(path: Path, column_names: tuple[str, ...]) -> pd.DataFrame:
    """Reads a list of genes or cells, indexed by its first column.

    `column_names` are for the next columns, unless the file has a header, as from Parse.
    """
    file = TextFile(path)
    delimiter = find_delimiter(file.head) if ".csv" in path.suffixes else "\t"
    with file.open() as text:
        rows = pd.DataFrame([row.cells for row in split_rows(text, delimiter)], dtype=object)
    names, *columns = rows.to_numpy(na_value="").T
    if headers.is_name(names[0]) or names[0] == "bc_wells":
        return table_of(names[1:], ((column[0], typed(column[1:], delimiter)) for column in columns))
    return table_of(names, zip(column_names, columns, strict=False))


def _declared_sizes(file: TextFile) -> tuple[int, ...]:
    """Gives the numbers of rows and columns that the file states, and of values if it is sparse."""
    line = next((line for line in file.head if not line.startswith("%") and line.strip()), "")
    if not re.fullmatch(r"\s*\d+\s+\d+(\s+\d+)?\s*", line):
        raise InputError(
            f"{file.name} is not a valid Matrix Market file: {line.strip()[:40]!r} is not its size"
        )
    return tuple(map(int, line.split()))


def _read_values(file: TextFile, n_values: int, options: ReadOptions) -> sparse.coo_array:
    from scipy.io import mmread

    needed = n_values * _BYTES_A_VALUE
    if needed > options.memory:
        raise InputError(
            f"Reading {file.name} takes {needed / 1e6:,.0f} MB, and `memory` leaves "
            f"{options.memory / 1e6:,.0f} MB. Raise `memory`, or give Cell Ranger's .h5, which is streamed"
        )
    with file.open_bytes() as stream, threadpool_limits(options.threads, user_api="scipy"):
        # Where the header says `integer`, SciPy would read 2.75 as 2 and 1e+05 as 1.
        header = [re.sub(rb"(?i)\S*integer", b"real", stream.readline())]
        # Given a stream that can seek, SciPy seeks in a destructor, where a failure ends the process.
        text = SimpleNamespace(read=lambda size: header.pop() if header else stream.read(size))
        try:
            matrix = sparse.coo_array(mmread(text, spmatrix=False))
        except (ValueError, OverflowError, RuntimeError) as error:
            raise InputError(f"{file.name} is not a valid Matrix Market file: {error}") from error
    if matrix.dtype.kind == "c":
        raise InputError(f"{file.name} holds complex numbers")
    with np.errstate(over="ignore"):
        narrow = matrix.data.astype(np.float32)
    if np.array_equal(narrow, matrix.data):
        matrix.data = narrow  # exact, and half the size
    return matrix

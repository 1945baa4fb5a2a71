"""A Matrix Market file of cells, with its barcodes and features in two files beside it."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

from gpupca.blocks.sources import CsrSource
from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.annotations import table_of
from gpupca.io.dataset import Dataset, ReadOptions
from gpupca.io.genes.features import with_genes_only
from gpupca.io.text import mtx_files
from gpupca.io.text.cells import typed
from gpupca.io.text.file import TextFile
from gpupca.io.text.layout import find_delimiter, split_rows

_BYTES_A_VALUE = 28  # as triplets and as sparse rows, at once
# With several genomes, Cell Ranger puts the genome's name before each id.
_GENOME = r"^(.+?)_+ENS[A-Z]*G\d"


def is_matrix_market(file: TextFile) -> bool:
    return file.head[0].startswith("%%MatrixMarket")


def read_matrix_market(file: TextFile, options: ReadOptions) -> Dataset:
    gene_file, cell_file = (
        mtx_files.companion(file.path, kinds) for kinds in (mtx_files.GENES, mtx_files.CELLS)
    )
    genes, cells = _read_list(gene_file, ("gene_name", "feature_type")), _read_list(cell_file, ())
    if "gene_name" not in genes and (symbols := mtx_files.beside(file.path, ("genes.names",))):
        names = _read_list(symbols, ()).index
        genes = genes.assign(gene_name=names) if len(names) == len(genes) else genes
    if "genome" not in genes and (genomes := genes.index.str.extract(_GENOME, expand=False)).nunique() > 1:
        genes = genes.assign(genome=genomes.fillna(""))
    sizes = _declared_sizes(file)
    shape = len(cells), len(genes)
    if sizes[:2] not in (shape, shape[::-1]):
        raise InputError(
            f"{file.name} is {sizes[0]:,} x {sizes[1]:,}, but {gene_file.name} lists "
            f"{len(genes):,} features and {cell_file.name} {len(cells):,} barcodes"
        )
    matrix = _read_values(file, sizes[2] if len(sizes) > 2 else sizes[0] * sizes[1], options)
    if matrix.shape != shape or (len(cells) == len(genes) and not mtx_files.has_cells_in_rows(gene_file)):
        matrix = matrix.T
    dataset = Dataset(CsrSource(sparse.csr_array(matrix), file.name), cells, genes, file.name)
    return with_genes_only(dataset, None if options.layer == mtx_files.layer_of(file.path) else options.layer)


def _read_list(path: Path, titles: tuple[str, ...]) -> pd.DataFrame:
    """Names come first. `titles` are for the next columns, unless the file has its own, as from Parse."""
    file = TextFile(path)
    delimiter = find_delimiter(file.head) if ".csv" in path.suffixes else "\t"
    with file.open() as text:
        rows = pd.DataFrame([row.cells for row in split_rows(text, delimiter)], dtype=object)
    names, *columns = rows.to_numpy(na_value="").T
    if headers.is_name(names[0]) or names[0] == "bc_wells":
        return table_of(names[1:], ((column[0], typed(column[1:], delimiter)) for column in columns))
    return table_of(names, zip(titles, columns, strict=False))


def _declared_sizes(file: TextFile) -> tuple[int, ...]:
    line = next((line for line in file.head if not line.startswith("%") and line.strip()), "")
    if not re.fullmatch(r"\s*\d+\s+\d+(\s+\d+)?\s*", line):
        raise InputError(
            f"{file.name} is not a valid Matrix Market file: {line.strip()[:40]!r} is not its size"
        )
    return tuple(map(int, line.split()))


def _read_values(file: TextFile, n_values: int, options: ReadOptions) -> sparse.coo_array:
    from scipy.io import mmread

    if (needed := n_values * _BYTES_A_VALUE) > options.memory:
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

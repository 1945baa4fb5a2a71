"""The genes of a GTF or GFF3 file, read a piece at a time."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpupca.errors import InputError
from gpupca.io.text.file import TextFile

_PIECE_BYTES = 2**23
_FEATURE = re.compile(r"([^\t]+\t){3}\d+\t\d+\t[^\t]+\t[-+.?]\t[012.]\t")
_FIELDS = ["chromosome", "source", "feature", "start", "end", "score", "strand", "frame", "attributes"]
# The attribute behind each column: as GENCODE and Ensembl name it, then as RefSeq and GFF3 do.
_ATTRIBUTES = {
    "gene_name": ["gene_name", "gene", "gene_symbol", "Name"],
    "biotype": ["gene_type", "gene_biotype", "biotype"],
}
_ENTREZ = r"GeneID:(?P<value>\d+)"


def is_gtf(file: TextFile) -> bool:
    return any(map(_FEATURE.match, file.head))


def read_gtf(file: TextFile, key: str) -> pd.DataFrame:
    """A row for each run of lines with one value of the attribute `key`. Not every GTF has `gene` lines."""
    firsts = pa.concat_tables(_first_of_each(piece, key) for piece in _pieces(file))
    attributes = firsts["attributes"]
    columns = {
        key: firsts[key],
        "entrez_id": _extracted(attributes, _ENTREZ),
        "chromosome": firsts["chromosome"],
    } | {
        title: pc.coalesce(*(_attribute(attributes, name) for name in names))
        for title, names in _ATTRIBUTES.items()
    }
    return pd.DataFrame({title: _as_text(cells) for title, cells in columns.items()}, dtype=object)


def _pieces(file: TextFile) -> Iterator[pa.Table]:
    wanted = ["chromosome", "attributes"]
    damaged: list[str] = []

    def skip(row: csv.InvalidRow) -> str:
        if row.actual_columns > 1 and row.text.strip() and not row.text.startswith("#"):
            damaged.append(row.text)
        return "skip"

    options = (
        csv.ReadOptions(column_names=_FIELDS, use_threads=False, block_size=2 * _PIECE_BYTES),
        csv.ParseOptions(delimiter="\t", quote_char=False, invalid_row_handler=skip),
        csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.binary())),
    )
    with file.open_bytes() as stream:
        while piece := stream.read(_PIECE_BYTES) + stream.readline():
            table = csv.read_csv(pa.py_buffer(piece), *options)
            if damaged:
                raise InputError(f"{file.name} has a line without a GTF's 9 fields: {damaged[0][:80]!r}")
            yield table


def _first_of_each(lines: pa.Table, key: str) -> pa.Table:
    lines = lines.append_column(key, _attribute(lines["attributes"], key)).drop_null()
    ids, is_first = lines[key], np.ones(len(lines), bool)
    is_first[1:] = pc.not_equal(ids[1:], ids[:-1]).to_numpy(zero_copy_only=False)
    return lines.filter(is_first)


def _attribute(attributes: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Its value on each line. In quotes, that may hold a semicolon."""
    value = _extracted(attributes, rf'^(?:.*?;)?? *{name}(?: +|=)(?P<value>"[^"]+|[^";]+)')
    return pc.replace_substring(value, '"', "")


def _extracted(attributes: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.struct_field(pc.extract_regex(attributes, pattern), "value")


def _as_text(cells: pa.ChunkedArray) -> list[str]:
    return [(cell or b"").decode(errors="replace").strip() for cell in cells.to_pylist()]

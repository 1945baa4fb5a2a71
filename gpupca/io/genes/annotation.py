"""Adding symbols, chromosomes and biotypes to a gene table, from a GTF file or another table."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.dataset import Dataset, made_unique
from gpupca.io.genes.classes import chromosomes
from gpupca.io.genes.names import bare_ids, gene_column, gene_names, gene_symbols
from gpupca.io.text.file import TextFile
from gpupca.io.text.layout import find_layout, fitted, split_rows
from gpupca.io.text.workbook import open_text
from gpupca.messages import listing, say
from gpupca.missing import MISSING_NUMBER

# What an annotation's columns are called, and how well one must match the dataset's genes.
_OTHER_SYMBOL = re.compile(r".*symbols?|associatedgenename")
_SYMBOL_OR_ID = re.compile(r"(ilmn)?gene|name|hgnc|hugo")
_BIOTYPE = re.compile(r"(gene)?biotype|genetype|typeofgene|locustype")
_POSITION = re.compile(r".*(start|end|stop|length|strand|chr(om.*)?|version)(bp|position)?")
_FIRST_ROW_NUMBERS = (["0", "1", "2"], ["1", "2", "3"])
_LEAST_MATCHED = 0.1  # of the genes, or of the annotation's if it has fewer
_NEARLY_BEST = 0.8  # of the most genes that any column matches

# Annotation tables.
_WORKSHEET = re.compile("gene|annot|probe|feature", re.I)
_PREAMBLE = re.compile(r'"?([!^]|#[%#]|#[^\t,]* =)')  # of GEO's platform files and Affymetrix's
_EMPTY_CELLS = {*MISSING_NUMBER, "---", "-"}
_HEAD_LINES = 200
_LONGEST_CELL = 400  # longer ones hold sequences or lists of terms, which would only take memory
_ASSIGNMENT = "gene_assignment"  # Affymetrix's `accession // symbol // title // band // id`

# GTF files.
_PIECE_BYTES = 2**23
_GTF_LINE = re.compile(r"([^\t]+\t){3}\d+\t\d+\t[^\t]+\t[-+.?]\t[012.]\t")
_GTF_FIELDS = ["chromosome", "source", "feature", "start", "end", "score", "strand", "frame", "attributes"]
# The attribute behind each column: as GENCODE and Ensembl name it, then as RefSeq and GFF3 do.
_GTF_ATTRIBUTES = {
    "gene_name": ["gene_name", "gene", "gene_symbol", "Name"],
    "biotype": ["gene_type", "gene_biotype", "biotype"],
}
_ENTREZ = r"GeneID:(?P<value>\d+)"


def annotated(dataset: Dataset, annotation: object) -> Dataset:
    """The dataset with `gene_name`, `chromosome` and `biotype`, as far as the annotation gives them."""
    if not isinstance(annotation, str | PathLike | pd.DataFrame):
        raise InputError(f"annotation should be a path or a DataFrame, and is a {type(annotation).__name__}")
    if not dataset.named_genes:
        raise InputError(f"annotation needs gene ids, and {dataset.name} has none. Give a DataFrame")
    source = "the annotation table" if isinstance(annotation, pd.DataFrame) else str(annotation)
    table, key, ids = _matching_table(dataset, annotation, source)
    found = _annotation_by_gene(table, key, source).reindex(ids)
    say(f"Found {ids.isin(bare_ids(table[key])).sum():,} of the {len(ids):,} genes in {source}.")
    genes = dataset.genes
    own = {"gene_name": gene_symbols(genes), "chromosome": chromosomes(genes), "biotype": _biotypes(genes)}
    columns = {
        name: np.where(column.notna(), column, "" if own[name] is None else own[name])
        for name, column in found.items()
    }
    step = f"Genes were annotated from {Path(source).name}."
    return replace(dataset, genes=genes.assign(**columns)).with_step(step)


def _matching_table(
    dataset: Dataset, annotation: str | PathLike[str] | pd.DataFrame, source: str
) -> tuple[pd.DataFrame, object, pd.Index]:
    """The annotation, its column that names most of the genes, and the genes' names (n_genes,) in that."""
    ours = [bare_ids(names) for names in gene_names(dataset.genes)]
    examples = []
    for table in _candidate_tables(annotation):
        theirs = {
            key: bare_ids(column.unique()) for key, column in table.items() if _may_name_genes(key, column)
        }
        pairs = [(key, names) for names in ours for key in theirs]
        matched = [theirs[key].drop("", errors="ignore").isin(names).sum() for key, names in pairs]
        # Ids come before symbols, which repeat, so they are preferred unless they match far fewer.
        for (key, names), n_matched in zip(pairs, matched, strict=True):
            enough = max(1, _NEARLY_BEST * max(matched), _LEAST_MATCHED * min(len(names), len(theirs[key])))
            if n_matched >= enough:
                return table, key, names
        examples += [name for names in theirs.values() for name in names[:1] if name]
    if not examples:
        raise InputError(f"{source} lists no genes, in a table or by a GTF's attribute gene_id")
    raise InputError(
        f"{source} does not name the genes of {dataset.name}, which are {listing(dataset.genes.index, 3)}. "
        f"It begins with {listing(dict.fromkeys(examples), 4)}. Is it for the same species or array?"
    )


def _candidate_tables(annotation: str | PathLike[str] | pd.DataFrame) -> Iterator[pd.DataFrame]:
    """The annotation as a table. A GTF file gives two: one by gene, and then one by transcript."""
    if isinstance(annotation, pd.DataFrame):
        yield annotation_from_frame(annotation)
    elif is_gtf(file := open_text(Path(annotation).expanduser(), _WORKSHEET)):
        yield read_gtf(file, "gene_id")
        yield read_gtf(file, "transcript_id")
    else:
        yield read_annotation_table(file)


def _may_name_genes(column_name: object, column: pd.Series) -> bool:
    """Whether a column may hold gene names. Positions and row numbers would match Entrez ids by chance."""
    if headers.title_matches(_POSITION, column_name):
        return False
    is_unnamed = column_name in ("", "X", "index", "Unnamed: 0")
    return not (is_unnamed and list(column[:3]) in _FIRST_ROW_NUMBERS)


def _annotation_by_gene(table: pd.DataFrame, key: object, source: str) -> pd.DataFrame:
    """The symbol, chromosome and biotype that the table gives for each name in its column `key`."""
    places = chromosomes(table)
    given = {"gene_name": _symbols(table, key), "chromosome": places, "biotype": _biotypes(table)}
    columns = {name: np.asarray(cells) for name, cells in given.items() if cells is not None and any(cells)}
    if not columns:
        raise InputError(
            f"{source} gives no symbols, chromosomes or biotypes. "
            f"Its columns are {listing(table.columns, 8)}. Title them gene_name, chromosome and biotype"
        )
    by_gene = pd.DataFrame(columns, bare_ids(table[key]), dtype=object)
    # A gene may also be listed on patches and haplotypes, which have long names.
    by_gene = by_gene.iloc[np.argsort([len(name) or 99 for name in places], kind="stable")]
    return by_gene[by_gene.index != ""].where(lambda cells: cells != "").groupby(level=0).first()


def _symbols(table: pd.DataFrame, key: object) -> pd.Index | None:
    """The symbol (n_rows,) in each row of an annotation whose column `key` names the genes, if it has any."""
    if isinstance(key, int):
        # Without a header, symbols follow the ids. What follows them repeats, as "Gene Expression" does.
        if key + 1 not in table:
            return pd.Index(table[key]) if key else None
        is_keyed_by_symbol = key > 0 and 2 * table[key + 1].nunique() <= len(table)
        return pd.Index(table[key if is_keyed_by_symbol else key + 1])
    # Beside a column of symbols, `GENE_NAME` is the full name in words.
    table = table[sorted(table, key=lambda name: "symbol" not in name.casefold())]
    candidates = (
        gene_column(table, headers.SYMBOL),
        gene_column(table, _OTHER_SYMBOL),
        gene_column(table.drop(columns=key), _SYMBOL_OR_ID),
    )
    return next((column for column in candidates if column is not None and any(column)), None)


def _biotypes(table: pd.DataFrame) -> pd.Index | None:
    return gene_column(table, _BIOTYPE, first="biotype")


def read_annotation_table(file: TextFile) -> pd.DataFrame:
    """Read an annotation table with every cell as text. Without a header, its columns are numbered."""
    with file.open() as text:
        lines = ("\n" if _PREAMBLE.match(line) else line for line in text)
        n_skipped, first = next((pair for pair in enumerate(lines) if pair[1].strip()), (0, ""))
        head = [first, *islice(lines, _HEAD_LINES)]
        layout = find_layout(head, file.name)
        line, column_names = layout.header
        rows = split_rows(chain(head[line:], lines), layout.delimiter, n_skipped + line + 1)
        cells = [[_first_entry(cell) for cell in fitted(row, len(column_names), file.name)] for row in rows]
    # A narrow table may have no header, as Cell Ranger's features.tsv has none.
    if len(column_names) <= 3 and not any(map(_is_column_name, column_names[:2])):
        return pd.DataFrame([column_names, *cells], dtype=object)
    return _with_assignments(pd.DataFrame(cells, columns=made_unique(column_names), dtype=object))


def annotation_from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """An annotation table with every cell as text, from a data frame whose index may hold the ids."""
    if not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index(allow_duplicates=True)
    columns = (column.astype(object).where(column.notna(), "") for _, column in frame.items())
    cells = ([_first_entry(str(cell)) for cell in column] for column in columns)
    column_names = made_unique(map(str, frame.columns))
    return _with_assignments(pd.DataFrame(dict(zip(column_names, cells, strict=True)), dtype=object))


def _first_entry(cell: str) -> str:
    """A cell's first entry, or "" for none. A probe that matches several genes lists them as `A /// B`."""
    entry = cell.partition("///")[0].strip()
    return "" if entry in _EMPTY_CELLS else entry[:_LONGEST_CELL]


def _is_column_name(cell: str) -> bool:
    return headers.is_annotation(cell) or not {"id", "gene", "symbol", "name"}.isdisjoint(headers.words(cell))


def _with_assignments(table: pd.DataFrame) -> pd.DataFrame:
    """The table with the symbol and cytoband from Affymetrix's `gene_assignment` as columns of their own."""
    if _ASSIGNMENT not in table:
        return table
    fields = [[*map(_first_entry, cell.split(" // ")), "", "", ""] for cell in table[_ASSIGNMENT]]
    return table.assign(assigned_symbol=[row[1] for row in fields], cytoband=[row[3] for row in fields])


def is_gtf(file: TextFile) -> bool:
    """Whether any of the file's first lines is a feature of a GTF or GFF3 file."""
    return any(map(_GTF_LINE.match, file.head))


def read_gtf(file: TextFile, key: str) -> pd.DataFrame:
    """Read a GTF file as an annotation table, by the attribute `key`.

    Consecutive lines with one value of `key` give one row, since not every GTF has `gene` lines.
    """
    first_lines = pa.concat_tables(_first_lines(block, key) for block in _gtf_blocks(file))
    attributes = first_lines["attributes"]
    columns = {
        key: first_lines[key],
        "entrez_id": _extracted(attributes, _ENTREZ),
        "chromosome": first_lines["chromosome"],
    }
    for column_name, spellings in _GTF_ATTRIBUTES.items():
        columns[column_name] = pc.coalesce(*(_gtf_attribute(attributes, name) for name in spellings))
    return pd.DataFrame({name: _as_text(cells) for name, cells in columns.items()}, dtype=object)


def _gtf_blocks(file: TextFile) -> Iterator[pa.Table]:
    """The chromosome and the attributes of each line of a GTF file, a block of lines at a time."""
    wanted = ["chromosome", "attributes"]
    damaged: list[str] = []

    def skip(row: csv.InvalidRow) -> str:
        if row.actual_columns > 1 and row.text.strip() and not row.text.startswith("#"):
            damaged.append(row.text)
        return "skip"

    options = (
        csv.ReadOptions(column_names=_GTF_FIELDS, use_threads=False, block_size=2 * _PIECE_BYTES),
        csv.ParseOptions(delimiter="\t", quote_char=False, invalid_row_handler=skip),
        csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.binary())),
    )
    with file.open_bytes() as stream:
        while block := stream.read(_PIECE_BYTES) + stream.readline():
            table = csv.read_csv(pa.py_buffer(block), *options)
            if damaged:
                raise InputError(f"{file.name} has a line without a GTF's 9 fields: {damaged[0][:80]!r}")
            yield table


def _first_lines(lines: pa.Table, key: str) -> pa.Table:
    """The lines at which the attribute `key` takes a new value, with that value as a column."""
    lines = lines.append_column(key, _gtf_attribute(lines["attributes"], key)).drop_null()
    ids = lines[key]
    is_first = np.ones(len(lines), bool)
    is_first[1:] = pc.not_equal(ids[1:], ids[:-1]).to_numpy(zero_copy_only=False)
    return lines.filter(is_first)


def _gtf_attribute(attributes: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """The value of the attribute `name` on each line. In quotes, that may hold a semicolon."""
    value = _extracted(attributes, rf'^(?:.*?;)?? *{name}(?: +|=)(?P<value>"[^"]+|[^";]+)')
    return pc.replace_substring(value, '"', "")


def _extracted(attributes: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.struct_field(pc.extract_regex(attributes, pattern), "value")


def _as_text(cells: pa.ChunkedArray) -> list[str]:
    return [(cell or b"").decode(errors="replace").strip() for cell in cells.to_pylist()]

"""Tables as text files: those of a report, and a whole matrix."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpupca.decomposition import Decomposition
from gpupca.quality.results import Evaluation
from gpupca.report.wording import pc_names
from gpupca.threads import ordered_map

# A report's table of more samples than this has only the leading components.
MANY_ROWS = 100_000
PCS_FOR_MANY_ROWS = 10
DELIMITERS = {".tsv": "\t", ".csv": ","}
Columns = dict[str, np.ndarray | pd.Series | pd.Index]

_CORNER = "gpupca_gene"  # the first cell of a matrix's table


def samples_table(evaluation: Evaluation) -> Columns:
    """The columns of `samples.tsv`: each sample's name, scores, metrics and sample sheet entries."""
    pca = evaluation.pca
    scores = pca.scores[:, :PCS_FOR_MANY_ROWS] if len(pca.scores) > MANY_ROWS else pca.scores
    ours = {"sample": pca.samples.index, **_pc_columns(scores), **evaluation.assessment.metrics}
    names = sheet_names(evaluation)
    return ours | {names[str(name)]: column for name, column in pca.samples.items()}


def scores_table(pca: Decomposition, extra: Sequence[str] = ()) -> Columns:
    """The columns of a table of scores: names, scores, and the `extra` columns of the sample table."""
    return {
        "sample": pca.samples.index,
        **_pc_columns(pca.scores),
        **{name: pca.samples[name] for name in extra},
    }


def loadings_table(pca: Decomposition) -> Columns:
    """The columns of a table of loadings: each gene, its name if known, and its loadings."""
    return {"gene": pca.genes.index, **pca.genes.filter(["gene_name"]), **_pc_columns(pca.loadings)}


def sheet_names(evaluation: Evaluation) -> dict[str, str]:
    """What to call each of the sample sheet's columns, so that none clashes with one of ours."""
    sheet = evaluation.pca.samples.columns.map(str)
    taken = {"sample", *pc_names(evaluation.pca.scores.shape[1]), *evaluation.assessment.metrics}
    names = {}
    for column in sheet:
        name = column
        while name in taken or (name != column and name in sheet):
            name = f"sheet_{name}"
        names[column] = name
        taken.add(name)
    return names


def write_table(table: Columns, path: Path, delimiter: str = "\t") -> None:
    """Write the columns as delimited text, under a header of their names."""
    header = [safe_text([name]) for name in table]
    body = [
        pa.array(column, from_pandas=True) if column.dtype.kind in "iuf" else safe_text(column)
        for column in table.values()
    ]
    with path.open("wb") as file:
        for columns in (header, body):
            # Arrow quotes every text or none, and `cut` and `awk` prefer none.
            quoting = "needed" if any(_needs_quotes(column, delimiter) for column in columns) else "none"
            options = csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style=quoting)
            csv.write_csv(pa.table(columns, names=list(table)), file, options)


def _pc_columns(values: np.ndarray) -> Columns:
    """The columns of `values`, (n_rows, n_comps), under the names PC1, PC2 and so on."""
    return dict(zip(pc_names(values.shape[1]), values.T, strict=True))


def safe_text(values: object) -> pa.DictionaryArray:
    """Give values as text, with an apostrophe before whatever a spreadsheet would take for a formula."""
    codes, distinct = pd.factorize(pd.Series(values))
    texts = pa.array(distinct.astype(str).tolist(), pa.large_string())
    negative_number = pc.match_substring_regex(texts, r"^-\d*\.?\d+([eE][-+]?\d+)?$")
    safe = pc.if_else(negative_number, texts, pc.replace_substring_regex(texts, r"(?s)^\s*[-+=@].", r"'\0"))
    return pa.DictionaryArray.from_arrays(codes, safe, mask=codes < 0)


def _needs_quotes(column: pa.Array, delimiter: str) -> bool:
    if not isinstance(column, pa.DictionaryArray):  # only text can need them
        return False
    return bool(pc.any(pc.match_substring_regex(column.dictionary, f'["{delimiter}\r\n]')).as_py())


def write_matrix_table(
    path: Path,
    delimiter: str,
    genes: pd.DataFrame,
    samples: pd.Index,
    blocks: Iterable[np.ndarray],
    threads: int,
) -> None:
    """Write a matrix as delimited text, with a row a gene and a column a sample.

    `blocks` are its rows in order, each (n_block_genes, n_samples). The index and any columns of `genes`
    begin the rows.
    """
    header = _quoted_cells([_CORNER, *genes.columns, *samples], delimiter).to_pylist()
    labels = [
        _quoted_cells(names, delimiter) for names in (genes.index, *(column for _, column in genes.items()))
    ]

    def labelled_blocks() -> Iterator[tuple[list[pa.Array], np.ndarray]]:
        start = 0
        for block in blocks:
            yield [cells[start : start + len(block)] for cells in labels], block
            start += len(block)

    with path.open("wb") as file:
        file.write(f"{delimiter.join(header)}\n".encode())
        file.writelines(ordered_map(lambda part: _block_lines(*part, delimiter), labelled_blocks(), threads))


def _quoted_cells(names: Iterable[object], delimiter: str) -> pa.Array:
    """The names as cells of a table, quoted where they need it."""
    cells = safe_text(list(names)).dictionary_decode().fill_null("")
    quoted = pc.replace_substring_regex(pc.replace_substring(cells, '"', '""'), r"(?s)^(.*)$", r'"\1"')
    return pc.if_else(pc.match_substring_regex(cells, f'["{delimiter}\r\n]'), quoted, cells)


def _block_lines(labels: list[pa.Array], block: np.ndarray, delimiter: str) -> pa.Buffer:
    """The lines of text for one block, each row's labels followed by its numbers.

    Arrow's own CSV writer pays for each column, and a table may have one for each cell.
    """
    between, newline, nothing = (pa.scalar(text, pa.large_string()) for text in (delimiter, "\n", ""))
    numbers = pa.array(block.ravel()).cast(pa.large_string())
    rows = pa.LargeListArray.from_arrays(np.arange(len(block) + 1) * block.shape[1], numbers)
    lines = pc.binary_join_element_wise(*labels, pc.binary_join(rows, between), between)
    ended = pc.binary_join_element_wise(lines, newline, nothing)
    return ended.buffers()[2][: pc.sum(pc.binary_length(ended)).as_py()]

"""samples.tsv, loadings.tsv and tables of scores."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpupca.decomposition import Decomposition
from gpupca.report.content import Content
from gpupca.report.wording import pc_names

MANY_ROWS, PCS_FOR_MANY_ROWS = 100_000, 10
DELIMITERS = {".tsv": "\t", ".csv": ","}
Columns = dict[str, np.ndarray | pd.Series | pd.Index]


def samples_table(content: Content) -> Columns:
    pca = content.pca
    scores = pca.scores[:, :PCS_FOR_MANY_ROWS] if len(pca.scores) > MANY_ROWS else pca.scores
    ours = {"sample": pca.samples.index, **_components(scores), **content.assessment.metrics}
    names = sheet_names(content)
    return ours | {names[str(name)]: column for name, column in pca.samples.items()}


def scores_table(pca: Decomposition, extra: Sequence[str] = ()) -> Columns:
    """The scores, and then the `extra` columns of the sample table."""
    return {
        "sample": pca.samples.index,
        **_components(pca.scores),
        **{name: pca.samples[name] for name in extra},
    }


def loadings_table(pca: Decomposition) -> Columns:
    return {"gene": pca.genes.index, **pca.genes.filter(["gene_name"]), **_components(pca.loadings)}


def sheet_names(content: Content) -> dict[str, str]:
    """What to call each of the sample sheet's columns, so that none clashes with one of ours."""
    sheet = content.pca.samples.columns.map(str)
    taken = {"sample", *pc_names(content.pca.scores.shape[1]), *content.assessment.metrics}
    names = {}
    for column in sheet:
        name = column
        while name in taken or (name != column and name in sheet):
            name = f"sheet_{name}"
        names[column] = name
        taken.add(name)
    return names


def write_table(table: Columns, path: Path, delimiter: str = "\t") -> None:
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


def _components(values: np.ndarray) -> Columns:
    return dict(zip(pc_names(values.shape[1]), values.T, strict=True))


def safe_text(values: object) -> pa.DictionaryArray:
    """Text, with an apostrophe before whatever a spreadsheet would take for a formula."""
    codes, distinct = pd.factorize(pd.Series(values))
    texts = pa.array(distinct.astype(str).tolist(), pa.large_string())
    negative_number = pc.match_substring_regex(texts, r"^-\d*\.?\d+([eE][-+]?\d+)?$")
    safe = pc.if_else(negative_number, texts, pc.replace_substring_regex(texts, r"(?s)^\s*[-+=@].", r"'\0"))
    return pa.DictionaryArray.from_arrays(codes, safe, mask=codes < 0)


def _needs_quotes(column: pa.Array, delimiter: str) -> bool:
    is_text = isinstance(column, pa.DictionaryArray)
    return is_text and bool(
        pc.any(pc.match_substring_regex(column.dictionary, f'["{delimiter}\r\n]')).as_py()
    )

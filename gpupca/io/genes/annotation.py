"""Adding symbols, chromosomes and biotypes to a gene table, from a GTF file or another table."""

import re
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.dataset import Dataset
from gpupca.io.genes.annotation_table import annotation_from_frame, read_annotation_table
from gpupca.io.genes.classes import chromosomes
from gpupca.io.genes.gtf import is_gtf, read_gtf
from gpupca.io.genes.names import bare_ids, gene_column, gene_names, gene_symbols
from gpupca.io.text.workbook import open_text
from gpupca.messages import listing, say

_OTHER_SYMBOL = re.compile(r".*symbols?|associatedgenename")
_SYMBOL_OR_ID = re.compile(r"(ilmn)?gene|name|hgnc|hugo")
_BIOTYPE = re.compile(r"(gene)?biotype|genetype|typeofgene|locustype")
_PLACE = re.compile(r".*(start|end|stop|length|strand|chr(om.*)?|version)(bp|position)?")
_WORKSHEET = re.compile("gene|annot|probe|feature", re.I)
_FIRST_ROW_NUMBERS = (["0", "1", "2"], ["1", "2", "3"])
_LEAST_MATCHED = 0.1  # of the genes, or of the annotation's if it has fewer


def annotated(dataset: Dataset, annotation: object) -> Dataset:
    """The dataset with `gene_name`, `chromosome` and `biotype`, as far as the annotation gives them."""
    if not isinstance(annotation, str | PathLike | pd.DataFrame):
        raise InputError(f"annotation should be a path or a DataFrame, and is a {type(annotation).__name__}")
    if not dataset.named_genes:
        raise InputError(f"annotation needs gene ids, and {dataset.name} has none. Give a DataFrame")
    source = "the annotation table" if isinstance(annotation, pd.DataFrame) else str(annotation)
    table, key, ids = _matching_table(dataset, annotation, source)
    found = _facts(table, key, source).reindex(ids)
    say(f"Found {ids.isin(bare_ids(table[key])).sum():,} of the {len(ids):,} genes in {source}.")
    genes = dataset.genes
    own = {"gene_name": gene_symbols(genes), "chromosome": chromosomes(genes), "biotype": _biotypes(genes)}
    columns = {
        title: np.where(column.notna(), column, "" if own[title] is None else own[title])
        for title, column in found.items()
    }
    step = f"Genes were annotated from {Path(source).name}."
    return replace(dataset, genes=genes.assign(**columns)).after(step)


def _matching_table(
    dataset: Dataset, annotation: str | PathLike[str] | pd.DataFrame, source: str
) -> tuple[pd.DataFrame, object, pd.Index]:
    """The annotation, the title of its column that names most of the genes, and the genes' names in it."""
    ours, theirs = [bare_ids(names) for names in gene_names(dataset.genes)], []
    for table in _tables(annotation):
        keys = {
            title: bare_ids(column.unique()) for title, column in table.items() if _may_name(title, column)
        }
        pairs = [(title, names) for names in ours for title in keys]
        matched = [keys[title].drop("", errors="ignore").isin(names).sum() for title, names in pairs]
        # Ids come before symbols, which repeat, so they are preferred unless they match far fewer.
        for (title, names), n_matched in zip(pairs, matched, strict=True):
            enough = max(1, 0.8 * max(matched), _LEAST_MATCHED * min(len(names), len(keys[title])))
            if n_matched >= enough:
                return table, title, names
        theirs += [name for names in keys.values() for name in names[:1] if name]
    if not theirs:
        raise InputError(f"{source} lists no genes, in a table or by a GTF's attribute gene_id")
    raise InputError(
        f"{source} does not name the genes of {dataset.name}, which are {listing(dataset.genes.index, 3)}. "
        f"It begins with {listing(dict.fromkeys(theirs), 4)}. Is it for the same species or array?"
    )


def _tables(annotation: str | PathLike[str] | pd.DataFrame) -> Iterator[pd.DataFrame]:
    if isinstance(annotation, pd.DataFrame):
        yield annotation_from_frame(annotation)
    elif is_gtf(file := open_text(Path(annotation).expanduser(), _WORKSHEET)):
        yield read_gtf(file, "gene_id")
        yield read_gtf(file, "transcript_id")
    else:
        yield read_annotation_table(file)


def _may_name(title: object, column: pd.Series) -> bool:
    """Positions and row numbers would match some Entrez ids by chance."""
    if headers.means(_PLACE, title):
        return False
    return not (title in ("", "X", "index", "Unnamed: 0") and list(column[:3]) in _FIRST_ROW_NUMBERS)


def _facts(table: pd.DataFrame, key: object, source: str) -> pd.DataFrame:
    """A row for each name in the column `key`."""
    places = chromosomes(table)
    given = {"gene_name": _symbols(table, key), "chromosome": places, "biotype": _biotypes(table)}
    columns = {title: np.asarray(cells) for title, cells in given.items() if cells is not None and any(cells)}
    if not columns:
        raise InputError(
            f"{source} gives no symbols, chromosomes or biotypes. "
            f"Its columns are {listing(table.columns, 8)}. Title them gene_name, chromosome and biotype"
        )
    facts = pd.DataFrame(columns, bare_ids(table[key]), dtype=object)
    # A gene may also be listed on patches and haplotypes, which have long names.
    facts = facts.iloc[np.argsort([len(name) or 99 for name in places], kind="stable")]
    return facts[facts.index != ""].where(lambda cells: cells != "").groupby(level=0).first()


def _symbols(table: pd.DataFrame, key: object) -> pd.Index | None:
    if isinstance(key, int):
        # Without titles, symbols follow the ids. What follows the symbols repeats, as "Gene Expression" does.
        if key + 1 not in table:
            return pd.Index(table[key]) if key else None
        is_keyed_by_symbol = key > 0 and 2 * table[key + 1].nunique() <= len(table)
        return pd.Index(table[key if is_keyed_by_symbol else key + 1])
    # Beside a column of symbols, `GENE_NAME` is the full name in words.
    table = table[sorted(table, key=lambda title: "symbol" not in title.casefold())]
    candidates = (
        gene_column(table, headers.SYMBOL),
        gene_column(table, _OTHER_SYMBOL),
        gene_column(table.drop(columns=key), _SYMBOL_OR_ID),
    )
    return next((column for column in candidates if column is not None and any(column)), None)


def _biotypes(table: pd.DataFrame) -> pd.Index | None:
    return gene_column(table, _BIOTYPE, first="biotype")

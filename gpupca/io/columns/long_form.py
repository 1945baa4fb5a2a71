"""Tables with a row for each pair of a gene and a sample."""

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.annotations import table_of
from gpupca.io.layers import choose_layer
from gpupca.io.orientation import are_genes
from gpupca.io.table import Table
from gpupca.messages import listing, say

_MOST_NUMERIC = 12  # columns; a table with more has one for each sample or gene
_FIRST_ROWS = 1000
_ADVICE = "Pivot it to a row for each gene and a column for each sample"


def long_form_keys(table: Table) -> tuple[pd.Series, pd.Series] | None:
    """The gene and the sample of each row, if the table is in long form."""
    is_measured = any(map(headers.is_measure, table.columns.index[:_MOST_NUMERIC]))
    if len(table.columns) > _MOST_NUMERIC or not (is_measured or len(table.rows.columns)):
        return None
    labels = [pd.Series(table.rows.index, table.rows.index, name=table.corner)]
    labels += [column for _, column in table.rows.items()]
    genes = next((column for column in labels if headers.means(headers.GENE, column.name)), None)
    if genes is None:
        genes = next((column for column in labels if are_genes(pd.Index(column[:_FIRST_ROWS]))), None)
    if genes is None and (is_measured or len(table.columns) == 1):
        genes = max(labels, key=pd.Series.nunique)
    if genes is None or not 1 < (n_genes := genes.nunique()) <= 0.6 * len(genes):
        return None
    codes = pd.factorize(genes, use_na_sentinel=False)[0]
    others = [column for column in labels if column is not genes and 1 < column.nunique() <= len(genes) / 2]
    keys = [
        column
        for column in others
        if pd.Index(pd.factorize(column, use_na_sentinel=False)[0] * (n_genes + 1) + codes).is_unique
        and 2 * len(genes) > n_genes * column.nunique() * (not headers.means(headers.SAMPLE, column.name))
    ]
    names_samples = any(headers.means(headers.SAMPLE, column.name) for column in others)
    if keys and (names_samples or is_measured or len(table.columns) == 1):
        return genes, max(keys, key=lambda column: headers.means(headers.SAMPLE, column.name))
    if names_samples or (is_measured and pd.Series(codes).value_counts().nunique() == 1):
        raise InputError(
            f"{table.name} is in long form, with several rows for each of its {n_genes:,} genes, and no one "
            f"column tells those rows apart. {_ADVICE}"
        )
    return None


def long_form_measures(table: Table, layer: str | None) -> list[str]:
    """The titles of the columns that may hold the values."""
    titles = list(table.columns.index)
    measures = [title for title in titles if headers.is_measure(title)]
    if not measures and len(titles) > 1 and layer is None:
        raise choose_layer(f"{table.name} is in long form, and has several columns of numbers", titles)
    return measures or titles


def pivoted(table: Table, column: int, genes: pd.Series, samples: pd.Series) -> Table:
    """Genes by samples, from the values of one column."""
    (gene_codes, gene_names), (sample_codes, sample_names) = (
        pd.factorize(key, use_na_sentinel=False) for key in (genes, samples)
    )
    if (n_absent := len(gene_names) * len(sample_names) - len(genes)) > 0:
        raise InputError(
            f"{table.name} is in long form, and lacks a row for {n_absent:,} pairs of {genes.name!r} and "
            f"{samples.name!r}, which could be zeros or missing values. {_ADVICE}"
        )
    values = np.empty((len(gene_names), len(sample_names)), table.values.dtype)
    values[gene_codes, sample_codes] = table.values[:, column]
    rest = table.with_annotations(np.arange(len(table.columns)) != column).rows
    rest = rest.drop(columns=[genes.name, samples.name], errors="ignore")
    say(
        f"{table.name} is in long form. Made a table of {table.columns.index[column]!r} by {genes.name!r} "
        f"and {samples.name!r}, whose samples are {listing(sample_names, 3)}."
    )
    rows, columns = _constant(rest, gene_codes, gene_names), _constant(rest, sample_codes, sample_names)
    return Table(table.name, values, rows, columns)


def _constant(annotations: pd.DataFrame, codes: np.ndarray, names: pd.Index) -> pd.DataFrame:
    """The annotations that have one value for each of `names`."""
    groups = annotations.groupby(codes)
    kept = [title for title in annotations if (groups[title].nunique(dropna=False) == 1).all()]
    return table_of(names, groups.head(1)[kept].items())

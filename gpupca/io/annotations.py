"""Tables about samples or genes, in a form that anndata can write."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from gpupca.messages import listing, say

INPUT_NAME = "input_name"  # the column that keeps a renamed sample's name in the input
SOURCE = "source"  # the column that says which of several inputs a sample came from


def text_index(names: Iterable[object]) -> pd.Index:
    """Without NULs, which would end a string in HDF5."""
    if isinstance(names, pd.Index):  # iterating over Arrow's strings takes ten times as long
        names = names.tolist()
    return pd.Index([str(name).replace("\0", "") for name in names], dtype=object)


def storable_title(title: str) -> str:
    """What a column is called in a table. HDF5 takes a slash for a path, and anndata reserves `_index`."""
    return {"": "unnamed", ".": "unnamed", "_index": "index"}.get(title, title.replace("/", "_"))


def with_storable_titles(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its columns under the names that options are looked up by."""
    return table.set_axis(made_unique(storable_title(str(title)) for title in table.columns), axis=1)


def table_of(names: Iterable[object], columns: Iterable[tuple[object, Any]] = ()) -> pd.DataFrame:
    index, pairs = text_index(names), list(columns)
    titles = map(storable_title, text_index(title for title, _ in pairs))
    data = {
        title: _storable(pd.Series(values).set_axis(index))
        for title, (_, values) in zip(made_unique(titles), pairs, strict=True)
    }
    return pd.DataFrame(data, index=index)


def with_plain_values(table: pd.DataFrame) -> pd.DataFrame:
    """A caller's own table, with lists and other objects as text, and without NULs."""
    if not _is_plain(table.index):
        table = table.set_axis(text_index(table.index))
    for position, (_, column) in enumerate(table.items()):
        if not _is_plain(column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column):
            table.isetitem(position, _storable(column))
    return table


def _is_plain(values: pd.Index | pd.Series) -> bool:
    if isinstance(values.dtype, pd.StringDtype):  # what pandas 3 makes of text
        return not values.str.contains("\0", regex=False).any()
    if values.dtype != object:
        return True
    try:
        return "\0" not in "".join(values.dropna().tolist())
    except TypeError:
        return False


def say_set_aside(rows: pd.DataFrame, name: str) -> None:
    if len(rows.columns):
        say(f"{name}: kept as annotations, outside the matrix: {listing(rows.columns, 8)}.")


def _storable(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        if categories.dtype.kind in "iufb" or (
            categories.inferred_type == "string" and _is_plain(categories)
        ):
            return column
        return column.cat.rename_categories(made_unique(text_index(categories)))
    if isinstance(column.array, pd.arrays.IntegerArray | pd.arrays.BooleanArray) and column.hasnans:
        return column
    column = column.infer_objects()
    if column.dtype.kind in "iuf" or column.isna().all():
        is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf"
        return column if is_plain else pd.to_numeric(column.astype(object).where(column.notna(), np.nan))
    if column.dtype.kind == "b" and not column.hasnans:
        return column.astype(bool)
    text = (
        column.astype(object).map(lambda cell: str(cell).replace("\0", ""), na_action="ignore").astype(object)
    )
    return text.astype("category") if text.hasnans else text  # plain text cannot be stored with gaps


def made_unique(names: Iterable[str]) -> list[str]:
    """Repeats become `name-1`, `name-2`..., as in anndata."""
    unique = list(names)
    taken, seen = set(unique), Counter[str]()
    for position, name in enumerate(unique):
        if seen[name]:
            while (candidate := f"{name}-{seen[name]}") in taken:
                seen[name] += 1
            unique[position] = candidate
            taken.add(candidate)
        seen[name] += 1
    return unique


def renamed(samples: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """The samples under new names, with the first names they had kept in a column."""
    if INPUT_NAME not in samples:
        samples = samples.assign(**{INPUT_NAME: pd.Series(samples.index, samples.index, dtype=object)})
    return samples.set_axis(text_index(names))

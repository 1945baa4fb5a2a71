"""AnnData's tables and mappings, in each of the ways that they have been stored."""

from numbers import Real

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.io.binary.encoding import Element, encoding_of, is_zarr, read_element
from gpupca.io.binary.faults import reading

# Since anndata 0.14, members may be numbered: the attribute or array with their names, and their prefix.
_NUMBERED = {
    ("dataframe", "0.3.0"): ("df:columns", "columns", "column"),
    ("dict", "0.2.0"): ("dict:keys", "keys", "item"),
}


def is_array(element: Element) -> bool:
    return hasattr(element, "dtype")


def members(root: Element, key: str) -> dict[str, str]:
    """For each member of a mapping such as `layers`, the key under which it is stored."""
    if key not in root:
        return {}
    if is_array(group := root[key]):  # one array of records, before 0.7
        return {field: field for field in group.dtype.names or ()}
    return (
        dict(_numbered_members(group))
        if encoding_of(group) in _NUMBERED
        else {name: name for name in sorted(group.keys())}
    )


def _numbered_members(group: Element) -> list[tuple[str, str]]:
    attribute, array, prefix = _NUMBERED[encoding_of(group)]
    names = group.attrs[attribute] if attribute in group.attrs else read_element(group[array])
    return [(str(name), f"{prefix}_{number}") for number, name in enumerate(names)]


def read_frame(root: Element, key: str, name: str) -> pd.DataFrame:
    with reading(where := f"{name}: {key}"):
        element = root[key]
        if is_zarr(element) and not is_array(element):
            from gpupca.io.binary.lost_chunks import check_frame

            check_frame(element, _index_key(element), where)
        table = _read_numbered(element) if encoding_of(element) in _NUMBERED else read_element(element)
        if isinstance(table, dict):  # SeuratDisk marks `raw/var` as no table
            table = with_stored_index(pd.DataFrame(table))
        elif isinstance(table, np.ndarray):
            table = _from_records(table, root)
        if not isinstance(table, pd.DataFrame):
            raise InputError(f"{where} is not a table")
        return table.set_axis(table.index.astype(str))


def _index_key(group: Element) -> str | None:
    return f"column_{group.attrs['df:index']}" if "df:index" in group.attrs else group.attrs.get("_index")


def _read_numbered(group: Element) -> pd.DataFrame:
    """Read here, so that it needs no anndata 0.14."""
    index_key = _index_key(group)
    index = (
        pd.RangeIndex(group.attrs["df:shape"][0])
        if index_key is None
        else pd.Index(read_element(group[index_key]))
    )
    columns = {title: read_element(group[key]) for title, key in _numbered_members(group) if key != index_key}
    return pd.DataFrame(columns, index)


def with_stored_index(table: pd.DataFrame) -> pd.DataFrame:
    """A table that was read without its index has the names in a column."""
    return table.set_index("_index").rename_axis(None) if "_index" in table else table


def _from_records(records: np.ndarray, root: Element) -> pd.DataFrame:
    """Before 0.7, a table was an array of records, with the categories of its codes in `uns`."""
    table = pd.DataFrame(records)
    table = table.set_index(table.columns[0])
    for column in table.columns:
        if (path := f"uns/{column}_categories") in root:
            categories = np.atleast_1d(read_element(root[path]))
            if table[column].dtype.kind in "iu" and table[column].max() < len(categories):
                table[column] = pd.Categorical.from_codes(table[column], categories)
    return table


def log_base(root: Element) -> float | None:
    """The base that scanpy's `log1p` recorded, if it was given one."""
    if (key := members(root, "uns").get("log1p")) is None:
        return None
    base = members(root["uns"], key).get("base")
    return None if base is None else as_log_base(read_element(root["uns"][key][base]))


def as_log_base(base: object) -> float | None:
    return float(base) if isinstance(base, Real) else None

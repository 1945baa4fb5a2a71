"""AnnData's encoding of tables and other elements, read and written without importing anndata where possible.

Importing anndata takes longer than most jobs, so it reads only what is rare: Zarr, and older encodings.
"""

import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.io.storage.files import reading

type Element = Any  # a group or an array, of h5py or of zarr

# Since anndata 0.14, members may be numbered: the attribute or array with their names, and their prefix.
_NUMBERED = {
    ("dataframe", "0.3.0"): ("df:columns", "columns", "column"),
    ("dict", "0.2.0"): ("dict:keys", "keys", "item"),
}


def is_zarr(element: Element) -> bool:
    """Whether the element is of zarr, and not of h5py."""
    return type(element).__module__.partition(".")[0] == "zarr"


def encoding_of(element: Element) -> tuple[str, str]:
    """The element's encoding type and version. Each is "None" if it is not recorded."""
    return str(element.attrs.get("encoding-type")), str(element.attrs.get("encoding-version"))


def read_element(element: Element) -> Any:
    """Read an element into memory, as `anndata.io.read_elem` does."""
    match None if is_zarr(element) else encoding_of(element):
        case "array", "0.2.0":
            return element[()]
        case "numeric-scalar", "0.2.0":
            return element[()].item()
        case "string" | "string-array", "0.2.0":
            return element.asstr()[()]
        case "nullable-string-array", "0.1.0" if not element["mask"][()].any():
            return read_element(element["values"])
        case "categorical", "0.2.0":
            codes, categories = (read_element(element[key]) for key in ("codes", "categories"))
            return pd.Categorical.from_codes(codes, categories, bool(element.attrs["ordered"]))
        case "dict", "0.1.0":
            return {key: read_element(member) for key, member in element.items()}
        case "dataframe", "0.2.0":
            index_key = element.attrs["_index"]
            order = element.attrs["column-order"]
            index_name = None if index_key == "_index" else index_key
            index = pd.Index(read_element(element[index_key]), name=index_name)
            return pd.DataFrame({key: read_element(element[key]) for key in order}, index)
    import anndata

    with warnings.catch_warnings(action="ignore", category=anndata.OldFormatWarning):
        return anndata.io.read_elem(element)


def write_element(parent: Element, key: str, value: Any) -> None:
    """Write `value` to an HDF5 group, as `anndata.io.write_elem` does. Tables must come from `table_of`."""
    import h5py

    members: Mapping[str, Any]
    attributes: dict[str, Any] = {}
    if isinstance(value, pd.DataFrame):
        index_key = value.index.name or "_index"
        members = {index_key: value.index.to_numpy(object)} | {name: value[name].array for name in value}
        encoding = ("dataframe", "0.2.0")
        attributes = {"_index": index_key, "column-order": list(value)}
    elif isinstance(value, Mapping):
        members = value
        encoding = ("dict", "0.1.0")
    elif isinstance(value, pd.Categorical):
        members = {"codes": value.codes, "categories": value.categories.to_numpy()}
        encoding = ("categorical", "0.2.0")
        attributes = {"ordered": value.ordered}
    elif isinstance(value, pd.arrays.IntegerArray | pd.arrays.BooleanArray):
        members = {"values": value.to_numpy(value.dtype.numpy_dtype, na_value=0), "mask": value.isna()}
        encoding = "nullable-boolean" if value.dtype.kind == "b" else "nullable-integer", "0.1.0"
    else:
        array = np.asarray(value)
        is_text = array.dtype.kind in "OU"
        if array.ndim:
            encoding = ("string-array" if is_text else "array", "0.2.0")
        else:
            encoding = ("string" if is_text else "numeric-scalar", "0.2.0")
        parent[key] = array.astype(h5py.string_dtype()) if is_text else array
        members = {}
    # Tracking the order also lifts HDF5's limit on an attribute, which a wide table's column names exceed.
    element = parent[key] if key in parent else parent.create_group(key, track_order=len(members) > 1000)
    element.attrs.update({"encoding-type": encoding[0], "encoding-version": encoding[1], **attributes})
    for name, member in members.items():
        write_element(element, name, member)


def is_array(element: Element) -> bool:
    """Whether the element is an array, and not a group."""
    return hasattr(element, "dtype")


def members(root: Element, key: str) -> dict[str, str]:
    """The stored key of each member of a mapping such as `layers`, by the member's name."""
    if key not in root:
        return {}
    group = root[key]
    if is_array(group):  # one array of records, before 0.7
        return {field: field for field in group.dtype.names or ()}
    if encoding_of(group) in _NUMBERED:
        return dict(_numbered_members(group))
    return {name: name for name in sorted(group.keys())}


def _numbered_members(group: Element) -> list[tuple[str, str]]:
    attribute, array, prefix = _NUMBERED[encoding_of(group)]
    names = group.attrs[attribute] if attribute in group.attrs else read_element(group[array])
    return [(str(name), f"{prefix}_{number}") for number, name in enumerate(names)]


def read_frame(root: Element, key: str, name: str) -> pd.DataFrame:
    """Read a table such as `obs`, in any of its encodings, with text for its index. `name` is the file's."""
    where = f"{name}: {key}"
    with reading(where):
        element = root[key]
        if is_zarr(element) and not is_array(element):
            from gpupca.io.storage.zarr import check_frame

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
    """Read a table whose columns are stored by number, which anndata cannot do before 0.14."""
    index_key = _index_key(group)
    index = (
        pd.RangeIndex(group.attrs["df:shape"][0])
        if index_key is None
        else pd.Index(read_element(group[index_key]))
    )
    columns = {name: read_element(group[key]) for name, key in _numbered_members(group) if key != index_key}
    return pd.DataFrame(columns, index)


def with_stored_index(table: pd.DataFrame) -> pd.DataFrame:
    """The table indexed by its column `_index`, which it has if it was read without its index."""
    return table.set_index("_index").rename_axis(None) if "_index" in table else table


def _from_records(records: np.ndarray, root: Element) -> pd.DataFrame:
    """The table in an array of records, as anndata wrote before 0.7, with its categories in `uns`."""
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
    """What `uns` records as the base of `log1p`, as a float; None if it is not a number."""
    return float(base) if isinstance(base, Real) else None

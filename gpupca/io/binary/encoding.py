"""AnnData's on-disk encodings of tables, arrays and mappings.

Importing anndata takes longer than most jobs, so it reads only what is rare: Zarr, and older encodings.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

type Element = Any  # a group or an array, of h5py or of zarr


def is_zarr(element: Element) -> bool:
    return type(element).__module__.partition(".")[0] == "zarr"


def encoding_of(element: Element) -> tuple[str, str]:
    return str(element.attrs.get("encoding-type")), str(element.attrs.get("encoding-version"))


def read_element(element: Element) -> Any:
    """As `anndata.io.read_elem` does."""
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
            title, order = element.attrs["_index"], element.attrs["column-order"]
            index = pd.Index(read_element(element[title]), name=None if title == "_index" else title)
            return pd.DataFrame({key: read_element(element[key]) for key in order}, index)
    import anndata

    with warnings.catch_warnings(action="ignore", category=anndata.OldFormatWarning):
        return anndata.io.read_elem(element)


def write_element(parent: Element, key: str, value: Any) -> None:
    """As `anndata.io.write_elem` does, to HDF5. Tables must come from `table_of`."""
    import h5py

    members: Mapping[str, Any]
    attributes: dict[str, Any] = {}
    if isinstance(value, pd.DataFrame):
        title = value.index.name or "_index"
        members = {title: value.index.to_numpy(object)} | {name: value[name].array for name in value}
        encoding, attributes = ("dataframe", "0.2.0"), {"_index": title, "column-order": list(value)}
    elif isinstance(value, Mapping):
        members, encoding = value, ("dict", "0.1.0")
    elif isinstance(value, pd.Categorical):
        members = {"codes": value.codes, "categories": value.categories.to_numpy()}
        encoding, attributes = ("categorical", "0.2.0"), {"ordered": value.ordered}
    elif isinstance(value, pd.arrays.IntegerArray | pd.arrays.BooleanArray):
        members = {"values": value.to_numpy(value.dtype.numpy_dtype, na_value=0), "mask": value.isna()}
        encoding = "nullable-boolean" if value.dtype.kind == "b" else "nullable-integer", "0.1.0"
    else:
        array = np.asarray(value)
        is_text = array.dtype.kind in "OU"
        kinds = ("string", "string-array") if is_text else ("numeric-scalar", "array")
        encoding = kinds[array.ndim > 0], "0.2.0"
        parent[key], members = array.astype(h5py.string_dtype()) if is_text else array, {}
    # Tracking the order also lifts HDF5's limit on an attribute, which the titles of a wide table exceed.
    element = parent[key] if key in parent else parent.create_group(key, track_order=len(members) > 1000)
    element.attrs.update({"encoding-type": encoding[0], "encoding-version": encoding[1], **attributes})
    for name, member in members.items():
        write_element(element, name, member)

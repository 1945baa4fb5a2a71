"""Annotations that HDF5 formats keep as one vector a column."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import h5py
import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.io.binary.faults import reading
from gpupca.io.binary.hdf5 import check_sources, load_filters

_MOST_NAMES = 2**28  # more would take tens of gigabytes


def check_length(length: int, name: str) -> None:
    """HDF5 lets a small file declare any shape."""
    if length > _MOST_NAMES:
        raise InputError(f"{name} declares {length:,} samples or genes, which is too many. Is it damaged?")


def read_vector(dataset: h5py.Dataset, name: str) -> np.ndarray:
    """Numbers in native byte order, or text without padding."""
    with reading(where := f"{name}: {dataset.name.lstrip('/')}"):
        load_filters(dataset, where)
        check_sources(dataset, where)
        if h5py.check_string_dtype(dataset.dtype):
            return np.array([text.strip() for text in dataset.asstr("utf-8", "replace")[()]], object)
        return dataset[()].astype(dataset.dtype.newbyteorder("="))


def read_table(members: Mapping[str, Any], length: int, name: str) -> pd.DataFrame:
    """The members that hold one number or text for each of `length` rows."""
    check_length(length, name)
    columns = {
        key: read_vector(member, name)
        for key, member in members.items()
        if isinstance(member, h5py.Dataset)
        and member.shape == (length,)
        and (member.dtype.kind in "biuf" or h5py.check_string_dtype(member.dtype))
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(length))


def first_of(keys: Iterable[str], present: Any) -> str | None:
    return next((key for key in keys if key in present), None)


def unique_texts(table: pd.DataFrame) -> Iterator[str]:
    """The columns that could serve as names."""
    return (key for key, column in table.items() if pd.api.types.is_string_dtype(column) and column.is_unique)


def indexed(table: pd.DataFrame, key: str | None) -> pd.DataFrame:
    """The table with column `key` as its names, or with positions for names."""
    names = table.index if key is None else pd.Index(table[key].to_numpy())
    return table.drop(columns=[] if key is None else [key]).set_axis(names.astype(str))


def named_table(members: Mapping[str, Any], keys: tuple[str, ...], length: int, name: str) -> pd.DataFrame:
    """A table whose format promises names under one of `keys`."""
    table = read_table(members, length, name)
    if (key := first_of(keys, table)) is None:
        raise InputError(f"{name}: {' or '.join(keys)} should hold {length:,} names, to match the matrix")
    return indexed(table, key)

"""Telling a mask of genes or samples from a list of their names."""

from typing import Any

import numpy as np
import pandas as pd

from gpupca.backend.block import to_host
from gpupca.errors import InputError
from gpupca.messages import listing


def mask_or_names(given: Any, names: pd.Index, option: str, owner: str) -> np.ndarray:
    """True or false for each of `names`, or the given names as text. `owner` is like "x.csv has 9 genes"."""
    try:
        values = np.asarray(list(to_host(given)))
    except (TypeError, ValueError):
        raise InputError(f"{option} should be names or a mask, not {given!r}") from None
    is_boolean = values.dtype == bool or pd.api.types.infer_dtype(values.ravel()) == "boolean"
    # A list of two numbers may name columns 0 and 1 of an array; a longer one would repeat them.
    is_binary = values.dtype.kind in "iuf" and values.size > 2 and np.isin(values, (0, 1)).all()
    if not (is_boolean or is_binary):
        return values.astype(str)
    if pd.isna(values).any():
        raise InputError(f"{option} is a mask with missing values. Fill them with True or False")
    mask = values.astype(bool)
    if isinstance(given, pd.Series) and not _by_position(given.index, names):
        return _by_index(mask, given.index.astype(str), names.astype(str), option, owner)
    if mask.shape != (len(names),):
        raise InputError(f"{option} is a mask of {mask.size:,}, and {owner}")
    return mask


def _by_position(index: pd.Index, names: pd.Index) -> bool:
    """Whether the index is in the data's order, or the data has no names for it to match."""
    unnamed = isinstance(names, pd.RangeIndex) and index.dtype.kind not in "iu"
    return unnamed or index.astype(str).equals(names.astype(str))


def _by_index(mask: np.ndarray, index: pd.Index, names: pd.Index, option: str, owner: str) -> np.ndarray:
    if len(unknown := names.difference(index, sort=False)) or index[mask].isin(index[~mask]).any():
        fault = f"lacks {listing(unknown, 3)}" if len(unknown) else "has a name that is both true and false"
        raise InputError(
            f"{option} is a Series, which is matched by its index, and that {fault}; {owner}. "
            "Index it by name, or give its .to_numpy() if it is in the data's order"
        )
    return names.isin(index[mask])

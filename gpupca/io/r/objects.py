"""R objects, as the rdata package parses them.

Its own conversion would merge columns that share a name, and convert every model and plot that is stored.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

_LATIN_1 = 1 << 2  # a flag of R's strings
_NUMBERS = {"INT": "integer", "REAL": "numeric", "LGL": "logical"}
_IMPLICIT_CLASSES = _NUMBERS | {"STR": "character", "VEC": "list", "CLO": "function", "ENV": "environment"}


class RObject:
    def __init__(self, node: Any) -> None:
        self._node = node.referenced_object or node
        self.type: str = self._node.info.type.name

    @cached_property
    def attributes(self) -> dict[str, "RObject"]:
        """Those of an S4 object are its slots, where a symbol stands for NULL."""
        pairs = () if self._node.attributes is None else RObject(self._node.attributes).items()
        return {name: value for name, value in pairs if value.type != "SYM"}

    @property
    def classes(self) -> list[str]:
        if "class" in self.attributes:
            return self.attributes["class"].texts()
        implicit = _IMPLICIT_CLASSES.get(self.type, self.type.lower())
        return [f"{implicit} array"] if "dim" in self.attributes else [implicit]

    @property
    def holds_numbers(self) -> bool:
        return self.type in _NUMBERS and "levels" not in self.attributes

    @property
    def is_vector(self) -> bool:
        """Whether it can be a column of a table."""
        return (self.type in (*_NUMBERS, "STR") and "dim" not in self.attributes) or "Rle" in self.classes

    def get(self, *path: str) -> "RObject | None":
        """The slot, attribute or member at the end of a path of names, if there is one."""
        if not path:
            return self
        found = self.attributes.get(path[0]) or dict(self.items()).get(path[0])
        return None if found is None or found.type == "NILVALUE" else found.get(*path[1:])

    def items(self) -> Iterator[tuple[str, "RObject"]]:
        """The members of a list, a pair list or an environment, with their names."""
        value = self._node.value
        if self.type == "VEC":
            names = self.attributes["names"].texts() if "names" in self.attributes else [""] * len(value)
            yield from zip(names, map(RObject, value), strict=True)
        elif self.type == "ENV":
            buckets = [bucket for _, bucket in RObject(value.hash_table).items()]
            for pairs in (RObject(value.frame), *buckets):
                yield from pairs.items()
        pair = self
        while pair.type == "LIST":
            (first, rest), tag = pair._node.value, pair._node.tag
            yield "" if tag is None else _decoded(RObject(tag)._node.value), RObject(first)
            pair = RObject(rest)

    def numbers(self) -> np.ndarray:
        """With NaN for NA."""
        values = self._node.value
        if "integer64" in self.classes:  # the bit64 package keeps them in the bits of doubles
            integers = np.ma.getdata(values).astype(np.float64).view(np.int64)
            is_missing = integers == np.iinfo(np.int64).min
            return np.where(is_missing, np.nan, integers) if is_missing.any() else integers
        if np.ma.is_masked(values):
            return values.astype(float).filled(np.nan)
        if values.dtype.kind == "f" and np.isnan(values).any():
            return np.where(np.isnan(values), np.nan, values)  # R's NA is a NaN that makes NumPy warn
        return np.asarray(values)

    def texts(self) -> list[str]:
        if self.type == "STR":
            return [_decoded(text) for text in self._node.value]
        return list(map(str, self.column())) if self.type in _NUMBERS else []

    def column(self) -> Any:
        """A vector or factor as pandas would hold it."""
        if "Rle" in self.classes:  # runs of equal values
            return self.attributes["values"].column().repeat(self.attributes["lengths"].numbers().astype(int))
        if self.type == "STR":
            cells = [np.nan if text.value is None else _decoded(text) for text in self._node.value]
            return np.array(cells, dtype=object)
        if "levels" in self.attributes:
            codes = np.nan_to_num(self.numbers()).astype(int) - 1
            return pd.Categorical.from_codes(codes, pd.Index(self.attributes["levels"].texts(), dtype=object))
        if "Date" in self.classes:
            return pd.to_datetime(self.numbers(), unit="D").strftime("%Y-%m-%d").to_numpy(object)
        return self.numbers()

    def frame(self) -> pd.DataFrame:
        """A data.frame or Bioconductor's DataFrame, less any columns that are lists or tables themselves."""
        columns = [
            (title, member.column())
            for title, member in (self.get("listData") or self).items()
            if member.is_vector
        ]
        frame = pd.DataFrame(dict(enumerate(column for _, column in columns)))
        frame.columns = pd.Index([title for title, _ in columns], dtype=object)
        names = self.attributes.get("rownames") or self.attributes.get("row.names")
        # Rows that are merely numbered are stored as NA and their count.
        if names is None or (names.holds_numbers and np.isnan(names.numbers()[:1]).all()):
            return frame
        index = pd.Index(names.column())
        return frame.set_axis(index) if columns else pd.DataFrame(index=index)


def is_matrix(value: RObject) -> bool:
    shape = value.attributes.get("dim")
    is_dense = value.holds_numbers and shape is not None and len(shape.numbers()) == 2
    return is_dense or value.classes[0] in ("dgCMatrix", "dgTMatrix", "dgRMatrix", "dgeMatrix")


def is_frame(value: RObject) -> bool:
    return bool({"data.frame", "DFrame", "DataFrame"} & {*value.classes})


def matrix_values(matrix: RObject) -> np.ndarray | sparse.sparray:
    """The values (n_rows, n_columns) of anything that `is_matrix` accepts."""
    if matrix.holds_numbers:
        return matrix.numbers().reshape(matrix.attributes["dim"].numbers(), order="F")
    slots = {key: slot.numbers() for key, slot in matrix.attributes.items() if slot.holds_numbers}
    kind, shape = matrix.classes[0], tuple(slots["Dim"].tolist())
    if kind == "dgeMatrix":
        return slots["x"].reshape(shape, order="F")
    if kind == "dgTMatrix":
        return sparse.coo_array((slots["x"], (slots["i"], slots["j"])), shape)
    if kind == "dgRMatrix":
        return sparse.csr_array((slots["x"], slots["j"], slots["p"]), shape)
    return sparse.csc_array((slots["x"], slots["i"], slots["p"]), shape)


def matrix_names(matrix: RObject) -> list[list[str]]:
    """The names of the rows and those of the columns. Either may be empty."""
    both = matrix.get("dimnames") or matrix.get("Dimnames")
    return [names.texts() for _, names in both.items()] if both else [[], []]


def _decoded(text: Any) -> str:
    if text.value is None:
        return "NA"
    # Text in the session's own encoding has no flag. If it is not UTF-8, it comes from an older Windows.
    if not text.info.gp & _LATIN_1:
        with suppress(UnicodeDecodeError):
            return str(text.value.decode())
    return str(text.value.decode("cp1252", "replace"))

"""R objects, as the rdata package parses them.

Its own conversion would merge columns that share a name, and convert every model and plot that is stored.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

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
            if member.type in (*_NUMBERS, "STR") and "dim" not in member.attributes
        ]
        frame = pd.DataFrame(dict(enumerate(column for _, column in columns)))
        frame.columns = pd.Index([title for title, _ in columns], dtype=object)
        names = self.attributes.get("rownames") or self.attributes.get("row.names")
        # Rows that are merely numbered are stored as NA and their count.
        if names is None or (names.holds_numbers and np.isnan(names.numbers()[:1]).all()):
            return frame
        index = pd.Index(names.column())
        return frame.set_axis(index) if columns else pd.DataFrame(index=index)


def _decoded(text: Any) -> str:
    if text.value is None:
        return "NA"
    return str(text.value.decode("cp1252" if text.info.gp & _LATIN_1 else "utf-8", "replace"))

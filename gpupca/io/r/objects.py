"""R objects as they are parsed, and the classes that hold matrices with tables of samples and genes.

rdata's own conversion would merge columns that share a name, and convert every model and plot that is stored.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gpupca.errors import InputError
from gpupca.io.dataset import choose_layer, table_of
from gpupca.messages import listing, say

_LATIN_1 = 1 << 2  # a flag of R's strings
_NUMBERS = {"INT": "integer", "REAL": "numeric", "LGL": "logical"}
_IMPLICIT_CLASSES = _NUMBERS | {"STR": "character", "VEC": "list", "CLO": "function", "ENV": "environment"}

# The usual names of the main matrix, the likeliest first, and of the tables beside it in a list.
_MAIN_ASSAYS = ("counts", "exprs", "E", "data")
_SAMPLE_TABLES = ("samples", "targets")
_GENE_TABLES = ("genes", "annotation")


class RObject:
    """A node of rdata's parse tree, converted only as far as it is asked. `type` is R's, such as "VEC"."""

    def __init__(self, node: Any) -> None:
        self._node = node.referenced_object or node
        self.type: str = self._node.info.type.name

    @cached_property
    def attributes(self) -> dict[str, "RObject"]:
        """The attributes by name. Those of an S4 object are its slots, where a symbol stands for NULL."""
        pairs = () if self._node.attributes is None else RObject(self._node.attributes).items()
        return {name: value for name, value in pairs if value.type != "SYM"}

    @property
    def classes(self) -> list[str]:
        """The classes that it declares, or else a name for its type, such as "numeric array"."""
        if "class" in self.attributes:
            return self.attributes["class"].texts()
        implicit = _IMPLICIT_CLASSES.get(self.type, self.type.lower())
        return [f"{implicit} array"] if "dim" in self.attributes else [implicit]

    @property
    def holds_numbers(self) -> bool:
        """Whether it holds integers, doubles or logicals, and is not a factor."""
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
            (first, rest) = pair._node.value
            tag = pair._node.tag
            yield "" if tag is None else _decoded(RObject(tag)._node.value), RObject(first)
            pair = RObject(rest)

    def numbers(self) -> np.ndarray:
        """The values as a flat array (length,), with NaN for NA."""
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
        """The values of a vector as text; nothing if it is not a vector of text or numbers."""
        if self.type == "STR":
            return [_decoded(text) for text in self._node.value]
        return list(map(str, self.column())) if self.type in _NUMBERS else []

    def column(self) -> Any:
        """Convert a vector or factor (length,) to what pandas would hold in a column."""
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
        """Convert a data.frame or Bioconductor's DataFrame, less any columns that are lists or tables."""
        columns = [
            (name, member.column())
            for name, member in (self.get("listData") or self).items()
            if member.is_vector
        ]
        frame = pd.DataFrame(dict(enumerate(column for _, column in columns)))
        frame.columns = pd.Index([name for name, _ in columns], dtype=object)
        names = self.attributes.get("rownames") or self.attributes.get("row.names")
        # Rows that are merely numbered are stored as NA and their count.
        if names is None or (names.holds_numbers and np.isnan(names.numbers()[:1]).all()):
            return frame
        index = pd.Index(names.column())
        return frame.set_axis(index) if columns else pd.DataFrame(index=index)


def is_matrix(value: RObject) -> bool:
    """Whether it is a dense matrix of numbers, or one of the Matrix package's general matrices of doubles."""
    shape = value.attributes.get("dim")
    is_dense = value.holds_numbers and shape is not None and len(shape.numbers()) == 2
    return is_dense or value.classes[0] in ("dgCMatrix", "dgTMatrix", "dgRMatrix", "dgeMatrix")


def is_frame(value: RObject) -> bool:
    """Whether it is a data.frame or Bioconductor's DataFrame."""
    return bool({"data.frame", "DFrame", "DataFrame"} & {*value.classes})


def matrix_values(matrix: RObject) -> np.ndarray | sparse.sparray:
    """The values (n_rows, n_columns) of anything that `is_matrix` accepts."""
    if matrix.holds_numbers:
        return matrix.numbers().reshape(matrix.attributes["dim"].numbers(), order="F")
    slots = {key: slot.numbers() for key, slot in matrix.attributes.items() if slot.holds_numbers}
    kind = matrix.classes[0]
    shape = tuple(slots["Dim"].tolist())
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


@dataclass(frozen=True, eq=False)
class Experiment:
    """One matrix (n_genes, n_samples) with its two tables. Without `named_genes`, genes are only numbered."""

    values: np.ndarray | sparse.sparray
    genes: pd.DataFrame
    samples: pd.DataFrame
    named_genes: bool = True


def is_experiment(value: RObject) -> bool:
    """Whether it holds matrices with tables of samples and genes, as a SummarizedExperiment does.

    That is told by its slots and members, since a file does not say what a class extends.
    """
    slots = value.attributes.keys()
    if {"assays", "colData"} <= slots or {"assays", "meta.data"} <= slots or "assayData" in slots:
        return True
    return not is_frame(value) and any(key in _MAIN_ASSAYS for key in _matrices(value))


def read_experiment(value: RObject, name: str, layer: str | None) -> Experiment:
    """The matrix (n_genes, n_samples) that `layer` names, or else the main one, with its tables."""
    if "meta.data" in value.attributes:
        return _from_seurat(value, name, layer)
    gene_names = None
    if "assayData" in value.attributes:  # an ExpressionSet
        assays = _matrices(value.attributes["assayData"])
        about_samples = value.get("phenoData", "data")
        about_genes = value.get("featureData", "data")
    elif "colData" in value.attributes:  # a SummarizedExperiment
        assays = _summarized_assays(value)
        about_samples = value.get("colData")
        ranges = value.get("rowRanges")  # a gene is one range or a list of them
        about_genes = (ranges or value).get("elementMetadata")
        gene_names = value.get("NAMES")
        if ranges and not gene_names:
            gene_names = ranges.get("partitioning", "NAMES") or ranges.get("ranges", "NAMES")
    else:  # a DGEList, an EList, or the plain list of tximport or featureCounts
        assays = {key: member for key, member in _matrices(value).items() if key != "design"}
        about_samples = _first_table(value, _SAMPLE_TABLES)
        about_genes = _first_table(value, _GENE_TABLES)
    assay = _chosen_assay(assays, name, layer)
    values = matrix_values(assay)
    rows, columns = matrix_names(assay)
    rows = gene_names.texts() if gene_names else rows
    sample_names = about_samples and about_samples.get("rownames")
    columns = sample_names.texts() if sample_names else columns
    return Experiment(
        values=values,
        genes=annotations(about_genes, rows, values.shape[0]),
        samples=annotations(about_samples, columns, values.shape[1]),
        named_genes=bool(rows),
    )


def annotations(about: RObject | None, names: list[str], length: int) -> pd.DataFrame:
    """The table of one axis, with the columns of `about`. It is numbered if there are no `names`."""
    return table_of(names or range(length), about.frame().items() if about else ())


def _matrices(value: RObject) -> dict[str, RObject]:
    return {key: member for key, member in value.items() if is_matrix(member)}


def _first_table(value: RObject, keys: tuple[str, ...]) -> RObject | None:
    return next((table for key in keys if (table := value.get(key)) and is_frame(table)), None)


def _summarized_assays(experiment: RObject) -> dict[str, RObject]:
    """A SummarizedExperiment's assays by name. Before Bioconductor 3.10 they were in an environment."""
    listed = experiment.get("assays", "data", "listData") or experiment.get(
        "assays", ".xData", ".->data", "listData"
    )
    members = listed.items() if listed else ()
    return {key or str(number): assay for number, (key, assay) in enumerate(members, 1)}


def _chosen_key(keys: list[str], name: str, layer: str | None) -> str:
    if not keys or layer not in (None, *keys):
        raise choose_layer(f"{name} has no assay" + (f" {layer!r}" if layer else ""), keys)
    chosen = layer or next((key for key in _MAIN_ASSAYS if key in keys), keys[0])
    if layer is None and len(keys) > 1:
        say(f"{name}: read the assay {chosen!r}. `layer` chooses among {listing(keys, 8)}.")
    return chosen


def _chosen_assay(assays: dict[str, RObject], name: str, layer: str | None) -> RObject:
    key = _chosen_key(list(assays), name, layer)
    _check_matrix(assays[key], key, name)
    return assays[key]


def _check_matrix(assay: RObject, key: str, name: str) -> None:
    if not is_matrix(assay):
        raise InputError(
            f"{name}: the assay {key!r} is of class {assay.classes[0]}. Make it a matrix or a dgCMatrix first"
        )


def _from_seurat(seurat: RObject, name: str, layer: str | None) -> Experiment:
    """One matrix (n_genes, n_cells) of a Seurat object, with its tables.

    `layer` is an assay such as "ADT", a layer such as "data", or both: "SCT/data".
    """
    assays = dict(seurat.attributes["assays"].items())
    assay_name, _, inner = (layer or "").partition("/")
    if assay_name not in assays:
        # The active assay is often a corrected one, and the counts are what QC needs.
        assay_name = "RNA" if "RNA" in assays else seurat.attributes["active.assay"].texts()[0]
        inner = layer or ""
    assay = assays[assay_name]
    layers = _seurat_layers(assay)
    if inner and inner not in layers:
        choices = [f"{key}/{part}" for key in assays for part in _seurat_layers(assays[key])]
        raise choose_layer(f"{name} has no assay or layer {layer!r}", choices)
    if layer is None and len(assays) > 1:
        say(f"{name}: of {listing(assays, 8)}, read {assay_name!r}. `layer` chooses another.")
    parts = layers[_chosen_key(list(layers), name, inner or None)]
    for key, matrix in parts.items():
        _check_matrix(matrix, key, name)
    values, genes, cells = _joined_layers(assay, parts)

    # The tables describe all of the object's cells and features, and a layer may hold only some.
    about_cells = seurat.attributes["meta.data"].frame().loc[cells]
    if "features" in assay.attributes:
        about_genes = assay.attributes["meta.data"].frame()
        features = pd.Index(matrix_names(assay.attributes["features"])[0])
        about_genes = about_genes.set_axis(features) if about_genes.columns.size else pd.DataFrame()
    else:
        about_genes = assay.attributes["meta.features"].frame()
    return Experiment(
        values=values,
        genes=table_of(genes, about_genes.reindex(genes).items()),
        samples=table_of(cells, about_cells.items()),
    )


def _seurat_layers(assay: RObject) -> dict[str, dict[str, RObject]]:
    """Each layer's parts by their names. Version 5 splits `counts` by sample, as into `counts.A`."""
    if "layers" not in assay.attributes:
        slots = {key: assay.get(key) for key in ("counts", "data", "scale.data")}
        return {key: {key: slot} for key, slot in slots.items() if slot and all(matrix_names(slot))}
    layers: dict[str, dict[str, RObject]] = {}
    for key, matrix in assay.attributes["layers"].items():
        whole = next((kind for kind in ("counts", "data") if key.startswith(f"{kind}.")), key)
        layers.setdefault(whole, {})[key] = matrix
    # Beside a whole layer, a longer name is another layer and no part of it.
    for key, parts in list(layers.items()):
        if key in parts:
            layers |= {part: {part: matrix} for part, matrix in parts.items()}
    return layers


def _joined_layers(
    assay: RObject, parts: dict[str, RObject]
) -> tuple[np.ndarray | sparse.sparray, pd.Index, pd.Index]:
    """The parts side by side, (n_genes, n_cells), with their names. A gene that one lacks is 0 there."""
    if "layers" not in assay.attributes:
        (matrix,) = parts.values()
        rows, columns = matrix_names(matrix)
        return matrix_values(matrix), pd.Index(rows), pd.Index(columns)
    # Two tables of true and false say which features and cells each layer holds.
    features, cells = (_membership(assay.attributes[axis])[list(parts)] for axis in ("features", "cells"))
    features = features[features.any(axis=1)]
    names = pd.Index(np.concatenate([cells.index[cells[key]] for key in parts]))
    if len(parts) == 1:
        return matrix_values(*parts.values()), features.index, names
    blocks = []
    for key, matrix in parts.items():
        block = sparse.csc_array(matrix_values(matrix))
        rows = np.flatnonzero(features[key])[block.indices]
        blocks.append(sparse.csc_array((block.data, rows, block.indptr), (len(features), block.shape[1])))
    return sparse.hstack(blocks, format="csc"), features.index, names


def _membership(log_map: RObject) -> pd.DataFrame:
    """Seurat's LogMap as a mask (n_features or n_cells, n_layers) of what each layer holds."""
    values = matrix_values(log_map).astype(bool)
    return pd.DataFrame(values, *matrix_names(log_map))

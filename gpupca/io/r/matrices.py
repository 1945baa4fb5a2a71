"""The R classes that hold an expression matrix, as datasets."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from gpupca.blocks.wrap import as_source
from gpupca.errors import InputError
from gpupca.io.annotations import table_of, text_index
from gpupca.io.columns.choose import as_dataset
from gpupca.io.containers import from_frame
from gpupca.io.dataset import Dataset, ReadOptions
from gpupca.io.layers import LayerError, choose_layer
from gpupca.io.orientation import has_genes_in_rows
from gpupca.io.r.objects import RObject
from gpupca.io.table import Table
from gpupca.messages import listing, say

READ = "a matrix, data.frame, dgCMatrix, DGEList or SummarizedExperiment"


def is_experiment(value: RObject) -> bool:
    """By its slots, since a file does not say what a class extends."""
    return "DGEList" in value.classes or {"assays", "colData"} <= value.attributes.keys()


def is_matrix(value: RObject) -> bool:
    shape = value.attributes.get("dim")
    is_dense = value.holds_numbers and shape is not None and len(shape.numbers()) == 2
    return is_dense or value.classes[0] in ("dgCMatrix", "dgTMatrix", "dgRMatrix", "dgeMatrix")


def is_frame(value: RObject) -> bool:
    return bool({"data.frame", "DFrame", "DataFrame"} & {*value.classes})


def to_dataset(value: RObject, name: str, options: ReadOptions) -> Dataset:
    if is_experiment(value):
        return _from_experiment(value, name, options)
    if is_frame(value):
        return replace(from_frame(value.frame(), name, replace(options, orient_frames=True)), from_file=True)
    if not is_matrix(value):
        raise InputError(f"{name} is an R object of class {value.classes[0]}. Save {READ} instead")
    values, (rows, columns) = _values(value), _names(value)
    tables = _annotations(None, rows, values.shape[0]), _annotations(None, columns, values.shape[1])
    if isinstance(values, np.ndarray) and rows and columns:
        return as_dataset(Table(name, values, *tables), options, "sample")
    if options.layer is not None:
        raise LayerError(f"{name} holds one matrix: leave out `layer`")
    if not has_genes_in_rows(tables[0], tables[1].index, "", name, options):
        values, tables, rows = values.T, tables[::-1], columns
    return _with_genes_in_rows(values, *tables, name, options, named_genes=bool(rows))


def _from_experiment(value: RObject, name: str, options: ReadOptions) -> Dataset:
    if options.orientation == "samples-in-rows":
        raise InputError(f"{name} is a {value.classes[0]}, which has genes in rows: leave out `orientation`")
    if "DGEList" in value.classes:
        assays = {key: member for key, member in value.items() if is_matrix(member) and key == "counts"}
        about_samples, about_genes, names = value.get("samples"), value.get("genes"), None
    else:
        assays, about_samples = _assays(value), value.get("colData")
        # A gene is one range or a list of them.
        ranges = value.get("rowRanges")
        about_genes = (ranges or value).get("elementMetadata")
        names = value.get("NAMES") or (
            ranges and (ranges.get("partitioning", "NAMES") or ranges.get("ranges", "NAMES"))
        )
    key = _chosen_assay(list(assays), name, options.layer)
    if not is_matrix(assay := assays[key]):
        raise InputError(
            f"{name}: the assay {key!r} is of class {assay.classes[0]}. Make it a matrix or a dgCMatrix first"
        )
    values, (rows, columns) = _values(assay), _names(assay)
    rows = names.texts() if names else rows
    own_names = about_samples and about_samples.get("rownames")
    genes = _annotations(about_genes, rows, values.shape[0])
    samples = _annotations(about_samples, own_names.texts() if own_names else columns, values.shape[1])
    return _with_genes_in_rows(values, genes, samples, name, options, named_genes=bool(rows))


def _assays(experiment: RObject) -> dict[str, RObject]:
    """Before Bioconductor 3.10 they were kept in an environment."""
    listed = experiment.get("assays", "data", "listData") or experiment.get(
        "assays", ".xData", ".->data", "listData"
    )
    members = listed.items() if listed else ()
    return {key or str(number): assay for number, (key, assay) in enumerate(members, 1)}


def _chosen_assay(assays: list[str], name: str, layer: str | None) -> str:
    if not assays or layer not in (None, *assays):
        raise choose_layer(f"{name} has no assay" + (f" {layer!r}" if layer else ""), assays)
    chosen = layer or ("counts" if "counts" in assays else assays[0])
    if layer is None and len(assays) > 1:
        say(f"{name}: read the assay {chosen!r}. `layer` chooses among {listing(assays, 8)}.")
    return chosen


def _values(matrix: RObject) -> np.ndarray | sparse.sparray:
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


def _names(matrix: RObject) -> list[list[str]]:
    """Those of the rows and those of the columns. Either may be empty."""
    both = matrix.get("dimnames") or matrix.get("Dimnames")
    return [names.texts() for _, names in both.items()] if both else [[], []]


def _annotations(about: RObject | None, names: list[str], length: int) -> pd.DataFrame:
    columns = about.frame().items() if about else ()
    return table_of(text_index(names or range(length)), columns)


def _with_genes_in_rows(
    values: np.ndarray | sparse.sparray,
    genes: pd.DataFrame,
    samples: pd.DataFrame,
    name: str,
    options: ReadOptions,
    *,
    named_genes: bool,
) -> Dataset:
    if values.shape != (len(genes), len(samples)):
        raise InputError(
            f"{name} names {len(genes):,} genes and {len(samples):,} samples, and is {values.shape}"
        )
    matrix = as_source(values.T, memory=options.memory, threads=options.threads, where=name)
    return Dataset(matrix, samples, genes, name, named_genes=named_genes)

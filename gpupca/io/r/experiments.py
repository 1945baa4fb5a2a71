"""The R classes that hold matrices together with tables of their samples and genes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from gpupca.errors import InputError
from gpupca.io.annotations import table_of
from gpupca.io.layers import choose_layer
from gpupca.io.r.objects import RObject, is_frame, is_matrix, matrix_names, matrix_values
from gpupca.messages import listing, say

# The usual names of the main matrix, the likeliest first, and of the tables beside it in a list.
_MAIN_ASSAYS = ("counts", "exprs", "E", "data")
_SAMPLE_TABLES = ("samples", "targets")
_GENE_TABLES = ("genes", "annotation")


@dataclass(frozen=True, eq=False)
class Experiment:
    """One matrix (n_genes, n_samples) with its two tables. Without `named_genes`, genes are only numbered."""

    values: np.ndarray | sparse.sparray
    genes: pd.DataFrame
    samples: pd.DataFrame
    named_genes: bool = True


def is_experiment(value: RObject) -> bool:
    """By its slots and members, since a file does not say what a class extends."""
    slots = value.attributes.keys()
    if {"assays", "colData"} <= slots or {"assays", "meta.data"} <= slots or "assayData" in slots:
        return True
    return not is_frame(value) and any(key in _MAIN_ASSAYS for key in _matrices(value))


def read_experiment(value: RObject, name: str, layer: str | None) -> Experiment:
    """The matrix that `layer` names, or else the main one."""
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
        gene_names = value.get("NAMES") or (
            ranges and (ranges.get("partitioning", "NAMES") or ranges.get("ranges", "NAMES"))
        )
    else:  # a DGEList, an EList, or the plain list of tximport or featureCounts
        assays = {key: member for key, member in _matrices(value).items() if key != "design"}
        about_samples = _first_table(value, _SAMPLE_TABLES)
        about_genes = _first_table(value, _GENE_TABLES)
    assay = _chosen_assay(assays, name, layer)
    values = matrix_values(assay)
    rows, columns = matrix_names(assay)
    rows = gene_names.texts() if gene_names else rows
    sample_names = about_samples and about_samples.get("rownames")
    return Experiment(
        values=values,
        genes=annotations(about_genes, rows, values.shape[0]),
        samples=annotations(
            about_samples, sample_names.texts() if sample_names else columns, values.shape[1]
        ),
        named_genes=bool(rows),
    )


def annotations(about: RObject | None, names: list[str], length: int) -> pd.DataFrame:
    """A table of one axis, which is numbered if it has no names."""
    return table_of(names or range(length), about.frame().items() if about else ())


def _matrices(value: RObject) -> dict[str, RObject]:
    return {key: member for key, member in value.items() if is_matrix(member)}


def _first_table(value: RObject, keys: tuple[str, ...]) -> RObject | None:
    return next((table for key in keys if (table := value.get(key)) and is_frame(table)), None)


def _summarized_assays(experiment: RObject) -> dict[str, RObject]:
    """Before Bioconductor 3.10 they were kept in an environment."""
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
    """`layer` is an assay such as "ADT", a layer such as "data", or both: "SCT/data"."""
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
    return pd.DataFrame(matrix_values(log_map).astype(bool), *matrix_names(log_map))

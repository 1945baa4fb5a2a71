"""AnnData objects: in memory, views, or backed by a file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpupca.blocks.sources import Columns, Rows, Source
from gpupca.blocks.transpose import transpose
from gpupca.io.binary.h5ad import (
    annotated_dataset,
    choose_modality,
    choose_slot,
    holds_x,
    sample_axis,
    stored_name,
    with_shared_columns,
)
from gpupca.io.dataset import Dataset, ReadOptions, with_plain_values
from gpupca.io.storage.elements import as_log_base, with_stored_index
from gpupca.io.storage.files import reading
from gpupca.io.storage.matrices import matrix_source


def from_anndata(adata: Any, options: ReadOptions) -> Dataset:
    """The dataset (n_samples, n_genes) in the matrix of an AnnData that `options.layer` names."""
    name = "the AnnData"
    whole = adata._adata_ref if adata.is_view else adata  # a view's X would be a copy of its part
    layers = [key for key in whole.layers if key is not None]
    if adata.isbacked:
        file = _open_file(whole)
        has_x = holds_x(file)
        has_raw = whole.raw is not None and stored_name(file, "raw/X") in file
    else:
        has_x = whole.X is not None
        has_raw = whole.raw is not None
    slot = choose_slot(options.layer, name, has_x, has_raw, layers, whole.obsm)
    if adata.isbacked and slot in {"X", "raw/X"}:
        matrix = _backed_source(adata, file, slot, options)
    else:
        matrix = _source(_slot_value(adata, slot), f"{name}: {slot}", options)
    var = None
    if not slot.startswith("obsm/"):
        var = _copied_table(whole.raw.var if slot == "raw/X" else adata.var)
    dataset = annotated_dataset(matrix, _copied_table(adata.obs), var, name, options)
    recorded = whole.uns.get("log1p")
    base = as_log_base(recorded.get("base")) if isinstance(recorded, Mapping) else None
    return replace(dataset, from_file=False, log_base=base)


def from_mudata(mdata: Any, options: ReadOptions) -> Dataset:
    """The dataset (n_samples, n_genes) in one modality of a MuData, with the columns that all share."""
    modality, layer = choose_modality(mdata.mod, options.layer, "the MuData")
    dataset = from_anndata(mdata.mod[modality], replace(options, layer=layer))
    shared = with_plain_values(_copied_table(mdata.obs))
    return replace(with_shared_columns(dataset, shared, mdata.mod), name="the MuData")


def _slot_value(adata: Any, slot: str) -> Any:
    if slot in {"X", "raw/X"}:
        return adata.X if slot == "X" else adata.raw.X
    mapping, _, key = slot.partition("/")
    return getattr(adata, mapping)[key]


def _source(value: Any, where: str, options: ReadOptions) -> Source:
    from anndata.abc import CSCDataset, CSRDataset

    element = value.group if isinstance(value, CSRDataset | CSCDataset) else value
    return matrix_source(element, where, sample_axis(options), options)


def _copied_table(table: Any) -> pd.DataFrame:
    """A copy in memory of `obs` or `var`. `read_lazy` gives tables that are still on disk."""
    return with_stored_index(
        pd.DataFrame(table if isinstance(table, pd.DataFrame) else table.to_memory(), copy=True)
    )


def _open_file(adata: Any) -> Any:
    """The open group of a backed AnnData, which for a modality of a MuData is not the file's root."""
    if not adata.file.is_open:
        adata.file.open()
    return adata.file["obs"].parent


def _backed_source(adata: Any, file: Any, slot: str, options: ReadOptions) -> Source:
    """A source (n_samples, n_genes) over a backed `X` or `raw/X`, or over the part that a view shows."""
    where = f"{adata.filename}: {slot}"
    with reading(where):
        if file.file.mode != "r":
            file.file.flush()  # the chunks are read from disk, past HDF5's cache
        source = _source(file[stored_name(file, slot)], where, options)
    if not adata.is_view:
        return source
    picks = adata._oidx, slice(None) if slot == "raw/X" else adata._vidx
    rows, columns = picks[::-1] if sample_axis(options) else picks
    return _take_rows(_take_columns(source, columns), rows, options)


def _take_columns(source: Source, pick: Any) -> Source:
    every = np.arange(source.shape[1])
    positions = every[pick].ravel()
    return source if np.array_equal(positions, every) else Columns(source, positions)


def _take_rows(source: Source, pick: Any, options: ReadOptions) -> Source:
    positions = np.arange(source.shape[0])[pick].ravel()
    kept, order = np.unique(positions, return_inverse=True)
    if len(kept) < source.shape[0]:
        source = Rows(source, np.bincount(kept, minlength=source.shape[0]) > 0)
    if np.array_equal(kept, positions):
        return source
    # Shuffled rows would each cost a chunk to fetch. As columns, they are reordered in passing.
    memory = options.memory // 2
    threads = options.threads
    by_column = Columns(transpose(source, memory=memory, threads=threads), order)
    return transpose(by_column, memory=memory, threads=threads)

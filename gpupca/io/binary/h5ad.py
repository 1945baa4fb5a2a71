"""AnnData and MuData in HDF5 or Zarr, and which of their matrices `layer` names."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import pandas as pd

from gpupca.blocks.sources import Source
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset, ReadOptions, choose_layer, with_plain_values
from gpupca.io.storage.elements import Element, log_base, members, read_frame
from gpupca.io.storage.files import reading
from gpupca.io.storage.hdf5 import check_length
from gpupca.io.storage.matrices import declared_shape, matrix_source
from gpupca.messages import listing, say

_RNA = ("rna", "gex", "gene expression")


def holds_x(root: Element) -> bool:
    """Whether a stored AnnData has an X. anndata 0.12.0 wrote a null element in place of a missing one."""
    return "X" in root and root["X"].attrs.get("encoding-type") != "null"


def choose_slot(
    layer: str | None, name: str, has_x: bool, has_raw: bool, layers: Iterable[str], obsm: Iterable[str]
) -> str:
    """The path within an AnnData of the matrix that `layer` names."""
    slots = ({"X": "X"} if has_x else {}) | {key: f"layers/{key}" for key in layers}
    if has_raw:
        slots["raw/X" if "raw" in slots else "raw"] = "raw/X"
    slots |= {f"obsm/{key}": f"obsm/{key}" for key in obsm}
    if layer is None and has_x:
        return "X"
    if layer == "raw" and "raw/X" in slots:
        say(f"{name}: using the layer named 'raw'. Set `layer` to 'raw/X' for the raw slot instead.")
    if layer is not None and (layer in slots or layer in slots.values()):
        return slots.get(layer, layer)
    raise choose_layer(f"{name} has no X" if layer is None else f"{name} has no layer '{layer}'", slots)


def stored_name(root: Element, slot: str) -> str:
    """The key under which a slot is stored. Before anndata 0.7, `raw/X` was `raw.X`."""
    return slot.replace("/", ".") if slot.startswith("raw/") and "raw.X" in root else slot


def choose_modality(modalities: Collection[str], layer: str | None, name: str) -> tuple[str, str | None]:
    """The modality that `layer` names, by default RNA, and the layer within it: `rna/counts` gives both."""
    first, _, rest = (layer or "").partition("/")
    if first in modalities:
        return first, rest or None
    usual = [modality for modality in modalities if modality.casefold() in _RNA or len(modalities) == 1]
    if not usual:
        raise choose_layer(f"{name} has no modality {first or 'rna'!r}", modalities)
    if len(modalities) > 1:
        say(f"{name}: read the modality {usual[0]!r}. `layer` chooses among {listing(modalities, 8)}.")
    return usual[0], layer


def with_shared_columns(dataset: Dataset, obs: pd.DataFrame, modalities: Collection[str]) -> Dataset:
    """The dataset with what a MuData's `obs` says of all cells.

    The MuData's copies of a modality's own columns begin `modality:`, and are left out.
    """
    samples = dataset.samples
    shared = [
        column for column in obs if column not in samples and column.partition(":")[0] not in modalities
    ]
    if not obs.index.is_unique or not samples.index.isin(obs.index).all():
        return dataset
    return replace(dataset, samples=pd.concat([samples, obs.loc[samples.index, shared]], axis=1))


def is_anndata(root: Element) -> bool:
    """Whether the group holds an AnnData or a MuData."""
    return "obs" in root and "var" in root


def read_anndata(root: Element, name: str, options: ReadOptions) -> Dataset:
    """The dataset (n_samples, n_genes) in the matrix of a stored AnnData or MuData that `layer` names."""
    if "mod" in root:
        modalities = sorted(root["mod"].keys())
        modality, layer = choose_modality(modalities, options.layer, name)
        dataset = read_anndata(root["mod"][modality], name, replace(options, layer=layer))
        return with_shared_columns(dataset, read_frame(root, "obs", name), modalities)
    stored = {mapping: members(root, mapping) for mapping in ("layers", "obsm")}
    has_raw = stored_name(root, "raw/X") in root
    slot = choose_slot(options.layer, name, holds_x(root), has_raw, stored["layers"], stored["obsm"])
    mapping, _, key = slot.partition("/")
    element = root[mapping][stored[mapping][key]] if mapping in stored else root[stored_name(root, slot)]
    obs = read_frame(root, "obs", name)
    var = None
    if mapping != "obsm":
        var = read_frame(root, stored_name(root, "raw/var" if slot == "raw/X" else "var"), name)
    elif getattr(element, "attrs", {}).get("encoding-type") == "dataframe":
        element = read_frame(root, f"obsm/{stored['obsm'][key]}", name)
    where = f"{name}: {slot}"
    with reading(where):
        check_shape(declared_shape(element, where), obs, var, name)
        matrix = matrix_source(element, where, sample_axis(options), options)
    return replace(annotated_dataset(matrix, obs, var, name, options), log_base=log_base(root))


def sample_axis(options: ReadOptions) -> int:
    """The axis of an AnnData that holds samples: its observations, unless the caller calls those genes."""
    return int(options.orientation == "genes-in-rows")


def check_shape(shape: tuple[int, ...], obs: pd.DataFrame, var: pd.DataFrame | None, name: str) -> None:
    """Refuse a shape (n_obs, n_vars) that the tables contradict.

    This comes before anything is allocated or transposed on the strength of it.
    """
    if len(shape) != 2:
        return  # which the matrix's reader names
    if var is None:
        check_length(shape[1], name)
    described = (len(obs), shape[1] if var is None else len(var))
    if shape != described:
        raise InputError(
            f"{name}: the matrix has {shape[0]:,} samples and {shape[1]:,} genes, "
            f"but obs and var describe {described[0]:,} and {described[1]:,}"
        )


def annotated_dataset(
    matrix: Source, obs: pd.DataFrame, var: pd.DataFrame | None, name: str, options: ReadOptions
) -> Dataset:
    """The dataset of `matrix` (n_samples, n_genes) and an AnnData's two tables.

    Without `var`, as for an embedding, the AnnData's columns are known by position.
    """
    axis = sample_axis(options)
    named = var is not None
    if var is None:
        var = pd.DataFrame(index=pd.RangeIndex(matrix.shape[1 - axis]).astype(str))
    check_shape(matrix.shape[::-1] if axis else matrix.shape, obs, var, name)
    samples, genes = map(with_plain_values, (var, obs) if axis else (obs, var))
    return Dataset(matrix=matrix, samples=samples, genes=genes, name=name, named_genes=named or bool(axis))

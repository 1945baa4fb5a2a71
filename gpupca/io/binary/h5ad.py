"""AnnData's layout, in HDF5 or Zarr, from before version 0.7 onwards."""

from dataclasses import replace

import pandas as pd

from gpupca.blocks.sources import Source
from gpupca.errors import InputError
from gpupca.io.annotations import with_plain_values
from gpupca.io.binary.elements import log_base, members, read_frame
from gpupca.io.binary.encoding import Element
from gpupca.io.binary.faults import reading
from gpupca.io.binary.matrices import declared_shape, matrix_source
from gpupca.io.binary.mudata import choose_modality, with_shared_columns
from gpupca.io.binary.slots import choose_slot, holds_x, stored_name
from gpupca.io.binary.tables import check_length
from gpupca.io.dataset import Dataset, ReadOptions


def is_anndata(root: Element) -> bool:
    return "obs" in root and "var" in root


def read_anndata(root: Element, name: str, options: ReadOptions) -> Dataset:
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
    obs, var = read_frame(root, "obs", name), None
    if mapping != "obsm":
        var = read_frame(root, stored_name(root, "raw/var" if slot == "raw/X" else "var"), name)
    elif getattr(element, "attrs", {}).get("encoding-type") == "dataframe":
        element = read_frame(root, f"obsm/{stored['obsm'][key]}", name)
    with reading(where := f"{name}: {slot}"):
        check_shape(declared_shape(element, where), obs, var, name)
        matrix = matrix_source(element, where, sample_axis(options), options)
    return replace(annotated_dataset(matrix, obs, var, name, options), log_base=log_base(root))


def sample_axis(options: ReadOptions) -> int:
    """Samples are AnnData's observations, unless the caller says that those are genes."""
    return int(options.orientation == "genes-in-rows")


def check_shape(shape: tuple[int, ...], obs: pd.DataFrame, var: pd.DataFrame | None, name: str) -> None:
    """Before anything is allocated or transposed on the strength of it."""
    if len(shape) != 2:
        return  # which the matrix's reader names
    if var is None:
        check_length(shape[1], name)
    if shape != (described := (len(obs), shape[1] if var is None else len(var))):
        raise InputError(
            f"{name}: the matrix has {shape[0]:,} samples and {shape[1]:,} genes, "
            f"but obs and var describe {described[0]:,} and {described[1]:,}"
        )


def annotated_dataset(
    matrix: Source, obs: pd.DataFrame, var: pd.DataFrame | None, name: str, options: ReadOptions
) -> Dataset:
    """Without `var`, as for an embedding, the columns are known by position."""
    axis, named = sample_axis(options), var is not None
    if var is None:
        var = pd.DataFrame(index=pd.RangeIndex(matrix.shape[1 - axis]).astype(str))
    check_shape(matrix.shape[:: -1 if axis else 1], obs, var, name)
    samples, genes = map(with_plain_values, (var, obs) if axis else (obs, var))
    return Dataset(matrix, samples, genes, name, named_genes=named or bool(axis))

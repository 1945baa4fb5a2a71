"""ARCHS4's compendia, whose orientation and names for things changed between releases."""

import re
from typing import Any

import h5py

from gpupca.errors import InputError
from gpupca.io.dataset import Dataset, ReadOptions
from gpupca.io.storage.arrays import dense_source
from gpupca.io.storage.hdf5 import Hdf5Array, first_of, named_table

MATRIX = "data/expression"
_SAMPLE_NAMES = ("geo_accession",)
_GENE_IDS = ("ensembl_gene_id", "ensembl_gene", "ensembl_id")
_GENE_SYMBOLS = ("symbol", "gene_symbol", "genes")
_GENE_NAMES = (*_GENE_IDS, *_GENE_SYMBOLS, "transcripts")
_PROSE = re.compile("protocol|data_processing")  # paragraphs for each of a million samples


def is_archs4(file: h5py.File) -> bool:
    """Whether the file has ARCHS4's matrix, with names for its samples and its genes."""
    return MATRIX in file and "meta" in file and all(_name_lists(file["meta"]))


def read_archs4(file: h5py.File, name: str, options: ReadOptions) -> Dataset:
    """The dataset (n_samples, n_genes) in an ARCHS4 file, whichever way round its release stores it."""
    meta = file["meta"]
    array = file[MATRIX]
    where = f"{name}: {MATRIX}"
    n_samples, n_genes = (len(names) for names in _name_lists(meta))
    if array.shape not in {(n_samples, n_genes), (n_genes, n_samples)}:
        raise InputError(
            f"{where} has shape {array.shape}, but meta names {n_samples:,} samples and {n_genes:,} genes"
        )
    # A square matrix follows its layout: genes moved to the rows when `meta` gained groups.
    sample_axis = int("samples" in meta) if n_samples == n_genes else array.shape.index(n_samples)
    samples = named_table(_sample_members(meta), _SAMPLE_NAMES, n_samples, name)
    genes = named_table(_gene_members(meta), _GENE_NAMES, n_genes, name)
    if symbols := first_of(("gene_name", *_GENE_SYMBOLS), genes):
        genes = genes.rename(columns={symbols: "gene_name"})
    matrix = dense_source(Hdf5Array(array, where), sample_axis, options)
    return Dataset(matrix=matrix, samples=samples, genes=genes, name=name)


def _name_lists(meta: h5py.Group) -> list[Any]:
    """The stored names of the samples and those of the genes. Each is None if it is not found."""
    sides = (_sample_members(meta), _SAMPLE_NAMES), (_gene_members(meta), _GENE_NAMES)
    return [members.get(first_of(keys, members) or "") for members, keys in sides]


def _sample_members(meta: h5py.Group) -> dict[str, Any]:
    if isinstance(meta.get("samples"), h5py.Group):
        members = dict(meta["samples"])
    else:
        members = {key.removeprefix("Sample_"): meta[key] for key in meta if key.startswith("Sample_")}
    return {key: member for key, member in members.items() if not _PROSE.search(key)}


def _gene_members(meta: h5py.Group) -> dict[str, Any]:
    for key in "genes", "transcripts":
        if isinstance(meta.get(key), h5py.Group):
            return dict(meta[key])
    return {key: meta[key] for key in meta if key.startswith(("gene", "transcript"))}

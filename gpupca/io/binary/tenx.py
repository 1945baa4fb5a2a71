"""Cell Ranger's HDF5 matrices. Their genes x cells CSC is cells x genes CSR as it stands."""

from typing import Any

from gpupca.io.dataset import Dataset, ReadOptions, choose_layer
from gpupca.io.genes.classes import with_genes_only


def matrix_groups(file: Any) -> list[str]:
    """The groups that hold a matrix: `matrix` since Cell Ranger 3, and before that one for each genome."""
    return [key for key in file if f"{key}/barcodes" in file and f"{key}/indptr" in file]


def read_tenx(file: Any, name: str, options: ReadOptions) -> Dataset:
    """The dataset (n_cells, n_genes) in a Cell Ranger file. `options.layer` names a group or a genome."""
    from gpupca.io.storage.hdf5 import named_table
    from gpupca.io.storage.matrices import stored_csr  # these load h5py

    groups = matrix_groups(file)
    layer = options.layer
    if layer is None and len(groups) > 1:
        raise choose_layer(f"{name} holds {len(groups)} genomes", groups)
    key = layer if layer in groups else groups[0]
    genome = None if layer in groups else layer
    group = file[key]
    where = f"{name}: {key}"
    if genome is not None and (len(groups) > 1 or "features" not in group):
        raise choose_layer(f"{name} has no matrix '{layer}'", groups)
    n_genes, n_cells = map(int, group["shape"])
    cells = named_table({"barcodes": group["barcodes"]}, ("barcodes",), n_cells, name)
    if "features" in group:
        features = group["features"]
    else:
        features = {"id": group["genes"], "name": group["gene_names"]}
    genes = named_table(features, ("id",), n_genes, name).rename(columns={"name": "gene_name"})
    matrix = stored_csr(group, (n_cells, n_genes), where, options.memory)
    return with_genes_only(Dataset(matrix=matrix, samples=cells, genes=genes, name=name), genome)

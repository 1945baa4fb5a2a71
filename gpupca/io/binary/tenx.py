"""Cell Ranger's HDF5 matrices. Their genes x cells CSC is cells x genes CSR as it stands."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpupca.blocks.source import Source
from gpupca.blocks.subset import Columns
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset, ReadOptions
from gpupca.io.layers import choose_layer
from gpupca.messages import listing, say

_EXPRESSION = "Gene Expression"


def expression_features(feature_types: Iterable[str], name: str) -> np.ndarray:
    """The mask of the features that are genes, and not antibodies, guides or peaks."""
    kinds = [str(kind) for kind in feature_types]
    others = [f"{count:,} {kind}" for kind, count in Counter(kinds).items() if kind != _EXPRESSION]
    if others and _EXPRESSION not in kinds:
        raise InputError(f"{name} has no {_EXPRESSION} features, only {listing(others)}")
    if others:
        say(f"{name}: kept the {_EXPRESSION} features, and left out {listing(others)} features.")
    return np.array([kind == _EXPRESSION for kind in kinds], bool)


def matrix_groups(file: Any) -> list[str]:
    """`matrix` since Cell Ranger 3; before, a group a genome."""
    return [key for key in file if f"{key}/barcodes" in file and f"{key}/indptr" in file]


def read_tenx(file: Any, name: str, options: ReadOptions) -> Dataset:
    # The mtx reader imports this module, and has no use for h5py.
    from gpupca.io.binary.h5ad import stored_csr
    from gpupca.io.binary.tables import named_table

    key = _choose_group(matrix_groups(file), options.layer, name)
    group, where = file[key], f"{name}: {key}"
    n_genes, n_cells = map(int, group["shape"])
    matrix: Source = stored_csr(group, (n_cells, n_genes), where, options.memory)
    cells = named_table({"barcodes": group["barcodes"]}, ("barcodes",), n_cells, name)
    if "features" in group:
        features = group["features"]
    else:
        features = {"id": group["genes"], "name": group["gene_names"]}
    genes = named_table(features, ("id",), n_genes, name).rename(columns={"name": "gene_name"})
    if "feature_type" in genes and not (kept := expression_features(genes["feature_type"], name)).all():
        matrix, genes = Columns(matrix, np.flatnonzero(kept)), genes[kept].copy()
    return Dataset(matrix, cells, genes, name)


def _choose_group(groups: list[str], layer: str | None, name: str) -> str:
    if layer is None and len(groups) > 1:
        raise choose_layer(f"{name} holds {len(groups)} genomes", groups)
    if layer is not None and layer not in groups:
        raise choose_layer(f"{name} has no matrix '{layer}'", groups)
    return layer or groups[0]

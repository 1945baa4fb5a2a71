"""Choosing the reader of an HDF5 or Zarr file. The libraries load only once there is such a file."""

from pathlib import Path

from gpupca.errors import InputError
from gpupca.io.dataset import Dataset, ReadOptions
from gpupca.io.storage.files import ending_at_once, is_hdf5, is_zarr, reading
from gpupca.messages import say


def is_binary(path: Path) -> bool:
    """Whether `path` is an HDF5 file, or a Zarr folder or zip."""
    with reading(str(path)):
        return is_zarr(path) if path.is_dir() else path.is_file() and (is_hdf5(path) or is_zarr(path))


def read_binary(path: Path, options: ReadOptions) -> Dataset:
    """The dataset (n_samples, n_genes) in an HDF5 file or a Zarr store, whose content tells its format."""
    with reading(str(path)):
        if path.is_file() and is_hdf5(path):
            return _read_hdf5(path, options)
        return _read_zarr(path, options)


def _read_zarr(path: Path, options: ReadOptions) -> Dataset:
    from gpupca.io.binary import h5ad
    from gpupca.io.storage.zarr import open_zarr

    root = open_zarr(path)
    if not h5ad.is_anndata(root):
        raise InputError(f"{path} is a Zarr store, but not an AnnData: it lacks obs or var")
    return h5ad.read_anndata(root, str(path), options)


def _read_hdf5(path: Path, options: ReadOptions) -> Dataset:
    from gpupca.io.binary import archs4, gctx, h5ad, loom, named, tenx
    from gpupca.io.storage.hdf5 import open_hdf5

    name = str(path)
    layer = options.layer and options.layer.lstrip("/")
    with ending_at_once(), open_hdf5(path) as file:
        if h5ad.is_anndata(file):
            return h5ad.read_anndata(file, name, options)
        if loom.is_loom(file):
            read = loom.read_loom
        elif archs4.is_archs4(file) and layer in {None, archs4.MATRIX}:
            read = archs4.read_archs4
        elif gctx.is_gctx(file) and layer in {None, gctx.MATRIX}:
            read = gctx.read_gctx
        elif tenx.matrix_groups(file) and not named.is_matrix(file.get(layer or "/")):
            read = tenx.read_tenx
        else:
            return named.read_named(file, name, options)
        if options.orientation != "auto":
            say(f"{name}: the format says which axis holds the genes, so `orientation` is not used.")
        return read(file, name, options)

"""Which text format a file has, told from its first lines."""

from dataclasses import replace
from pathlib import Path

from gpupca.errors import InputError
from gpupca.io.dataset import Dataset, LayerError, ReadOptions, choose_layer
from gpupca.io.text import featurecounts, gct, geo, mtx, plain, salmon, star
from gpupca.io.text.file import TextFile, refuse_maxquant, refuse_unread_format
from gpupca.io.text.layout import find_layout
from gpupca.io.text.mtx import one_layer_each
from gpupca.io.text.workbook import Worksheet, open_text


def read_text(paths: list[Path], options: ReadOptions) -> list[Dataset]:
    """Reads a dataset from each file. They are read together because STAR's files must agree on a strand."""
    datasets: list[Dataset] = []
    for path in one_layer_each(paths, options.layer):
        file = open_text(path, options.layer)
        dataset = _read_worksheet(file, options) if isinstance(file, Worksheet) else _read(file, options)
        if datasets and dataset.genes.equals(datasets[-1].genes):
            dataset = replace(dataset, genes=datasets[-1].genes)  # names outweigh one sample's counts
        datasets.append(dataset)
        options = replace(options, memory=options.memory - _held_bytes(dataset))
    return star.on_one_strand(datasets, options.layer)


def _held_bytes(dataset: Dataset) -> int:
    matrix = dataset.matrix
    if matrix.nnz is None:
        return matrix.shape[0] * matrix.shape[1] * matrix.dtype.itemsize
    return matrix.nnz * (matrix.dtype.itemsize + 4)  # each value has a 32-bit index


def _read_worksheet(file: Worksheet, options: ReadOptions) -> Dataset:
    """Reads a worksheet. `layer` names that worksheet, or else a measure in the main one."""
    if options.layer in (None, file.title):
        return _read(file, replace(options, layer=None))
    try:
        return _read(file, options)
    except LayerError as error:
        problem = f"{file.name} has no worksheet or measure {options.layer!r}"
        raise choose_layer(problem, [*file.titles, *error.choices]) from None


def _read(file: TextFile, options: ReadOptions) -> Dataset:
    """Reads the file by the first format that it fits, or else as a plain table."""
    refuse_unread_format(file)
    if mtx.is_matrix_market(file):
        _refuse_options(file, "Matrix Market", replace(options, layer=None))
        return mtx.read_matrix_market(file, options)
    if gct.is_gct(file):
        _refuse_options(file, "GCT", options)
        return gct.read_gct(file, options).with_genes_in_rows()
    if geo.is_series_matrix(file):
        _refuse_options(file, "GEO series matrix", options)
        return geo.read_series_matrix(file, options).with_genes_in_rows()
    layout = find_layout(file.head, file.name)
    if featurecounts.is_featurecounts(layout):
        _refuse_options(file, "featureCounts", options)
        return featurecounts.read_featurecounts(file, layout, options).with_genes_in_rows()
    if star.is_star(layout):
        _refuse_options(file, "STAR", replace(options, layer=None))
        return star.read_star(file, layout, options)
    if salmon.is_quantification(layout):
        _refuse_options(file, "quantification", replace(options, layer=None))
        return salmon.read_quantification(file, layout, options).with_genes_in_rows()
    if options.samples is None:
        refuse_maxquant(file, layout.header.cells)
    return plain.read_plain(file, layout, options)


def _refuse_options(file: TextFile, kind: str, options: ReadOptions) -> None:
    """Raises if `layer` is set, or `orientation` contradicts a format that has genes in rows."""
    if options.layer is not None:
        raise LayerError(f"{file.name} is a {kind} file, which holds one matrix: leave out `layer`")
    if options.orientation == "samples-in-rows":
        raise InputError(f"{file.name} is a {kind} file, which has genes in rows: leave out `orientation`")

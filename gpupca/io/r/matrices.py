"""The R objects that hold an expression matrix, as datasets."""

from pathlib import Path

import numpy as np

from gpupca.blocks.wrap import as_source
from gpupca.errors import InputError
from gpupca.io.columns.choose import as_dataset
from gpupca.io.containers import from_stored_frame
from gpupca.io.dataset import Dataset, ReadOptions
from gpupca.io.layers import LayerError
from gpupca.io.orientation import has_genes_in_rows
from gpupca.io.r.experiments import Experiment, annotations, is_experiment, read_experiment
from gpupca.io.r.objects import RObject, is_frame, is_matrix, matrix_names, matrix_values
from gpupca.io.table import Table

READ = "a matrix, data.frame, DGEList, EList, ExpressionSet, SummarizedExperiment or Seurat object"


def to_dataset(value: RObject, path: Path, options: ReadOptions) -> Dataset:
    name = str(path)
    if is_experiment(value):
        if options.orientation == "samples-in-rows":
            raise InputError(
                f"{name} is a {value.classes[0]}, which has genes in rows: leave out `orientation`"
            )
        return _as_dataset(read_experiment(value, name, options.layer), name, options)
    if is_frame(value):
        return from_stored_frame(value.frame(), path, options)
    if not is_matrix(value):
        raise InputError(f"{name} is an R object of class {value.classes[0]}. Save {READ} instead")
    values = matrix_values(value)
    row_names, column_names = matrix_names(value)
    rows = annotations(None, row_names, values.shape[0])
    columns = annotations(None, column_names, values.shape[1])
    if isinstance(values, np.ndarray) and row_names and column_names:
        return as_dataset(Table(name, values, rows, columns), options, "sample")
    if options.layer is not None:
        raise LayerError(f"{name} holds one matrix: leave out `layer`")
    if has_genes_in_rows(rows, columns.index, "", name, options):
        experiment = Experiment(values, genes=rows, samples=columns, named_genes=bool(row_names))
    else:
        experiment = Experiment(values.T, genes=columns, samples=rows, named_genes=bool(column_names))
    return _as_dataset(experiment, name, options)


def _as_dataset(experiment: Experiment, name: str, options: ReadOptions) -> Dataset:
    values, genes, samples = experiment.values, experiment.genes, experiment.samples
    if values.shape != (len(genes), len(samples)):
        raise InputError(
            f"{name} names {len(genes):,} genes and {len(samples):,} samples, and is {values.shape}"
        )
    matrix = as_source(values.T, memory=options.memory, threads=options.threads, where=name)
    return Dataset(matrix, samples, genes, name, named_genes=experiment.named_genes)

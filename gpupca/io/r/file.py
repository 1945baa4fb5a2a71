"""Opening an R file, choosing among its objects, and making a dataset or a sample sheet of one."""

import re
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from gpupca.backend.limits import job_memory
from gpupca.blocks.wrap import as_source
from gpupca.errors import InputError, require
from gpupca.io.columns.choose import as_dataset
from gpupca.io.containers import from_stored_frame
from gpupca.io.dataset import Dataset, LayerError, ReadOptions, Table, choose_layer
from gpupca.io.orientation import has_genes_in_rows
from gpupca.io.r.objects import (
    Experiment,
    RObject,
    annotations,
    is_experiment,
    is_frame,
    is_matrix,
    matrix_names,
    matrix_values,
    read_experiment,
)
from gpupca.io.storage.files import reading
from gpupca.io.text.file import TextFile
from gpupca.messages import listing, say

_READABLE = "a matrix, data.frame, DGEList, EList, ExpressionSet, SummarizedExperiment or Seurat object"

# `save` adds the first line. Then come the format and its version, in binary or as text.
_SIGNATURE = re.compile(rb"(RD[XAB][23]\r?\n)?([XB]\n[\0\2\3]\0\0[\0\2\3]|A\r?\n[23]\r?\n\d{6}\r?\n)")
_COPIES = 4  # of the unpacked bytes, while they are parsed
_READ_BYTES = 2**24


def to_dataset(value: RObject, path: Path, options: ReadOptions) -> Dataset:
    """The dataset (n_samples, n_genes) in an R object: an experiment, a data frame or a bare matrix."""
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
        raise InputError(f"{name} is an R object of class {value.classes[0]}. Save {_READABLE} instead")
    values = matrix_values(value)
    row_names, column_names = matrix_names(value)
    rows = annotations(None, row_names, values.shape[0])
    columns = annotations(None, column_names, values.shape[1])
    if isinstance(values, np.ndarray) and row_names and column_names:
        table = Table(name=name, values=values, rows=rows, columns=columns)
        return as_dataset(table, options, sample_name="sample")
    if options.layer is not None:
        raise LayerError(f"{name} holds one matrix: leave out `layer`")
    if has_genes_in_rows(rows, columns.index, "", name, options):
        experiment = Experiment(values, genes=rows, samples=columns, named_genes=bool(row_names))
    else:
        experiment = Experiment(values.T, genes=columns, samples=rows, named_genes=bool(column_names))
    return _as_dataset(experiment, name, options)


def _as_dataset(experiment: Experiment, name: str, options: ReadOptions) -> Dataset:
    values = experiment.values
    genes = experiment.genes
    samples = experiment.samples
    if values.shape != (len(genes), len(samples)):
        raise InputError(
            f"{name} names {len(genes):,} genes and {len(samples):,} samples, and is {values.shape}"
        )
    matrix = as_source(values.T, memory=options.memory, threads=options.threads, where=name)
    return Dataset(matrix=matrix, samples=samples, genes=genes, name=name, named_genes=experiment.named_genes)


def is_r_file(path: Path) -> bool:
    """Whether the file, once unpacked, begins as those of `saveRDS` and `save` do."""
    with TextFile(path).open_bytes() as stream:
        return _SIGNATURE.match(stream.read(32)) is not None


def read_r_file(path: Path, options: ReadOptions) -> Dataset:
    """The dataset (n_samples, n_genes) in an R file. In a workspace, `layer` may name the object."""
    top, is_workspace = _parsed(path, options.memory)
    with reading(str(path)):
        if not is_workspace:
            return to_dataset(top, path, options)
        objects = dict(top.items())
        key, layer = _chosen_object(objects, str(path), options.layer)
        return to_dataset(objects[key], path, replace(options, layer=layer))


def read_r_frame(path: Path) -> pd.DataFrame:
    """The sample sheet in an R file: its only data frame, not counting those of counts."""
    top, is_workspace = _parsed(path, job_memory())
    with reading(str(path)):
        objects = dict(top.items()) if is_workspace else {"an object": top}
        frames = [key for key, value in objects.items() if is_frame(value)]
        frames = [key for key in frames if not _is_mostly_numbers(objects[key])] or frames
        if len(frames) != 1:
            raise InputError(
                f"{path} should hold one data.frame of samples, and holds {_object_listing(objects)}"
            )
        return objects[frames[0]].frame()


def _parsed(path: Path, memory: int) -> tuple[RObject, bool]:
    """What the file holds, and whether that is a workspace of named objects, as `save` writes."""
    file = TextFile(path)
    require("rdata", package="gpupca[r]", purpose=f"Reading the R file {file.name}")
    from gpupca.io.r.parser import parse

    with file.open_bytes() as stream:
        content = _read_within(stream, memory, file.path)
    is_workspace = content.startswith(b"RD")
    with reading(file.name):
        try:
            root = parse(content, is_workspace=is_workspace)
        except (NotImplementedError, KeyError, RecursionError) as error:
            raise InputError(
                f"{file.name} holds a part that the rdata package cannot read ({error}). Save only the "
                "matrix, as with saveRDS(assay(x), ...), and give the samples' table as a sample sheet"
            ) from error
    return RObject(root), is_workspace


def _object_listing(objects: dict[str, RObject]) -> str:
    return listing(f"{key} of class {value.classes[0]}" for key, value in objects.items()) or "nothing"


def _read_within(stream: IO[bytes], memory: int, path: Path) -> bytearray:
    """Read the whole stream, unless parsing it would take more than `memory` bytes."""
    content = bytearray()
    while unpacked := stream.read(_READ_BYTES):
        content += unpacked
        if _COPIES * len(content) > memory:
            raise InputError(
                f"Reading {path} takes over the {memory / 1e6:,.0f} MB that `memory` leaves. R files are "
                "read whole: raise `memory`, or convert it to h5ad, which is streamed"
            )
    return content


def _chosen_object(objects: dict[str, RObject], name: str, layer: str | None) -> tuple[str, str | None]:
    """The name of the workspace's object to read, and the `layer` within it: `dds/counts` gives both."""
    key, _, inner = (layer or "").partition("/")
    if key in objects:
        return key, inner or None
    usable = [
        key for key, value in objects.items() if is_experiment(value) or is_matrix(value) or is_frame(value)
    ]
    if not usable:
        raise InputError(f"{name} holds {_object_listing(objects)}. Save {_READABLE} instead")
    # A table of samples is often saved beside the matrix.
    likely = [
        key for key in usable if not is_frame(objects[key]) or _is_mostly_numbers(objects[key])
    ] or usable
    if len(likely) > 1:
        raise choose_layer(f"{name} holds {len(likely)} matrices", likely)
    if len(objects) > 1:
        say(f"{name}: read {likely[0]!r}, and not {listing(key for key in objects if key != likely[0])}.")
    return likely[0], layer


def _is_mostly_numbers(frame: RObject) -> bool:
    columns = [member for _, member in (frame.get("listData") or frame).items()]
    return 2 * sum(column.holds_numbers for column in columns) > len(columns)

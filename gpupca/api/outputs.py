"""Where results may be written: never over a file that was read, nor over one that gpupca did not write."""

import os
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

from gpupca.errors import InputError
from gpupca.io.output.atomic import check_writable
from gpupca.io.output.h5ad import has_attribute
from gpupca.pipeline import saved
from gpupca.report import ownership
from gpupca.report.folder import FIGURE_FILES, REPORT_FILES
from gpupca.report.matrix_table import is_matrix_table
from gpupca.report.tables import DELIMITERS

MODEL_FILE, CORRECTED_MODEL_FILE = _MODEL_FILES = "pca.h5ad", "pca_corrected.h5ad"
MATRIX_MARK = "gpupca_normalize"  # an attribute of the h5ad files that `normalize` writes
GPU_CHECK_MARK = "gpupca_check_gpu"  # the key that holds the format version of check-gpu's JSON
_FILE_KEYWORDS = ("sample_sheet", "annotation", "genes", "exclude_genes", "gene_sets", "reference")
_HDF5_SUFFIXES = (".h5ad", ".h5", ".hdf5", "")


def input_paths(*arguments: object) -> tuple[Path, ...]:
    """The files and folders among a call's arguments, absolute so that they outlast a change of directory."""
    items = [item for given in arguments for item in (given if isinstance(given, list | tuple) else [given])]
    # Unlike pathlib, os.path accepts text that cannot be a path, such as a long list of genes.
    paths = (os.path.expanduser(item) for item in items if isinstance(item, str | PathLike))  # noqa: PTH111
    return tuple(Path(path).absolute() for path in paths if os.path.exists(path))  # noqa: PTH110


def input_files(data: object, keywords: Mapping[str, object]) -> tuple[Path, ...]:
    """Every file that a call with these keywords reads."""
    reference_inputs = getattr(keywords.get("reference"), "inputs", ())  # of a result that was loaded
    return input_paths(data, reference_inputs, *(keywords.get(name) for name in _FILE_KEYWORDS))


def check_file(output: str | PathLike[str], inputs: Iterable[Path]) -> Path:
    """The path of a result's file, if it may be written."""
    path = _as_path(output)
    check_writable(path, folder=False, inputs=inputs)
    if path.suffix.lower() not in (*_HDF5_SUFFIXES, *DELIMITERS):
        raise InputError(
            f"Cannot write {path}: gpupca writes no {path.suffix} files. "
            "End the name in .h5ad for the whole result, or in .tsv or .csv for the scores"
        )
    if _has_content(path) and not (saved.is_result(path) or ownership.is_scores_table(path)):
        raise InputError(f"{path} exists and is not a gpupca result. Move it, or choose another output")
    return path


def check_matrix_file(output: str | PathLike[str], inputs: Iterable[Path]) -> Path:
    """The path of a normalised matrix, if it may be written."""
    path = _as_path(output)
    check_writable(path, folder=False, inputs=inputs)
    if path.suffix.lower() not in (".h5ad", *DELIMITERS):
        raise InputError(f"Cannot write {path}: end the name in .tsv, .csv or .h5ad")
    if _has_content(path) and not (
        path.is_file() and (is_matrix_table(path) or has_attribute(path, MATRIX_MARK))
    ):
        raise InputError(
            f"{path} exists and is not as gpupca normalize wrote it. Move it, or choose another output"
        )
    return path


def check_gpu_report_file(output: str | PathLike[str]) -> Path:
    """The path of check-gpu's JSON file, if it may be written."""
    path = _as_path(output)
    check_writable(path, folder=False, inputs=())
    if _has_content(path) and GPU_CHECK_MARK not in ownership.json_object(path):
        raise InputError(f"{path} exists and is not from gpupca check-gpu. Move it, or choose another output")
    return path


def check_folder(
    output: str | PathLike[str], inputs: Iterable[Path], figures: Sequence[str]
) -> tuple[Path, list[str]]:
    """The path of a report's folder, if it may be written, and the files that an earlier run left in it."""
    folder = _as_path(output)
    check_writable(folder, folder=True, inputs=())
    written = [*REPORT_FILES, *_MODEL_FILES, *(name for suffix in figures for name in FIGURE_FILES[suffix])]
    earlier = ownership.report_files_in(folder) + [
        name for name in _MODEL_FILES if saved.is_result(folder / name)
    ]
    check_writable(folder, folder=True, inputs=inputs, outputs=[*written, *earlier])
    if others := [name for name in written if name not in earlier and _has_content(folder / name)]:
        raise InputError(
            f"Writing to {folder.absolute()} would overwrite {', '.join(others)}, "
            "which gpupca did not write. Choose another output folder"
        )
    return folder, earlier


def _as_path(output: str | PathLike[str]) -> Path:
    if not os.fspath(output):  # pathlib would read it as the current folder
        raise InputError("The output's name is empty. Is a variable not set?")
    return Path(os.path.expanduser(output))  # noqa: PTH111 (pathlib raises for an unknown ~user)


def _has_content(path: Path) -> bool:
    """An empty file, such as mktemp leaves, has nothing to lose."""
    return os.path.lexists(path) and not (path.is_file() and path.stat().st_size == 0)

"""Where results may be written: only over a file that gpupca wrote, and that was neither read nor changed."""

import os
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

from gpupca.errors import InputError
from gpupca.io.output.atomic import REPORT_RECEIPT, check_writable, is_as_written, unchanged_report_files
from gpupca.report.folder import FIGURE_FILES, REPORT_FILES
from gpupca.report.tables import DELIMITERS

MODEL_FILE = "pca.h5ad"
CORRECTED_MODEL_FILE = "pca_corrected.h5ad"
_MODEL_FILES = (MODEL_FILE, CORRECTED_MODEL_FILE)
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
    items = data if isinstance(data, list | tuple) else [data]
    backing = [getattr(getattr(item, "file", None), "filename", None) for item in items]  # as of an AnnData
    return input_paths(data, backing, reference_inputs, *(keywords.get(name) for name in _FILE_KEYWORDS))


def check_file(output: str | PathLike[str], inputs: Iterable[Path]) -> Path:
    """The path of a result's file, if it may be written."""
    path = check_replaceable(output, inputs)
    if path.suffix.lower() not in (*_HDF5_SUFFIXES, *DELIMITERS):
        raise InputError(
            f"Cannot write {path}: gpupca writes no {path.suffix} files. "
            "End the name in .h5ad for the whole result, or in .tsv or .csv for the scores"
        )
    return path


def check_matrix_file(output: str | PathLike[str], inputs: Iterable[Path]) -> Path:
    """The path of a normalised matrix, if it may be written."""
    path = check_replaceable(output, inputs)
    if path.suffix.lower() not in (".h5ad", *DELIMITERS):
        raise InputError(f"Cannot write {path}: end the name in .tsv, .csv or .h5ad")
    return path


def check_replaceable(output: str | PathLike[str], inputs: Iterable[Path]) -> Path:
    """The path of an output file, if writing it would lose nothing."""
    path = _as_path(output)
    check_writable(path, folder=False, inputs=inputs)
    if _would_be_lost(path):
        raise InputError(
            f"{path} exists, and gpupca did not write it as it is now. Move it, or choose another output"
        )
    return path


def check_folder(output: str | PathLike[str], inputs: Iterable[Path], figures: Sequence[str]) -> Path:
    """The path of a report's folder, if it may be written."""
    folder = _as_path(output)
    check_writable(folder, folder=True, inputs=(), outputs=())
    written = [*REPORT_FILES, *_MODEL_FILES, *(name for suffix in figures for name in FIGURE_FILES[suffix])]
    check_writable(folder, folder=True, inputs=inputs, outputs=[*written, *outdated_files(folder, written)])
    return folder


def outdated_files(folder: Path, written: Iterable[str]) -> list[str]:
    """The earlier report's files, its receipt last. Raises unless those in `written` may be replaced."""
    if others := [name for name in written if name != REPORT_RECEIPT and _would_be_lost(folder / name)]:
        raise InputError(
            f"Writing to {folder.absolute()} would overwrite {', '.join(others)}, which gpupca did not "
            "write, or which changed since. Move such files, or choose another output folder"
        )
    return [*unchanged_report_files(folder), REPORT_RECEIPT]


def _as_path(output: str | PathLike[str]) -> Path:
    if not os.fspath(output):  # pathlib would read it as the current folder
        raise InputError("The output's name is empty. Is a variable not set?")
    if output == "-":
        raise InputError("gpupca cannot write to standard output. Name a file or folder")
    return Path(os.path.expanduser(output))  # noqa: PTH111 (pathlib raises for an unknown ~user)


def _would_be_lost(path: Path) -> bool:
    """Whether something is at the path that gpupca did not write as it is now.

    An empty file, such as mktemp leaves, has nothing to lose.
    """
    is_empty = path.is_file() and path.stat().st_size == 0
    return os.path.lexists(path) and not is_empty and not is_as_written(path)

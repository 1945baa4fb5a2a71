"""The files to read in a folder: 10x matrices, or the output of salmon and kallisto."""

from pathlib import Path

from gpupca.errors import InputError
from gpupca.io.text.mtx_files import is_matrix_name
from gpupca.messages import listing

_QUANTIFICATIONS = ("quant.sf", "abundance.tsv")


def files_in(folder: Path) -> list[Path]:
    """Those of the folder itself, or else of the folders in it."""
    for pattern in ("*", "*/*"):  # Cell Ranger 2 adds a folder for the genome
        paths = sorted(path for path in folder.glob(pattern) if path.name[0] != ".")
        unpacked = set(paths)
        paths = [path for path in paths if not (path.suffix == ".gz" and path.with_suffix("") in unpacked)]
        matrices = [path for path in paths if is_matrix_name(path)]
        if len(folders := sorted({path.parent.name for path in matrices})) > 1:
            raise InputError(f"{folder} holds a matrix in each of {listing(folders)}: give those you want")
        if found := matrices or [path for path in paths if path.name.removesuffix(".gz") in _QUANTIFICATIONS]:
            return found
    raise InputError(
        f"{folder} is a folder with no matrix.mtx, {', '.join(_QUANTIFICATIONS)} or Zarr store. "
        "To join files, give each"
    )

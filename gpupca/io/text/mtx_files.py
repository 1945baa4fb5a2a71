"""How Cell Ranger, STARsolo, kb and Parse name a matrix and the lists of cells and genes beside it."""

import re
from collections import defaultdict
from pathlib import Path

from gpupca.errors import InputError
from gpupca.io.layers import choose_layer
from gpupca.messages import listing, say

MAIN = "matrix"  # the layer of a file whose name gives none
_USUAL_LAYERS = (MAIN, "total", "spliced", "mature")  # the first of these is read
_NAME = re.compile(
    r"(?P<prefix>.*?)(?P<kind>matrix|count_matrix|DGE|(?<![a-z])(?P<layer>(un)?spliced|ambiguous|mature|nascent"
    r"|total|(?<=\.)(cell|nucleus)|UniqueAndMult-\w+)([._]matrix)?)?\.mtx(\.gz)?",
    re.I,
)
GENES, CELLS = ("features", "genes", "all_genes"), ("barcodes", "cell_metadata")


def is_matrix_name(path: Path) -> bool:
    return _NAME.fullmatch(path.name) is not None


def _prefix_and_layer(path: Path) -> tuple[str, str]:
    named = _NAME.fullmatch(path.name)
    return (named["prefix"].rstrip("._-"), named["layer"] or MAIN) if named else ("", MAIN)


def layer_of(path: Path) -> str:
    return _prefix_and_layer(path)[1]


def one_layer_each(paths: list[Path], layer: str | None) -> list[Path]:
    """`paths`, less all but one of the matrices that count the same cells in different ways."""
    samples: dict[tuple[Path, str], dict[str, Path]] = defaultdict(dict)
    for path in filter(is_matrix_name, paths):
        prefix, own_layer = _prefix_and_layer(path)
        samples[path.parent, prefix][own_layer] = path
    unwanted = set()
    for (folder, _), layers in samples.items():
        if len(layers) == 1:
            continue
        chosen = layer or next((usual for usual in _USUAL_LAYERS if usual in layers), None)
        if chosen not in layers:
            raise choose_layer(f"{folder} holds {len(layers)} matrices of the same cells", layers)
        if layer is None:
            say(f"Read the matrix {chosen!r} of the cells. `layer` chooses among {listing(layers, 8)}.")
        unwanted |= {path for other, path in layers.items() if other != chosen}
    return [path for path in paths if path not in unwanted]


def beside(matrix: Path, kinds: tuple[str, ...]) -> Path | None:
    """The companion file with the matrix's name, or its prefix, or else none, as when samples share one."""
    siblings = sorted(matrix.parent.iterdir())
    for prefix in (matrix.name.partition(".mtx")[0], _prefix_and_layer(matrix)[0], ""):
        start = re.escape(prefix) + "[._-]?"
        pattern = re.compile(rf"{start}({'|'.join(map(re.escape, kinds))})\.(tsv|txt|csv)(\.gz)?", re.I)
        if found := [path for path in siblings if pattern.fullmatch(path.name)]:
            return found[0]
    return None


def companion(matrix: Path, kinds: tuple[str, ...]) -> Path:
    if (path := beside(matrix, kinds)) is None:
        prefix = _prefix_and_layer(matrix)[0]
        raise InputError(f"{matrix} needs {prefix + '_' * bool(prefix)}{kinds[0]}.tsv beside it")
    return path


def has_cells_in_rows(gene_list: Path) -> bool:
    """kb and Parse write cells by genes, and the others genes by cells."""
    return re.search(r"(\.genes\.txt|all_genes\.csv)(\.gz)?$", gene_list.name) is not None

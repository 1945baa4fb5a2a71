"""Gene sets in the GMT format: a line for each, with its name, a description, and then its genes."""

from pathlib import Path

from gpupca.errors import InputError
from gpupca.io.annotations import made_unique
from gpupca.io.text.layout import split_rows
from gpupca.io.text.workbook import open_text


def read_gmt(path: Path) -> dict[str, list[str]]:
    """Each set's genes. Sets of the same name are numbered."""
    file = open_text(path)
    first = [line for line in file.head if line.strip()][:50]
    # Commas or semicolons, if a spreadsheet saved it.
    delimiter = next((mark for mark in "\t;," if 2 * sum(mark in line for line in first) > len(first)), "\t")
    with file.open() as text:
        # A description may hold a lone quotation mark.
        lines = (line.replace('"', "") for line in text) if delimiter == "\t" else text
        rows = (cells for _, cells in split_rows(lines, delimiter) if not cells[0].startswith("#"))
        # Enrichr writes a weight after each gene, as in `TP53,1.0`.
        sets = [(row[0], [cell.partition(",")[0] for cell in row[2:] if cell]) for row in rows]
    if not (sets := [(name, genes) for name, genes in sets if genes]):
        raise InputError(
            f"{path} is not a GMT file. Each line should hold a set's name, a description and its genes, "
            "with tabs between them"
        )
    return dict(zip(made_unique(name for name, _ in sets), (genes for _, genes in sets), strict=True))

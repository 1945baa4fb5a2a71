"""A file that lists genes."""

from pathlib import Path

from gpupca.io import headers
from gpupca.io.text.cells import cleaned
from gpupca.io.text.workbook import open_text


def read_gene_list(path: Path) -> list[str]:
    """The first cell of each line, less a title such as `gene`."""
    with open_text(path).open() as text:
        cells = (line.replace(";", ",").replace("\t", ",").split(",")[0] for line in text)
        names = [name for cell in cells if (name := cleaned(cell).strip('"'))]
    return names[1:] if names and headers.means(headers.GENE, names[0]) else names

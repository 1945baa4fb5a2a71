"""A file that lists genes."""

import re
from pathlib import Path

from gpupca.io import headers
from gpupca.io.text.cells import cleaned
from gpupca.io.text.workbook import open_text


def read_gene_list(path: Path) -> list[str]:
    """The first cell of each line, or all cells if there is one line; less a title such as `gene`."""
    with open_text(path).open() as text:
        rows = [re.split("[,;\t]", line) for line in text if line.strip()]
    cells = rows[0] if len(rows) == 1 else [row[0] for row in rows]
    names = [name for cell in cells if (name := cleaned(cell).strip('"'))]
    return names[1:] if names and headers.means(headers.GENE, names[0]) else names

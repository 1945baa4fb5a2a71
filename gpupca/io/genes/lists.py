"""Files that list genes: a plain list, or a GMT file of sets."""

import csv
import re
from array import array
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.dataset import made_unique
from gpupca.io.text.layout import cleaned
from gpupca.io.text.workbook import open_text


def read_gene_list(path: Path) -> list[str]:
    """The genes that a file lists: the first cell of each line, or all cells if there is one line.

    A column name such as `gene` is left out.
    """
    with open_text(path).open() as text:
        rows = [re.split("[,;\t]", line) for line in text if line.strip()]
    cells = rows[0] if len(rows) == 1 else [row[0] for row in rows]
    names = [name for cell in cells if (name := cleaned(cell).strip('"'))]
    return names[1:] if names and headers.title_matches(headers.GENE, names[0]) else names


@dataclass(frozen=True, eq=False)
class GeneSets:
    """Named sets of genes, as a matrix of which genes each holds."""

    source: str  # the file's name
    names: np.ndarray  # (n_sets,), numbered where they repeat
    members: sparse.csr_array  # (n_sets, n_genes)
    genes: pd.Index  # (n_genes,), as the file names them


def read_gmt(path: Path) -> GeneSets:
    """Read a GMT file, in which each line holds a set's name, a description and the set's genes."""
    file = open_text(path)
    first = [line for line in file.head if line.strip()][:50]
    # Commas or semicolons, if a spreadsheet saved it.
    delimiter = next((mark for mark in "\t;," if 2 * sum(mark in line for line in first) > len(first)), "\t")
    names = []
    starts = [0]
    codes = array("i")
    code_of: dict[str, int] = defaultdict(count().__next__)  # numbers the genes as they first appear
    with file.open() as text:
        # A description may hold a lone quotation mark.
        quote = None if delimiter == "\t" else '"'
        for row in csv.reader(text, delimiter=delimiter, quotechar=quote):
            genes = row[2:]
            if any(genes) and not row[0].startswith("#"):
                names.append(cleaned(row[0]).strip('"'))
                codes.extend(map(code_of.__getitem__, filter(None, genes)))
                starts.append(len(codes))
    if not names:
        raise InputError(
            f"{path} is not a GMT file. Each line should hold a set's name, a description and its genes, "
            "with tabs between them"
        )
    # Enrichr writes a weight after each gene, as in `TP53,1.0`.
    distinct = pd.Index([cleaned(cell.partition(",")[0]).strip('"') for cell in code_of], dtype=object)
    members = sparse.csr_array((np.ones(len(codes), np.float32), codes, starts), (len(names), len(distinct)))
    return GeneSets(
        source=path.name, names=np.array(made_unique(names), object), members=members, genes=distinct
    )

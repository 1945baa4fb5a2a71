"""Gene sets in the GMT format: a line for each, with its name, a description, and then its genes."""

import csv
from array import array
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from gpupca.errors import InputError
from gpupca.io.annotations import made_unique
from gpupca.io.text.cells import cleaned
from gpupca.io.text.workbook import open_text


@dataclass(frozen=True, eq=False)
class GeneSets:
    source: str  # the file's name
    names: np.ndarray  # numbered where they repeat
    members: sparse.csr_array  # sets x `genes`
    genes: pd.Index


def read_gmt(path: Path) -> GeneSets:
    file = open_text(path)
    first = [line for line in file.head if line.strip()][:50]
    # Commas or semicolons, if a spreadsheet saved it.
    delimiter = next((mark for mark in "\t;," if 2 * sum(mark in line for line in first) > len(first)), "\t")
    names, starts, codes = [], [0], array("i")
    code_of: dict[str, int] = defaultdict(count().__next__)
    with file.open() as text:
        # A description may hold a lone quotation mark.
        quote = None if delimiter == "\t" else '"'
        for row in csv.reader(text, delimiter=delimiter, quotechar=quote):
            if any(genes := row[2:]) and not row[0].startswith("#"):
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
    return GeneSets(path.name, np.array(made_unique(names), object), members, distinct)

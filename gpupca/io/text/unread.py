"""Text formats that gpupca does not read, and what to give instead."""

import re

from gpupca.errors import InputError
from gpupca.io.text.file import TextFile

# How each begins, what it is, and the way on.
_FORMATS = [
    (
        r"\^(DATABASE|DATASET|SERIES|SAMPLE|PLATFORM|Annotation)\b",
        "a GEO SOFT file",
        "Give the study's series matrix file (GSE..._series_matrix.txt.gz), or its table of counts",
    ),
    (
        r"<Header>[\s,]*FileVersion",
        "a NanoString RCC file",
        "Export the samples' counts as one table, as nSolver does, and give that",
    ),
    (
        r"(\d+[ \t]+\d+[ \t]+1\s*\n#|#numeric\s)",
        "a CLS file of class labels",
        "Its labels go by position, so write a sample sheet with a column of sample names and one of classes",
    ),
    (
        r"\[CEL\]",
        "an Affymetrix CEL file of raw probe intensities",
        "Summarise the arrays first, as with RMA, and give that table",
    ),
]


def refuse_unread_format(file: TextFile) -> None:
    start = "".join(file.head[:5]).lstrip()
    for pattern, kind, advice in _FORMATS:
        if re.match(pattern, start):
            raise InputError(f"{file.name} is {kind}, which gpupca does not read. {advice}")


def refuse_maxquant(file: TextFile, header: list[str]) -> None:
    """Its many columns for each sample include peptide counts, which must not be taken for read counts."""
    if {"Protein IDs", "Majority protein IDs", "Leading razor protein"} & {*header} and "Peptides" in header:
        raise InputError(
            f"{file.name} is MaxQuant's output, which gpupca does not read as it is. Remove the contaminants "
            "and reverse hits, log the LFQ intensities with zeros as missing, and give that table"
        )

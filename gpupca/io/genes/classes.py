"""Which genes are mitochondrial, ribosomal or on a sex chromosome. Each function gives a mask."""

import re

import numpy as np
import pandas as pd

from gpupca.io.genes.names import gene_column, gene_names

CHROMOSOME = re.compile(r"chr(om|omosome)?(scaffold)?(name)?|seq(names?|id)")
BAND = re.compile(r"chromosom(e|al)location|cytoband|map|(map)?location")

# RefSeq names chromosomes by accession. These are of human and mouse.
_ACCESSIONS = {
    "NC_000023": "X",
    "NC_000024": "Y",
    "NC_012920": "MT",
    "NC_000086": "X",
    "NC_000087": "Y",
    "NC_005089": "MT",
}
_PLACE = re.compile(r"(?:CHR(?:OMOSOME)?[ _]?)?(?:(?P<banded>\d+|[XY])[PQ].*|(?P<plain>[^ ;:|,]*).*)", re.S)
_MITOCHONDRION = re.compile(r"M|MT|MTDNA|(DMEL_)?MITO.*")

_MITOCHONDRIAL = (
    r"mt[-:._][a-z].*"  # vertebrates and fly
    r"|nduo-\d|ctc-\d|ctb-1|atp-6|MTCE\.\d+|ATMG\d{5}|Q0\d{3}|SPMIT\.\d+"  # worm, Arabidopsis and yeasts
    r"|ENSG00000(198(695|712|727|763|786|804|840|886|888|899|938)|210082|211459|212907|228253)"
    r"|ENSMUSG000000(643(3[6-9]|[45]\d|6[013-9]|7[0-2])|65947)"
)
_UNPREFIXED_MITOCHONDRIAL = r"ND[1-6]|ND4L|COX[1-3]|COI{1,3}|ATP[68]|CYTB|RNR[12]"
_RIBOSOMAL = r"RP[LS]-?(\d+[ABXY]?(L1?|[12])?|P[0-2]|A)"  # not the kinases RPS6KA1 and so on

# Symbol: Ensembl ids in human and mouse. These Y genes are expressed in nearly every tissue.
SEX_MARKERS = {
    "XIST": ("ENSG00000229807", "ENSMUSG00000086503"),
    "RPS4Y1": ("ENSG00000129824",),
    "DDX3Y": ("ENSG00000067048", "ENSMUSG00000069045"),
    "KDM5D": ("ENSG00000012817", "ENSMUSG00000056673"),
    "UTY": ("ENSG00000183878", "ENSMUSG00000068457"),
    "EIF1AY": ("ENSG00000198692",),
    "USP9Y": ("ENSG00000114374",),
    "EIF2S3Y": ("ENSMUSG00000069049",),
}


def mitochondrial(genes: pd.DataFrame) -> np.ndarray:
    """The genes of the mitochondrial genome, by chromosome or by name."""
    found = (chromosomes(genes) == "MT") | _named(genes, _MITOCHONDRIAL)
    # Some symbols have no prefix. A few alone are more likely other genes, as COX2 often means PTGS2.
    unprefixed = _named(genes, _UNPREFIXED_MITOCHONDRIAL)
    return found | unprefixed if unprefixed.sum() > 4 else found


def ribosomal(genes: pd.DataFrame) -> np.ndarray:
    """The genes of the cytosolic ribosome's proteins, by symbol."""
    return _named(genes, _RIBOSOMAL)


def xist(genes: pd.DataFrame) -> np.ndarray:
    """XIST, which female mammals express. An array may have several probes for it."""
    return _markers(genes, ["XIST"])


def y_markers(genes: pd.DataFrame) -> np.ndarray:
    """The Y genes of `SEX_MARKERS`."""
    return _markers(genes, [symbol for symbol in SEX_MARKERS if symbol != "XIST"])


def y_linked(genes: pd.DataFrame) -> np.ndarray:
    """The genes of the Y chromosome, which only males have. Many are silent outside the testis."""
    return (chromosomes(genes) == "Y") | y_markers(genes)


def w_linked(genes: pd.DataFrame) -> np.ndarray:
    """The genes of the W chromosome, which only female birds, snakes and moths have."""
    return chromosomes(genes) == "W"


def sex_linked(genes: pd.DataFrame) -> np.ndarray:
    """The genes of X, Y, Z and W."""
    names = chromosomes(genes)
    # Yeast numbers its chromosomes in Roman numerals, so its X is the tenth.
    sex_chromosomes = ["Y", "Z", "W"] + ["X"] * ("IX" not in names)
    return np.isin(names, sex_chromosomes) | _markers(genes, list(SEX_MARKERS))


def chromosomes(genes: pd.DataFrame) -> np.ndarray:
    """Each gene's chromosome, as "1", "X" or "MT"; "" where the table does not give it."""
    for kind in (CHROMOSOME, BAND):
        if (places := gene_column(genes, kind, first="chromosome")) is not None:
            codes, distinct = pd.factorize(places)
            return np.array([_chromosome(place.upper()) for place in distinct], object)[codes]
    return np.full(len(genes), "", object)


def _chromosome(place: str) -> str:
    """From `chrX`, a band such as `Xq13.2`, or a list such as featureCounts's `X;X;Y;Y`."""
    parts = _PLACE.fullmatch(place)
    assert parts is not None
    name = parts["banded"] or parts["plain"]
    return "MT" if _MITOCHONDRION.fullmatch(name) else _ACCESSIONS.get(name.partition(".")[0], name)


def _markers(genes: pd.DataFrame, symbols: list[str]) -> np.ndarray:
    return _named(genes, "|".join(name for symbol in symbols for name in (symbol, *SEX_MARKERS[symbol])))


def _named(genes: pd.DataFrame, pattern: str) -> np.ndarray:
    """In any case, with any version, and after a genome (`GRCh38_`, in Seurat `GRCh38-`) or an id and `|`."""
    import pyarrow as pa
    import pyarrow.compute as pc

    whole = rf"(?i)^\s*(.*[_|]|[a-z]+\d+-+)?({pattern})(\.\d+)?\s*$"
    lists = (pa.array(names.to_numpy(), pa.string(), from_pandas=True) for names in gene_names(genes))
    return np.logical_or.reduce(
        [np.asarray(pc.match_substring_regex(names, whole).fill_null(False)) for names in lists]
    )

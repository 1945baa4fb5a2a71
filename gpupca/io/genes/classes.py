"""What each feature is: a gene of some class, such as mitochondrial; another assay's; or a summary row."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.blocks.sources import Columns
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset, LayerError, choose_layer
from gpupca.io.genes.names import gene_column, gene_names
from gpupca.messages import listing, say

# The names of columns that give a gene's chromosome, or its cytoband.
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

_EXPRESSION = "Gene Expression"
_UNSTATED = {"NA", ""}  # CellBender writes NA where its input stated no types or genomes

STAR_ROWS = ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"]
_HTSEQ_ROWS = ["no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique"]
# As htseq-count writes them, and as R's `make.names` and Seurat rename them.
_MARKED_ROWS = [
    *STAR_ROWS,
    *(name.replace("_", "-") for name in STAR_ROWS),
    *(spelt for name in _HTSEQ_ROWS for spelt in (f"__{name}", f"X__{name}", f"__{name}".replace("_", "-"))),
]


def mitochondrial(genes: pd.DataFrame) -> np.ndarray:
    """A mask (n_genes,) of the genes of the mitochondrial genome, by chromosome or by name."""
    found = (chromosomes(genes) == "MT") | _name_matches(genes, _MITOCHONDRIAL)
    # Some symbols have no prefix. A few alone are more likely other genes, as COX2 often means PTGS2.
    unprefixed = _name_matches(genes, _UNPREFIXED_MITOCHONDRIAL)
    return found | unprefixed if unprefixed.sum() > 4 else found


def ribosomal(genes: pd.DataFrame) -> np.ndarray:
    """A mask (n_genes,) of the genes of the cytosolic ribosome's proteins, by symbol."""
    return _name_matches(genes, _RIBOSOMAL)


def xist(genes: pd.DataFrame) -> np.ndarray:
    """A mask (n_genes,) of XIST, which female mammals express. An array may have several probes for it."""
    return _markers(genes, ["XIST"])


def y_markers(genes: pd.DataFrame) -> np.ndarray:
    """A mask (n_genes,) of the Y genes of `SEX_MARKERS`."""
    return _markers(genes, [symbol for symbol in SEX_MARKERS if symbol != "XIST"])


def y_linked(genes: pd.DataFrame) -> np.ndarray:
    """A mask (n_genes,) of the Y chromosome, which only males have.

    Many of its genes are silent outside the testis.
    """
    return (chromosomes(genes) == "Y") | y_markers(genes)


def w_linked(genes: pd.DataFrame) -> np.ndarray:
    """A mask (n_genes,) of the W chromosome, which only female birds, snakes and moths have."""
    return chromosomes(genes) == "W"


def chromosomes(genes: pd.DataFrame) -> np.ndarray:
    """Each gene's chromosome (n_genes,), as "1", "X" or "MT"; "" where the table does not give it."""
    for kind in (CHROMOSOME, BAND):
        if (places := gene_column(genes, kind, first="chromosome")) is not None:
            codes, distinct = pd.factorize(places)
            return np.array([_chromosome(place.upper()) for place in distinct], object)[codes]
    return np.full(len(genes), "", object)


def _chromosome(place: str) -> str:
    """The chromosome in `chrX`, a cytoband such as `Xq13.2`, or a list such as featureCounts's `X;X;Y;Y`."""
    parts = _PLACE.fullmatch(place)
    assert parts is not None
    name = parts["banded"] or parts["plain"]
    return "MT" if _MITOCHONDRION.fullmatch(name) else _ACCESSIONS.get(name.partition(".")[0], name)


def _markers(genes: pd.DataFrame, symbols: list[str]) -> np.ndarray:
    return _name_matches(
        genes, "|".join(name for symbol in symbols for name in (symbol, *SEX_MARKERS[symbol]))
    )


def _name_matches(genes: pd.DataFrame, pattern: str) -> np.ndarray:
    """A mask (n_genes,) of the genes with an id or a symbol that matches `pattern`.

    It may be in any case, with any version, and after a genome (`GRCh38_`, in Seurat `GRCh38-`) or after an
    id and `|`.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    whole = rf"(?i)^\s*(.*[_|]|[a-z]+\d+-+)?({pattern})(\.\d+)?\s*$"
    lists = (pa.array(names.to_numpy(), pa.string(), from_pandas=True) for names in gene_names(genes))
    return np.logical_or.reduce(
        [np.asarray(pc.match_substring_regex(names, whole).fill_null(False)) for names in lists]
    )


def with_genes_only(dataset: Dataset, genome: str | None) -> Dataset:
    """The dataset without antibodies, guides and peaks. Of several genomes, `genome` must choose one."""
    genes = dataset.genes
    name = dataset.name
    kept = (
        _expression_features(genes["feature_type"], name)
        if "feature_type" in genes
        else np.ones(len(genes), bool)
    )
    genomes = genes["genome"].astype(object).fillna("") if "genome" in genes else pd.Series("", genes.index)
    choices = [choice for choice in genomes[kept].unique() if choice not in _UNSTATED]
    if genome is None and len(choices) > 1:
        raise choose_layer(f"{name} holds {len(choices)} genomes", choices)
    if genome is not None:
        if not choices:
            raise LayerError(f"{name} holds one matrix: leave out `layer`")
        if genome not in choices:
            raise choose_layer(f"{name} has no genome {genome!r}", choices)
        kept &= (genomes == genome).to_numpy()
    if kept.all():
        return dataset
    return replace(dataset, matrix=Columns(dataset.matrix, np.flatnonzero(kept)), genes=genes[kept].copy())


def _expression_features(feature_types: pd.Series, name: str) -> np.ndarray:
    """A mask (n_features,) of the features that measure gene expression. It says which others there are."""
    kinds = [_EXPRESSION if kind in _UNSTATED else kind for kind in map(str, feature_types)]
    others = [f"{count:,} {kind}" for kind, count in Counter(kinds).items() if kind != _EXPRESSION]
    if others and _EXPRESSION not in kinds:
        raise InputError(f"{name} has no {_EXPRESSION} features, only {listing(others)}")
    if others:
        say(f"{name}: kept the {_EXPRESSION} features, and left out {listing(others)} features.")
    return np.array([kind == _EXPRESSION for kind in kinds], bool)


def summary_rows(names: pd.Index) -> np.ndarray:
    """A mask (n_names,) of the rows in which STAR and htseq-count total the reads that fit no gene."""
    mask = names.isin(_MARKED_ROWS + _HTSEQ_ROWS)
    # Old releases of htseq-count wrote no underscores first, and `ambiguous` alone could be any variable.
    if not mask.any() or _HTSEQ_ROWS[0] in list(names[mask]):
        return mask
    return names.isin(_MARKED_ROWS)


def say_left_out(name: str, rows: pd.Index) -> None:
    """Tell the user that these summary rows of the input `name` were left out."""
    say(f"{name}: left out the summary rows {listing(rows)}.")


def without_summaries(dataset: Dataset) -> Dataset:
    """The dataset without summary rows, which stay when people merge count files and save them otherwise."""
    if not dataset.named_genes:
        return dataset
    unwanted = summary_rows(dataset.genes.index)
    if not unwanted.any():
        return dataset
    if unwanted.all():
        raise InputError(f"{dataset.name} holds only summary rows")
    say_left_out(dataset.name, dataset.genes.index[unwanted])
    matrix = Columns(dataset.matrix, np.flatnonzero(~unwanted))
    return replace(dataset, matrix=matrix, genes=dataset.genes[~unwanted])

"""What the usual column names mean. They are compared without case, spaces or punctuation."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

SYMBOL = re.compile(
    r"(pr|hgnc|mgi|external|official)?(gene|feature)?symbols?|(external)?(gene|feature)names?"
)
GENE_ID = re.compile(r"gene(stable)?ids?|ens(embl)?(gene)?(ids?)?|featureid|accession")
GENE = re.compile(
    rf"{SYMBOL.pattern}|{GENE_ID.pattern}|(gpupca)?genes?|features?|idref|orf|locus(tag|id)?|tx|(target|tracking)id"
    r"|(entrez|ncbi|ensembl|refseq)(gene|transcript)?(ids?)?|(transcript|probe|probeset|protein|mirna)(id|name)?"
)
SAMPLE = re.compile(r"(sample|cell|barcode|library|run|patient|subject)s?(id|name|barcode)?")
SUBJECT = re.compile(r"(patient|subject)s?(id|name|barcode)?")
COUNTS = re.compile(r"(raw|read)?counts?|(num)?reads")
UNIT = re.compile(rf"{COUNTS.pattern}|tpm|[fr]pkm|[cr]pm|intensity|lfq|ibaq|signal")
ADJUSTED_P_VALUE = re.compile(r"qval(ue)?|padj|adjp|fdr")
P_VALUE = re.compile(rf"pval(ue)?|{ADJUSTED_P_VALUE.pattern}")
AVERAGE = re.compile(r"(base|a)?mean|average|aveexpr|median")
STATISTIC = re.compile(rf"{P_VALUE.pattern}|{AVERAGE.pattern}|log2?fc|(log2?)?foldchange|lfcse")
SPREAD = re.compile(r"conf|ci|(lower|upper)bound|sd|standarddeviation|var(iance)?")
VARIANT = re.compile(rf"{SPREAD.pattern}|unique|total")  # of a measure
LANE = re.compile(r"lane|run|flowcell|fastq[12]?|file(name)?s?")
WORD_GAP = re.compile(r"[\W_]+|(?<=[a-z\d])(?=[A-Z])")  # also in `baseMeanA`
_PUNCTUATION = re.compile(r"[\W_]+")
_QUALIFIER = re.compile(r"raw|read|gene|est(imated)?|expected|scaled|norm(ali[sz]ed)?|log(2|10)?")
_VALUE = re.compile(rf"(log(2|10)?)?({UNIT.pattern})|value|expr(ession)?|abundance")
_TOTAL = re.compile(r"(grand|column|row)?(totals?|sum)")
_UNNAMED = re.compile(r"|x|unnamed0|index|rownames?|ids?|names?")
# Values cannot be relied on to tell these. Lengths are distributed much like counts, and an age like a gene.
_ABOUT_GENES = re.compile(
    r"(gene|transcript|exon|effective)?(length|(bio)?type|description|start|end|strand)|chr(om|omosome)?(name)?"
    rf"|seqnames?|stop|width|(start|end)position|gc(content)?|{_TOTAL.pattern}"
)
_ABOUT_SAMPLES = re.compile(
    r"batch|replicate|group|condition|age|sex|gender|lane|plate|label|class|cluster|donor|dose|day|timepoint"
    r"|total(counts|reads)?|lib(rary)?size|n(count|feature)rna|n(counts|genes)|percentmt"
    r"|fov|slide(id)?|(cell|nucleus)area|[xy]centroid|(center|centroid)[xy].*"
)
_ROW_NUMBER = re.compile(r"0|[1-9]\d{0,5}")  # lists of Entrez ids go on to nine digits
_RANK_OF_GROUPS = (True, False, False)  # in `naming_column`, of a column that holds groups and not names


def _comparable(title: object) -> str:
    return _PUNCTUATION.sub("", str(title)).casefold()


def title_matches(pattern: re.Pattern[str], title: object) -> bool:
    """Whether the whole column name matches the pattern, apart from case, spaces and punctuation."""
    return pattern.fullmatch(_comparable(title)) is not None


def words(title: str) -> list[str]:
    """Splits a column name at spaces and punctuation into words in lower case."""
    return [word for word in _PUNCTUATION.split(title.casefold()) if word]


def has_word(pattern: re.Pattern[str], title: str) -> bool:
    """Whether a word of the column name matches, or two in a row do, as in `P.Value`."""
    return any(map(pattern.fullmatch, _terms(title)))


@lru_cache(maxsize=1024)
def _terms(title: str) -> frozenset[str]:
    """Gives the words and the pairs of neighbouring words, with and without splitting camel case."""
    splits = words(title), words(WORD_GAP.sub(" ", title))
    return frozenset(term for parts in splits for term in (*parts, *map("".join, pairwise(parts))))


def word_mask(pattern: re.Pattern[str], titles: Iterable[str]) -> np.ndarray:
    """Gives a mask (n_columns,) of the column names with a word that matches, as in `has_word`."""
    return np.array([has_word(pattern, title) for title in titles], bool)


def comparison_mask(titles: Sequence[str]) -> np.ndarray:
    """Gives a mask (n_columns,) of the column names that speak of p-values of a test between samples.

    An array's p-values of detection are not among them: they describe one sample.
    """
    return word_mask(P_VALUE, titles) & np.array(["detect" not in title.casefold() for title in titles], bool)


def is_name(title: str) -> bool:
    """Whether a column that is called this would name the rows."""
    return any(title_matches(pattern, title) for pattern in (_UNNAMED, GENE, SAMPLE))


def is_measure(title: str) -> bool:
    """Whether a column name says what was measured, instead of which sample."""
    rest = [word for word in words(title) if not _QUALIFIER.fullmatch(word)]
    return bool(rest) and all(map(_VALUE.fullmatch, rest))


def may_name_sample(title: str) -> bool:
    """Whether a column name that speaks of an average also holds another word, as `median_nerve` does."""
    others = [word for word in words(title) if not AVERAGE.fullmatch(word)]
    is_plain = title_matches(AVERAGE, title) or is_measure(" ".join(others))
    return has_word(AVERAGE, title) and not is_plain


def measure_mask(titles: Sequence[str]) -> np.ndarray:
    """Gives a mask (n_columns,) of the column names that are measures.

    Beside `count.1`, as R and pandas number repeats, `count` is a sample.
    """
    repeated = {title.rpartition(".")[0] for title in titles if title.rpartition(".")[2].isdecimal()}
    return np.array([is_measure(title) and title not in repeated for title in titles], bool)


def is_placeholder(title: str) -> bool:
    """Whether a program made the column name up, as R does `V2`."""
    return re.fullmatch(r"(column|v)\d", _comparable(title)) is not None


def is_total(name: str) -> bool:
    """Whether a row or column is named as a total or a sum."""
    return title_matches(_TOTAL, name)


def annotation_mask(titles: Sequence[object], *, of_genes: bool, of_samples: bool) -> np.ndarray:
    """Gives a mask (n_columns,) of the columns that name or describe the rows, even if in numbers.

    `of_genes` and `of_samples` say which kinds of annotation to look for.
    """
    patterns = [GENE, SAMPLE]
    if of_genes:
        patterns.append(_ABOUT_GENES)
    if of_samples:
        patterns.append(_ABOUT_SAMPLES)
    known = re.compile("|".join(pattern.pattern for pattern in patterns) + "|id")
    mask = np.array([title_matches(known, title) for title in titles], dtype=bool)
    mask[:1] |= (
        title_matches(_UNNAMED, titles[0]) and _comparable(titles[0]) != "x"
    )  # which may be a variable
    return mask


def naming_column(titles: Sequence[str], columns: Sequence[np.ndarray], *, starts_table: bool) -> int | None:
    """Gives the position of the text column that names a table's rows, or None if none does.

    Each of `columns` is (n_rows,). `starts_table` says that no numbers stand before them.
    """

    def rank(position: int) -> tuple[bool, ...]:
        """Gives three tests, the weightiest first: no count of rows; called or placed as names; unique."""
        title = titles[position]
        cells = columns[position]
        unnamed = title_matches(_UNNAMED, title)
        unique = len(set(cells)) == len(cells)
        if unnamed and unique and may_be_row_numbers(cells):
            counts_rows = cells[0] in ("0", "1") and int(cells[-1]) - int(cells[0]) == len(cells) - 1
            # With gaps they may be ids, and give way only to a column that is called as names are.
            return not counts_rows, False, not counts_rows
        is_first = starts_table and position == 0
        return True, is_name(title) or (unique and is_first), unique or is_first

    usable = [
        position
        for position, (title, cells) in enumerate(zip(titles, columns, strict=True))
        if any(cells) and not title_matches(_ABOUT_GENES, title)
    ]
    best = max(usable, key=rank, default=None)
    return None if best is None or rank(best) == _RANK_OF_GROUPS else best


def may_be_row_numbers(cells: Iterable[str]) -> bool:
    """Whether the cells could number rows as R and pandas do, also after filtering or sorting."""
    return all(_ROW_NUMBER.fullmatch(cell) for cell in cells)


def is_annotation(title: object) -> bool:
    """Whether a column name is one of those that name or describe genes or samples."""
    return is_name(str(title)) or title_matches(_ABOUT_GENES, title) or title_matches(_ABOUT_SAMPLES, title)

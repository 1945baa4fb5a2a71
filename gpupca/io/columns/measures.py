"""Tables with several measures, such as counts and FPKM: of each sample, of one sample, or in long form."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.columns.compare import CORRELATED, Comparison, evenly_spaced
from gpupca.io.columns.roles import agreement
from gpupca.io.dataset import ReadOptions, Table, choose_layer, table_of
from gpupca.io.names import matching
from gpupca.io.orientation import are_genes
from gpupca.messages import listing, say

Measures = dict[str, dict[str, int]]  # for each measure, the column of each sample

UNNAMED = "unnamed"  # the measure of columns whose title is only the sample's name
_MOST_TITLES = 10_000  # more are single cells
_MOST_AFFIXES = 40
_ROWS = 1000

_MOST_COLUMNS = 20

_MOST_NUMERIC = 12  # columns; a table with more has one for each sample or gene
_FIRST_ROWS = 1000
_ADVICE = "Pivot it to a row for each gene and a column for each sample"


def find_measures(titles: Sequence[str], values: np.ndarray) -> Measures:
    """The measures that the titles repeat for each sample, or nothing.

    `ctrl_1`, `ctrl_2`, `drug_1`, `drug_2` repeat in the same way. So the parts that differ must name units,
    or the values must be the same numbers, rescaled or logged.
    """
    if len(titles) > _MOST_TITLES:
        return {}
    distinct = {tuple(grid): grid for grid in _grids(titles)}.values()
    grids = [grid for grid in distinct if _name_units(grid) or _are_rescaled(grid, values)]
    return max(grids, key=lambda grid: (min(map(len, grid.values())), len(grid)), default={})


def preferred(measures: Iterable[str], values: Iterable[np.ndarray]) -> str:
    """Counts first, then other abundances, then the first. `values` holds a column of each measure."""

    def rank(measure: str, column: np.ndarray) -> tuple[bool, ...]:
        present = column[np.isfinite(column)]
        is_whole = bool((present == np.rint(present)).all())
        names_unit = measure == UNNAMED or headers.has_word(headers.UNIT, measure)
        is_statistic = headers.has_word(headers.STATISTIC, measure) or headers.has_word(
            headers.SPREAD, measure
        )
        is_counts = headers.has_word(headers.COUNTS, measure)
        return (
            not is_statistic,
            is_counts and is_whole,
            names_unit and is_whole,
            is_counts,
            names_unit,
            is_whole,
        )

    return max(zip(measures, values, strict=True), key=lambda pair: rank(*pair))[0]


def named_measure(measures: list[str], layer: str, name: str) -> str:
    alike = [measure for measure in measures if headers.words(measure) == headers.words(layer)]
    if not alike:
        raise choose_layer(f"{name} has no measure {layer!r}", measures)
    return layer if layer in measures else alike[0]


def are_test_results(measures: Measures, values: np.ndarray) -> bool:
    """Whether they repeat for each comparison, as a fold change and a p-value do, and not for each sample."""
    if any(headers.has_word(headers.UNIT, measure) for measure in measures):
        return False
    if UNNAMED not in measures:
        return bool(headers.word_mask(headers.STATISTIC, measures).sum() > 1)
    # An array's samples have p-values of detection, which nobody adjusts. Log fold changes lie around 0.
    bare = _compared(values, list(measures[UNNAMED].values()))
    are_changes = (bare.is_centered & ~bare.is_large).any() and headers.comparison_mask(list(measures)).any()
    return bool(are_changes or headers.word_mask(headers.ADJUSTED_P_VALUE, measures).any())


def pass_for_other_samples(measures: Measures, values: np.ndarray) -> tuple[str, str] | None:
    """Two measures whose columns agree as samples do, but share none of their noise, as one sample's would.

    So it is with `DMSO_1`, `DMSO_2`, `TPM_1` and `TPM_2`, where TPM is a drug.
    """
    for one, other in combinations(measures, 2):
        names = [name for name in measures[one] if name in measures[other]][:2]
        if len(names) < 2:
            continue
        four = _compared(values, [measures[measure][name] for measure in (one, other) for name in names])
        if not agreement(four)[:2, 2:].all():
            continue
        logs = np.log1p(four.values.clip(0)) if four.is_unlogged.all() else four.values
        changes = Comparison(logs[:, ::2] - logs[:, 1::2])
        if changes.correlation[0, 1] < CORRELATED:
            return one, other
    return None


def _compared(values: np.ndarray, columns: list[int]) -> Comparison:
    return Comparison(values[evenly_spaced(len(values), _ROWS), columns].astype(float))


def _grids(titles: Sequence[str]) -> Iterator[Measures]:
    """Sets of prefixes, or of suffixes, that go with the same names."""
    for is_suffix in (True, False):
        by_affix: Measures = defaultdict(dict)
        for column, title in enumerate(titles):
            for gap in headers.WORD_GAP.finditer(title):
                before, after = title[: gap.start()], title[gap.end() :]
                if before and after:
                    by_affix[after if is_suffix else before][before if is_suffix else after] = column
        repeated = [affix for affix, columns in by_affix.items() if len(columns) > 1]
        affixes = sorted(repeated, key=lambda affix: -len(by_affix[affix]))[:_MOST_AFFIXES]
        for anchor in affixes:
            names = by_affix[anchor]
            grid = {affix: by_affix[affix] for affix in affixes if _mostly_same(by_affix[affix], names)}
            plain = {title: column for column, title in enumerate(titles) if title in names}
            grid |= {UNNAMED: plain} if _mostly_same(plain, names) else {}
            if len(grid) > 1:
                yield dict(sorted(grid.items(), key=lambda item: min(item[1].values())))


def _mostly_same(one: dict[str, int], other: dict[str, int]) -> bool:
    return len(one.keys() & other.keys()) > max(1, len(one) / 2, len(other) / 2)


def _name_units(grid: Measures) -> bool:
    words = [set(headers.words(measure)) for measure in grid]
    shared = set.intersection(*words)
    differing = " ".join(set.union(*words) - shared)
    if headers.has_word(headers.UNIT, differing) or headers.has_word(headers.P_VALUE, differing):
        return True
    # As `count` and `count_variance` do.
    return headers.has_word(headers.UNIT, " ".join(shared)) and headers.has_word(headers.SPREAD, differing)


def _are_rescaled(grid: Measures, values: np.ndarray) -> bool:
    """Whether one measure is another times a factor for each gene and one for each sample, or its log."""
    first, second, *_ = grid.values()
    if len(names := [name for name in first if name in second][:2]) < 2:
        return False
    columns = [measure[name] for measure in (first, second) for name in names]
    four = values[evenly_spaced(len(values), _ROWS), columns]
    four = four[((four > 0) & np.isfinite(four)).all(axis=1)]
    if len(four) < 20 or (four[:, :2] == four[:, 2:]).all():
        return False
    if _is_log_of(four[:, 0], four[:, 2]) and _is_log_of(four[:, 1], four[:, 3]):
        return True
    logs = np.log(four[np.argsort(four[:, 0])[len(four) // 2 :]])  # faint genes are rounded coarsely
    fold_change = logs[:, 0] - logs[:, 1]
    return _spread(fold_change - (logs[:, 2] - logs[:, 3])) < min(0.003, 0.02 * _spread(fold_change))


def _is_log_of(one: np.ndarray, other: np.ndarray) -> bool:
    """Either way round. Any log keeps the genes' order, which no replicate does, and shortens the tail."""
    shorter, longer = sorted(column.max() / np.median(column) for column in (one, other))
    return bool(longer > 2 * shorter and (np.diff(other[np.lexsort((other, one))]) >= 0).all())


def _spread(values: np.ndarray) -> float:
    return float(np.median(np.abs(values - np.median(values))))


def one_sample_measures(table: Table, options: ReadOptions) -> list[str]:
    """The titles of the measures, if the table holds a single sample."""
    titles = table.columns.index
    if len(titles) > _MOST_COLUMNS or not titles.is_unique or matching(titles, options.samples).any():
        return []
    words = [headers.words(title) for title in titles]
    shared = set(words[0]).intersection(*words)  # the sample's name, as in `S1_TPM` and `S1_FPKM`
    own = [" ".join(word for word in title if word not in shared) for title in words]
    is_measure = headers.measure_mask(list(titles)) | (headers.measure_mask(own) & bool(shared))
    is_measure |= len(titles) == 1 and headers.is_placeholder(titles[0])
    if is_measure.all() or not is_measure.any():
        return list(titles[is_measure])
    if headers.word_mask(headers.STATISTIC, titles).sum() > 1:  # a test's mean, as edgeR's `logCPM` is
        return []
    has_genes = headers.title_matches(headers.GENE, table.corner) or are_genes(table.rows.index[:_ROWS])
    if not (has_genes or len(table.rows) > _ROWS or options.orientation == "genes-in-rows"):
        return []
    # Two other columns that follow the measure are samples, which it summarises.
    correlation = Comparison(table.values[evenly_spaced(len(table.rows), _ROWS)].astype(float)).correlation
    follows = (correlation[is_measure] > CORRELATED).any(axis=0) & ~is_measure
    # A title such as `FPKM_conf_lo` only qualifies a measure.
    qualifies = headers.word_mask(headers.VARIANT, titles)
    is_measure |= qualifies & headers.word_mask(headers.COUNTS, titles)
    return list(titles[is_measure]) if (follows & ~qualifies).sum() < 2 else []


def chosen_column(table: Table, measures: list[str], layer: str | None) -> int:
    """The position of the measure to read. `layer` may name any column."""
    titles = list(table.columns.index)
    if layer is not None:
        return titles.index(named_measure(titles, layer, table.name))
    measure = preferred(measures, (table.values[:, titles.index(title)] for title in measures))
    if len(titles) > 1:
        # Without the file's name, this is said once for a hundred files.
        say(f"Read the column {measure!r}. `layer` chooses among {listing(titles, 8)}.")
    return titles.index(measure)


def long_form_keys(table: Table) -> tuple[pd.Series, pd.Series] | None:
    """The gene and the sample of each row, if the table is in long form."""
    is_measured = any(map(headers.is_measure, table.columns.index[:_MOST_NUMERIC]))
    if len(table.columns) > _MOST_NUMERIC or not (is_measured or len(table.rows.columns)):
        return None
    labels = [pd.Series(table.rows.index, table.rows.index, name=table.corner)]
    labels += [column for _, column in table.rows.items()]
    genes = next((column for column in labels if headers.title_matches(headers.GENE, column.name)), None)
    if genes is None:
        genes = next((column for column in labels if are_genes(pd.Index(column[:_FIRST_ROWS]))), None)
    if genes is None and (is_measured or len(table.columns) == 1):
        genes = max(labels, key=pd.Series.nunique)
    if genes is None or not 1 < (n_genes := genes.nunique()) <= 0.6 * len(genes):
        return None
    codes = pd.factorize(genes, use_na_sentinel=False)[0]
    others = [column for column in labels if column is not genes and 1 < column.nunique() <= len(genes) / 2]
    keys = [
        column
        for column in others
        if pd.Index(pd.factorize(column, use_na_sentinel=False)[0] * (n_genes + 1) + codes).is_unique
        and 2 * len(genes)
        > n_genes * column.nunique() * (not headers.title_matches(headers.SAMPLE, column.name))
    ]
    names_samples = any(headers.title_matches(headers.SAMPLE, column.name) for column in others)
    if keys and (names_samples or is_measured or len(table.columns) == 1):
        return genes, max(keys, key=lambda column: headers.title_matches(headers.SAMPLE, column.name))
    if names_samples or (is_measured and pd.Series(codes).value_counts().nunique() == 1):
        raise InputError(
            f"{table.name} is in long form, with several rows for each of its {n_genes:,} genes, and no one "
            f"column tells those rows apart. {_ADVICE}"
        )
    return None


def long_form_measures(table: Table, layer: str | None) -> list[str]:
    """The titles of the columns that may hold the values."""
    titles = list(table.columns.index)
    measures = [title for title in titles if headers.is_measure(title)]
    if not measures and len(titles) > 1 and layer is None:
        raise choose_layer(f"{table.name} is in long form, and has several columns of numbers", titles)
    return measures or titles


def pivoted(table: Table, column: int, genes: pd.Series, samples: pd.Series) -> Table:
    """Genes by samples, from the values of one column."""
    (gene_codes, gene_names), (sample_codes, sample_names) = (
        pd.factorize(key, use_na_sentinel=False) for key in (genes, samples)
    )
    if (n_absent := len(gene_names) * len(sample_names) - len(genes)) > 0:
        raise InputError(
            f"{table.name} is in long form, and lacks a row for {n_absent:,} pairs of {genes.name!r} and "
            f"{samples.name!r}, which could be zeros or missing values. {_ADVICE}"
        )
    values = np.empty((len(gene_names), len(sample_names)), table.values.dtype)
    values[gene_codes, sample_codes] = table.values[:, column]
    rest = table.with_annotations(np.arange(len(table.columns)) != column).rows
    rest = rest.drop(columns=[genes.name, samples.name], errors="ignore")
    say(
        f"{table.name} is in long form. Made a table of {table.columns.index[column]!r} by {genes.name!r} "
        f"and {samples.name!r}, whose samples are {listing(sample_names, 3)}."
    )
    rows, columns = _constant(rest, gene_codes, gene_names), _constant(rest, sample_codes, sample_names)
    return Table(table.name, values, rows, columns)


def _constant(annotations: pd.DataFrame, codes: np.ndarray, names: pd.Index) -> pd.DataFrame:
    """The annotations that have one value for each of `names`."""
    groups = annotations.groupby(codes)
    kept = [title for title in annotations if (groups[title].nunique(dropna=False) == 1).all()]
    return table_of(names, groups.head(1)[kept].items())

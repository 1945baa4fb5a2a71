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

UNNAMED = "unnamed"  # the measure of columns that are named only after their sample
_ROWS = 1000  # that are looked at

# Several measures of each sample.
_MOST_SEARCHED_COLUMNS = 10_000  # more are single cells
_MOST_AFFIXES = 40  # that are tried as measures

# A table of one sample.
_MOST_ONE_SAMPLE_COLUMNS = 20

# A table in long form.
_MOST_LONG_FORM_COLUMNS = 12  # of numbers; a table with more has one for each sample or gene
_FIRST_ROWS = 1000  # in which a column's names are tested for being genes
_PIVOT_ADVICE = "Pivot it to a row for each gene and a column for each sample"


def find_measures(column_names: Sequence[str], values: np.ndarray) -> Measures:
    """Finds the measures that the column names repeat for each sample, if any.

    `values` is (n_genes, n_columns). `ctrl_1`, `ctrl_2`, `drug_1`, `drug_2` repeat in the same way. So the
    parts that differ must name units, or the values must be the same numbers, rescaled or logged.
    """
    if len(column_names) > _MOST_SEARCHED_COLUMNS:
        return {}
    distinct = {tuple(grid): grid for grid in _grids(column_names)}.values()
    grids = [grid for grid in distinct if _name_units(grid) or _are_rescaled(grid, values)]
    return max(grids, key=lambda grid: (min(map(len, grid.values())), len(grid)), default={})


def preferred(measures: Iterable[str], values: Iterable[np.ndarray]) -> str:
    """Chooses the measure to read: counts first, then other abundances, then the first.

    `values` holds a column (n_genes,) of each measure.
    """

    def rank(measure: str, column: np.ndarray) -> tuple[bool, ...]:
        present = column[np.isfinite(column)]
        is_whole = bool((present == np.rint(present)).all())
        names_unit = measure == UNNAMED or headers.has_word(headers.UNIT, measure)
        is_statistic = any(headers.has_word(kind, measure) for kind in (headers.STATISTIC, headers.SPREAD))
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
    """Gives the measure that `layer` names, apart from case and punctuation. Errors call the table `name`."""
    alike = [measure for measure in measures if headers.words(measure) == headers.words(layer)]
    if not alike:
        raise choose_layer(f"{name} has no measure {layer!r}", measures)
    return layer if layer in measures else alike[0]


def are_test_results(measures: Measures, values: np.ndarray) -> bool:
    """Whether the measures repeat for each comparison, as fold changes and p-values do, not each sample.

    `values` is (n_genes, n_columns).
    """
    if any(headers.has_word(headers.UNIT, measure) for measure in measures):
        return False
    if UNNAMED not in measures:
        return bool(headers.word_mask(headers.STATISTIC, measures).sum() > 1)
    # An array's samples have p-values of detection, which nobody adjusts. Log fold changes lie around 0.
    bare = _compared(values, list(measures[UNNAMED].values()))
    are_changes = (bare.is_centered & ~bare.is_large).any() and headers.comparison_mask(list(measures)).any()
    return bool(are_changes or headers.word_mask(headers.ADJUSTED_P_VALUE, measures).any())


def pass_for_other_samples(measures: Measures, values: np.ndarray) -> tuple[str, str] | None:
    """Finds two measures whose columns agree as samples do but, unlike one sample's, share no noise.

    So it is with `DMSO_1`, `DMSO_2`, `TPM_1` and `TPM_2`, where TPM is a drug. `values` is (n_genes,
    n_columns).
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


def _grids(column_names: Sequence[str]) -> Iterator[Measures]:
    """Yields the sets of prefixes, or of suffixes, that go with the same sample names."""
    for is_suffix in (True, False):
        by_affix: Measures = defaultdict(dict)
        for column, name in enumerate(column_names):
            for gap in headers.WORD_GAP.finditer(name):
                before = name[: gap.start()]
                after = name[gap.end() :]
                if before and after:
                    affix = after if is_suffix else before
                    sample = before if is_suffix else after
                    by_affix[affix][sample] = column
        repeated = [affix for affix, columns in by_affix.items() if len(columns) > 1]
        affixes = sorted(repeated, key=lambda affix: -len(by_affix[affix]))[:_MOST_AFFIXES]
        for anchor in affixes:
            names = by_affix[anchor]
            grid = {affix: by_affix[affix] for affix in affixes if _mostly_same(by_affix[affix], names)}
            plain = {name: column for column, name in enumerate(column_names) if name in names}
            if _mostly_same(plain, names):
                grid[UNNAMED] = plain
            if len(grid) > 1:
                yield dict(sorted(grid.items(), key=lambda item: min(item[1].values())))


def _mostly_same(one: dict[str, int], other: dict[str, int]) -> bool:
    return len(one.keys() & other.keys()) > max(1, len(one) / 2, len(other) / 2)


def _name_units(grid: Measures) -> bool:
    """Whether the measures' names differ by a unit or a p-value, or by the spread of a shared unit."""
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
    names = [name for name in first if name in second][:2]
    if len(names) < 2:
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
    return _median_deviation(fold_change - (logs[:, 2] - logs[:, 3])) < min(
        0.003, 0.02 * _median_deviation(fold_change)
    )


def _is_log_of(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether either column is a log of the other.

    Any log keeps the genes' order, which no replicate does, and shortens the tail.
    """
    shorter, longer = sorted(column.max() / np.median(column) for column in (one, other))
    return bool(longer > 2 * shorter and (np.diff(other[np.lexsort((other, one))]) >= 0).all())


def _median_deviation(values: np.ndarray) -> float:
    return float(np.median(np.abs(values - np.median(values))))


def one_sample_measures(table: Table, options: ReadOptions) -> list[str]:
    """Gives the names of the columns that are measures if the table holds a single sample, else none."""
    column_names = table.columns.index
    if (
        len(column_names) > _MOST_ONE_SAMPLE_COLUMNS
        or not column_names.is_unique
        or matching(column_names, options.samples).any()
    ):
        return []
    words = [headers.words(name) for name in column_names]
    shared = set(words[0]).intersection(*words)  # the sample's name, as in `S1_TPM` and `S1_FPKM`
    own = [" ".join(word for word in own_words if word not in shared) for own_words in words]
    is_measure = headers.measure_mask(list(column_names))
    if shared:
        is_measure |= headers.measure_mask(own)
    if len(column_names) == 1 and headers.is_placeholder(column_names[0]):
        is_measure[0] = True
    if is_measure.all() or not is_measure.any():
        return list(column_names[is_measure])
    if headers.word_mask(headers.STATISTIC, column_names).sum() > 1:  # a test's mean, as edgeR's `logCPM` is
        return []
    has_genes = headers.title_matches(headers.GENE, table.corner) or are_genes(table.rows.index[:_ROWS])
    if not (has_genes or len(table.rows) > _ROWS or options.orientation == "genes-in-rows"):
        return []
    # Two other columns that follow the measure are samples, which it summarises.
    correlation = Comparison(table.values[evenly_spaced(len(table.rows), _ROWS)].astype(float)).correlation
    follows = (correlation[is_measure] > CORRELATED).any(axis=0) & ~is_measure
    # A name such as `FPKM_conf_lo` only qualifies a measure.
    qualifies = headers.word_mask(headers.VARIANT, column_names)
    is_measure |= qualifies & headers.word_mask(headers.COUNTS, column_names)
    return list(column_names[is_measure]) if (follows & ~qualifies).sum() < 2 else []


def chosen_column(table: Table, measures: list[str], layer: str | None) -> int:
    """Gives the position of the measure to read. `layer` may name any column."""
    column_names = list(table.columns.index)
    if layer is not None:
        return column_names.index(named_measure(column_names, layer, table.name))
    measure = preferred(measures, (table.values[:, column_names.index(name)] for name in measures))
    if len(column_names) > 1:
        # Without the file's name, this is said once for a hundred files.
        say(f"Read the column {measure!r}. `layer` chooses among {listing(column_names, 8)}.")
    return column_names.index(measure)


def long_form_keys(table: Table) -> tuple[pd.Series, pd.Series] | None:
    """Gives each row's gene and sample, both (n_rows,), if the table is in long form, else None."""
    is_measured = any(map(headers.is_measure, table.columns.index[:_MOST_LONG_FORM_COLUMNS]))
    if len(table.columns) > _MOST_LONG_FORM_COLUMNS or not (is_measured or len(table.rows.columns)):
        return None
    has_value_column = is_measured or len(table.columns) == 1
    labels = [pd.Series(table.rows.index, table.rows.index, name=table.corner)]
    labels += [column for _, column in table.rows.items()]
    genes = _gene_column(labels, may_guess=has_value_column)
    if genes is None:
        return None
    n_genes = genes.nunique()
    if not 1 < n_genes <= 0.6 * len(genes):
        return None
    gene_codes = pd.factorize(genes, use_na_sentinel=False)[0]
    others = [column for column in labels if column is not genes and 1 < column.nunique() <= len(genes) / 2]
    keys = [column for column in others if _is_sample_key(column, gene_codes, n_genes)]
    names_samples = any(map(_is_called_sample, others))
    if keys and (names_samples or has_value_column):
        return genes, max(keys, key=_is_called_sample)
    if names_samples or (is_measured and pd.Series(gene_codes).value_counts().nunique() == 1):
        raise InputError(
            f"{table.name} is in long form, with several rows for each of its {n_genes:,} genes, and no one "
            f"column tells those rows apart. {_PIVOT_ADVICE}"
        )
    return None


def _gene_column(labels: list[pd.Series], *, may_guess: bool) -> pd.Series | None:
    """Finds the column of genes by its name, else by its cells, else as the most varied if `may_guess`."""
    for column in labels:
        if headers.title_matches(headers.GENE, column.name):
            return column
    for column in labels:
        if are_genes(pd.Index(column[:_FIRST_ROWS])):
            return column
    return max(labels, key=pd.Series.nunique) if may_guess else None


def _is_called_sample(column: pd.Series) -> bool:
    return headers.title_matches(headers.SAMPLE, column.name)


def _is_sample_key(column: pd.Series, gene_codes: np.ndarray, n_genes: int) -> bool:
    """Whether a column tells each gene's rows apart, and is named for samples or fills most of the matrix."""
    pair_codes = pd.factorize(column, use_na_sentinel=False)[0] * (n_genes + 1) + gene_codes
    if not pd.Index(pair_codes).is_unique:
        return False
    return _is_called_sample(column) or 2 * len(column) > n_genes * column.nunique()


def long_form_measures(table: Table, layer: str | None) -> list[str]:
    """Gives the names of the columns that may hold the values of a table in long form."""
    column_names = list(table.columns.index)
    measures = [name for name in column_names if headers.is_measure(name)]
    if not measures and len(column_names) > 1 and layer is None:
        raise choose_layer(f"{table.name} is in long form, and has several columns of numbers", column_names)
    return measures or column_names


def pivoted(table: Table, column: int, genes: pd.Series, samples: pd.Series) -> Table:
    """Pivots the values at position `column` to a table (n_genes, n_samples). No pair may be lacking.

    `genes` and `samples` are (n_rows,), as from `long_form_keys`.
    """
    gene_codes, gene_names = pd.factorize(genes, use_na_sentinel=False)
    sample_codes, sample_names = pd.factorize(samples, use_na_sentinel=False)
    n_absent = len(gene_names) * len(sample_names) - len(genes)
    if n_absent > 0:
        raise InputError(
            f"{table.name} is in long form, and lacks a row for {n_absent:,} pairs of {genes.name!r} and "
            f"{samples.name!r}, which could be zeros or missing values. {_PIVOT_ADVICE}"
        )
    values = np.empty((len(gene_names), len(sample_names)), table.values.dtype)
    values[gene_codes, sample_codes] = table.values[:, column]
    rest = table.with_annotations(np.arange(len(table.columns)) != column).rows
    rest = rest.drop(columns=[genes.name, samples.name], errors="ignore")
    say(
        f"{table.name} is in long form. Made a table of {table.columns.index[column]!r} by {genes.name!r} "
        f"and {samples.name!r}, whose samples are {listing(sample_names, 3)}."
    )
    rows = _constant_annotations(rest, gene_codes, gene_names)
    columns = _constant_annotations(rest, sample_codes, sample_names)
    return Table(name=table.name, values=values, rows=rows, columns=columns)


def _constant_annotations(annotations: pd.DataFrame, codes: np.ndarray, names: pd.Index) -> pd.DataFrame:
    """The annotations that have one value for each of `names`."""
    groups = annotations.groupby(codes)
    kept = [name for name in annotations if (groups[name].nunique(dropna=False) == 1).all()]
    return table_of(names, groups.head(1)[kept].items())

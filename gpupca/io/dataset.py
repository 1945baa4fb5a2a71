"""What every reader is asked and what it gives: a matrix with its tables of samples and genes."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from gpupca.blocks.sources import Columns, DenseSource, Rows, Source
from gpupca.errors import InputError
from gpupca.messages import listing, say
from gpupca.missing import MissingValues

INPUT_NAME = "input_name"  # the column that keeps a renamed sample's name in the input
SOURCE = "source"  # the column that says which of several inputs a sample came from

Orientation = Literal["auto", "samples-in-rows", "genes-in-rows"]


class LayerError(InputError):
    """A refusal of `layer`, or of its absence. `choices` holds the values that would do, if known."""

    choices: Collection[str] = ()


def choose_layer(problem: str, choices: Collection[str]) -> LayerError:
    """The error for a matrix that is absent or ambiguous."""
    if not choices:
        return LayerError(f"{problem}, and holds no other matrix")
    error = LayerError(f"{problem}. Set `layer` to one of: {listing(choices, most=30)}")
    error.choices = choices
    return error


def text_index(names: Iterable[object]) -> pd.Index:
    """Gives the names as an index of strings, without NULs, which would end a string in HDF5."""
    if isinstance(names, pd.Index):  # iterating over Arrow's strings takes ten times as long
        names = names.tolist()
    return pd.Index([str(name).replace("\0", "") for name in names], dtype=object)


def storable_title(title: str) -> str:
    """Gives a column name that can be saved.

    HDF5 takes a slash for a path, and anndata reserves `_index`.
    """
    return {"": "unnamed", ".": "unnamed", "_index": "index"}.get(title, title.replace("/", "_"))


def with_storable_titles(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its columns under the names that options are looked up by."""
    return table.set_axis(made_unique(storable_title(str(name)) for name in table.columns), axis=1)


def table_of(names: Iterable[object], columns: Iterable[tuple[object, Any]] = ()) -> pd.DataFrame:
    """Builds a table that can be saved, indexed by `names`, from pairs of a column name and its values.

    The values go by position, one for each name. Repeated column names are numbered.
    """
    index = text_index(names)
    pairs = list(columns)
    column_names = made_unique(map(storable_title, text_index(name for name, _ in pairs)))
    data = {
        name: _storable(pd.Series(values).set_axis(index))
        for name, (_, values) in zip(column_names, pairs, strict=True)
    }
    return pd.DataFrame(data, index=index)


def with_plain_values(table: pd.DataFrame) -> pd.DataFrame:
    """A caller's own table, with lists and other objects as text, and without NULs."""
    if not _is_plain(table.index):
        table = table.set_axis(text_index(table.index))
    for position, (_, column) in enumerate(table.items()):
        if not _is_plain(column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column):
            table.isetitem(position, _storable(column))
    return table


def _is_plain(values: pd.Index | pd.Series) -> bool:
    """Whether the values can be saved as they are: no NULs, and no objects other than strings."""
    if isinstance(values.dtype, pd.StringDtype):  # what pandas 3 makes of text
        return not values.str.contains("\0", regex=False).any()
    if values.dtype != object:
        return True
    try:
        return "\0" not in "".join(values.dropna().tolist())
    except TypeError:
        return False


def say_set_aside(rows: pd.DataFrame, name: str) -> None:
    """Tells the user that the columns of `rows`, if it has any, were kept out of the matrix."""
    if len(rows.columns):
        say(f"{name}: kept as annotations, outside the matrix: {listing(rows.columns, 8)}.")


def _storable(column: pd.Series) -> pd.Series:
    """Gives the column in a type that h5ad can store: numbers, booleans, categories or text."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        if categories.dtype.kind in "iufb" or (
            categories.inferred_type == "string" and _is_plain(categories)
        ):
            return column
        return column.cat.rename_categories(made_unique(text_index(categories)))
    if isinstance(column.array, pd.arrays.IntegerArray | pd.arrays.BooleanArray) and column.hasnans:
        return column
    column = column.infer_objects()
    if column.dtype.kind in "iuf" or column.isna().all():
        is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf"
        return column if is_plain else pd.to_numeric(column.astype(object).where(column.notna(), np.nan))
    if column.dtype.kind == "b" and not column.hasnans:
        return column.astype(bool)
    text = column.astype(object).map(lambda cell: str(cell).replace("\0", ""), na_action="ignore")
    text = text.astype(object)
    return text.astype("category") if text.hasnans else text  # plain text cannot be stored with gaps


def made_unique(names: Iterable[str]) -> list[str]:
    """Gives the names with their repeats numbered `name-1`, `name-2`..., as in anndata."""
    unique = list(names)
    taken = set(unique)
    n_uses = Counter[str]()
    for position, name in enumerate(unique):
        if n_uses[name]:
            while (candidate := f"{name}-{n_uses[name]}") in taken:
                n_uses[name] += 1
            unique[position] = candidate
            taken.add(candidate)
        n_uses[name] += 1
    return unique


def renamed(samples: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """The samples under new names, with the first names they had kept in a column."""
    if INPUT_NAME not in samples:
        samples = samples.assign(**{INPUT_NAME: pd.Series(samples.index, samples.index, dtype=object)})
    return samples.set_axis(text_index(names))


@dataclass(frozen=True)
class ReadOptions:
    """The caller's choices of what to read, and the memory and threads that reading may use."""

    layer: str | None = None  # which matrix of a file: an AnnData layer, "raw", a genome, an HDF5 path...
    sample_sheet: str | PathLike[str] | pd.DataFrame | None = None
    orientation: Orientation = "auto"
    orient_frames: bool = False  # treat a DataFrame like a text table, instead of as samples in rows
    memory: int = 2**30  # bytes that reading may hold
    threads: int = 1
    known_genes: pd.Index | None = None  # names that mark the gene axis, as when projecting
    samples: Sequence[str] | None = None  # names or patterns, such as `*_count`, of those to read


@dataclass(frozen=True)
class Sheet:
    """A sample sheet as it was read, before its rows are matched to samples."""

    table: pd.DataFrame  # whatever could name samples is an ordinary column
    delimiter: str | None = None  # of a file, whose cells stay text until the rows that matter are known
    first_row: tuple[str, ...] = ()  # of a file: the cells that became the column names

    def __len__(self) -> int:
        return len(self.table)


@dataclass(frozen=True)
class Exclusion:
    """The genes that were left out of a dataset, and the matrix and the table that still have them."""

    positions: np.ndarray
    matrix: Source
    genes: pd.DataFrame


@dataclass(frozen=True)
class Dataset:
    """A matrix with samples in rows. The tables are the dataset's own copies, indexed by name."""

    matrix: Source  # (n_samples, n_genes)
    samples: pd.DataFrame
    genes: pd.DataFrame  # symbols, where the index holds ids, are in a column such as `gene_name`
    name: str  # what messages call the input
    from_file: bool = True
    named_genes: bool = True  # False for bare arrays, whose genes are known only by position
    log_base: float | None = None  # as scanpy's `log1p` recorded it
    pending_sheet: Sheet | None = None  # describes the samples that these rows will be summed into
    exclusion: Exclusion | None = None
    missing: MissingValues | None = None  # what was done with its missing values
    steps: tuple[str, ...] = ()  # what was done to the input, as sentences for a paper's methods

    @property
    def excluded_genes(self) -> np.ndarray:
        """The positions (n_excluded,) in the input of the genes that were left out."""
        return np.empty(0, np.intp) if self.exclusion is None else self.exclusion.positions

    def excluding_genes(self, positions: np.ndarray) -> "Dataset":
        """Gives the dataset without the genes at `positions` among those that it still has.

        `with_all_genes` puts all back, and a model remembers which were left out.
        """
        if not positions.size:
            return self
        whole = self.with_all_genes()
        everything = np.arange(len(whole.genes))
        kept = np.delete(np.delete(everything, self.excluded_genes), positions)
        exclusion = Exclusion(np.delete(everything, kept), whole.matrix, whole.genes)
        return replace(
            self, matrix=Columns(whole.matrix, kept), genes=whole.genes.iloc[kept], exclusion=exclusion
        )

    def with_genes(self, positions: np.ndarray) -> "Dataset":
        """Gives the dataset with only the genes at `positions` (n_kept,), which must be rising."""
        return self.excluding_genes(np.delete(np.arange(len(self.genes)), positions))

    def with_all_genes(self) -> "Dataset":
        """Gives the dataset with every gene that was left out put back."""
        if self.exclusion is None:
            return self
        return replace(self, matrix=self.exclusion.matrix, genes=self.exclusion.genes, exclusion=None)

    def with_samples(self, kept: np.ndarray) -> "Dataset":
        """Gives the dataset with only the samples in the mask `kept` (n_samples,)."""
        whole = self.with_all_genes()
        whole = replace(whole, matrix=Rows(whole.matrix, kept), samples=whole.samples[kept])
        return whole.excluding_genes(self.excluded_genes)

    def without_samples(self, dropped: np.ndarray, why: str, *, named: bool = False) -> "Dataset":
        """Gives the dataset without the samples in the mask `dropped` (n_samples,).

        It tells the user `why`, and with `named` also which they are, and records that in `steps`.
        """
        if not dropped.any():
            return self
        names = self.samples.index[dropped]
        reason = f"{why} ({listing(names)})" if named else why
        if dropped.all():
            raise InputError(f"{self.name} has no samples left after leaving out those {reason}")
        say(f"Left out {len(names):,} of {len(dropped):,} samples {reason}.")
        were = "was" if len(names) == 1 else "were"
        how = f"{were} left out: {listing(names, 20)}" if named else f"{why} {were} left out"
        # Whether the rows are samples or cells is not known yet.
        step = f"{len(names):,} of {len(dropped):,} expression profiles {how}."
        return self.with_samples(~dropped).with_step(step)

    def with_step(self, step: str) -> "Dataset":
        """Gives the dataset with one more sentence in `steps`."""
        return replace(self, steps=(*self.steps, step))


class MixedColumn(NamedTuple):
    """Numbers among words: an annotation such as chromosomes, or a sample with a faulty cell."""

    title: str
    cells: np.ndarray  # (n_rows,), as text
    error: InputError  # to raise if it is a sample


@dataclass(frozen=True)
class Table:
    """A matrix in memory as a file or data frame lays it out, with genes in either rows or columns."""

    name: str
    values: np.ndarray  # (n_rows, n_columns)
    rows: pd.DataFrame  # their names, and the columns that are outside the matrix
    columns: pd.DataFrame  # the names and annotations of the matrix's columns
    corner: str = ""  # the name of the column that holds the rows' names
    mixed: tuple[MixedColumn, ...] = ()

    def transposed(self) -> "Table":
        """Gives the table with rows and columns swapped, and without `corner` and `mixed`."""
        return Table(name=self.name, values=self.values.T, rows=self.columns, columns=self.rows)

    def without_rows(self, unwanted: np.ndarray) -> "Table":
        """Gives the table without the rows in the mask `unwanted` (n_rows,). Some must remain."""
        if unwanted.all():
            raise InputError(f"{self.name} holds only summary rows")
        index = _as_slice(np.flatnonzero(~unwanted))
        mixed = tuple(column._replace(cells=column.cells[index]) for column in self.mixed)
        return replace(self, values=self.values[index], rows=self.rows.iloc[index], mixed=mixed)

    def with_columns(self, positions: np.ndarray) -> "Table":
        """Gives the table with only the matrix's columns at `positions` (n_kept,)."""
        index = _as_slice(positions)
        return replace(self, values=self.values[:, index], columns=self.columns.iloc[index])

    def with_annotations(self, aside: np.ndarray) -> "Table":
        """Gives the table with the columns in the mask `aside` (n_columns,) moved from matrix to `rows`."""
        if not aside.any():
            return self
        moved = zip(self.columns.index[aside], self.values[:, aside].T, strict=True)
        rows = table_of(self.rows.index, [*self.rows.items(), *moved])
        return replace(self.with_columns(np.flatnonzero(~aside)), rows=rows)

    def with_row_annotations(self, rows: np.ndarray) -> "Table":
        """Gives the table with the rows in the mask `rows` (n_rows,) copied into `columns`."""
        added = zip(self.rows.index[rows], self.values[rows], strict=True)
        return replace(self, columns=table_of(self.columns.index, [*self.columns.items(), *added]))

    def one_sample(self, column: int, sample: str) -> "Table":
        """Gives the table with only the matrix's column at position `column`, renamed `sample`."""
        return replace(self, values=self.values[:, [column]], columns=table_of([sample]))

    def with_genes_in_rows(self) -> Dataset:
        """Gives the dataset (n_columns, n_rows) whose genes are this table's rows."""
        return Dataset(
            matrix=DenseSource(self.values.T), samples=self.columns, genes=self.rows, name=self.name
        )


def _as_slice(positions: np.ndarray) -> slice | np.ndarray:
    """Gives consecutive positions as a slice, which saves a copy. What is left out is mostly at the ends."""
    return slice(positions[0], positions[-1] + 1) if (np.diff(positions) == 1).all() else positions

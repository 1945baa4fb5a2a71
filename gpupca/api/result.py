"""`gpupca.PCAResult` and `gpupca.load`."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpupca.api.arguments import Cluster, Data, Names, Selection, Sheet, suggesting_keywords
from gpupca.api.outputs import check_file, input_files, input_paths
from gpupca.choices import Orientation
from gpupca.decomposition import Decomposition
from gpupca.errors import InputError
from gpupca.io.genes.names import gene_names
from gpupca.io.output.atomic import file_with_receipt
from gpupca.io.output.h5ad import write_h5ad
from gpupca.messages import listing, quietly
from gpupca.pipeline.model import Model, read, to_slots
from gpupca.pipeline.options import InputOptions
from gpupca.pipeline.project import RESIDUAL, gene_values, project
from gpupca.report import tables
from gpupca.report.page import result_view
from gpupca.report.wording import pc_names

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes


_MOST_VALUES_KEPT = 20_000_000  # of an input that a result keeps alive, for `plot` to read genes from


@dataclass(frozen=True, eq=False)
class Origin:
    """An input and the options that it was read with."""

    get_data: Callable[[], Any]  # gives None once the data are gone
    options: InputOptions

    @classmethod
    def from_input(cls, data: Any, options: InputOptions) -> Origin:
        """Remember a path or a small matrix. A large matrix is not kept alive for the result's sake."""
        local = replace(options, client=None, workers=None, gpus=None)
        local = replace(
            local, sample_sheet=_absolute(local.sample_sheet), annotation=_absolute(local.annotation)
        )
        data = _absolute(data)
        parts = data if isinstance(data, list | tuple) else [data]
        if sum(math.prod(getattr(part, "shape", ())) for part in parts) <= _MOST_VALUES_KEPT:
            return cls(lambda: data, local)
        try:
            return cls(weakref.ref(data), local)
        except TypeError:  # such as a list of matrices
            return cls(_nothing, local)

    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        """Pickle as None: like a saved result, a pickled one holds no expression values."""
        return _nothing, ()


def _absolute(given: Any) -> Any:
    """Put paths in a form that outlasts a change of directory. Anything else is returned as it is."""
    if isinstance(given, list | tuple) and given and isinstance(given[0], str | PathLike):
        return list(map(_absolute, given))
    return Path(given).expanduser().absolute() if isinstance(given, str | PathLike) else given


def _nothing() -> None:
    return None


@dataclass(frozen=True, eq=False, repr=False)
class PCAResult(Decomposition):
    """Scores, loadings and variances, and the model that places new samples among them.

    Attributes:
        scores: Samples by components.
        samples: A table with a row for each row of `scores`.
        loadings: Used genes by components. Each column has length 1.
        genes: A table with a row for each row of `loadings`.
        variance: Each component's, with divisor n - 1.
        variance_ratio: Each component's fraction of the used genes' total variance.
        gene_variance: Each used gene's, as prepared.
        method: How the result was made, and its largest residual.
        model: All else that was fitted, which `project` applies to new samples.
        metrics: In a result of `qc`, each sample's `cluster`, `status` and the checks' figures.
    """

    model: Model
    inputs: tuple[Path, ...] = ()  # the files that were read, which `save` never replaces
    metrics: pd.DataFrame | None = None
    origin: Origin | None = None  # the input, for `plot` to read a gene from
    projected: bool = False  # whether `project` placed the samples

    def scores_frame(self) -> pd.DataFrame:
        """The scores, with a row for each sample by name and the columns PC1, PC2, ...

        Example:
            >>> import gpupca
            >>> gpupca.pca([[0, 1], [2, 1], [4, 1]], 1).scores_frame()["PC1"].round(6).tolist()
            [-2.0, 0.0, 2.0]
        """
        return pd.DataFrame(self.scores, self.samples.index, pc_names(len(self.variance)), copy=True)

    def loadings_frame(self) -> pd.DataFrame:
        """The loadings, with a row for each used gene by id. `gene_labels` has the symbols in that order.

        Example:
            >>> import gpupca
            >>> gpupca.pca([[0, 1], [2, 1], [4, 1]], 1).loadings_frame()["PC1"].round(6).tolist()
            [1.0, 0.0]
        """
        return pd.DataFrame(self.loadings, self.genes.index, pc_names(len(self.variance)), copy=True)

    @suggesting_keywords
    def project(
        self,
        data: Data,
        *,
        layer: str | None = None,
        sample_sheet: Sheet | None = None,
        orientation: Orientation = "auto",
        samples: Names | None = None,
        cells: bool | None = None,
        annotation: Sheet | None = None,
        exclude: Selection | None = None,
        min_counts: float | None = None,
        pseudobulk: Names | None = None,
        device: str = "auto",
        threads: int | None = None,
        memory: str | int | None = None,
        gpu_memory: str | int | None = None,
        client: Cluster | None = None,
        workers: int | None = None,
        gpus: str | int | None = None,
    ) -> PCAResult:
        """Place new samples on these components, matched by gene and prepared as the fitted ones were.

        The keywords say what to read and where to run, as for `pca`.

        Returns:
            This result with the scores and the table of the new samples. The table gains `residual`, each
            sample's distance off the components.

        Example:
            >>> import gpupca
            >>> result = gpupca.pca([[0.5, 1], [2.5, 1], [4.5, 1]], 1)
            >>> result.project([[3.5, 1]]).scores.round(6).tolist()
            [[1.0]]
        """
        keywords = dict(locals())
        del keywords["self"], keywords["data"]
        options = InputOptions(**keywords)
        scores, table = project(self.model, self.loadings, data, options)
        inputs = self.inputs + input_files(data, keywords)
        origin = Origin.from_input(data, options)
        return replace(
            self, scores=scores, samples=table, inputs=inputs, metrics=None, origin=origin, projected=True
        )

    @suggesting_keywords
    def transform(
        self,
        data: Data,
        *,
        layer: str | None = None,
        sample_sheet: Sheet | None = None,
        orientation: Orientation = "auto",
        samples: Names | None = None,
        cells: bool | None = None,
        annotation: Sheet | None = None,
        exclude: Selection | None = None,
        min_counts: float | None = None,
        pseudobulk: Names | None = None,
        device: str = "auto",
        threads: int | None = None,
        memory: str | int | None = None,
        gpu_memory: str | int | None = None,
        client: Cluster | None = None,
        workers: int | None = None,
        gpus: str | int | None = None,
    ) -> np.ndarray:
        """The scores of new samples, as `project` gives them.

        Example:
            >>> import gpupca
            >>> gpupca.pca([[0.5, 1], [2.5, 1], [4.5, 1]], 1).transform([[3.5, 1]]).round(6).tolist()
            [[1.0]]
        """
        keywords = dict(locals())
        del keywords["self"]
        return self.project(**keywords).scores

    def plot(
        self,
        color: str | ArrayLike | None = None,
        *,
        shape: str | ArrayLike | None = None,
        label: bool | str | ArrayLike | None = None,
        pcs: tuple[int, int] = (1, 2),
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the samples on two components, with Matplotlib.

        Args:
            color: A column of `samples` or of `metrics`, such as "cluster" or "status"; a gene's symbol or
                id; or a value for each sample. A gene is read again from the input, and normalised.
            shape: A column or a value for each sample, with at most 12 different values.
            label: The points to name: True for all, "flagged", a list of names or a mask. Or a column,
                whose values are written instead of the names.
            pcs: The components, counted from 1.
            ax: Where to draw. By default, in a new figure.

        Returns:
            The axes. `ax.figure.savefig(path)` saves the plot.

        Example:
            >>> import gpupca
            >>> result = gpupca.pca([[0, 1], [2, 1], [4, 0]])
            >>> ax = result.plot(color=["ko", "wt", "ko"], label=True)
            >>> [text.get_text() for text in ax.get_legend().get_texts()]
            ['ko', 'wt']
        """
        from gpupca.api.plot import plot

        return plot(
            self,
            self.metrics,
            partial(_expression, self),
            color=color,
            shape=shape,
            label=label,
            pcs=pcs,
            ax=ax,
        )

    def to_anndata(self) -> AnnData:
        """An AnnData without `X`, with scanpy's PCA slots: what `save` writes."""
        return to_slots(self, self.model, self.metrics, self.projected).to_anndata()

    def save(self, path: str | PathLike[str]) -> None:
        """Write an h5ad file, or the scores alone if `path` ends in .tsv or .csv.

        A table of projected samples ends with their `residual`. The file appears whole or not at all.
        It replaces only a file that gpupca wrote, and that was neither an input nor changed since.
        """
        target = check_file(path, self.inputs)
        with file_with_receipt(target) as staged:
            if delimiter := tables.DELIMITERS.get(target.suffix.lower()):
                tables.write_table(
                    tables.scores_table(self, [RESIDUAL] if self.projected else []), staged, delimiter
                )
            else:
                write_h5ad(to_slots(self, self.model, self.metrics, self.projected), staged)

    def __repr__(self) -> str:
        leading = ", ".join(f"{fraction:.1%}" for fraction in self.variance_ratio[:3])
        return (
            f"<PCAResult: {len(self.samples):,} samples, {len(self.genes):,} genes, "
            f"{len(self.variance)} components ({leading}{', ...' if len(self.variance) > 3 else ''})>"
        )

    def _repr_html_(self) -> str:
        return result_view(self)


def load(path: str | PathLike[str]) -> PCAResult:
    """Read a result that `PCAResult.save`, `gpupca pca` or `gpupca qc` wrote.

    Example:
        >>> import tempfile, gpupca
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gpupca.pca([[0, 1], [2, 1], [4, 0]]).save(f"{folder}/pca.h5ad")
        ...     gpupca.load(f"{folder}/pca.h5ad").scores.shape
        (3, 2)
    """
    decomposition, model, metrics, projected = read(Path(path).expanduser())
    return PCAResult(
        **vars(decomposition), model=model, inputs=input_paths(path), metrics=metrics, projected=projected
    )


def _expression(result: PCAResult, gene: str) -> pd.Series | None:
    """Read a gene again from the input, normalised as for the components. None if it is unknown."""
    genes = result.model.input_genes
    matches = np.flatnonzero(np.any([names == gene for names in gene_names(genes)], axis=0))
    if not len(matches):
        return None
    if len(ids := genes.index[matches]) > 1:
        raise InputError(f"color: {len(ids)} genes are called {gene!r}. Give one's id: {listing(ids)}.")
    advice = f"Use result.project(data).plot(color={gene!r})"
    if result.origin is None or (data := result.origin.get_data()) is None:
        raise InputError(f"color: this result no longer has the expression values. {advice}")
    with quietly():  # what there is to say about the input was said when it was first read
        scores, _ = project(result.model, result.loadings, data, result.origin.options)
        if not _agree(scores, result.scores):
            raise InputError(f"color: the input has changed since this result was made. {advice}")
        values, _ = gene_values(result.model, matches, data, result.origin.options)
    return pd.Series(values[:, 0], name=gene)


def _agree(scores: np.ndarray, others: np.ndarray) -> bool:
    return scores.shape == others.shape and np.linalg.norm(scores - others) <= 0.01 * np.linalg.norm(others)

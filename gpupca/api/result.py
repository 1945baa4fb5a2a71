"""`gpupca.PCAResult` and `gpupca.load`."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpupca.api.outputs import check_file, files_read, input_paths
from gpupca.io.atomic import atomic_file
from gpupca.pipeline import saved
from gpupca.pipeline.evidence import with_symbols
from gpupca.pipeline.model import Model
from gpupca.pipeline.options import InputOptions
from gpupca.pipeline.project import project
from gpupca.report import tables
from gpupca.result import Decomposition, labels_of

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class PCAResult(Decomposition):
    """Scores, loadings and variances, and the model that places new samples among them."""

    model: Model
    inputs: tuple[Path, ...] = ()  # the files that were read, which `save` never replaces

    @property
    def gene_labels(self) -> pd.Index:
        """The used genes' symbols where the gene table has them, else their ids."""
        return labels_of(with_symbols(self.genes))

    def transform(self, data: Any, **options: Any) -> np.ndarray:
        """The scores of new samples. See `project`."""
        return self.project(data, **options).scores

    def project(self, data: Any, **options: Any) -> "PCAResult":
        """This result with the scores and table of new samples, matched by gene and prepared the same way.

        `options` are `pca`'s keywords for what to read and where to run.
        """
        settings = InputOptions.from_keywords(options, "project")
        inputs = self.inputs + files_read(data, settings.sample_sheet)
        scores, samples = project(self.model, self.loadings, data, settings)
        return replace(self, scores=scores, samples=samples, inputs=inputs)

    def plot(self, color: Any = None, *, pcs: tuple[int, int] = (1, 2), ax: "Axes | None" = None) -> "Axes":
        """Two components, counted from 1, coloured by a column of `samples` or by an array."""
        from gpupca.report.figures import scatter

        return scatter(self, color=color, pcs=pcs, ax=ax)

    def to_anndata(self) -> "AnnData":
        """An AnnData without `X`, with scanpy's PCA slots: what `save` writes."""
        return saved.to_anndata(self, self.model)

    def save(self, path: str | PathLike[str]) -> None:
        """Write an h5ad file, or the scores alone if `path` ends in .tsv or .csv.

        The file appears whole or not at all. It replaces only an earlier result that was not an input.
        """
        target = check_file(path, self.inputs)
        with atomic_file(target) as staged:
            if delimiter := tables.DELIMITERS.get(target.suffix.lower()):
                tables.write_table(tables.scores_table(self), staged, delimiter)
            else:
                saved.write(self.to_anndata(), staged)

    def __repr__(self) -> str:
        shares = ", ".join(f"{share:.1%}" for share in self.variance_ratio[:3])
        return (
            f"<PCAResult: {len(self.samples):,} samples, {len(self.genes):,} genes, "
            f"{len(self.variance)} components ({shares}{', ...' if len(self.variance) > 3 else ''})>"
        )


def load(path: str | PathLike[str]) -> PCAResult:
    """Read a result that `PCAResult.save`, `gpupca pca` or `gpupca qc` wrote."""
    decomposition, model = saved.read(Path(path).expanduser())
    return PCAResult(**vars(decomposition), model=model, inputs=input_paths(path))

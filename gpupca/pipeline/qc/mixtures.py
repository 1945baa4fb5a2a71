"""What summed samples would be if they differed only in their mixture of cell types."""

import numpy as np
import pandas as pd

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block
from gpupca.blocks.passes import Matrix, NotFiniteError, Pass, PassResult, Sums
from gpupca.blocks.sources import DenseSource
from gpupca.io.dataset import Dataset
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.pseudobulk import add_cells, sample_of_each_cell, sample_table
from gpupca.pipeline.qc.stages import Run
from gpupca.quality.cells import COMPOSITION, check_composition, shared_types, type_column
from gpupca.quality.results import not_testable, revised
from gpupca.quality.statistics import cross_table, fraction
from gpupca.solvers.projection import scores_and_residuals

_ENOUGH_CELLS = 10  # of a type, for a sample to count in full towards the type's profile


class Mixtures:
    """Each cell's sample and type. One pass, by `measure` or `measure_and_sum`, comes before `checked`."""

    def __init__(self, samples: pd.Categorical, types: pd.Series) -> None:
        self._samples, (codes, names) = samples.codes.astype(np.intp), pd.factorize(types)
        self._types = shared_types(codes, self._samples)
        self._cells = pd.DataFrame(cross_table(self._samples, codes), columns=names)
        self._expected = np.empty((0, 0))  # each sample's counts

    @classmethod
    def of_labels(cls, cells: Dataset, summed_by: tuple[str, ...]) -> "Mixtures | None":
        """None unless a column gives the cells' types."""
        samples = sample_of_each_cell(cells.samples, summed_by)
        column = type_column(cells.samples, sample_table(cells.samples, samples))
        return None if column is None else cls(samples, cells.samples[column])

    def measure(self, raw: Matrix) -> None:
        if self._types.any():
            self._run(raw, "Summing cell types", n_samples=0)

    def measure_and_sum(self, raw: Matrix, samples: pd.Categorical) -> np.ndarray:
        """Each sample's summed counts, from the same pass."""
        counts = raw.backend.to_host(self._run(raw, "Summing cells", len(samples.categories)).sums["counts"])
        if not np.isfinite(counts).all():
            raise NotFiniteError
        return counts

    def checked(self, sums: Run, engine: Engine, excluded_genes: np.ndarray) -> Run:
        """The run of the sums, with the check of composition. The pass saw the `excluded_genes` too."""
        assert sums.fit is not None
        pca, model = sums.fit
        if self._types.any():
            raw = engine.open(DenseSource(np.delete(self._expected, excluded_genes, axis=1)))
            order, components = np.arange(len(pca.loadings)), model.components(pca.loadings)
            matrix = model.preparation.of(raw, np.float64)
            expected = scores_and_residuals(matrix, order, components, np.dtype(float))[0]
            result = check_composition(pca.scores, expected, self._cells)
        else:
            result = not_testable(COMPOSITION, "The samples have no cell type or cluster in common.")
        return sums.having(assessment=revised(sums.evaluation.assessment, [result], last=True))

    def _run(self, raw: Matrix, label: str, n_samples: int) -> PassResult:
        samples, types, n_types = self._samples, self._types, int(self._types.max()) + 1
        known = samples >= 0
        # Samples count equally in a type's profile. Pooled, it would take after those rich in the type.
        weights = known / np.maximum(cross_table(samples, types)[samples, types], _ENOUGH_CELLS)
        per_row = {"samples": samples.astype(np.int32), "types": types.astype(np.int32), "weights": weights}
        sizes, scratch = (
            {"n_samples": n_samples, "n_types": n_types},
            16 * (n_samples + n_types) * raw.shape[1],
        )
        outcome = raw.run_pass(Pass(label, _add_types, sizes, per_row, scratch=scratch))
        profiles, depths = raw.backend.to_host(outcome.sums["types"]), np.zeros((samples.max() + 1, n_types))
        np.add.at(depths, (samples[known], types[known]), outcome.rows[known])
        self._expected = depths @ fraction(profiles, profiles.sum(axis=1, keepdims=True))
        return outcome


def _add_types(
    backend: Backend,
    block: Block,
    sums: Sums,
    n_samples: int,
    n_types: int,
    samples: Array,
    types: Array,
    weights: Array,
) -> Array:
    if n_samples:
        add_cells(backend, block, sums, n_samples, samples)
    if "types" not in sums:
        sums["types"] = backend.zeros(n_types, block.shape[1])
    backend.add_by_group(sums["types"], backend.scale_rows(backend.cast(block, np.float64), weights), types)
    return backend.row_sums(block)

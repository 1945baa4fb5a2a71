"""The one look that a job takes at its values, and the refusal to join inputs on different scales."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from gpupca.errors import InputError
from gpupca.io.dataset import INPUT_NAME, Dataset
from gpupca.io.inputs import shared_genes
from gpupca.io.orientation import are_barcodes, are_taxa
from gpupca.messages import say
from gpupca.pipeline.model import InputValues, Model
from gpupca.pipeline.options import Options
from gpupca.preprocess.normalize import normalization_named
from gpupca.preprocess.preparation import Preparation
from gpupca.preprocess.values.detect import COUNTS, INTENSITY_GAP, Kind, Values, are_cells, detect
from gpupca.preprocess.values.row_sample import RowSample
from gpupca.preprocess.values.scale import Scale, contradiction
from gpupca.preprocess.values.traits import jumps_from_zero


@dataclass(frozen=True, eq=False)
class Inspection:
    """A few rows of a dataset, and what they show. They are judged only when that is asked for."""

    sample: RowSample
    titles: list[str]
    n_samples: int
    normalize: str | None
    given_cells: bool | None
    summed: bool
    may_be_shallow: bool  # it is stored and named as a table of bulk samples is
    has_taxa: bool  # in place of genes

    @classmethod
    def of(cls, dataset: Dataset, options: Options, *, quick: bool = False) -> "Inspection":
        is_table = dataset.matrix.nnz is None and dataset.named_genes
        return cls(
            sample=RowSample.of(dataset.matrix, quick=quick),
            titles=titles_of(dataset),
            n_samples=len(dataset.samples),
            normalize=options.normalize,
            given_cells=options.cells,
            summed=bool(options.pseudobulk),
            may_be_shallow=is_table and not are_barcodes(dataset.samples.index),
            has_taxa=are_taxa(dataset.genes.index),
        )

    @cached_property
    def values(self) -> Values:
        if self.summed:
            return replace(COUNTS, phrase="pseudobulk counts")
        values = detect(self.sample, self.titles)
        # By choosing a normalisation, the caller says which of the possible kinds it is.
        if values.in_doubt and self.normalize not in (None, "auto"):
            normalization = normalization_named(self.normalize)
            meant: Kind = "logged" if normalization is None else normalization.meant_for
            if meant in values.alternatives:
                return replace(values, kind=meant, alternatives=(), in_doubt=False)
        return values

    @cached_property
    def cells(self) -> bool | None:
        """Whether the rows are single cells; None if neither the values nor the caller tell."""
        if self.summed:  # sums of few cells still look like cells
            return False
        if self.given_cells is not None:
            return bool(self.given_cells)
        if self.has_taxa:  # a microbiome's samples are as sparse as cells
            return False
        return are_cells(self.sample, self.values.kind, self.n_samples, may_be_shallow=self.may_be_shallow)

    @cached_property
    def are_intensities(self) -> bool:
        """Whether the values will be logged, and lie far above 0 wherever they were detected at all."""
        if self.normalize not in ("auto", "log2") or self.values.kind != "abundance":
            return False
        return jumps_from_zero(self.sample, INTENSITY_GAP, or_missing=True)

    @property
    def description(self) -> str:
        return self.values.describe(self.cells)

    def with_genes(self, positions: np.ndarray) -> "Inspection":
        """The same judgement, of rows cut to these genes."""
        cut = replace(self, sample=self.sample.with_genes(positions))
        vars(cut).update(values=self.values, cells=self.cells, are_intensities=self.are_intensities)
        return cut

    def recorded_in(self, model: Model) -> Model:
        return replace(model, describe_input=partial(self._input_values, model.preparation))

    def _input_values(self, preparation: Preparation) -> InputValues:
        if preparation.normalization is None and "other" in self.values.kinds:
            return InputValues()
        scales = {"all": Scale.of(self.sample)}
        if preparation.columns is not None:
            scales["used"] = Scale.of(self.sample.with_genes(preparation.columns))
        known = {genes: scale for genes, scale in scales.items() if scale}
        return InputValues(self.values.kind, self.cells, known)


def titles_of(dataset: Dataset) -> list[str]:
    """What the input called its first samples, such as `liver_FPKM`."""
    first = dataset.samples.head(100)
    return list(map(str, first.get(INPUT_NAME, first.index)))


def check_same_scale(parts: list[Dataset], *, as_given: bool) -> None:
    """Inputs on different scales would differ by that alone, along the first component."""
    found = []
    for number, (part, genes) in enumerate(zip(parts, shared_genes(parts), strict=True), 1):
        sample = RowSample.of(part.matrix)
        if scale := Scale.of(sample.with_genes(genes)):
            found.append(
                (part.name if part.from_file else f"input {number}", detect(sample, titles_of(part)), scale)
            )
    # In order of level, inputs of one scale lie together, so only neighbours need comparing.
    found.sort(key=lambda entry: entry[2].level[1])
    for (name, values, scale), (other_name, other_values, other_scale) in pairwise(found):
        if (remark := contradiction(values, scale, other_values, other_scale, joining=True)) is None:
            continue
        fact = (
            f"The inputs are on different scales: {name} holds {values.describe()}, "
            f"and {other_name} holds {other_values.describe()}.{remark}"
        )
        if not as_given:
            raise InputError(
                f"{fact} Give the same kind of values for all. If they are the same, set normalize to 'none'"
            )
        say(f"{fact} They are joined as they are.")
        return
